"""Friedman's gradient boosting, under scikit-learn's names and with its arguments."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stagewise.auto.regimes import fit_regimes
from stagewise.auto.search import fit_stopping_early
from stagewise.backends.base import Backend
from stagewise.boosting.monitor import Monitor, Round
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset
from stagewise.estimators.classic import Classic
from stagewise.estimators.components import Components
from stagewise.estimators.fitted import Classifier, Regressor
from stagewise.estimators.parameters import check_learner, choose_loss, store_parameters
from stagewise.losses.base import Loss
from stagewise.losses.classification import LogLoss
from stagewise.losses.quantile import Quantile
from stagewise.losses.regression import SquaredError
from stagewise.runtime.jit import Array
from stagewise.structure.found import Structure


class GradientBoosting(Components, Classic):
    """Each round fits a learner to the pseudo-residuals by least squares, then searches for the best step.

    The learner is a tree, or `estimator`: any scikit-learn regressor, `sw.learners.Linear()` or
    `sw.learners.Spline()`. The arguments that scikit-learn's class has mean the same here.
    """

    @property
    def oob_improvement_(self) -> Array:
        """How far each round lowered the loss of the rows it left out, on the scale of `train_score_`."""
        return self._reported("oob_improvement", "oob_improvement_ needs a fit with subsample below 1.")

    @property
    def train_score_(self) -> Array:
        """Each round's mean training loss. As in scikit-learn, squared and binary log loss are doubled."""
        return self._reported("train_score")

    def get_loss(self) -> Loss:
        return choose_loss(self.loss, self.task, type(self).__name__, self.alpha)

    def _check_parameters(self, has_validation: bool) -> None:
        super()._check_parameters(has_validation)
        check_learner(self.estimator, "regressor", type(self).__name__)
        if isinstance(loss := self.get_loss(), Quantile) and loss.is_band:
            raise ValueError("GradientBoostingRegressor fits one quantile. For several, use BoostRegressor.")
        if self.line_search == "leaf" and self.estimator is not None:
            raise ValueError("line_search='leaf' needs the built-in trees; leave estimator as None.")
        if len({self.n_iter_no_change, self.early_stopping_rounds} - {None}) > 1:
            raise ValueError("n_iter_no_change and early_stopping_rounds mean the same; set only one.")

    def holds_out_rows(self, has_validation: bool = False) -> bool:
        return bool(self.n_iter_no_change or self.early_stopping_rounds) and not has_validation

    def _booster_params(self, task: Task, dataset: Dataset, seed: int) -> BoosterParams:
        leaf_rows = _row_count(self.min_samples_leaf, dataset.n_rows)
        return dataclasses.replace(
            self._shared_params(seed),
            method="friedman",
            subsample=float(self.subsample),
            line_search=self.line_search,
            early_stopping_rounds=self.n_iter_no_change or self.early_stopping_rounds,
            tol=self.tol,
            min_child_weight=float(leaf_rows if leaf_rows > 1 else 0),
            min_samples_split=_row_count(self.min_samples_split, dataset.n_rows),
            colsample_bynode=_column_share(self.max_features, task.schema.width),
        )

    def _search(
        self,
        task: Task,
        dataset: Dataset,
        structure: Structure,
        seed: int,
        backend: Backend,
        monitor: Monitor,
    ) -> TrainResult:
        params_for = functools.partial(self._booster_params, task, seed=seed)

        def fit(regime_dataset: Dataset, monitor: Monitor) -> TrainResult:
            return fit_stopping_early(
                params_for, task, regime_dataset, backend, monitor, self.validation_fraction
            )

        return fit_regimes(
            fit, params_for(dataset), task, dataset, structure, backend, monitor, may_derive=False
        )

    def _statistics_by_round(self, result: TrainResult) -> dict[str, list[float]]:
        task = result.task
        losses = {"train_score": [round_result.train_loss for round_result in result.rounds]}
        if self.subsample < 1:
            losses["oob_improvement"] = [round_result.oob_improvement for round_result in result.rounds]
        factor = 2 if isinstance(task.loss, SquaredError | LogLoss) and task.n_outputs == 1 else 1
        return {
            name: task.loss.in_units(factor * np.array(values), task.scale).tolist()
            for name, values in losses.items()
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

    def __init__(
        self,
        *,
        loss: str | Loss = "squared_error",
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
        store_parameters(self, locals())


class GradientBoostingClassifier(Classifier, GradientBoosting):
    """Friedman's gradient boosting for classes, with scikit-learn's arguments and any learner.

    `loss` is `"log_loss"` by default. `docs/classic-methods.md` describes each parameter.
    """

    def __init__(
        self,
        *,
        loss: str | Loss = "log_loss",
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
        store_parameters(self, locals())
