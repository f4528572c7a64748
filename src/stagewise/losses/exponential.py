import dataclasses
import math

import numpy as np

from stagewise.losses.base import Loss
from stagewise.losses.evaluation import Evaluation, Fit, Workspace, pointwise, weight_of
from stagewise.losses.log_loss import LogLoss
from stagewise.runtime.elementary import exp
from stagewise.runtime.intrinsics import bits_of, float_of
from stagewise.runtime.jit import Array, inline, kernel, span


@inline
def exponential(y: float, score: float, shape: float, reach: float) -> tuple[float, float, float]:
    value = exp(-score if y else score)
    return value, -value if y else value, value


_EVALUATION = pointwise(exponential)


@dataclasses.dataclass(frozen=True)
class Exponential(Loss):
    """exp(-y F) for two classes, y = -1 or +1. It is least at half the log-odds."""

    name = "exponential"
    task = "classification"
    metric = "exponential loss"

    def inverse_link(self, outputs: int) -> str:
        return "half_logistic"

    def suited_to(self, target: Array, classes: Array | None) -> Loss:
        if classes is not None and (target.ndim == 2 or len(classes) > 2):
            raise ValueError(
                f"loss='exponential' is for two classes, and y has {len(classes)}. "
                "Use 'log_loss', or AdaBoostClassifier."
            )
        return self

    def best_constant(self, target: Array, weights: Array, outputs: int = 1) -> Array:
        return LogLoss().best_constant(target, weights) / 2

    def evaluation(self, outputs: int) -> Evaluation:
        return _EVALUATION


@kernel
def _exponentiate(fit: Fit, out: Array) -> float:
    """Each row's weight times exp(-margin - highest). Returns `highest`, which keeps the largest near 1."""
    target, scores, rows, classes = fit.target, fit.scores, len(out), len(fit.scores)
    for row in span(0, rows):
        out[row] = scores[0, row] * (0.5 - target[row]) if classes == 1 else -scores[target[row], row]
    for label in range(classes if classes > 1 else 0):
        for row in span(0, rows):
            out[row] += scores[label, row] * (1 / classes)
    key = -(2**63)
    for row in span(0, rows):
        key = max(key, _ordered(bits_of(out[row])))
    highest = float_of(_ordered(key))
    for row in span(0, rows):
        out[row] = exp(out[row] - highest) * weight_of(fit.weights, row)
    return highest


@inline
def _ordered(bits: int) -> int:
    """Between a float's bits and an integer in the same order, whose maximum vectorises."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


@dataclasses.dataclass(frozen=True)
class VoteLoss(LogLoss):
    """AdaBoost's exponential loss for any number of classes, on scores that read as log loss's do.

    It is exp(-margin), where the margin is the score of a row's class less the mean score: for two
    classes, half the log-odds. A row's share of it is the row's weight in the next round.
    """

    name = "exponential"
    metric = "exponential loss"
    diverges_at = math.inf  # only shares of it are used, and those cannot overflow

    def row_weights(self, fit: Fit) -> tuple[Array, float]:
        """Each row's share of the weighted loss, and the logarithm of the total."""
        shares = np.empty(len(fit.target))
        highest = _exponentiate(fit, shares)
        total = shares.sum()
        shares *= 1 / total
        return shares, highest + math.log(total)

    def differentiate(self, fit: Fit, space: Workspace) -> float:
        return math.exp(min(self.row_weights(fit)[1], 700.0))
