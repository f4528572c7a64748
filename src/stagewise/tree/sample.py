"""Some rows of a table, ready to be boosted on."""

from typing import Any, NamedTuple

import numpy as np

from stagewise.losses.evaluation import Fit
from stagewise.runtime.hashing import row_lots
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import gathered, lots_for, mapped

GLIMPSE_ROWS = 2**13
_GLIMPSE_KEY = 0x617


class Sample(NamedTuple):
    binned: Any  # a `Binned`, or its like on a GPU; None until it is binned
    target: Array  # scaled values or class codes: [row], or [row, output]
    weights: Array  # relative to their median; empty if equal
    encoded: Any = None  # the unbinned table, dense or CSC, if a learner needs it
    offset: Array | None = None  # [row, output], or [row, 1] for all the outputs; scaled like the target
    keys: Array | None = None  # for a loss that compares rows: each row's query, or the rank of its time

    def take(self, rows: Array) -> "Sample":
        binned = None if self.binned is None else self.binned.take(rows)
        weights = self.weights[rows] if len(self.weights) else self.weights
        optional = (None if each is None else each[rows] for each in (self.encoded, self.offset, self.keys))
        return Sample(binned, self.target[rows], weights, *optional)

    def fit_at(self, start: Array) -> Fit:
        """The fit of a constant for each output, plus the offset."""
        scores = np.repeat(start[:, None], len(self.target), axis=1)
        if self.offset is not None and len(start):
            scores += self.offset.T
        fit = Fit.at(np.require(self.target.T.ravel(), None, ["C", "A", "W"]), self.weights, scores)
        if self.keys is None:
            return fit
        sizes = np.bincount(self.keys)
        return fit._replace(order=np.lexsort((self.target, self.keys)), stops=np.cumsum(sizes[sizes > 0]))

    def glimpsed(self) -> tuple[Array, Fit]:
        """A fixed few thousand of the rows, enough to tell the size of the residuals, and a fit to them."""
        rows, drawn = Sample(None, self.target, self.weights).drawn(GLIMPSE_ROWS)
        return rows, drawn.fit_at(np.empty(0))

    def drawn(self, most: int) -> tuple[Array, "Sample"]:
        """All the rows, or about `most` in whole queries; and those in this process, with no table."""
        share = most / len(self.target)
        if self.keys is None:
            rows = np.flatnonzero(lots_for(self.target, _GLIMPSE_KEY) < share)
        else:
            lots = row_lots(_GLIMPSE_KEY, int(self.keys.max()) + 1)
            rows = np.flatnonzero(mapped(np.take, (lots < share) | (lots == lots.min()), self.keys))
        return rows, Sample(*map(gathered, self._replace(binned=None, encoded=None).take(rows)))
