"""The pinball and absolute losses as Newton trees take them.

They have no curvature, so each row gives that of the parabola that touches its loss from above: the
slope over the residual. So steps suit the spread in each leaf. Within a small `reach` of the target the
slope turns evenly from one side's to the other's, which keeps tied rows from chattering and hardly moves
the quantile. Both derivatives are multiplied by a few reaches, which makes an ordinary row's Hessian
about 1, as under squared error.
"""

import dataclasses
from typing import Self

import numpy as np

from stagewise.losses.averages import weighted_quantile
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import Evaluation, Fit, pointwise
from stagewise.runtime.jit import Array, inline

_NEAR, _REACHES = 0.2, 4.0
LEAST_SHARE = 0.01  # of the first residuals' size; tied targets would shrink the reach to nothing


@inline
def smoothed_pinball(y: float, score: float, level: float, reach: float) -> tuple[float, float, float]:
    slope, size = level if y > score else level - 1, abs(y - score)
    if size < reach:
        return slope * (y - score), _REACHES * ((0.5 - level) * reach + 0.5 * (score - y)), _REACHES * 0.5
    return slope * (y - score), -_REACHES * slope * reach, _REACHES * abs(slope) * reach / size


@inline
def smoothed_absolute(y: float, score: float, shape: float, reach: float) -> tuple[float, float, float]:
    value, gradient, hessian = smoothed_pinball(y, score, 0.5, reach)
    return 2 * value, gradient, hessian


_PINBALL, _ABSOLUTE = pointwise(smoothed_pinball), pointwise(smoothed_absolute)


@dataclasses.dataclass(frozen=True)
class SmallReach(Loss):
    """A loss whose `reach` is a small residual."""

    reaches: tuple[float, ...] = dataclasses.field(default=(), kw_only=True)  # for each output
    floors: tuple[float, ...] = dataclasses.field(default=(), kw_only=True)

    adapts = True

    def adapted(self, fit: Fit) -> Self:
        sizes = np.abs(fit.residuals())
        floors = self.floors or tuple(LEAST_SHARE * typical_size(each, fit.weights) for each in sizes)
        small = (
            weighted_quantile(each, fit.weights, self._near(output)) for output, each in enumerate(sizes)
        )
        return dataclasses.replace(self, reaches=tuple(map(max, small, floors)), floors=floors)

    def _near(self, output: int) -> float:
        """The share of the rows that are within reach."""
        return _NEAR


def typical_size(sizes: Array, weights: Array) -> float:
    """The median of the residuals that are not zero."""
    if not (wrong := sizes > 0).any():
        return 2.0**-30
    return weighted_quantile(sizes[wrong], weights[wrong] if len(weights) else weights, 0.5)


@dataclasses.dataclass(frozen=True)
class Smoothed(SmallReach):
    levels: tuple[float, ...] = ()  # one for each output, or one for all; none for absolute error

    power = 1

    def parameters(self, output: int) -> tuple[float, float]:
        return self._level(output), self.reaches[output]

    def _level(self, output: int) -> float:
        return self.levels[output % len(self.levels)] if self.levels else 0.5

    def _near(self, output: int) -> float:
        return min(_NEAR, self._level(output), 1 - self._level(output))

    def evaluation(self, outputs: int) -> Evaluation:
        return _PINBALL if self.levels else _ABSOLUTE
