"""One shard's part of `ShardedRows`. What it answers is integers, to be added to the other shards'."""

import zlib
from typing import NamedTuple

import numpy as np

from stagewise.cluster.rounding import measure, round_rows
from stagewise.cluster.shard import Outbox, Runs
from stagewise.data.binning import Binning
from stagewise.losses import Loss
from stagewise.runtime.hashing import key_from_row
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team
from stagewise.tree.nodes import NO_SLOT, NODE, Tree, new_tree
from stagewise.tree.partition import sample_rows, split_rows
from stagewise.tree.quantize import FIELDS, LARGEST, Rounding
from stagewise.tree.rows import LocalRows, even_shards
from stagewise.tree.sample import Sample

PackedTree = tuple[bytes, Array]


class Probe(NamedTuple):
    """Which derivatives to measure."""

    output: int
    flatness: float
    largest: Array  # the bits of all the shards' largest gradient and Hessian, or a guess at them


def packed(tree: Tree) -> PackedTree:
    """A copy that is quick to send."""
    return tree.nodes.tobytes(), tree.right_sets.copy()


class ShardRows(LocalRows):
    """A tree may arrive with nodes that the rows have not reached yet. They catch up."""

    def __init__(
        self, binning: Binning, sample: Sample, start: Array, runs: Runs, team: Team, outbox: Outbox
    ) -> None:
        # In a stretch of consecutive rows, their numbers in the shard and in the whole differ by a constant.
        shifts = runs.firsts - runs.starts[:-1]
        breaks = np.flatnonzero(np.diff(shifts, prepend=-1))
        starts = np.union1d(even_shards(len(sample.target), team.threads), runs.starts[breaks])
        bounds = [*starts.searchsorted(runs.starts[breaks]).tolist(), len(starts) - 1]
        self._stretches = list(zip(shifts[breaks].tolist(), bounds, bounds[1:], strict=False))
        super().__init__(binning, sample, start, team, starts)
        self._runs, self._outbox, self._reached, self._planes = runs, outbox, 1, 1

    def tally(self, loss: Loss, ahead: Probe | None) -> tuple[Array, Array | None]:
        return loss.tally(self.fit, self.workspace), None if ahead is None else self.measure(ahead)

    def measure(self, probe: Probe) -> Array:
        """Its totals. The sums are of use only if the probe's `largest` had the right exponents."""
        largest, sums = np.zeros((2, *self._totals.shape), np.int64)
        sums[:, LARGEST] = probe.largest
        measure(self._board, self._derivatives(probe.output, probe.flatness, self.fit.weights), largest, sums)
        totals = sums.sum(axis=0)
        totals[LARGEST] = largest[:, LARGEST].max(axis=0)
        return totals

    def plant_root(
        self, probe: Probe, how: Rounding, planes: int, share: float, sample_key: int
    ) -> tuple[Array, Array, Array]:
        """Its totals, and then the root as `build` gives it."""
        if len(self._words) < planes:
            self._words = np.empty((planes, self.count), np.int64)
        words, totals = self._words[:planes], np.zeros((len(self._totals), FIELDS), np.int64)
        derivatives = self._derivatives(probe.output, probe.flatness, self.fit.weights)
        for shift, first, stop in self._stretches:
            starts, own = self._layout.shard_starts[first : stop + 1], totals[first:stop]
            shifted = how._replace(key=key_from_row(how.key, shift))
            round_rows(self._board, derivatives._replace(shard_starts=starts), shifted, words, own)
            layout = self._layout._replace(shard_starts=starts, runs=self._layout.runs[first:stop])
            sample_rows(self._board, layout, share, key_from_row(sample_key, shift), words, own)
        self._planted, self._partial, self._reached, self._planes = True, share < 1, 1, planes
        return totals.sum(axis=0), *self.build(packed(new_tree(self.binning.columns, 1)), 0, [0])

    def build(self, sent: PackedTree, first: int, built: list[int]) -> tuple[Array, Array]:
        """The rows in each node from `first` on, and the [plane, node, cell] histograms of some."""
        tree = self._reach(sent)
        tree.nodes["slot"] = tree.nodes["subtract"] = NO_SLOT
        tree.nodes["slot"][built] = np.arange(len(built))
        histograms = self._outbox.integers(self._planes, len(built), self.binning.cells)
        self._build(tree, first, len(tree.nodes), histograms)
        return tree.nodes["rows"][first:].copy(), histograms

    def add_sent(self, sent: PackedTree, output: int) -> None:
        self.add(self._reach(sent), output)

    def add_sent_vectors(self, sent: PackedTree, vectors: Array) -> None:
        summed, tree = self._summed, self._reach(sent)
        is_same = summed is not None and summed[0].nodes.tobytes() == sent[0]
        self.add_vectors(summed[0] if summed and is_same else tree, vectors)

    def sent_curvatures(self, sent: PackedTree, output: int, scale: float) -> Array:
        return self.whole_curvatures(self._reach(sent), output, scale)

    def sent_leaf_sums(self, sent: PackedTree, scale: float) -> Array:
        return self.whole_leaf_sums(self._reach(sent), scale)

    def scores_by_row(self) -> Array:
        return self.fit.scores.T.copy()

    def restore_by_row(self, scores: Array) -> None:
        self.restore(scores.T)

    def scores_of(self, rows: Array, runs: Runs) -> dict[int, Array]:
        return {position: self.fit.scores[:, rows[own]] for position, own in runs.slices()}

    def checksums(self) -> dict[int, int]:
        sample, sums = self.sample, {}
        for position, rows in self._runs.slices():
            sums[position] = 0
            for array in (sample.target, sample.weights, sample.offset, *sample.binned.by_row):
                if array is not None:
                    sums[position] = zlib.crc32(np.ascontiguousarray(array[rows]).data, sums[position])
        return sums

    def check(self, checksums: dict[int, int]) -> None:
        if not self.checksums().items() <= checksums.items():
            raise RuntimeError(
                "A worker was lost, and its partitions came out differently when they were computed again, "
                "as they may after a shuffle. Write the table to Parquet, and fit to that."
            )

    def _reach(self, sent: PackedTree) -> Tree:
        tree = Tree(np.frombuffer(bytearray(sent[0]), NODE), np.array(sent[1]))
        self._reserve(stop := len(tree.nodes))
        if self._planted and self._reached < stop:
            split_rows(
                self._board, self._reached, stop, tree, self.binning.columns, self._binned, self._layout
            )
            self._reached = stop
        return tree
