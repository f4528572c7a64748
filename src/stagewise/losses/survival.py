"""Time to an event. The target is the time t, negated if the row was censored. The raw score F is a risk.

Cox     the sum over events of log(sum of exp(F) over the rows still at risk) - F       Cox, 1972
AFT     the negative log-likelihood of z = (log t + F) / scale                          Wei, 1992
"""

import dataclasses
import math
from typing import Literal

import numpy as np

from stagewise.links import HAZARD, Link, link_named
from stagewise.losses.base import Loss, LossTerms
from stagewise.losses.classification import logistic
from stagewise.losses.evaluation import Evaluation, GradientBuffers, Workspace, pointwise, row_weight
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.jit import Array, inline, kernel, span

# Beyond this the Weibull loss goes on as a straight line. The model gives such a time a chance of 1e-64, and
# on the exponential one mistyped time would outweigh all the other rows.
_MAX_WEIBULL_Z = 5.0


@kernel
def _partial_likelihood(buffers: GradientBuffers, risks: Array, hazards: Array) -> float:
    """One pass back in time finds who is at risk, and one forward sums each row's cumulative hazard."""
    scores = buffers.raw_scores[0]
    highest = -np.inf
    for row in span(0, len(scores)):
        highest = max(highest, scores[row])
    for row in span(0, len(scores)):
        risks[row] = exp(scores[row] - highest)
    at_risk = loss = 0.0
    for tie in range(len(buffers.stops) - 1, -1, -1):
        events = 0.0
        for position in span(buffers.stops[tie - 1] if tie else 0, buffers.stops[tie]):
            row = np.uint64(buffers.order[position])  # type: ignore[assignment]
            weight = row_weight(buffers.weights, row)
            is_event = buffers.target[row] > 0
            at_risk += weight * risks[row]
            events += weight * is_event
            loss -= weight * is_event * (scores[row] - highest)
        hazards[tie] = events / at_risk if events else 0.0
        loss += events * log(at_risk) if events else 0.0
    cumulative_hazard = 0.0
    for tie in range(len(buffers.stops)):
        cumulative_hazard += hazards[tie]
        for position in span(buffers.stops[tie - 1] if tie else 0, buffers.stops[tie]):
            row = np.uint64(buffers.order[position])  # type: ignore[assignment]
            expected = risks[row] * cumulative_hazard  # also a bound on the row's curvature
            buffers.gradients[0, row] = expected - (buffers.target[row] > 0)
            buffers.hessians[0, row] = expected
    return loss


@dataclasses.dataclass(frozen=True)
class Cox(Loss):
    """The negative partial log-likelihood, with ties as in Breslow (1974). F is a log hazard ratio."""

    name = "cox"
    task = "survival"
    metric = "Cox loss"
    compares_rows = True
    longest_step = 2.0

    def inverse_link(self, n_outputs: int) -> Link:
        return HAZARD

    def differentiate(self, buffers: GradientBuffers, workspace: Workspace) -> float:
        return _partial_likelihood(buffers, np.empty(len(buffers.order)), np.empty(len(buffers.stops)))


@inline
def log_logistic(y: float, score: float, shape: float, scale: float) -> LossTerms:
    z = (log(abs(y)) + score) / scale
    in_float32 = logistic(0.0, z, 0.0, 0.0)
    neg_log_survival = np.float64(in_float32[0])
    p_failed = np.float64(in_float32[1])
    hessian = np.float64(in_float32[2])
    if y > 0:
        return 2 * neg_log_survival - z, (2 * p_failed - 1) / scale, 2 * hessian / (scale * scale)
    return neg_log_survival, p_failed / scale, hessian / (scale * scale)


@inline
def weibull(y: float, score: float, shape: float, scale: float) -> LossTerms:
    z = (log(abs(y)) + score) / scale
    event = 1.0 if y > 0 else 0.0
    hazard = exp(min(z, _MAX_WEIBULL_Z))
    excess = max(z - _MAX_WEIBULL_Z, 0.0)
    return hazard * (1 + excess) - event * z, (hazard - event) / scale, hazard / (scale * scale)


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

    def inverse_link(self, n_outputs: int) -> Link:
        return link_named(self.distribution)

    def parameters(self, output: int) -> tuple[float, float]:
        return 0.0, float(self.scale or 1.0)

    def evaluation(self, n_outputs: int) -> Evaluation:
        return _FAMILIES[self.distribution][0]
