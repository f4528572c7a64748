"""Rows for a classification tree, whose histograms have a plane for each class.

Each class's rows are one shard, so a plane is built from its own shard, and all the planes together
cost one pass over the rows.
"""

import numpy as np

from stagewise.runtime.jit import Array, kernel, span
from stagewise.runtime.team import Team
from stagewise.tree.bench import LocalBench
from stagewise.tree.grower import Bench
from stagewise.tree.histograms import is_built
from stagewise.tree.nodes import Tree
from stagewise.tree.quantize import SHARED_BITS, Units
from stagewise.tree.rows import LocalRows
from stagewise.tree.settings import TreeSettings


class ClassRows(LocalRows):
    """To the grower, plane k holds least-squares words for the label +1 on one class and -1 on the rest."""

    def __init__(self, rows: LocalRows, classes: int, team: Team) -> None:
        sizes = np.bincount(rows.target, minlength=classes)
        super().__init__(rows.binning, rows.sample, np.empty(0), team, np.cumsum([0, *sizes]))
        self._by_class = np.argsort(self.target, kind="stable").astype(np.uint32)
        self._classes, self._lead = classes, 0

    def bench(self, settings: TreeSettings) -> Bench:
        return LocalBench(self.descend, self.count, self.binning, settings, self._team, self._classes)

    def plant_weights(self, weights: Array, lead: int) -> Units:
        """Plant rows whose weights add up to 1. Class `lead` takes plane 0, which orders categories."""
        scale, layout = 2.0**SHARED_BITS, self._layout
        self._words = (weights * scale + 0.5).astype(np.int64)[None]
        layout.order[: self.count] = self._by_class
        layout.runs[:, 0, 0], layout.runs[:, 0, 1] = layout.shard_starts[:-1], layout.shard_starts[1:]
        self._planted, self._lead = True, lead
        total = int(self._words.sum())
        leading = int(self._words[0].take(self._by_class[slice(*layout.runs[lead, 0])]).sum())
        # What a split gains on one class's plane, it gains about as much again on the others'.
        return Units(scale, scale, 1, 2 * leading - total, total, 2 * scale * float(np.square(weights).sum()))

    def descend(self, tree: Tree, first: int, stop: int, histograms: Array) -> None:
        super().descend(tree, first, stop, histograms)
        _weights_to_words(
            tree.nodes[first:stop], histograms, self._lead, np.empty(histograms.shape[2], np.int64)
        )


@kernel
def _weights_to_words(nodes: Array, histograms: Array, lead: int, totals: Array) -> None:
    for index in range(len(nodes)):
        slot = nodes[index].slot
        if not is_built(nodes[index]):
            continue
        first, leading = histograms[0, slot], histograms[lead, slot]
        for cell in span(0, len(totals)):
            first[cell], leading[cell], totals[cell] = leading[cell], first[cell], 0
        for plane in range(len(histograms)):
            for cell in span(0, len(totals)):
                totals[cell] += histograms[plane, slot, cell]
        for plane in range(len(histograms)):
            weights = histograms[plane, slot]
            for cell in span(0, len(totals)):
                weights[cell] = ((2 * weights[cell] - totals[cell]) << 32) + totals[cell]
