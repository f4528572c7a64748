"""Survival curves: one baseline curve, which each row's risk raises to a power or speeds up."""

import dataclasses
from typing import Any, Self

import numpy as np
import scipy

from stagewise.links import HAZARD, SURVIVAL_LINKS, Link
from stagewise.runtime.jit import Array

# By link: the cumulative hazard at a standardised log time, and the logarithm of its slope.
_DISTRIBUTIONS: dict[str, Any] = {
    "log_logistic": lambda z: (np.logaddexp(0, z), -np.logaddexp(0, -z)),
    "weibull": lambda z: (np.exp(np.minimum(z, 300)), z),
}


@dataclasses.dataclass(frozen=True)
class StepHazard:
    """The cumulative hazard of a row whose raw score is 0."""

    times: list[float]  # rising
    hazards: list[float]  # from each time on

    @classmethod
    def learn(cls, times: Array, events: Array, weights: Array, scores: Array) -> Self:
        """A product-limit estimate, so that with equal scores it is Kaplan and Meier's, whatever the ties."""
        distinct, ties = np.unique(times, return_inverse=True)
        risks = weights * _hazard_ratios(scores)
        at_risk = np.cumsum(np.bincount(ties, risks)[::-1])[::-1]
        failed = np.bincount(ties, weights * events)
        failed_risk = np.bincount(ties, risks * events)
        kept = failed > 0
        share = np.minimum(failed_risk[kept] / at_risk[kept], 1 - 1e-12)
        hazards = np.cumsum(-np.log1p(-share) * failed[kept] / failed_risk[kept])
        return cls(distinct[kept].tolist(), hazards.tolist())

    def survival(self, scores: Array, times: Array) -> Array:
        """[row, time]: the probability of no event up to and including that time."""
        hazards = np.append(0.0, self.hazards)[np.searchsorted(self.times, times, "right")]
        return np.exp(-hazards * _hazard_ratios(scores)[:, None])


@dataclasses.dataclass(frozen=True)
class AcceleratedFailureTime:
    """log time = location - score + scale * noise."""

    distribution: str
    location: float
    scale: float

    @classmethod
    def learn(cls, distribution: str, times: Array, events: Array, weights: Array, scores: Array) -> Self:
        """By maximum likelihood."""
        residuals = np.log(times) + scores

        def loss(guess: Array) -> float:
            hazard, log_slope = _DISTRIBUTIONS[distribution]((residuals - guess[0]) / np.exp(guess[1]))
            return float(np.average(hazard - events * (log_slope - guess[1]), weights=weights))

        initial = [residuals.mean(), np.log(residuals.std() + 0.01)]
        best = scipy.optimize.minimize(loss, initial, method="Nelder-Mead", bounds=[(None, None), (-7, 7)]).x
        return cls(distribution, float(best[0]), float(np.exp(best[1])))

    def survival(self, scores: Array, times: Array) -> Array:
        with np.errstate(divide="ignore"):
            standardized = (np.log(times) + scores[:, None] - self.location) / self.scale
        return np.exp(-_DISTRIBUTIONS[self.distribution](standardized)[0])


Baseline = StepHazard | AcceleratedFailureTime


def learn_baseline(link: Link, times: Array, events: Array, weights: Array, scores: Array) -> Baseline:
    if link is HAZARD:
        return StepHazard.learn(times, events, weights, scores)
    return AcceleratedFailureTime.learn(link.name, times, events, weights, scores)


def baseline_from_json(link: Link, fields: Any) -> Baseline | None:
    if link not in SURVIVAL_LINKS:
        return None
    return StepHazard(**fields) if link is HAZARD else AcceleratedFailureTime(**fields)


def _hazard_ratios(scores: Array) -> Array:
    return np.exp(np.clip(scores, -600, 600))
