"""Squared error, and the robust losses that grow more slowly beyond `delta`. With the residual r = y - F:

    squared error   r^2 / 2                                                     Friedman, 2001
    Huber           r^2 / 2, or delta (|r| - delta / 2) beyond delta            Huber, 1964
    biweight        delta^2 / 6 (1 - (1 - (r / delta)^2)^3), or flat beyond     Beaton and Tukey, 1974

As its Hessian, a robust loss gives |gradient / r|: the curvature of the parabola that touches it from above.
A Newton step with that never overshoots.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from stagewise.losses.averages import nonzero_quantile, weighted_mean, weighted_quantile
from stagewise.losses.base import Loss, LossTerms
from stagewise.losses.evaluation import Evaluation, Formula, GradientBuffers, pointwise, row_weight
from stagewise.losses.quantile import check_level
from stagewise.runtime.jit import Array, inline, kernel, named_after, span

_MAX_STEPS = 100
_TOLERANCE = 1e-5
_TAIL = 0.1  # the weight of Huber's loss beside the biweight
_PEAK = 5**-0.5  # the share of delta at which the biweight's gradient is greatest


@inline
def squared_error(y: float, score: float, shape: float, delta: float) -> LossTerms:
    error = score - y
    return error * error / 2, error, 1.0


@dataclasses.dataclass(frozen=True)
class SquaredError(Loss):
    """Half the squared error. It is least at the mean."""

    name = "squared_error"
    metric = "RMSE"
    power = 2

    def best_constant(self, target: Array, weights: Array, n_outputs: int = 1) -> Array:
        return np.array([weighted_mean(target, weights)])

    def evaluation(self, n_outputs: int) -> Evaluation:
        return pointwise(squared_error)


@inline
def huber(y: float, score: float, shape: float, delta: float) -> LossTerms:
    error = score - y
    if abs(error) <= delta:
        return error * error / 2, error, 1.0
    return delta * (abs(error) - delta / 2), delta if error > 0 else -delta, delta / abs(error)


@inline
def biweight(y: float, score: float, shape: float, delta: float) -> LossTerms:
    error = score - y
    ratio_squared = min(1.0, (error / delta) * (error / delta))
    weight = 1 - ratio_squared
    return (
        delta * delta / 6 * ratio_squared * (1 + weight + weight * weight),
        error * weight * weight,
        weight * weight,
    )


@inline
def clipped_biweight(y: float, score: float, shape: float, delta: float) -> LossTerms:
    value, _, hessian = biweight(y, score, shape, delta)
    peak = delta * _PEAK
    return value, biweight(0.0, max(-peak, min(score - y, peak)), shape, delta)[1], hessian


@inline
def biweight_plus_huber(y: float, score: float, shape: float, delta: float) -> LossTerms:
    value, gradient, hessian = biweight(y, score, shape, delta)
    tail_value, tail_gradient, tail_hessian = huber(y, score, shape, delta)
    return value + _TAIL * tail_value, gradient + _TAIL * tail_gradient, hessian + _TAIL * tail_hessian


def _m_estimator(formula: Formula) -> Callable[[Array, Array, float, float], float]:
    """A kernel that finds the best constant, by iteratively reweighted least squares from a first guess."""

    def search(target: Array, weights: Array, delta: float, constant: float) -> float:
        for _ in range(_MAX_STEPS):
            sum_gradient = sum_hessian = 0.0
            for row in span(0, len(target)):
                _loss, gradient, hessian = formula(target[row], constant, 0.0, delta)
                sum_gradient += row_weight(weights, row) * gradient
                sum_hessian += row_weight(weights, row) * hessian
            step = sum_gradient / sum_hessian if sum_hessian > 0 else 0.0
            constant -= step
            if abs(step) <= _TOLERANCE * delta:
                break
        return constant

    return kernel(named_after(formula, search))


@dataclasses.dataclass(frozen=True)
class RobustLoss(Loss):
    """A loss whose `deltas`, one for each output, are set in training from the residuals."""

    deltas: tuple[float, ...] = dataclasses.field(default=(), kw_only=True, repr=False)

    power = 2
    has_newton_step = False
    adapts = starts_from_sample = True
    _evaluation: ClassVar[Evaluation]
    _search: ClassVar[Any]

    def _delta_rule(self) -> tuple[float, float]:
        """A quantile of the absolute residuals, and the factor from it to delta."""
        raise NotImplementedError

    def _delta_for(self, residuals: Array, weights: Array) -> float:
        level, factor = self._delta_rule()
        sizes = np.abs(residuals)
        # Where most rows are exact, a delta of 0 would stop the fit.
        typical = weighted_quantile(sizes, weights, level) or nonzero_quantile(sizes, weights, level)
        return factor * max(typical, 1e-150)

    def parameters(self, output: int) -> tuple[float, float]:
        return 0.0, self.deltas[output]

    def adapted(self, buffers: GradientBuffers) -> Self:
        deltas = tuple(self._delta_for(residuals, buffers.weights) for residuals in buffers.residuals())
        return dataclasses.replace(self, deltas=deltas)

    def best_constant(self, target: Array, weights: Array, n_outputs: int = 1) -> Array:
        median = weighted_quantile(target, weights, 0.5)
        delta = self.deltas[0] if self.deltas else self._delta_for(target - median, weights)
        return np.array([self._search(target, weights, delta, median)])

    def evaluation(self, n_outputs: int) -> Evaluation:
        return self._evaluation


@dataclasses.dataclass(frozen=True)
class Huber(RobustLoss):
    """Squared up to the `alpha` quantile of the absolute residuals, and linear beyond."""

    alpha: float = 0.9

    name = "huber"
    metric = "root Huber loss"
    _evaluation = pointwise(huber)
    _search = staticmethod(_m_estimator(huber))

    def __post_init__(self) -> None:
        check_level(self.alpha)

    def _delta_rule(self) -> tuple[float, float]:
        return self.alpha, 1.0


@dataclasses.dataclass(frozen=True)
class Tukey(RobustLoss):
    """Tukey's biweight: flat beyond 4.685 robust standard deviations, so that such rows are ignored."""

    name = "tukey"
    metric = "root Tukey loss"
    _evaluation = pointwise(biweight)
    _search = staticmethod(_m_estimator(biweight))

    def _delta_rule(self) -> tuple[float, float]:
        return 0.5, 4.685 * 1.4826  # the second turns a median absolute deviation into a standard deviation

    def for_newton_trees(self) -> Loss:
        return _TukeyWithTail()


@dataclasses.dataclass(frozen=True)
class _TukeyWithTail(Tukey):
    """With a little of Huber's loss, so that a distant group of rows that one split explains is found."""

    _evaluation = pointwise(biweight_plus_huber)


@dataclasses.dataclass(frozen=True)
class TukeyForSplits(Tukey):
    """The same loss, but with its gradient clipped at its peak for larger residuals.

    Under the true gradient, a distant group of rows is invisible to a tree even if one split would
    explain it. Under this one it gets a leaf, whose value the true loss then decides.
    """

    _evaluation = pointwise(clipped_biweight)
