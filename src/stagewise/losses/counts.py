"""Counts and amounts: half the deviance of Tweedie's family, on the logarithm of the mean."""

import dataclasses
from typing import Any

import numpy as np

from stagewise.data.targets import TargetScale
from stagewise.losses.averages import weighted_mean
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import Evaluation, pointwise
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.jit import Array, inline

_TINY, _WIDEST = 1e-300, 1e15  # derivatives are float32, and carry the target's units


@inline
def poisson(y: float, score: float, shape: float, reach: float) -> tuple[float, float, float]:
    mean = exp(score)
    return y * (log(y + _TINY) - score) + (mean - y), mean - y, mean


@inline
def gamma(y: float, score: float, shape: float, reach: float) -> tuple[float, float, float]:
    ratio = y * exp(-score)
    return ratio - 1 - log(ratio + _TINY), 1 - ratio, ratio


@inline
def tweedie(y: float, score: float, power: float, reach: float) -> tuple[float, float, float]:
    seen, expected = y * exp((1 - power) * score), exp((2 - power) * score)
    saturated = exp((2 - power) * log(y + _TINY)) if y > 0 else 0.0
    below, above = 1 / (1 - power), 1 / (2 - power)
    value = saturated * below * above - seen * below + expected * above
    return value, expected - seen, (2 - power) * expected - (1 - power) * seen


_POISSON, _GAMMA, _TWEEDIE = pointwise(poisson), pointwise(gamma), pointwise(tweedie)


@dataclasses.dataclass(frozen=True)
class _Deviance(Loss):
    has_curvature_units = True
    diverges_at = 1e35

    @property
    def longest_step(self) -> float:
        return 2.0

    def inverse_link(self, outputs: int) -> str:
        return "exp"

    def check_target(self, target: Array, argument: str) -> None:
        if (lowest := target.min()) < 0:
            raise ValueError(
                f"loss={self.name!r} is for counts or amounts, but {argument} has negative values, such as "
                f"{lowest:g}. Drop those rows, or use 'squared_error'."
            )
        if (largest := target.max()) > _WIDEST or 0 < largest < 1 / _WIDEST:
            raise ValueError(
                f"loss={self.name!r} needs the largest value of {argument} to be between {1 / _WIDEST:g} and "
                f"{_WIDEST:g}, and it is {largest:g}. Change its units."
            )

    def suited_to(self, target: Array, classes: Array | None) -> Loss:
        if not target.any(axis=0).all():
            raise ValueError(f"loss={self.name!r} needs some positive values in y, and all are 0.")
        return self

    def best_constant(self, target: Array, weights: Array, outputs: int = 1) -> Array:
        return np.log([weighted_mean(target, weights) or 1 / _WIDEST])

    def report(self, mean_loss: float, scale: TargetScale) -> Any:
        return 2 * mean_loss


@dataclasses.dataclass(frozen=True)
class Poisson(_Deviance):
    """For counts, whose variance is about their mean."""

    name = "poisson"
    metric = "Poisson deviance"

    def evaluation(self, outputs: int) -> Evaluation:
        return _POISSON


@dataclasses.dataclass(frozen=True)
class Gamma(_Deviance):
    """For positive amounts, whose spread is in proportion to their mean."""

    name = "gamma"
    metric = "gamma deviance"

    def check_target(self, target: Array, argument: str) -> None:
        super().check_target(target, argument)
        if not target.all():
            raise ValueError(
                f"loss='gamma' is for positive amounts, but {argument} has {(target == 0).sum():,} zeros. "
                "Drop those rows, or use 'tweedie'."
            )

    def evaluation(self, outputs: int) -> Evaluation:
        return _GAMMA


@dataclasses.dataclass(frozen=True)
class Tweedie(_Deviance):
    """For amounts that are often zero. Their variance is their mean to `variance_power`."""

    variance_power: float = 1.5

    name = "tweedie"
    metric = "Tweedie deviance"

    def __post_init__(self) -> None:
        if not 1 < self.variance_power < 2:
            raise ValueError(
                f"Tweedie's variance_power must be above 1 and below 2, not {self.variance_power!r}. "
                "For 1 use loss='poisson', and for 2 'gamma'."
            )

    def parameters(self, output: int) -> tuple[float, float]:
        return float(self.variance_power), 0.0

    def evaluation(self, outputs: int) -> Evaluation:
        return _TWEEDIE
