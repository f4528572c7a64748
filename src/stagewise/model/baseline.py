"""Survival curves: one baseline curve, which each row's risk raises to a power or speeds up."""

import dataclasses
from typing import Any, Self

import numpy as np
import scipy

from stagewise.links import HAZARD, SURVIVAL_LINKS, Link
from stagewise.runtime.jit import Array


def _log_logistic(z: Array) -> tuple[Array, Array, Any]:
    hazard = np.logaddexp(0, z)
    return hazard, z - hazard, np.exp(-hazard)


def _weibull(z: Array) -> tuple[Array, Array, Any]:
    z = np.minimum(z, 300)
    return np.exp(z), z, 1.0


# By link, at a standardised log time z: the cumulative hazard H, log(dH/dz), and that log's derivative.
_DISTRIBUTIONS = {"log_logistic": _log_logistic, "weibull": _weibull}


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

        shares = weights / weights.sum(dtype=float)

        def loss(guess: Array) -> tuple[float, list[float]]:
            """With its gradient, by the location and the logarithm of the scale."""
            scale = np.exp(guess[1])
            z = (residuals - guess[0]) / scale
            hazard, log_slope, log_slope_by_z = _DISTRIBUTIONS[distribution](z)
            by_z = shares * (np.exp(log_slope) - events * log_slope_by_z)
            value = (shares * (hazard - events * (log_slope - guess[1]))).sum()
            return value, [-by_z.sum() / scale, (shares * events - by_z * z).sum()]

        # Near enough to the highest residual that no Weibull hazard starts out astronomically large.
        spread = residuals.std() + 0.01
        initial = [max(residuals.mean(), residuals.max() - 10 * spread), np.log(spread)]
        bounds = [(None, None), (-7, 7)]
        best = scipy.optimize.minimize(loss, initial, method="L-BFGS-B", jac=True, bounds=bounds, tol=1e-12).x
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
