"""Losses that are squared for ordinary residuals and gentler beyond a reach, which the residuals set.

In place of a second derivative each gives gradient / error, the curvature of the parabola that touches
the loss from above. A Newton step with it never overshoots.
"""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np

from stagewise.losses.averages import weighted_quantile
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import Evaluation, Fit, Formula, named_after, pointwise, weight_of
from stagewise.losses.quantile import check_level
from stagewise.runtime.jit import Array, inline, kernel, span

_MOST_STEPS, _CLOSE_ENOUGH = 100, 1e-5
_TAIL = 0.1
_PEAK = 5**-0.5  # the share of the reach at which the biweight's gradient is greatest


@inline
def huber(y: float, score: float, shape: float, reach: float) -> tuple[float, float, float]:
    error = score - y
    if abs(error) <= reach:
        return error * error / 2, error, 1.0
    return reach * (abs(error) - reach / 2), reach if error > 0 else -reach, reach / abs(error)


@inline
def biweight(y: float, score: float, shape: float, reach: float) -> tuple[float, float, float]:
    error = score - y
    used = min(1.0, (error / reach) * (error / reach))
    room = 1 - used
    return reach * reach / 6 * used * (1 + room + room * room), error * room * room, room * room


@inline
def held_biweight(y: float, score: float, shape: float, reach: float) -> tuple[float, float, float]:
    value, _, curvature = biweight(y, score, shape, reach)
    peak = reach * _PEAK
    return value, biweight(0.0, max(-peak, min(score - y, peak)), shape, reach)[1], curvature


@inline
def tailed_biweight(y: float, score: float, shape: float, reach: float) -> tuple[float, float, float]:
    core, tail = biweight(y, score, shape, reach), huber(y, score, shape, reach)
    return core[0] + _TAIL * tail[0], core[1] + _TAIL * tail[1], core[2] + _TAIL * tail[2]


def _search(formula: Formula) -> Callable[[Array, Array, float, float], float]:
    def search(target: Array, weights: Array, reach: float, constant: float) -> float:
        for _ in range(_MOST_STEPS):
            slope = curvature = 0.0
            for row in span(0, len(target)):
                derivatives, weight = formula(target[row], constant, 0.0, reach), weight_of(weights, row)
                slope, curvature = slope + weight * derivatives[1], curvature + weight * derivatives[2]
            step = slope / curvature if curvature > 0 else 0.0
            constant -= step
            if abs(step) <= _CLOSE_ENOUGH * reach:
                break
        return constant

    return kernel(named_after(formula, search))


@dataclasses.dataclass(frozen=True)
class RobustLoss(Loss):
    # For each output; set in training.
    reaches: tuple[float, ...] = dataclasses.field(default=(), kw_only=True, repr=False)

    power = 2
    has_newton_step = False
    adapts = starts_from_sample = True
    _kernels: ClassVar[tuple[Evaluation, Callable[[Array, Array, float, float], float]]]

    def _reach_rule(self) -> tuple[float, float]:
        """A quantile of the absolute residuals, and the factor from it to the reach."""
        raise NotImplementedError

    def _reach_for(self, residuals: Array, weights: Array) -> float:
        (level, factor), sizes = self._reach_rule(), np.abs(residuals)
        typical = weighted_quantile(sizes, weights, level)
        if (
            typical == 0 and (wrong := sizes > 0).any()
        ):  # most rows are exact; a reach of 0 would stop the fit
            typical = weighted_quantile(sizes[wrong], weights[wrong] if len(weights) else weights, level)
        return factor * max(typical, 1e-150)

    def parameters(self, output: int) -> tuple[float, float]:
        return 0.0, self.reaches[output]

    def adapted(self, fit: Fit) -> Self:
        return dataclasses.replace(
            self, reaches=tuple(self._reach_for(each, fit.weights) for each in fit.residuals())
        )

    def best_constant(self, target: Array, weights: Array, outputs: int = 1) -> Array:
        median = weighted_quantile(target, weights, 0.5)
        reach = self.reaches[0] if self.reaches else self._reach_for(target - median, weights)
        return np.array([self._kernels[1](target, weights, reach, median)])

    def evaluation(self, outputs: int) -> Evaluation:
        return self._kernels[0]


@dataclasses.dataclass(frozen=True)
class Huber(RobustLoss):
    """Squared up to the `alpha` quantile of the absolute residuals, and linear beyond."""

    alpha: float = 0.9

    name = "huber"
    metric = "root Huber loss"
    _kernels = pointwise(huber), _search(huber)

    def __post_init__(self) -> None:
        check_level(self.alpha)

    def _reach_rule(self) -> tuple[float, float]:
        return self.alpha, 1.0


@dataclasses.dataclass(frozen=True)
class Tukey(RobustLoss):
    """Tukey's biweight: flat beyond 4.685 robust standard deviations, so that such rows are ignored."""

    name = "tukey"
    metric = "root Tukey loss"
    _kernels = pointwise(biweight), _search(biweight)

    def _reach_rule(self) -> tuple[float, float]:
        return 0.5, 4.685 * 1.4826

    def for_newton_trees(self) -> Loss:
        return _TukeyWithTail()


@dataclasses.dataclass(frozen=True)
class _TukeyWithTail(Tukey):
    """With a little of Huber's loss, so that a distant group of rows that one split explains is found."""

    _kernels = pointwise(tailed_biweight), Tukey._kernels[1]


@dataclasses.dataclass(frozen=True)
class TukeyForSplits(Tukey):
    """The same loss, but with its gradient held at its peak for larger residuals.

    Under the true gradient, a distant group of rows is invisible to a tree even if one split would
    explain it. Under this one it gets a leaf, whose value the true loss then decides.
    """

    _kernels = pointwise(held_biweight), Tukey._kernels[1]
