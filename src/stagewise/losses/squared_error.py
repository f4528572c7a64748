import math

import numpy as np

from stagewise.data.targets import TargetScale
from stagewise.losses.base import Evaluation, Loss, pointwise, weighted_mean
from stagewise.runtime.jit import Array, inline


@inline
def squared_error(y: float, score: float) -> tuple[float, float, float]:
    error = score - y
    return error * error / 2, error, 1.0


_EVALUATION = pointwise(squared_error)


class SquaredError(Loss):
    """Half the squared error. It is least at the mean."""

    name = "squared_error"
    metric = "RMSE"

    def link(self, outputs: int) -> str:
        return "identity"

    def best_constant(self, target: Array, weights: Array, outputs: int) -> Array:
        return np.array([weighted_mean(target, weights)])

    def evaluation(self, outputs: int) -> Evaluation:
        return _EVALUATION

    def report(self, mean_loss: float, scale: TargetScale) -> float:
        return float(scale.restore(math.sqrt(2 * mean_loss)))
