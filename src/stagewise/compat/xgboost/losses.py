"""XGBoost's smooth forms of the absolute and pinball losses. Each Hessian is a majorising parabola's.

Their steps differ from those of our own forms, so a script's rounds and learning rate would not carry over.
"""

import dataclasses
import math
from typing import Self

import numpy as np

from stagewise.losses import Loss, Quantile
from stagewise.losses.averages import weighted_mean
from stagewise.losses.base import LossTerms
from stagewise.losses.evaluation import Evaluation, GradientBuffers, pointwise
from stagewise.runtime.elementary import exp
from stagewise.runtime.jit import Array, inline

_WIDTH = 0.04  # of the smoothed part of the pinball loss, as a share of the scale
_MIN_CURVATURE = 3e-4
_MIN_SCALE = 1e-150


@inline
def smooth_absolute(y: float, score: float, shape: float, scale: float) -> LossTerms:
    error = score - y
    curvature = scale / math.sqrt(scale * scale + error * error)
    return abs(error), error * curvature, curvature


@inline
def smooth_pinball(y: float, score: float, level: float, scale: float) -> LossTerms:
    error = score - y
    size = max(abs(error) / (_WIDTH * scale), 1e-6)
    tanh = 2 / (1 + exp(-2 * min(size, 20.0))) - 1
    gradient = scale / 2 * ((tanh if error > 0 else -tanh) + 1 - 2 * level)
    return error * ((error > 0) - level), gradient, max(tanh / size, _MIN_CURVATURE) / (2 * _WIDTH)


def _scale_of(residuals: Array, weights: Array) -> float:
    return max(weighted_mean(np.sqrt(np.abs(residuals)), weights) ** 2, _MIN_SCALE)


@dataclasses.dataclass(frozen=True)
class _Smooth(Loss):
    scales: tuple[float, ...] = dataclasses.field(default=(), kw_only=True)  # of each output's residuals

    power = 1
    adapts = has_newton_step = True

    def adapted(self, buffers: GradientBuffers) -> Self:
        return dataclasses.replace(
            self, scales=tuple(_scale_of(row, buffers.weights) for row in buffers.residuals())
        )

    def for_newton_trees(self) -> Loss:
        return self


@dataclasses.dataclass(frozen=True)
class SmoothAbsolute(_Smooth):
    metric = "MAE"

    def evaluation(self, n_outputs: int) -> Evaluation:
        return pointwise(smooth_absolute)

    def parameters(self, output: int) -> tuple[float, float]:
        return 0.0, self.scales[output]

    def best_constant(self, target: Array, weights: Array, n_outputs: int = 1) -> Array:
        """One step from the mean."""
        residuals = target - weighted_mean(target, weights)
        curvatures = 1 / np.hypot(1, residuals / _scale_of(residuals, weights))
        return np.array([weighted_mean(target * curvatures, weights) / weighted_mean(curvatures, weights)])


@dataclasses.dataclass(frozen=True)
class SmoothQuantile(_Smooth, Quantile):
    def evaluation(self, n_outputs: int) -> Evaluation:
        return pointwise(smooth_pinball)

    def parameters(self, output: int) -> tuple[float, float]:
        return self.levels[output % len(self.levels)], self.scales[output]
