"""What every estimator shares: checking and encoding the input, running a fit, and saving."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from stagewise.boosting.monitor import Monitor
from stagewise.boosting.plain import Job, Outcome
from stagewise.boosting.problem import Encoded, Problem, Task
from stagewise.cuda.access import gpu_adder
from stagewise.data.resident import is_on_gpu, to_host
from stagewise.data.schema import Schema
from stagewise.data.table import open_table
from stagewise.data.targets import TargetScale, relative_weights
from stagewise.estimators.inputs import Inputs, read_inputs, read_validation
from stagewise.estimators.parameters import MOST_BINS, check_parameter, parameters_to_json, seed_from
from stagewise.losses import Loss
from stagewise.model.file import write_model
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team, thread_count
from stagewise.tree.home import Home, LocalHome
from stagewise.version import __version__

_MAY_BE_NONE = {"max_depth", "max_leaves", "random_state"}


class Facts(NamedTuple):
    """What a fitted estimator knows besides its model."""

    history: dict[str, list[float]]
    metric: str
    chosen_params: dict[str, Any]
    has_text_names: bool  # scikit-learn shows names only if all are text
    target_name: str | None
    constant: list[float]  # the scores of the best constant model
    by_round: dict[str, list[float]]  # whatever else the method reports


class Estimator(BaseEstimator):
    _VALUES_PER_THREAD: ClassVar[int] = 10_000
    _SCORE_FACTOR: ClassVar[float] = 1.0  # from a binary model's score to `decision_function`
    categorical_features: Sequence[str | int] | None
    callbacks: Any
    max_bin: int | None
    n_jobs: int | None
    random_state: Any
    time_limit: float | None
    trace: bool
    verbose: bool | None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit to a table or matrix. `X_val` is scored after each round and never trained on.

        A fit that fails or is interrupted leaves the estimator as it was.
        """
        self._check_parameters(has_validation=X_val is not None)
        monitor = Monitor(
            self.callbacks or (), self.time_limit, None if self.verbose is None else self.verbose > 0
        )
        gpu = self._gpu()
        if gpu is None:
            X, X_val = to_host(X), to_host(X_val)
        inputs, held_out = read_inputs(X, y, sample_weight), read_validation(X_val, y_val, sample_weight_val)
        table, seed = inputs.table, seed_from(self.random_state)
        max_bin = min(int(self.max_bin or MOST_BINS), MOST_BINS)

        with Team(thread_count(self.n_jobs, table.rows * table.width // self._VALUES_PER_THREAD)) as team:
            keep_table = getattr(self, "estimator", None) is not None
            home = gpu or LocalHome(team)
            problem = Problem.prepare(*self._encode_inputs(inputs, held_out), max_bin, home, keep_table)
            task, outcome = problem.task, self._boost(Job(problem, seed, self.trace, monitor, team))
        constant = outcome.run.start
        if outcome.plan.starts_at_zero:
            constant = task.loss.best_constant(problem.train.target, problem.train.weights, task.outputs)
        del problem  # the bins need not outlive the boosting

        model, target_name = self._finish(outcome, task), getattr(y, "name", None)
        facts = Facts(
            history=outcome.history,
            metric=task.loss.metric,
            chosen_params={
                "n_estimators": model.rounds,
                **self._chosen(outcome),
                "max_bin": max_bin,
                "random_state": seed,
            },
            has_text_names=table.labels is not None and all(isinstance(label, str) for label in table.labels),
            target_name=target_name if isinstance(target_name, str) and target_name else None,
            constant=task.scale.restore(constant + task.scale.origin).tolist(),
            by_round=self._by_round(outcome, task),
        )
        self._adopt(model, facts)
        if self.trace:
            self.trace_ = [stage.notes["snapshot"] for stage in outcome.run.stages if stage.notes]
        return self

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

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the gain of all terms."""
        check_is_fitted(self)
        return self.model_.importances()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    # What a kind of boosting provides.

    def _loss(self) -> Loss:
        raise NotImplementedError

    def _boost(self, job: Job) -> Outcome:
        raise NotImplementedError

    def _check_parameters(self, has_validation: bool) -> None:
        defaults = self._library_class()().get_params(deep=False)
        for name, default in defaults.items():
            check_parameter(name, getattr(self, name), may_be_none=default is None or name in _MAY_BE_NONE)
        self._loss()

    def _gpu(self) -> Home | None:
        return None

    def _finish(self, outcome: Outcome, task: Task) -> Model:
        return outcome.run.model(task)

    def _chosen(self, outcome: Outcome) -> dict[str, Any]:
        return {}

    def _by_round(self, outcome: Outcome, task: Task) -> dict[str, list[float]]:
        return {}

    # What a kind of target provides.

    def _learn_target(self, target: Array) -> tuple[Array | None, TargetScale]:
        """The classes, if there are any, and the target's scale."""
        raise NotImplementedError

    def _encode_target(self, target: Array, classes: Any, scale: TargetScale, argument: str) -> Array:
        raise NotImplementedError

    def _library_class(self) -> type[Any]:
        """This estimator's class, or the one of ours that it is derived from."""
        return next(each for each in type(self).__mro__ if each.__module__.startswith("stagewise."))

    def _encode_inputs(self, inputs: Inputs, held_out: Inputs | None) -> tuple[Task, Encoded, Encoded | None]:
        classes, scale = self._learn_target(inputs.target)
        target = self._encode_target(inputs.target, classes, scale, "y")
        weights, median_weight = relative_weights(inputs.weights, "sample_weight")
        schema, matrix = Schema.learn(inputs.table, self.categorical_features)
        validation = held_out and Encoded(
            schema.encode(held_out.table, "X_val"),
            self._encode_target(held_out.target, classes, scale, "y_val"),
            relative_weights(held_out.weights, "sample_weight_val")[0],
        )
        factor = self._SCORE_FACTOR if classes is not None and len(classes) <= 2 else 1.0
        task = Task(schema, self._loss(), classes, scale, median_weight, factor)
        return task, Encoded(matrix, target, weights), validation

    def _adopt(self, model: Model, facts: Facts) -> Self:
        for stale in ("feature_names_in_", "trace_"):
            self.__dict__.pop(stale, None)
        self.model_, self._facts, self.target_name_ = model, facts, facts.target_name
        self.history_, self.metric_, self.chosen_params_ = facts.history, facts.metric, facts.chosen_params
        self.n_estimators_, self.n_features_in_ = model.rounds, model.schema.width
        if facts.has_text_names:
            self.feature_names_in_ = np.array(model.schema.names, object)
        if model.classes is not None:
            self.classes_ = model.classes
        return self

    def _reported(self, name: str, absent: str = "") -> Array:
        check_is_fitted(self)
        if name not in self._facts.by_round:
            raise AttributeError(absent)
        return np.array(self._facts.by_round[name])

    def _encode(self, X: Any) -> Any:
        check_is_fitted(self)
        check_parameter("n_jobs", self.n_jobs, may_be_none=True)
        return self.model_.schema.encode(open_table(X), owner=type(self).__name__)

    def _scores(self, X: Any) -> Array:
        encoded = self._encode(X)
        if is_on_gpu(encoded) and (add_terms := gpu_adder(self.model_)):
            add_terms(encoded, sums := np.zeros((len(encoded), len(self.model_.start))))
            return sums + self.model_.start
        return self.model_.scores(to_host(encoded), self.n_jobs)

    def _staged_scores(self, X: Any) -> Iterator[Array]:
        encoded = self._encode(X)
        return self.model_.staged_scores(to_host(encoded), self.n_jobs)
