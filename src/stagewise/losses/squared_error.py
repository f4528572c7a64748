import dataclasses

import numpy as np

from stagewise.losses.averages import weighted_mean
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import Evaluation, pointwise
from stagewise.runtime.jit import Array, inline


@inline
def squared_error(y: float, score: float, shape: float, reach: float) -> tuple[float, float, float]:
    error = score - y
    return error * error / 2, error, 1.0


_EVALUATION = pointwise(squared_error)


@dataclasses.dataclass(frozen=True)
class SquaredError(Loss):
    """Half the squared error. It is least at the mean."""

    name = "squared_error"
    metric = "RMSE"
    power = 2

    def best_constant(self, target: Array, weights: Array, outputs: int = 1) -> Array:
        return np.array([weighted_mean(target, weights)])

    def evaluation(self, outputs: int) -> Evaluation:
        return _EVALUATION
