"""AdaBoost, for classes and for numbers."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stagewise.boosting.adaboost import R2_LOSSES
from stagewise.boosting.classic import AdaBoost, AdaBoostR2
from stagewise.boosting.monitor import Round, Stopping
from stagewise.boosting.plain import Job, Outcome, fit_plain
from stagewise.boosting.problem import Problem, Task
from stagewise.data.targets import TargetScale, class_codes, read_vector
from stagewise.estimators.classic import Classic
from stagewise.estimators.inputs import Inputs
from stagewise.estimators.parameters import check_learner
from stagewise.estimators.snapshot import on_a_snapshot
from stagewise.estimators.targets import Classifier, Regressor
from stagewise.losses import LogLoss, Loss, SquaredError
from stagewise.losses.exponential import VoteLoss
from stagewise.model.model import Model
from stagewise.runtime.jit import Array

_SCIKIT_LEARNS_NAMES = {"SAMME": "discrete", "SAMME.R": "real"}


class _AdaBoost(Classic):
    learning_rate: float

    @property
    def estimator_weights_(self) -> Array:
        """Each round's alpha times the learning rate. Where votes carry their own sizes, alpha is 1."""
        return self._reported("weights")

    @property
    def estimator_errors_(self) -> Array:
        """Each round's weighted error."""
        return self._reported("errors")

    def _by_round(self, outcome: Outcome, task: Task) -> dict[str, list[float]]:
        rounds = [stage.steps for stage in outcome.run.stages]
        return {
            "weights": [
                self.learning_rate * float(np.mean([step.size for step in steps])) for steps in rounds
            ],
            "errors": [float(np.mean([step.error for step in steps])) for steps in rounds],
            "reaches": [sum(step.reach for step in steps) for steps in rounds],
        }


class AdaBoostClassifier(Classifier, _AdaBoost):
    """AdaBoost on stumps, deeper trees, or any scikit-learn classifier.

    `algorithm` is "discrete" (AdaBoost.M1, and SAMME for many classes), "real", "gentle" or "logit".
    For two classes, `decision_function` estimates half the log-odds. See `docs/classic-methods.md`.
    """

    _AUTO_DEPTH = 1
    _SCORE_FACTOR = 0.5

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
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.algorithm = algorithm
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.max_bin = max_bin
        self.categorical_features = categorical_features
        self.early_stopping_rounds = early_stopping_rounds
        self.time_limit = time_limit
        self.callbacks = callbacks
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.trace = trace

    @on_a_snapshot
    def margins(self, X: Any, y: Any) -> Array:
        """The vote for each row's class less that for its strongest rival, as a share of all the votes."""
        scores = self._scores(X)
        codes = class_codes(read_vector(y, "y", len(scores)), self.classes_, "y")
        if scores.shape[1] == 1:
            scores = np.column_stack([np.zeros(len(scores)), scores])
        is_own = codes[:, None] == np.arange(scores.shape[1])
        leads = scores[is_own] - np.where(is_own, -np.inf, scores).max(axis=1)
        return np.clip(leads / (self._reported("reaches").sum() or 1), -1, 1)

    def _loss(self) -> Loss:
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

    def _boost(self, job: Job) -> Outcome:
        algorithm = _SCIKIT_LEARNS_NAMES.get(self.algorithm, self.algorithm)
        rate = float(self.learning_rate)
        plan = AdaBoost(
            learning_rate=rate, estimator=self.estimator, trees=self._trees(), algorithm=algorithm
        )
        return fit_plain(job, plan, Stopping(self.n_estimators, self.early_stopping_rounds))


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
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.loss = loss
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.max_bin = max_bin
        self.categorical_features = categorical_features
        self.time_limit = time_limit
        self.callbacks = callbacks
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.trace = trace

    def _loss(self) -> Loss:
        if not (isinstance(self.loss, str) and self.loss in R2_LOSSES):
            raise ValueError(
                f"loss must be {', '.join(map(repr, R2_LOSSES))} for AdaBoostRegressor, not {self.loss!r}."
            )
        return SquaredError()

    def _check_parameters(self, has_validation: bool) -> None:
        super()._check_parameters(has_validation)
        check_learner(self.estimator, "regressor", type(self).__name__)

    def _learn_target(self, inputs: Inputs) -> tuple[None, TargetScale]:
        scale = super()._learn_target(inputs)[1]
        # Another library's estimator is fitted to the target itself, so it must not be shifted.
        return None, scale if self.estimator is None else TargetScale(scale.exponent)

    def _boost(self, job: Job) -> Outcome:
        rate = float(self.learning_rate)
        plan = AdaBoostR2(learning_rate=rate, estimator=self.estimator, trees=self._trees(), loss=self.loss)
        return fit_plain(job, plan, Stopping(self.n_estimators))

    def _finish(self, outcome: Outcome, problem: Problem) -> Model:
        weights = np.array([stage.steps[0].size for stage in outcome.run.stages])
        return dataclasses.replace(super()._finish(outcome, problem), median_weights=weights)
