"""Survival curves: one baseline curve, which each row's risk raises to a power or speeds up."""

import dataclasses
from typing import Self

import numpy as np

from stagewise.runtime.jit import Array


@dataclasses.dataclass(frozen=True)
class Baseline:
    """The cumulative hazard of a row whose score is 0, as a step function."""

    times: Array  # rising
    hazards: Array  # from each time on

    @classmethod
    def learn(cls, times: Array, events: Array, weights: Array, scores: Array, link: str) -> Self:
        """A product-limit estimate, so that with equal scores it is Kaplan and Meier's, whatever the ties."""
        is_faster, factors = link == "acceleration", _factors(scores)
        distinct, ties = np.unique(times * factors if is_faster else times, return_inverse=True)
        risks = weights if is_faster else weights * factors
        at_risk = np.cumsum(np.bincount(ties, risks)[::-1])[::-1]
        failed, failed_risk = np.bincount(ties, weights * events), np.bincount(ties, risks * events)
        kept = failed > 0
        share = np.minimum(failed_risk[kept] / at_risk[kept], 1 - 1e-12)
        return cls(distinct[kept], np.cumsum(-np.log1p(-share) * failed[kept] / failed_risk[kept]))

    def survival(self, scores: Array, times: Array, link: str) -> Array:
        """[row, time]: the chance of no event up to and including that time."""
        factors, hazards = _factors(scores)[:, None], np.append(0.0, self.hazards)
        if link == "acceleration":
            return np.exp(-hazards[self.times.searchsorted(times * factors, "right")])
        return np.exp(-hazards[self.times.searchsorted(times, "right")] * factors)


def _factors(scores: Array) -> Array:
    return np.exp(np.clip(scores, -600, 600))
