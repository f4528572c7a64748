"""Friedman's gradient boosting and AdaBoost, under scikit-learn's names and with its arguments."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stagewise.auto.regimes import fit_regimes
from stagewise.auto.search import fit_stopping_early
from stagewise.backends.base import Backend
from stagewise.boosting.adaboost_r2 import R2_LOSSES
from stagewise.boosting.monitor import Monitor, Round
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.data.targets import class_codes, read_vector
from stagewise.dataset import Dataset
from stagewise.estimators.base import BaseBoosting
from stagewise.estimators.components import Components
from stagewise.estimators.fitted import Classifier, Regressor, on_a_snapshot
from stagewise.estimators.parameters import check_learner, choose_loss, is_auto, store_parameters
from stagewise.losses.base import Loss
from stagewise.losses.classification import LogLoss, VoteLoss
from stagewise.losses.quantile import Quantile
from stagewise.losses.regression import SquaredError
from stagewise.runtime.jit import Array
from stagewise.structure.found import Structure


class Classic(BaseBoosting):
    _VALUES_PER_THREAD = 500_000  # much of a round is on one thread, while the others would spin
    _AUTO_DEPTH: ClassVar[int] = 3
    estimator: Any
    learning_rate: float
    max_depth: Any
    max_leaf_nodes: int | None

    @property
    @on_a_snapshot
    def estimators_(self) -> list[Any]:
        """Each round's fitted `estimator`, or tree as an array of nodes; a list, if each class has one."""
        check_is_fitted(self)
        terms = [self.model_.terms[index] for index in range(len(self.model_.terms))]
        size = len(terms) // self.n_estimators_
        return terms if size == 1 else [terms[first : first + size] for first in range(0, len(terms), size)]

    @on_a_snapshot
    def _reported(self, name: str, absent: str = "") -> Array:
        check_is_fitted(self)
        if name not in self.model_.info.by_round:
            raise AttributeError(absent)
        return np.array(self.model_.info.by_round[name])

    def _shared_params(self, seed: int) -> BoosterParams:
        max_depth = self.max_depth
        if is_auto(max_depth):
            max_depth = None if self.max_leaf_nodes else self._AUTO_DEPTH
        return BoosterParams(
            n_estimators=self.n_estimators,
            learning_rate=float(self.learning_rate),
            seed=seed,
            estimator=self.estimator,
            growth="leafwise",
            max_depth=max_depth and int(max_depth),
            max_leaves=self.max_leaf_nodes and int(self.max_leaf_nodes),
        )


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


_SCIKIT_LEARNS_NAMES: dict[str, str] = {"SAMME": "discrete", "SAMME.R": "real"}


class _AdaBoost(Classic):
    @property
    def estimator_weights_(self) -> Array:
        """Each round's alpha times the learning rate. Where votes carry their own sizes, alpha is 1."""
        return self._reported("weights")

    @property
    def estimator_errors_(self) -> Array:
        """Each round's weighted error."""
        return self._reported("errors")

    def _statistics_by_round(self, result: TrainResult) -> dict[str, list[float]]:
        rounds = [round_result.steps for round_result in result.rounds]
        return {
            "weights": [
                self.learning_rate * float(np.mean([step.size for step in steps])) for steps in rounds
            ],
            "errors": [float(np.mean([step.error for step in steps])) for steps in rounds],
            "reaches": [
                sum(step.max_margin for step in steps) for steps in rounds
            ],  # named so in the model file
        }


class AdaBoostClassifier(Classifier, _AdaBoost):
    """AdaBoost on stumps, deeper trees, or any scikit-learn classifier.

    `algorithm` is "discrete" (AdaBoost.M1, and SAMME for many classes), "real", "gentle" or "logit".
    For two classes, `decision_function` estimates half the log-odds. See `docs/classic-methods.md`.
    """

    algorithm: str

    _AUTO_DEPTH = 1
    binary_score_factor = 0.5

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        algorithm: str = "discrete",
        max_depth: int | str | None = "auto",
        max_leaf_nodes: int | None = None,
        max_bin: int | None = None,
        categorical_features: Sequence[str | int] | None = None,
        early_stopping_rounds: int | None = None,
        time_limit: float | None = None,
        callbacks: Sequence[Callable[[Round], bool | None]] | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool | None = None,
        trace: bool = False,
    ) -> None:
        store_parameters(self, locals())

    @on_a_snapshot
    def margins(self, X: Any, y: Any) -> Array:
        """The vote for each row's class less that for its strongest rival, as a share of all the votes."""
        scores = self.raw_scores(X)
        codes = class_codes(read_vector(y, "y", len(scores)), self.classes_, "y")
        if scores.shape[1] == 1:
            scores = np.column_stack([np.zeros(len(scores)), scores])
        is_own = codes[:, None] == np.arange(scores.shape[1])
        leads = scores[is_own] - np.where(is_own, -np.inf, scores).max(axis=1)
        return np.clip(leads / (self._reported("reaches").sum() or 1), -1, 1)

    def get_loss(self) -> Loss:
        return LogLoss() if self.algorithm == "logit" else VoteLoss()

    def _check_parameters(self, has_validation: bool) -> None:
        super()._check_parameters(has_validation)
        check_learner(self.estimator, "classifier", type(self).__name__)
        is_real = self.algorithm in ("real", "SAMME.R")
        if is_real and self.estimator is not None and not hasattr(self.estimator, "predict_proba"):
            raise TypeError(
                f"algorithm='real' needs probabilities, and the estimator {type(self.estimator).__name__} "
                "has no predict_proba. Use algorithm='discrete'."
            )
        if self.early_stopping_rounds and not has_validation:
            raise ValueError("early_stopping_rounds needs rows to validate on: pass X_val and y_val to fit.")

    def _booster_params(self, task: Task, dataset: Dataset, seed: int) -> BoosterParams:
        return dataclasses.replace(
            self._shared_params(seed),
            method="adaboost",
            algorithm=_SCIKIT_LEARNS_NAMES.get(self.algorithm, self.algorithm),
            early_stopping_rounds=self.early_stopping_rounds,
        )


class AdaBoostRegressor(Regressor, _AdaBoost):
    """AdaBoost.R2: the weighted median of learners, each fitted to a resample that favours the hard rows.

    `loss` ("linear", "square" or "exponential") turns a row's error into its change of weight.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        max_depth: int | str | None = "auto",
        max_leaf_nodes: int | None = None,
        max_bin: int | None = None,
        categorical_features: Sequence[str | int] | None = None,
        time_limit: float | None = None,
        callbacks: Sequence[Callable[[Round], bool | None]] | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool | None = None,
        trace: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def get_loss(self) -> Loss:
        if not (isinstance(self.loss, str) and self.loss in R2_LOSSES):
            raise ValueError(
                f"loss must be {', '.join(map(repr, R2_LOSSES))} for AdaBoostRegressor, not {self.loss!r}."
            )
        return SquaredError()

    def _check_parameters(self, has_validation: bool) -> None:
        super()._check_parameters(has_validation)
        check_learner(self.estimator, "regressor", type(self).__name__)

    def _may_shift_target(self) -> bool:
        return self.estimator is None  # another library's estimator is fitted to the target itself

    def _booster_params(self, task: Task, dataset: Dataset, seed: int) -> BoosterParams:
        return dataclasses.replace(self._shared_params(seed), method="adaboost_r2", algorithm=self.loss)
