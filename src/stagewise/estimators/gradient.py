"""Friedman's gradient boosting, under scikit-learn's names and with its arguments."""

import copy
import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from stagewise.auto.regimes import fit_regimes
from stagewise.auto.search import fit_stopping_early
from stagewise.backends.base import Backend
from stagewise.boosting.monitor import Monitor, Round
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset
from stagewise.estimators.arguments import FitArguments
from stagewise.estimators.classic import Classic
from stagewise.estimators.components import Components
from stagewise.estimators.fitted import Classifier, Regressor, on_a_snapshot
from stagewise.estimators.init import InitEstimator
from stagewise.estimators.parameters import check_learner, choose_loss, store_parameters, suggesting
from stagewise.estimators.stages import Stages
from stagewise.learners.componentwise import Componentwise
from stagewise.losses.base import Loss
from stagewise.losses.classification import LogLoss
from stagewise.losses.distribution import Distribution
from stagewise.losses.quantile import Quantile
from stagewise.losses.regression import SquaredError
from stagewise.runtime.jit import Array
from stagewise.structure.found import Structure


class GradientBoosting(Components, InitEstimator, Classic):
    """Each round fits a learner to the pseudo-residuals by least squares, then searches for the best step.

    The learner is a tree, or `estimator`: any scikit-learn regressor, `sw.learners.Linear()` or
    `sw.learners.Spline()`. The arguments that scikit-learn's class has mean the same here.
    """

    @suggesting
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        monitor: Callable[[int, Any, dict[str, Any]], Any] | None = None,
        *,
        offset: Any = None,
        groups: Any = None,
        time_order: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """As every estimator's. `monitor` is scikit-learn's callback, which may return True to stop.

        After each round it gets the round's number from 0, a copy fitted so far, and a dict of the arguments.
        """
        arguments = FitArguments(
            X, y, sample_weight, {"offset": offset, "groups": groups, "time_order": time_order}
        )
        validation = FitArguments(X_val, y_val, sample_weight_val, {"offset": offset_val}, "_val")
        fitted = copy.copy(self)  # so that a failure leaves this one as it was
        if monitor is not None:

            def call_monitor(latest: Round) -> bool:
                return bool(monitor(latest.number - 1, latest.estimator(), arguments.by_name()))

            fitted.callbacks = [*(self.callbacks or ()), call_monitor]
        fitted._fit(*fitted._fit_init(arguments, validation))
        self.__dict__ = vars(fitted) | {"callbacks": self.callbacks}
        return self

    @property
    @on_a_snapshot
    def estimators_(self) -> Stages:
        """Each round's learner, as for AdaBoost. `[round, class]` gives a tree as scikit-learn's."""
        return Stages(super().estimators_, self)

    @property
    def n_trees_per_iteration_(self) -> int:
        return self._fitted_model().n_outputs

    @property
    def max_features_(self) -> int:
        """How many features each split chooses among."""
        return _feature_count(self.max_features, self._fitted_model().schema.width)

    @property
    def oob_scores_(self) -> Array:
        """The mean loss of the rows that each round left out, after that round."""
        return self._out_of_bag("oob_scores")

    @property
    def oob_score_(self) -> float:
        return float(self.oob_scores_[-1])

    @property
    def oob_improvement_(self) -> Array:
        """How far each round lowered the loss of the rows it left out, on the scale of `train_score_`."""
        return self._out_of_bag("oob_improvement")

    @property
    def train_score_(self) -> Array:
        """Each round's mean training loss. As in scikit-learn, squared and binary log loss are doubled."""
        return self._reported("train_score")

    def get_loss(self) -> Loss:
        return choose_loss(self.loss, self.task, type(self).__name__, self.alpha)

    def _out_of_bag(self, name: str) -> Array:
        """As in scikit-learn, it is 0 for earlier rounds that left no rows out."""
        return np.nan_to_num(self._reported(name, f"{name}_ needs a fit with subsample below 1."))

    def _check_parameters(self, has_validation: bool) -> None:
        super()._check_parameters(has_validation)
        check_learner(self.estimator, "regressor", type(self).__name__)
        if isinstance(loss := self.get_loss(), Quantile) and loss.is_band:
            raise ValueError("GradientBoostingRegressor fits one quantile. For several, use BoostRegressor.")
        if isinstance(loss, Distribution):
            raise ValueError("A distribution needs Newton's steps. Use BoostRegressor, or AdditiveRegressor.")
        if self.monotone_constraints is not None and not isinstance(self.estimator, Componentwise):
            raise ValueError(
                "monotone_constraints needs estimator=sw.learners.Linear() or Spline(). "
                "For monotone trees, use BoostRegressor or BoostClassifier."
            )
        if self.monotone_constraints is not None and hasattr(self.init, "fit"):
            raise ValueError("monotone_constraints cannot hold for an estimator in init. Leave init as None.")
        if self.line_search == "leaf" and self.estimator is not None:
            raise ValueError("line_search='leaf' needs the built-in trees; leave estimator as None.")
        if len({self.n_iter_no_change, self.early_stopping_rounds} - {None}) > 1:
            raise ValueError("n_iter_no_change and early_stopping_rounds mean the same; set only one.")

    def holds_out_rows(self, has_validation: bool = False) -> bool:
        return bool(self.n_iter_no_change or self.early_stopping_rounds) and not has_validation

    def _booster_params(self, task: Task, dataset: Dataset, seed: int) -> BoosterParams:
        leaf_rows = _row_count(self.min_samples_leaf, dataset.n_rows)
        # scikit-learn's limits are shares of a round's rows, and in the caller's units.
        round_weight = dataset.total_weight() * self.subsample
        squared_unit = (
            0.25 ** task.loss.gradient_exponent(task.scale)
            if self.min_impurity_decrease or self.ccp_alpha
            else 1.0
        )
        return dataclasses.replace(
            self._shared_params(seed),
            method="friedman",
            subsample=float(self.subsample),
            line_search=self.line_search,
            early_stopping_rounds=self.n_iter_no_change or self.early_stopping_rounds,
            tol=self.tol,
            min_child_weight=max(
                float(leaf_rows if leaf_rows > 1 else 0), self.min_weight_fraction_leaf * round_weight
            ),
            gamma=self.min_impurity_decrease * squared_unit * round_weight,
            ccp_alpha=self.ccp_alpha * squared_unit,
            base_score=None if self.init is None else 0.0,
            min_samples_split=_row_count(self.min_samples_split, dataset.n_rows),
            colsample_bynode=_feature_count(self.max_features, task.schema.width) / task.schema.width,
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
            losses["oob_scores"] = [round_result.oob_loss for round_result in result.rounds]
            losses["oob_improvement"] = [round_result.oob_improvement for round_result in result.rounds]
        factor = 2 if isinstance(task.loss, SquaredError | LogLoss) and task.n_outputs == 1 else 1
        statistics = {
            name: task.loss.in_units(factor * np.array(values), task.scale).tolist()
            for name, values in losses.items()
        }
        return statistics | {"learning_rate": [result.params.learning_rate] * len(result.rounds)}


def _row_count(setting: float, rows: int) -> int:
    """A whole number as it is, and a float as a share of the rows."""
    return int(setting) if isinstance(setting, numbers.Integral) else math.ceil(setting * rows)


def _feature_count(setting: Any, columns: int) -> int:
    if setting is None:
        return columns
    if isinstance(setting, str):
        count = math.sqrt(columns) if setting == "sqrt" else math.log2(columns)
    else:
        count = int(setting) if isinstance(setting, numbers.Integral) else setting * columns
    return min(max(1, int(count)), columns)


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
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        criterion: str = "friedman_mse",
        max_features: float | str | None = None,
        init: Any = None,
        alpha: float = 0.9,
        estimator: Any = None,
        line_search: str = "auto",
        monotone_constraints: Mapping[str | int, int] | Sequence[int] | None = None,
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
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        criterion: str = "friedman_mse",
        max_features: float | str | None = None,
        init: Any = None,
        alpha: float = 0.9,
        estimator: Any = None,
        line_search: str = "auto",
        monotone_constraints: Mapping[str | int, int] | Sequence[int] | None = None,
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
