"""What is caught as more and more rows are flagged, from the highest score down."""

from typing import NamedTuple, Self

import numpy as np

from stagewise.runtime.jit import Array

TOP_SHARE = 0.1  # at which a lift is quoted


class Gains(NamedTuple):
    """With an entry for each distinct score. Rows that tie are flagged together."""

    thresholds: Array  # falling
    flagged: Array  # the weight of the rows at or above each
    caught: Array  # their total outcome

    @classmethod
    def of(cls, scores: Array, weights: Array, outcomes: Array) -> Self:
        """`outcomes` are already weighted."""
        negated, ranks = np.unique(-scores, return_inverse=True)
        return cls(-negated, np.bincount(ranks, weights).cumsum(), np.bincount(ranks, outcomes).cumsum())

    def recall_at(self, shares: Array | float) -> Array:
        """The share of the outcome in such shares of the rows. Ties are broken at random."""
        flagged = np.append(0, self.flagged / self.flagged[-1])
        return np.interp(shares, flagged, np.append(0, self.caught / self.caught[-1]))

    def at(self, threshold: float) -> tuple[float, float]:
        """What it flags, and what it catches."""
        last = np.count_nonzero(self.thresholds >= threshold) - 1
        return (self.flagged[last], self.caught[last]) if last >= 0 else (0.0, 0.0)
