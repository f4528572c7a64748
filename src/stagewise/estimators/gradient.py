"""Friedman's gradient boosting."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stagewise.auto.early_stopping import fit_stopping_early
from stagewise.auto.regimes import fit_regimes
from stagewise.boosting.classic import Friedman
from stagewise.boosting.monitor import Round, Stopping
from stagewise.boosting.plain import Job, Outcome, fit_plain
from stagewise.boosting.problem import Problem, Task
from stagewise.estimators.classic import Classic
from stagewise.estimators.components import Components
from stagewise.estimators.parameters import check_learner, choose_loss
from stagewise.estimators.targets import Classifier, Regressor
from stagewise.losses import LogLoss, Loss, Quantile, SquaredError
from stagewise.runtime.jit import Array
from stagewise.structure.found import Structure


class GradientBoosting(Components, Classic):
    """Each round fits a learner to the pseudo-residuals by least squares, then searches for the best step.

    The learner is a tree, or `estimator`: any scikit-learn regressor, `sw.learners.Linear()` or
    `sw.learners.Spline()`. The arguments that scikit-learn's class has mean the same here.
    """

    def __init__(
        self,
        *,
        loss: str | Loss,
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        max_depth: int | None = 3,
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        max_features: float | str | None = None,
        alpha: float = 0.9,
        estimator: Any = None,
        line_search: str = "auto",
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        tol: float = 1e-4,
        max_bin: int | None = None,
        categorical_features: Sequence[str | int] | None = None,
        assume_independent: bool = False,
        early_stopping_rounds: int | None = None,
        eval_metric: Any = None,
        warm_start: bool = False,
        time_limit: float | None = None,
        callbacks: Sequence[Callable[[Round], bool | None]] | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool | None = None,
        trace: bool = False,
    ) -> None:
        self.loss = loss
        self.learning_rate = learning_rate
        self.n_estimators = n_estimators
        self.subsample = subsample
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.alpha = alpha
        self.estimator = estimator
        self.line_search = line_search
        self.n_iter_no_change = n_iter_no_change
        self.validation_fraction = validation_fraction
        self.tol = tol
        self.max_bin = max_bin
        self.categorical_features = categorical_features
        self.assume_independent = assume_independent
        self.early_stopping_rounds = early_stopping_rounds
        self.eval_metric = eval_metric
        self.warm_start = warm_start
        self.time_limit = time_limit
        self.callbacks = callbacks
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.trace = trace

    @property
    def oob_improvement_(self) -> Array:
        """How far each round lowered the loss of the rows it left out, on the scale of `train_score_`."""
        return self._reported("oob_improvement", "oob_improvement_ needs a fit with subsample below 1.")

    @property
    def train_score_(self) -> Array:
        """Each round's mean training loss. As in scikit-learn, squared and binary log loss are doubled."""
        return self._reported("train_score")

    def _loss(self) -> Loss:
        return choose_loss(self.loss, self._KIND, type(self).__name__, self.alpha)

    def _check_parameters(self, has_validation: bool) -> None:
        super()._check_parameters(has_validation)
        check_learner(self.estimator, "regressor", type(self).__name__)
        if isinstance(loss := self._loss(), Quantile) and loss.is_band:
            raise ValueError("GradientBoostingRegressor fits one quantile. For several, use BoostRegressor.")
        if self.line_search == "leaf" and self.estimator is not None:
            raise ValueError("line_search='leaf' needs the built-in trees; leave estimator as None.")
        if len({self.n_iter_no_change, self.early_stopping_rounds} - {None}) > 1:
            raise ValueError("n_iter_no_change and early_stopping_rounds mean the same; set only one.")

    def _boost(self, job: Job) -> Outcome:
        return fit_plain(job, self._plan(job.problem), self._stopping())

    def _boost_by_regime(self, job: Job, structure: Structure) -> Outcome:
        fit = functools.partial(
            fit_stopping_early, plan_for=self._plan, stopping=self._stopping(), share=self.validation_fraction
        )
        return fit_regimes(job, structure, self._plan(job.problem), fit, may_derive=False)

    def _stopping(self) -> Stopping:
        return Stopping(self.n_estimators, self.n_iter_no_change or self.early_stopping_rounds, self.tol)

    def _validates_itself(self, has_validation: bool) -> bool:
        return self._stopping().patience is not None and not has_validation

    def _plan(self, problem: Problem) -> Friedman:
        rows, columns = len(problem.train.target), problem.task.schema.width
        leaf_rows = _row_count(self.min_samples_leaf, rows)
        trees = dataclasses.replace(
            self._trees(),
            min_child_weight=float(leaf_rows if leaf_rows > 1 else 0),
            min_split_rows=_row_count(self.min_samples_split, rows),
            colsample_bynode=_column_share(self.max_features, columns),
        )
        return Friedman(
            learning_rate=float(self.learning_rate),
            subsample=float(self.subsample),
            estimator=self.estimator,
            trees=trees,
            line_search=self.line_search,
        )

    def _by_round(self, outcome: Outcome, task: Task) -> dict[str, list[float]]:
        stages = outcome.run.stages
        losses = {"train_score": [stage.train_loss for stage in stages]}
        if self.subsample < 1:
            losses["oob_improvement"] = [stage.notes["oob_improvement"] for stage in stages]
        factor = 2 if isinstance(task.loss, SquaredError | LogLoss) and task.outputs == 1 else 1
        return {
            name: task.loss.in_units(factor * np.array(each), task.scale).tolist()
            for name, each in losses.items()
        }


def _row_count(setting: float, rows: int) -> int:
    """A whole number as it is, and a float as a share of the rows."""
    return int(setting) if isinstance(setting, numbers.Integral) else math.ceil(setting * rows)


def _column_share(setting: Any, columns: int) -> float:
    if setting is None:
        return 1.0
    if isinstance(setting, str):
        count = math.sqrt(columns) if setting == "sqrt" else math.log2(columns)
    else:
        count = int(setting) if isinstance(setting, numbers.Integral) else setting * columns
    return min(1.0, max(1, int(count)) / columns)


class GradientBoostingRegressor(Regressor, GradientBoosting):
    """Friedman's gradient boosting for a number, with scikit-learn's arguments and any learner.

    `loss` is `"squared_error"` by default. `docs/classic-methods.md` describes each parameter.
    """

    __init__ = functools.partialmethod(GradientBoosting.__init__, loss="squared_error")


class GradientBoostingClassifier(Classifier, GradientBoosting):
    """Friedman's gradient boosting for classes, with scikit-learn's arguments and any learner.

    `loss` is `"log_loss"` by default. `docs/classic-methods.md` describes each parameter.
    """

    __init__ = functools.partialmethod(GradientBoosting.__init__, loss="log_loss")
