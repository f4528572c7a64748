"""Newton trees: the everyday choice."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from stagewise.auto.candidates import Candidate, candidates
from stagewise.auto.fit import fit_automatic
from stagewise.auto.regimes import fit_regimes
from stagewise.boosting.booster import Plan
from stagewise.boosting.monitor import Round, Stopping
from stagewise.boosting.plain import Job, Outcome, fit_plain
from stagewise.boosting.problem import Problem
from stagewise.boosting.recipe import SHAPE, Recipe
from stagewise.cuda.access import gpu_home
from stagewise.estimators.base import Estimator
from stagewise.estimators.checkpoint import Checkpoint
from stagewise.estimators.parameters import choose_loss, is_auto, with_parameter
from stagewise.estimators.targets import Classifier, Regressor
from stagewise.losses import Loss
from stagewise.structure.found import Structure
from stagewise.tree.home import Home
from stagewise.tree.settings import Growth


class Boost(Estimator):
    """Gradient boosting with regularised second-order trees.

    With `n_estimators=None` the fit is automatic: it holds out rows, derives columns, races unlike
    boosters, and blends the best into one model. `summary()` says what it did. With a number, it grows
    one booster for that many rounds.

    Whatever is set is obeyed; what is left as None or "auto" is chosen, and shown in `chosen_params_`.
    """

    _DEFAULT_LOSS: ClassVar[str]

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        effort: Literal["low", "normal", "high"] | None = None,
        learning_rate: float | None = None,
        loss: str | Loss | None = None,
        growth: Growth | None = None,
        max_depth: int | Literal["auto"] | None = "auto",
        max_leaves: int | Literal["auto"] | None = "auto",
        max_bin: int | None = None,
        reg_lambda: float | None = None,
        reg_alpha: float | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        subsample: float | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        monotone_constraints: Mapping[str | int, int] | Sequence[int] | None = None,
        interaction_constraints: Sequence[Sequence[str | int]] | None = None,
        categorical_features: Sequence[str | int] | None = None,
        assume_independent: bool = False,
        early_stopping_rounds: int | None = None,
        eval_metric: Any = None,
        warm_start: bool = False,
        time_limit: float | None = None,
        callbacks: Sequence[Callable[[Round], bool | None]] | None = None,
        n_jobs: int | None = None,
        device: Literal["cpu", "cuda"] = "cpu",
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        verbose: bool | None = None,
        trace: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.effort = effort
        self.learning_rate = learning_rate
        self.loss = loss
        self.growth = growth
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        self.max_bin = max_bin
        self.reg_lambda = reg_lambda
        self.reg_alpha = reg_alpha
        self.gamma = gamma
        self.min_child_weight = min_child_weight
        self.subsample = subsample
        self.colsample_bytree = colsample_bytree
        self.colsample_bylevel = colsample_bylevel
        self.colsample_bynode = colsample_bynode
        self.monotone_constraints = monotone_constraints
        self.interaction_constraints = interaction_constraints
        self.categorical_features = categorical_features
        self.assume_independent = assume_independent
        self.early_stopping_rounds = early_stopping_rounds
        self.eval_metric = eval_metric
        self.warm_start = warm_start
        self.time_limit = time_limit
        self.callbacks = callbacks
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state
        self.verbose = verbose
        self.trace = trace

    def _loss(self) -> Loss:
        loss = self._DEFAULT_LOSS if self.loss is None else self.loss
        return choose_loss(loss, self._KIND, type(self).__name__, getattr(self, "alpha", None))

    def _check_parameters(self, has_validation: bool) -> None:
        super()._check_parameters(has_validation)
        if self.early_stopping_rounds and self.n_estimators and not has_validation:
            raise ValueError(
                "early_stopping_rounds needs rows to validate on: pass X_val and y_val to fit, "
                "or leave n_estimators as None to have some held out."
            )
        if self.trace and self.n_estimators is None and self._effort() != "low":
            raise ValueError("trace=True follows one booster, so it needs n_estimators or effort='low'.")
        if self.growth == "symmetric" and self.max_depth is None and not self._given().get("max_leaves"):
            raise ValueError("growth='symmetric' needs a limit: set max_depth or max_leaves.")

    def _gpu(self) -> Home | None:
        if self.device == "cpu":
            return None
        if self.trace:
            raise ValueError("trace=True reads every row in every round, so it needs device='cpu'.")
        self._check_gpu_loss(self._loss())
        return gpu_home()

    def _given(self) -> dict[str, Any]:
        """The recipe's fields that the caller set. For the two limits, None is a setting: no limit."""
        given: dict[str, Any] = {}
        for name in (field.name for field in dataclasses.fields(Recipe)):
            value = getattr(self, name)
            if name in ("max_depth", "max_leaves"):
                if not is_auto(value):
                    given[name] = None if value is None else int(value)
            elif value is not None:
                given[name] = str(value) if name == "growth" else float(value)
        return given

    def _plan(self, problem: Problem) -> Plan:
        """What the caller left unset is as the resumed model had it, or else a default."""
        task, given = problem.task, self._given()
        if task.previous:
            earlier = {field.name: self.chosen_params_[field.name] for field in dataclasses.fields(Recipe)}
            shape = {} if given.keys().isdisjoint(SHAPE) else {name: earlier.pop(name) for name in SHAPE}
            return Recipe(**shape).obeying(earlier | given, task)
        return Recipe().obeying(given, task)

    def _candidates(self, problem: Problem) -> list[Candidate]:
        return candidates(problem, self._given(), self._effort())

    def _effort(self) -> str:
        """A blend can be neither traced nor resumed."""
        is_saved = any(isinstance(each, Checkpoint) for each in self.callbacks or ())
        return self.effort or ("low" if self.trace or self.warm_start or is_saved else "normal")

    def _validates_itself(self, has_validation: bool) -> bool:
        return self.n_estimators is None

    def _boost(self, job: Job) -> Outcome:
        return fit_plain(
            job, self._plan(job.problem), Stopping(self.n_estimators, self.early_stopping_rounds)
        )

    def _boost_by_regime(self, job: Job, structure: Structure) -> Outcome:
        candidates = self._candidates(job.problem)

        def fit(regime_job: Job) -> Outcome:
            outcome = fit_automatic(regime_job, candidates, self.early_stopping_rounds, self.max_bin)
            return outcome._replace(model=self._finish(outcome, job.problem))

        # A model of low effort has no derived columns, so that it can be resumed and exported to XGBoost.
        return fit_regimes(job, structure, candidates[0].plan, fit, may_derive=self._effort() != "low")

    def _chosen(self, outcome: Outcome) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(outcome.run.plan).items()
            if name in Recipe.__dataclass_fields__
        }

    def _pose(self, *arguments: Any) -> Any:
        posed = super()._pose(*arguments)
        self._check_gpu_loss(posed[0].loss)  # a Custom loss is known only now
        return posed

    def _check_gpu_loss(self, loss: Loss) -> None:
        if self.device != "cpu" and loss.unlike_on_gpu:
            raise ValueError(f"loss={loss.name!r} needs device='cpu', because {loss.unlike_on_gpu}.")


class BoostRegressor(Regressor, Boost):
    """Newton trees that predict a number, or one for each column of a 2-D `y`.

    `alpha` is the level of `loss="quantile"` or `"huber"`.
    The fit is automatic unless `n_estimators` is set. `docs/parameters.md` describes each parameter.
    """

    _TAKES_COLUMNS = True
    _DEFAULT_LOSS = "squared_error"
    __init__ = with_parameter(Boost.__init__, "alpha")


class BoostClassifier(Classifier, Boost):
    """Newton trees that predict one of two or more classes, or each label of a 2-D `y`.

    `class_weight` is `"balanced"`, or a dict of weights by class.
    The fit is automatic unless `n_estimators` is set. `docs/parameters.md` describes each parameter.
    """

    _TAKES_COLUMNS = True
    _DEFAULT_LOSS = "log_loss"
    __init__ = with_parameter(Boost.__init__, "class_weight")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
