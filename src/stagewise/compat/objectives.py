"""An objective is one of our losses where we have it, and otherwise a function that gives derivatives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from stagewise.estimators.loading import NEWTON_BY_TASK
from stagewise.estimators.supplied_loss import SuppliedLoss
from stagewise.links import SEPARATE_LOGITS, SOFTMAX
from stagewise.losses import LambdaMART, LogLoss, Loss
from stagewise.losses.ranking import DEPTH_FACTOR
from stagewise.runtime.jit import Array

Derivatives = Callable[[Array, Array], tuple[Array, Array]]  # from [row, output] labels and raw scores


class Objective(NamedTuple):
    loss: Loss
    metric: str  # the default
    derivatives: Derivatives | None = None  # if the loss is a `SuppliedLoss`
    hessian_factor: float = 1.0
    n_classes: int = 0  # of a softmax

    def new_estimator(self, parameters: dict[str, Any]) -> Any:
        return NEWTON_BY_TASK[self.loss.task](loss=self.loss, **parameters)

    def classes(self, labels: Array) -> Array | None:
        if self.loss.task != "classification":
            return None
        return np.arange(labels.shape[1] if labels.ndim == 2 else self.n_classes or 2)

    def n_outputs(self, labels: Array) -> int:
        return self.loss.n_outputs(labels, self.classes(labels))

    def best_constant(self, labels: Array, weights: Array | None) -> Array:
        """For each output, with no offset."""
        if self.loss.compares_rows:
            return np.zeros(1)
        weights = np.empty(0) if weights is None else (weights / weights.mean()).astype(np.float32)
        if labels.ndim == 2:
            return np.concatenate([self.loss.best_constant(column, weights) for column in labels.T])
        return self.loss.best_constant(labels, weights, self.n_outputs(labels))

    def for_custom_derivatives(self, labels: Array) -> "Objective":
        """With the same predictions from raw scores, and the same default metric."""
        link = self.loss.get_link(self.n_outputs(labels))
        if self.loss.task == "classification" and not self.n_classes:
            link = SEPARATE_LOGITS
        return Objective(SuppliedLoss(link, self.n_outputs(labels)), self.metric, n_classes=self.n_classes)

    def check(self, labels: Array) -> None:
        if self.n_classes and not np.isin(labels, np.arange(self.n_classes)).all():
            raise ValueError(
                f"By num_class, every label must be a whole number from 0 to {self.n_classes - 1}."
            )
        is_logistic = self.derivatives is logistic_derivatives or (
            isinstance(self.loss, LogLoss) and not self.n_classes
        )
        if is_logistic and not 0 <= labels.min() <= labels.max() <= 1:
            raise ValueError(
                f"This objective needs labels from 0 to 1, not from {labels.min():g} to {labels.max():g}."
            )


def logistic_derivatives(labels: Array, scores: Array) -> tuple[Array, Array]:
    probabilities = scipy.special.expit(scores)
    return probabilities - labels, probabilities * (1 - probabilities)


def cross_entropy(metric: str) -> Objective:
    """For labels that are probabilities."""
    return Objective(SuppliedLoss(SEPARATE_LOGITS), metric, logistic_derivatives)


def _softmax_derivatives(labels: Array, scores: Array) -> tuple[Array, Array]:
    probabilities = SOFTMAX.inverse(scores)
    return probabilities - (labels == np.arange(scores.shape[1])), probabilities * (1 - probabilities)


def softmax(n_classes: Any, metric: str, hessian_factor: Callable[[int], float]) -> Objective:
    if not (isinstance(n_classes, int) and n_classes >= 2):
        raise ValueError(
            f"A multiclass objective needs num_class, the number of classes. It is {n_classes!r}."
        )
    objective = Objective(LogLoss(), metric, None, hessian_factor(n_classes), n_classes)
    if n_classes == 2:  # our own loss would give the two classes one score between them
        return objective._replace(loss=SuppliedLoss(SOFTMAX, 2), derivatives=_softmax_derivatives)
    return objective


def truncated(ranking_loss: type[LambdaMART], top_rows: int) -> Loss:
    """With the pairs that have a row among about the first `top_rows`."""
    return ranking_loss(max(1, round(top_rows / DEPTH_FACTOR)))


def with_positive_weight(weights: Array | None, labels: Array, factor: float) -> Array | None:
    """The weights of class 1 are multiplied by `factor`."""
    if factor == 1:
        return weights
    if labels.ndim > 1:
        raise ValueError("scale_pos_weight needs one label a row. Pass weights instead.")
    return np.where(labels == 1, factor, 1.0) * (1 if weights is None else weights)
