import dataclasses
import numbers
from collections.abc import Sequence

import numpy as np

from stagewise.losses.averages import weighted_quantile
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import Evaluation, pointwise
from stagewise.losses.smoothed import Smoothed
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
    if not (isinstance(alpha, numbers.Real) and 0 < float(alpha) < 1):
        raise ValueError(f"alpha must be above 0 and below 1, not {alpha!r}.")


@dataclasses.dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss. It is least at the `alpha` quantile; a rising list gives a column for each."""

    alpha: float | Sequence[float] = 0.9

    name = "quantile"
    metric = "pinball loss"
    power = 1
    has_newton_step = False

    def __post_init__(self) -> None:
        if self.is_band:
            object.__setattr__(self, "alpha", tuple(np.ravel(self.alpha).tolist()))
        for level in np.ravel(self.alpha).tolist():
            check_level(level)
        if not self.levels or (np.diff(self.levels) <= 0).any():
            raise ValueError(
                f"alpha must be one level, or a list of them in rising order, not {self.alpha!r}."
            )

    @property
    def is_band(self) -> bool:
        return np.ndim(self.alpha) > 0

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(map(float, np.ravel(self.alpha)))

    def inverse_link(self, outputs: int) -> str:
        return "sorted" if self.is_band else "identity"

    def for_newton_trees(self) -> Loss:
        return Smoothed(self.levels)

    def parameters(self, output: int) -> tuple[float, float]:
        return self.levels[output if self.is_band else 0], 0.0

    def best_constant(self, target: Array, weights: Array, outputs: int = 1) -> Array:
        return np.array([weighted_quantile(target, weights, level) for level in self.levels])

    def evaluation(self, outputs: int) -> Evaluation:
        return _PINBALL


@dataclasses.dataclass(frozen=True)
class AbsoluteError(Loss):
    """The absolute error. It is least at the median."""

    name = "absolute_error"
    metric = "MAE"
    power = 1
    has_newton_step = False

    def best_constant(self, target: Array, weights: Array, outputs: int = 1) -> Array:
        return np.array([weighted_quantile(target, weights, 0.5)])

    def evaluation(self, outputs: int) -> Evaluation:
        return _ABSOLUTE

    def for_newton_trees(self) -> Loss:
        return Smoothed()
