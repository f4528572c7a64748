"""What every estimator shares: running a fit, and keeping and saving its result."""

import copy
import dataclasses
import os
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stagewise.auto.candidates import is_vast
from stagewise.boosting.monitor import Monitor, Run
from stagewise.boosting.plain import Job, Outcome
from stagewise.boosting.problem import Problem, Task
from stagewise.boosting.start import best_start
from stagewise.cluster.crew import Crew
from stagewise.cluster.rows import ShardedHome
from stagewise.data.fingerprint import fingerprint
from stagewise.data.resident import to_host
from stagewise.data.targets import TargetScale
from stagewise.estimators.alignment import column_names
from stagewise.estimators.checkpoint import Checkpoint
from stagewise.estimators.explaining import Explaining
from stagewise.estimators.facts import Facts
from stagewise.estimators.inputs import Given, read_inputs, read_validation
from stagewise.estimators.parameters import check_parameter, parameters_to_json, seed_from
from stagewise.estimators.partitions import opened
from stagewise.estimators.peers import Suggesting, suggesting
from stagewise.estimators.posing import Poser
from stagewise.estimators.resuming import check_resumable, check_same_rows, with_new_levels
from stagewise.estimators.scoring import Scoring
from stagewise.estimators.serving import Serving
from stagewise.estimators.shipping import Shipping
from stagewise.estimators.snapshot import on_a_snapshot
from stagewise.estimators.summary import describe_fit
from stagewise.export.xgboost_columns import category_dtypes
from stagewise.model.file import write_model
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team, thread_count
from stagewise.structure.diagnostics import numbers_in_text, unused_features
from stagewise.structure.found import Structure
from stagewise.structure.search import find_structure
from stagewise.tree.home import Home, LocalHome
from stagewise.version import __version__

_MAY_BE_NONE = {"max_depth", "max_leaves", "random_state"}
_BINS = 255  # with the bin for gaps, the most that a byte can number


class Estimator(Scoring, Explaining, Serving, Shipping, Suggesting, Poser):
    """The base of every estimator."""

    _VALUES_PER_THREAD: ClassVar[int] = 10_000
    callbacks: Any
    max_bin: int | None
    n_estimators: Any
    n_jobs: int | None
    random_state: Any
    time_limit: float | None
    trace: bool
    verbose: bool | None
    _facts: Facts
    _roles: dict[str, Any] | None = None  # the command sets these before a fit, so that checkpoints have them

    @suggesting
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        time_order: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit to a table or matrix. `X_val` is scored after each round and never trained on.

        `offset` is added to each row's score. If the fit holds out rows by itself, it keeps each of
        `groups` whole, or holds out the latest by `time_order`. A fit that fails or is interrupted
        leaves the estimator as it was.
        """
        return self._fit(
            Given(X, y, sample_weight, {"offset": offset, "groups": groups, "time_order": time_order}),
            Given(X_val, y_val, sample_weight_val, {"offset": offset_val}),
        )

    @on_a_snapshot
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `stagewise.load`. An existing file is replaced whole or not at all."""
        check_is_fitted(self)
        kind = self._library_class()
        notes = {
            "class": kind.__name__,
            "saved_by": __version__,
            "parameters": parameters_to_json({name: getattr(self, name) for name in kind().get_params()}),
            "facts": self._facts._replace(target_name=self.target_name_)._asdict(),
        }
        write_model(path, self.model_, notes)

    @on_a_snapshot
    def summary(self) -> str:
        """What was noticed, tried and kept, and the estimated loss on each kind of new row."""
        check_is_fitted(self)
        boosters = 1 + self.model_.gating.gates if self.model_.gating else 1
        return describe_fit(
            type(self).__name__, boosters, self.n_estimators_, self.metric_, self.search_, self.diagnostics_
        )

    @property
    @on_a_snapshot
    def feature_importances_(self) -> Array:
        """Each column's share of the gain of all terms."""
        check_is_fitted(self)
        return self.model_.importances()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._TAKES_COLUMNS
        return tags

    # What a kind of boosting provides.

    def _boost(self, job: Job) -> Outcome:
        raise NotImplementedError

    def _boost_by_regime(self, job: Job, structure: Structure) -> Outcome:
        """In place of `_boost`, if it `_validates_itself`."""
        raise NotImplementedError

    def _check_parameters(self, has_validation: bool) -> None:
        defaults = self._library_class()().get_params(deep=False)
        for name, default in defaults.items():
            check_parameter(name, getattr(self, name), may_be_none=default is None or name in _MAY_BE_NONE)
        self._loss()

    def _gpu(self) -> Home | None:
        return None

    def _keeps_table(self) -> bool:
        return getattr(self, "estimator", None) is not None

    def _validates_itself(self, has_validation: bool) -> bool:
        """Whether it draws folds from the training rows, and so must look for their structure."""
        return False

    def _finish(self, outcome: Outcome, problem: Problem) -> Model:
        return outcome.model or outcome.run.model(problem.task)

    def _chosen(self, outcome: Outcome) -> dict[str, Any]:
        return {}

    def _by_round(self, outcome: Outcome, task: Task) -> dict[str, list[float]]:
        return {}

    # The fit.

    def _fit(self, given: Given, given_validation: Given) -> Self:
        self._check_parameters(has_validation=given_validation.X is not None)
        verbose = None if self.verbose is None else self.verbose > 0
        callbacks = [
            callback.for_one_fit() if isinstance(callback, Checkpoint) else callback
            for callback in self.callbacks or ()
        ]
        monitor = Monitor(callbacks, self.time_limit, verbose)
        name = getattr(given.y, "name", None)
        name = name if isinstance(name, str) and name and not hasattr(given.y, "chunks") else None
        is_resumed = getattr(self, "warm_start", False) and hasattr(self, "model_")
        columns = (self._facts.target_columns if is_resumed else None) or column_names(given.y)
        given = given.aligned(columns, self._Y_NAME)
        given_validation = given_validation.aligned(columns, self._Y_NAME, "_val")
        with opened(self, given, given_validation) as arguments:
            return self._fit_opened(*arguments, monitor, name, columns)

    def _fit_opened(
        self,
        given: Given,
        given_validation: Given,
        crew: Crew | None,
        monitor: Monitor,
        name: str | None,
        columns: list[str] | None,
    ) -> Self:
        if (gpu := self._gpu()) is None:
            given, given_validation = (each._replace(X=to_host(each.X)) for each in (given, given_validation))
        inputs = read_inputs(given, self._Y_NAME, self._TAKES_COLUMNS)
        held_out = read_validation(given_validation, inputs, self._Y_NAME, self._TAKES_COLUMNS)
        previous, table = self._resumed(), inputs.table
        if previous is not None:
            previous = with_new_levels(previous[0], table), previous[1]
        settled = self._settled(self._facts.chosen_params if previous else {})
        known = Facts.of_input(table, name, settled)._replace(target_columns=columns)

        # The shards have threads of their own, which helpers here would only compete with.
        useful = 1 if crew else table.rows * table.width // self._VALUES_PER_THREAD
        with Team(thread_count(self.n_jobs, useful)) as team:
            posed = self._pose(inputs, held_out, previous, team)
            known = known._replace(category_dtypes=category_dtypes(table, posed[0].schema))
            structure = None
            if self._validates_itself(has_validation=held_out is not None):
                structure = find_structure(*posed, is_vast=is_vast(table.rows), team=team)
                if structure.id_category is not None and previous is None and not is_vast(table.rows):
                    # An entity with one training row is known too, so its id must not be encoded as missing.
                    posed = self._pose(inputs, held_out, previous, team, [structure.id_category])
            known = known._replace(fingerprint=fingerprint(posed[1].encoded, posed[1].target, team))
            if previous is not None and previous[0].rounds == self.n_estimators:
                check_same_rows(self._facts.fingerprint, known.fingerprint, self.n_estimators)
                return self
            keeps_table = previous is not None or structure is not None or self._keeps_table()
            home = gpu or (ShardedHome if crew else LocalHome)(team)
            problem = Problem.prepare(*posed, settled["max_bin"], home, team.threads, keeps_table)
            del posed  # the encoded table need not outlive the binning

            def so_far(run: Run) -> Any:
                return copy.copy(self)._conclude(Outcome(run, run.history), problem, known, team)

            monitor = dataclasses.replace(monitor, so_far=so_far)
            job = Job(problem, settled["random_state"], self.trace, monitor, team)
            outcome = self._boost(job) if structure is None else self._boost_by_regime(job, structure)
            self._conclude(outcome, problem, known, team)
        if self._roles:  # the command scores these; a user's pickle should not carry them
            self._held_out = outcome.held_out
        if self.trace:
            stages = outcome.run.stages
            self.trace_ = [stage.notes["snapshot"] for stage in stages if "snapshot" in stage.notes]
        for callback in self.callbacks or ():
            if isinstance(callback, Checkpoint):  # its last save lacks the last rounds and the calibration
                self.save(callback.path)
        return self

    def _resumed(self) -> tuple[Model, TargetScale] | None:
        if not (getattr(self, "warm_start", False) and hasattr(self, "model_")):
            return None
        check_resumable(self.model_, self._facts, self.n_estimators)
        return self.model_, TargetScale(*self._facts.scale)

    def _settled(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """The bins and the seed: as they are set, or else as the resumed fit had them."""
        max_bin = int(self.max_bin or earlier.get("max_bin", _BINS))
        random_state = earlier.get("random_state") if self.random_state is None else self.random_state
        return {
            "max_bin": _BINS if max_bin == _BINS + 1 else max_bin,  # XGBoost's 256 need not cost wide bins
            "random_state": seed_from(random_state),
        }

    def _conclude(self, outcome: Outcome, problem: Problem, known: Facts, team: Team) -> Self:
        task, constant, model = problem.task, outcome.run.start, self._finish(outcome, problem)
        if outcome.run.plan.starts_at_zero or task.previous:
            constant = best_start(task.loss, problem.train, task.outputs, team)
        rounds = task.first_round + len(outcome.run.stages)
        facts = known._replace(
            history={name: list(values) for name, values in outcome.history.items()},
            metric=task.loss.metric,
            chosen_params={"n_estimators": rounds, **self._chosen(outcome), **known.chosen_params},
            constant=task.predicting_scale(constant).tolist(),
            by_round=self._by_round(outcome, task),
            scale=dataclasses.astuple(task.scale),
            roles=self._roles,
            search=outcome.search,
            diagnostics=[*outcome.diagnostics, *numbers_in_text(model.schema), *unused_features(model)],
        )
        return self._adopt(model, facts.after(self._facts, task.first_round) if task.previous else facts)

    def _library_class(self) -> type[Any]:
        """This estimator's class, or the one of ours that it is derived from."""
        return next(each for each in type(self).__mro__ if each.__module__.startswith("stagewise."))

    def _adopt(self, model: Model, facts: Facts) -> Self:
        fitted = {
            "model_": model,
            "_facts": facts,
            "target_name_": facts.target_name,
            "history_": facts.history,
            "metric_": facts.metric,
            "chosen_params_": facts.chosen_params,
            "search_": facts.search,
            "diagnostics_": list(facts.diagnostics),
            "n_estimators_": model.rounds,
            "n_features_in_": model.schema.width,
        }
        if facts.has_text_names:
            fitted["feature_names_in_"] = np.array(model.schema.names, object)
        if model.classes is not None:
            fitted["classes_"] = model.classes
        self.__dict__.update(fitted)  # in one step, since other threads may be predicting
        for stale in {"feature_names_in_", "trace_"} - fitted.keys():
            self.__dict__.pop(stale, None)
        return self
