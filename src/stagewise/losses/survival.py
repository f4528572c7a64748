"""Time to an event. The target is the time, negated if the row was censored; the score is a risk."""

import dataclasses
import math
from typing import Literal

import numpy as np

from stagewise.losses.base import Loss
from stagewise.losses.evaluation import Evaluation, Fit, Workspace, pointwise, weight_of
from stagewise.losses.log_loss import logistic
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.jit import Array, inline, kernel, span


@kernel
def _partial_likelihood(fit: Fit, risks: Array, hazards: Array) -> float:
    """One pass back in time finds who is at risk, and one forward sums the hazard that each row ran."""
    scores, highest = fit.scores[0], -np.inf
    for row in span(0, len(scores)):
        highest = max(highest, scores[row])
    for row in span(0, len(scores)):
        risks[row] = exp(scores[row] - highest)
    at_risk = loss = 0.0
    for tie in range(len(fit.stops) - 1, -1, -1):
        events = 0.0
        for position in span(fit.stops[tie - 1] if tie else 0, fit.stops[tie]):
            row = np.uint64(fit.order[position])  # type: ignore[assignment]
            weight, is_event = weight_of(fit.weights, row), fit.target[row] > 0
            at_risk, events = at_risk + weight * risks[row], events + weight * is_event
            loss -= weight * is_event * (scores[row] - highest)
        hazards[tie] = events / at_risk if events else 0.0
        loss += events * log(at_risk) if events else 0.0
    so_far = 0.0
    for tie in range(len(fit.stops)):
        so_far += hazards[tie]
        for position in span(fit.stops[tie - 1] if tie else 0, fit.stops[tie]):
            row = np.uint64(fit.order[position])  # type: ignore[assignment]
            expected = risks[row] * so_far  # also a bound on the row's curvature
            fit.gradients[0, row], fit.hessians[0, row] = expected - (fit.target[row] > 0), expected
    return loss


@dataclasses.dataclass(frozen=True)
class Cox(Loss):
    """The negative partial log-likelihood, with Breslow's rule for ties. The score is a log hazard ratio."""

    name = "cox"
    task = "survival"
    metric = "Cox loss"
    compares_rows = True

    @property
    def longest_step(self) -> float:
        return 2.0

    def inverse_link(self, outputs: int) -> str:
        return "hazard"

    def differentiate(self, fit: Fit, space: Workspace) -> float:
        return _partial_likelihood(fit, np.empty(len(fit.order)), np.empty(len(fit.stops)))


@inline
def log_logistic(y: float, score: float, shape: float, scale: float) -> tuple[float, float, float]:
    lateness = (log(abs(y)) + score) / scale
    surviving, failed, curvature = logistic(0.0, lateness, 0.0, 0.0)
    if y > 0:
        return 2 * surviving - lateness, (2 * failed - 1) / scale, 2 * curvature / (scale * scale)
    return surviving, failed / scale, curvature / (scale * scale)


@inline
def weibull(y: float, score: float, shape: float, scale: float) -> tuple[float, float, float]:
    lateness, event = (log(abs(y)) + score) / scale, 1.0 if y > 0 else 0.0
    hazard = exp(min(lateness, 30.0))
    return hazard - event * lateness, (hazard - event) / scale, hazard / (scale * scale)


# Each family's evaluation, and the standard deviation of its log time at scale 1.
_FAMILIES = {
    "log_logistic": (pointwise(log_logistic), math.pi / math.sqrt(3)),
    "weibull": (pointwise(weibull), math.pi / math.sqrt(6)),
}


@dataclasses.dataclass(frozen=True)
class AFT(Loss):
    """Accelerated failure time: log time = -score + scale * noise.

    Left as None, `scale` comes from the spread of the events' log times.
    """

    distribution: Literal["log_logistic", "weibull"] = "log_logistic"
    scale: float | None = None

    name = "aft"
    task = "survival"
    metric = "AFT loss"
    has_curvature_units = True

    def __post_init__(self) -> None:
        if self.distribution not in _FAMILIES:
            raise ValueError(f"distribution must be 'log_logistic' or 'weibull', not {self.distribution!r}.")
        if self.scale is not None and not 0 < self.scale < math.inf:
            raise ValueError(f"scale must be a number above 0 or None, not {self.scale!r}.")

    @property
    def longest_step(self) -> float:
        return 3 * self.parameters(0)[1]

    def suited_to(self, target: Array, classes: Array | None) -> Loss:
        spread = float(np.log(target[target > 0]).std()) / _FAMILIES[self.distribution][1]
        return dataclasses.replace(self, scale=self.scale or (spread if spread > 1e-9 else 1.0))

    def guesses(self, target: Array, weights: Array) -> list[float]:
        return [-math.log(np.median(np.abs(target)))]

    def inverse_link(self, outputs: int) -> str:
        return self.distribution

    def parameters(self, output: int) -> tuple[float, float]:
        return 0.0, float(self.scale or 1.0)

    def evaluation(self, outputs: int) -> Evaluation:
        return _FAMILIES[self.distribution][0]
