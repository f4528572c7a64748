import dataclasses

import numpy as np

from stagewise.losses.averages import weighted_quantile
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import Evaluation, pointwise
from stagewise.runtime.jit import Array, inline


@inline
def pinball(y: float, score: float, level: float, reach: float) -> tuple[float, float, float]:
    slope = level if y > score else level - 1
    return slope * (y - score), -slope, 0.0


@inline
def absolute_error(y: float, score: float, shape: float, reach: float) -> tuple[float, float, float]:
    return abs(y - score), 1.0 * (score > y) - 1.0 * (score < y), 0.0


_PINBALL, _ABSOLUTE = pointwise(pinball), pointwise(absolute_error)


def check_level(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must be above 0 and below 1, not {alpha!r}.")


@dataclasses.dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss. It is least at the `alpha` quantile."""

    alpha: float = 0.9

    name = "quantile"
    metric = "pinball loss"
    power = 1
    has_newton_step = False

    def __post_init__(self) -> None:
        check_level(self.alpha)

    def parameters(self, output: int) -> tuple[float, float]:
        return float(self.alpha), 0.0

    def best_constant(self, target: Array, weights: Array, outputs: int = 1) -> Array:
        return np.array([weighted_quantile(target, weights, self.alpha)])

    def evaluation(self, outputs: int) -> Evaluation:
        return _PINBALL


@dataclasses.dataclass(frozen=True)
class AbsoluteError(Loss):
    """It is least at the median."""

    name = "absolute_error"
    metric = "MAE"
    power = 1
    has_newton_step = False

    def best_constant(self, target: Array, weights: Array, outputs: int = 1) -> Array:
        return np.array([weighted_quantile(target, weights, 0.5)])

    def evaluation(self, outputs: int) -> Evaluation:
        return _ABSOLUTE
