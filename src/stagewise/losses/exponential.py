import dataclasses
import math

import numpy as np

from stagewise.losses.base import Loss
from stagewise.losses.evaluation import Evaluation, Fit, Workspace, pointwise
from stagewise.losses.log_loss import LogLoss
from stagewise.runtime.elementary import exp
from stagewise.runtime.jit import Array, inline


@inline
def exponential(y: float, score: float, _: float) -> tuple[float, float, float]:
    value = exp(-score if y else score)
    return value, -value if y else value, value


_EVALUATION = pointwise(exponential)


@dataclasses.dataclass(frozen=True)
class Exponential(Loss):
    """exp(-y F) for two classes, y = -1 or +1. It is least at half the log-odds."""

    name = "exponential"
    metric = "exponential loss"

    def link(self, outputs: int) -> str:
        return "half_logistic"

    def best_constant(self, target: Array, weights: Array, outputs: int = 1) -> Array:
        return LogLoss().best_constant(target, weights) / 2

    def evaluation(self, outputs: int) -> Evaluation:
        return _EVALUATION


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
        if len(fit.scores) == 1:
            exponents = fit.scores[0] * (0.5 - fit.target)
        else:
            exponents = fit.scores.mean(axis=0) - fit.scores[fit.target, np.arange(len(fit.target))]
        highest = exponents.max()
        shares = np.exp(np.maximum(exponents - highest, -700.0))
        if len(fit.weights):
            shares *= fit.weights
        total = shares.sum()
        return shares / total, highest + math.log(total)

    def differentiate(self, fit: Fit, space: Workspace) -> float:
        return math.exp(min(self.row_weights(fit)[1], 700.0))
