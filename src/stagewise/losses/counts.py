"""Counts and amounts: half the deviance of Tweedie's family (Jorgensen, 1987), with the mean mu = exp(F).

Poisson     y log(y / mu) - y + mu
gamma       y / mu - log(y / mu) - 1
Tweedie     y^(2-p) / ((1-p) (2-p)) - y mu^(1-p) / (1-p) + mu^(2-p) / (2-p)
"""

import dataclasses
from typing import Any

import numpy as np

from stagewise.data.targets import TargetScale
from stagewise.links import LOG, Link
from stagewise.losses.averages import weighted_mean
from stagewise.losses.base import Loss, LossTerms
from stagewise.losses.evaluation import Evaluation, pointwise
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.jit import Array, inline

_TINY = 1e-300
_WIDEST = 1e15  # derivatives are float32, and carry the target's units


@inline
def poisson(y: float, score: float, shape: float, delta: float) -> LossTerms:
    mean = exp(score)
    return y * (log(y + _TINY) - score) + (mean - y), mean - y, mean


@inline
def gamma(y: float, score: float, shape: float, delta: float) -> LossTerms:
    ratio = y * exp(-score)
    return ratio - 1 - log(ratio + _TINY), 1 - ratio, ratio


@inline
def tweedie(y: float, score: float, power: float, delta: float) -> LossTerms:
    observed = y * exp((1 - power) * score)
    expected = exp((2 - power) * score)
    saturated = exp((2 - power) * log(y + _TINY)) if y > 0 else 0.0
    below = 1 / (1 - power)
    above = 1 / (2 - power)
    value = saturated * below * above - observed * below + expected * above
    return value, expected - observed, (2 - power) * expected - (1 - power) * observed


@dataclasses.dataclass(frozen=True)
class _Deviance(Loss):
    has_curvature_units = True
    diverges_at = 1e35
    longest_step = 2.0

    def inverse_link(self, n_outputs: int) -> Link:
        return LOG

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

    def best_constant(self, target: Array, weights: Array, n_outputs: int = 1) -> Array:
        return np.log([weighted_mean(target, weights) or 1 / _WIDEST])

    def report(self, mean_loss: float, scale: TargetScale) -> Any:
        return 2 * mean_loss


@dataclasses.dataclass(frozen=True)
class Poisson(_Deviance):
    """For counts, whose variance is about their mean."""

    name = "poisson"
    metric = "Poisson deviance"

    def evaluation(self, n_outputs: int) -> Evaluation:
        return pointwise(poisson)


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

    def evaluation(self, n_outputs: int) -> Evaluation:
        return pointwise(gamma)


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

    def evaluation(self, n_outputs: int) -> Evaluation:
        return pointwise(tweedie)
