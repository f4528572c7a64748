"""The pinball loss of quantile regression (Koenker and Bassett, 1978), and the absolute error.

With the residual r = y - F, the pinball loss is alpha r if r > 0, and (alpha - 1) r otherwise.

Neither has curvature, so Newton trees take a smoothed version. Each row's Hessian is |gradient / r|, as for
the robust losses, so steps suit the spread in each leaf. Within a small `delta` of the target the gradient
turns evenly from one side's to the other's, which keeps tied rows from oscillating and hardly moves the
quantile. Both derivatives are multiplied by 4 delta, which makes an ordinary row's Hessian about 1.
"""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Self

import numpy as np

from stagewise.links import IDENTITY, SORTED, Link
from stagewise.losses.averages import nonzero_quantile, weighted_quantile
from stagewise.losses.base import Loss, LossTerms
from stagewise.losses.evaluation import Evaluation, GradientBuffers, pointwise
from stagewise.runtime.jit import Array, inline

_SMOOTHED_SHARE = 0.2
_SCALE = 4.0
MIN_DELTA_SHARE = 0.01  # of the first residuals' size; tied targets would shrink delta to nothing


@inline
def pinball(y: float, score: float, level: float, delta: float) -> LossTerms:
    slope = level if y > score else level - 1
    return slope * (y - score), -slope, 0.0


@inline
def absolute_error(y: float, score: float, shape: float, delta: float) -> LossTerms:
    return abs(y - score), 1.0 * (score > y) - 1.0 * (score < y), 0.0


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

    def n_outputs(self, target: Array, classes: Array | None) -> int:
        if self.is_band and target.ndim == 2:
            raise ValueError("Several quantiles need a 1-D y. Fit one model for each column of y.")
        return len(self.levels) if self.is_band else super().n_outputs(target, classes)

    def inverse_link(self, n_outputs: int) -> Link:
        return SORTED if self.is_band else IDENTITY

    def for_newton_trees(self) -> Loss:
        return Smoothed(self.levels)

    def parameters(self, output: int) -> tuple[float, float]:
        return self.levels[output if self.is_band else 0], 0.0

    def best_constant(self, target: Array, weights: Array, n_outputs: int = 1) -> Array:
        return np.array([weighted_quantile(target, weights, level) for level in self.levels])

    def evaluation(self, n_outputs: int) -> Evaluation:
        return pointwise(pinball)


@dataclasses.dataclass(frozen=True)
class AbsoluteError(Loss):
    """The absolute error. It is least at the median."""

    name = "absolute_error"
    metric = "MAE"
    power = 1
    has_newton_step = False

    def best_constant(self, target: Array, weights: Array, n_outputs: int = 1) -> Array:
        return np.array([weighted_quantile(target, weights, 0.5)])

    def evaluation(self, n_outputs: int) -> Evaluation:
        return pointwise(absolute_error)

    def for_newton_trees(self) -> Loss:
        return Smoothed()


@inline
def smoothed_pinball(y: float, score: float, level: float, delta: float) -> LossTerms:
    slope = level if y > score else level - 1
    size = abs(y - score)
    if size < delta:
        return slope * (y - score), _SCALE * ((0.5 - level) * delta + 0.5 * (score - y)), _SCALE * 0.5
    return slope * (y - score), -_SCALE * slope * delta, _SCALE * abs(slope) * delta / size


@inline
def smoothed_absolute(y: float, score: float, shape: float, delta: float) -> LossTerms:
    value, gradient, hessian = smoothed_pinball(y, score, 0.5, delta)
    return 2 * value, gradient, hessian


@dataclasses.dataclass(frozen=True)
class SmallDelta(Loss):
    """A loss whose `delta` is a small residual."""

    deltas: tuple[float, ...] = dataclasses.field(default=(), kw_only=True)  # for each output
    floors: tuple[float, ...] = dataclasses.field(default=(), kw_only=True)

    adapts = True

    def adapted(self, buffers: GradientBuffers) -> Self:
        sizes = np.abs(buffers.residuals())
        weights = buffers.weights
        floors = self.floors or tuple(MIN_DELTA_SHARE * typical_size(size, weights) for size in sizes)
        small = (
            weighted_quantile(size, weights, self._smoothed_share(output))
            for output, size in enumerate(sizes)
        )
        return dataclasses.replace(self, deltas=tuple(map(max, small, floors)), floors=floors)

    def _smoothed_share(self, output: int) -> float:
        """The share of the rows that are within delta."""
        return _SMOOTHED_SHARE


def typical_size(sizes: Array, weights: Array) -> float:
    """The median of the residuals that are not zero."""
    return nonzero_quantile(sizes, weights, 0.5) or 2.0**-30


@dataclasses.dataclass(frozen=True)
class Smoothed(SmallDelta):
    """The pinball or absolute loss, as Newton trees take it."""

    levels: tuple[float, ...] = ()  # one for each output, or one for all; none for absolute error

    power = 1

    def parameters(self, output: int) -> tuple[float, float]:
        return self._level(output), self.deltas[output]

    def _level(self, output: int) -> float:
        return self.levels[output % len(self.levels)] if self.levels else 0.5

    def _smoothed_share(self, output: int) -> float:
        return min(_SMOOTHED_SHARE, self._level(output), 1 - self._level(output))

    def evaluation(self, n_outputs: int) -> Evaluation:
        return pointwise(smoothed_pinball if self.levels else smoothed_absolute)
