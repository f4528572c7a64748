"""AdaBoost, under scikit-learn's names and with its arguments."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import sklearn

from stagewise.boosting.adaboost_r2 import R2_LOSSES
from stagewise.boosting.monitor import Round
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.data.targets import class_codes, read_vector
from stagewise.dataset import Dataset
from stagewise.estimators.classic import Classic
from stagewise.estimators.fitted import Classifier, Regressor, on_a_snapshot
from stagewise.estimators.parameters import check_learner, store_parameters
from stagewise.losses.base import Loss
from stagewise.losses.classification import LogLoss, VoteLoss
from stagewise.losses.regression import SquaredError
from stagewise.runtime.jit import Array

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

    @property
    def estimator_(self) -> Any:
        """The unfitted learner: `estimator`, or scikit-learn's nearest to the built-in trees."""
        self._fitted_model()
        if self.estimator is not None:
            return self.estimator
        params = self._shared_params(0)
        kind = (
            sklearn.tree.DecisionTreeClassifier
            if self.task == "classification"
            else sklearn.tree.DecisionTreeRegressor
        )
        return kind(max_depth=params.max_depth, max_leaf_nodes=params.max_leaves)

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """`score` after each round."""
        return (self._score_of(predictions, y, sample_weight) for predictions in self.staged_predict(X))

    def _statistics_by_round(self, result: TrainResult) -> dict[str, list[float]]:
        rounds = [round_result.steps for round_result in result.rounds]
        return {
            "weights": [
                self.learning_rate * float(np.mean([step.size for step in steps])) for steps in rounds
            ],
            "errors": [float(np.mean([step.error for step in steps])) for steps in rounds],
            # The model file calls the largest margins "reaches".
            "reaches": [sum(step.max_margin for step in steps) for steps in rounds],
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
