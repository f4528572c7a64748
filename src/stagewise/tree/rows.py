"""`Rows` owns everything that is as long as the data. The grower and the loop see only sums."""

from typing import Protocol

import numpy as np

from stagewise.data.binned import TILE_COLUMNS, Binned
from stagewise.data.binning import Binning
from stagewise.losses.base import BLOCK_ROWS, Fit, Loss
from stagewise.runtime.jit import Array
from stagewise.runtime.sums import EXPONENTS, order_free_sum, tally_total
from stagewise.runtime.team import Team
from stagewise.tree.histograms import STRIDE, Builder, build_histograms
from stagewise.tree.nodes import Tree, enlarged
from stagewise.tree.partition import LOOK_AHEAD, Layout, add_leaf_values, sample_rows, split_rows
from stagewise.tree.quantize import Derivatives, Units, needs_two_planes, quantize

_SHARD_ROWS = 2**16
_FEWEST_SHARD_ROWS = 2**9
_MOST_SHARDS_PER_THREAD = 32


class Rows(Protocol):
    """A set of rows with their bins, targets and scores, wherever they are kept."""

    count: int
    binning: Binning

    def start(self, loss: Loss, outputs: int) -> Array:
        """The best constant scores for these rows."""

    def reset(self, scores: Array) -> None:
        """Give every row these scores."""

    def differentiate(self, loss: Loss) -> float:
        """Keep the loss's derivatives at the current scores, and return its weighted mean."""

    def plant(self, output: int, share: float, sample_key: int, rounding_key: int) -> Units:
        """Put a share of the rows in the root of a new tree, with one output's derivatives as integers."""

    def descend(self, tree: Tree, first: int, stop: int, histograms: Array) -> None:
        """Move rows into the new nodes `first` to `stop`, count them, and fill those nodes' slots.

        Of two siblings it may swap which is built and which is left to subtraction.
        """

    def add(self, tree: Tree, output: int) -> None:
        """Add a finished tree to the scores of all the rows, whether or not it was grown on them."""


class LocalRows:
    """Rows in this process's memory, shared between threads."""

    def __init__(self, binning: Binning, binned: Binned, target: Array, weights: Array, team: Team) -> None:
        self.count = rows = len(target)
        self.binning = binning
        self._binned, self._target, self._weights = binned, np.require(target, None, ["C", "A", "W"]), weights
        self._total_weight = order_free_sum(weights) if len(weights) else rows
        self._fewest_planes = 2 if needs_two_planes(weights, rows) else 1
        self._board, threads = team.board, team.threads

        per_thread = min(-(-rows // (_SHARD_ROWS * threads)), _MOST_SHARDS_PER_THREAD)
        shards = max(1, min(threads * per_thread, rows // _FEWEST_SHARD_ROWS))
        self._layout = Layout(
            shard_starts=np.arange(shards + 1) * rows // shards,
            order=np.arange(rows + LOOK_AHEAD, dtype=np.uint32) % np.uint32(rows),
            runs=np.zeros((shards, 0, 2), np.int64),
            spare=np.empty((threads, rows // shards + 32), np.uint32),
        )
        self._builder = Builder(
            columns=binning.columns[binning.stored],
            panel_starts=binning.panel_starts,
            sums=np.empty((threads, TILE_COLUMNS * STRIDE), np.int64),
            pieces=np.empty((0, 3), np.int64),
            locks=np.empty((0, 0), np.int64),
        )
        self._words = np.empty((0, rows), np.int64)
        self._totals = np.empty((shards, 8), np.int64)
        self._scratch = np.empty((threads, 3, BLOCK_ROWS))
        self._tallies = np.empty((threads, EXPONENTS), np.int64)
        self._planted = self._partial = False

    def start(self, loss: Loss, outputs: int) -> Array:
        return loss.best_constant(self._target, self._weights, outputs)

    def reset(self, scores: Array) -> None:
        gradients, hessians = np.empty((2, len(scores), self.count), np.float32)
        self._fit = Fit(
            self._target, self._weights, np.repeat(scores[:, None], self.count, 1), gradients, hessians
        )

    def differentiate(self, loss: Loss) -> float:
        self._tallies.fill(0)
        loss.evaluation(len(self._fit.scores))(self._board, self._fit, self._scratch, self._tallies)
        return tally_total(self._tallies) / self._total_weight

    def plant(self, output: int, share: float, sample_key: int, rounding_key: int) -> Units:
        if not len(self._words):
            self._words = np.empty((2, self.count), np.int64)  # the second plane takes memory only if used
        self._reserve(1)
        fit, board, totals = self._fit, self._board, self._totals
        derivatives = Derivatives(
            fit.gradients[output], fit.hessians[output], fit.weights, self._layout.shard_starts
        )
        *scales, planes, dispersion = quantize(
            board, derivatives, rounding_key, self._fewest_planes, self._words, totals
        )
        first, last = sample_rows(board, self._layout, share, sample_key, self._words[:planes], totals)
        sums = divmod(first, 2**32) if planes == 1 else (first, last)
        self._planted, self._partial = True, share < 1
        return Units(scales[0], scales[1], planes, sums[0], sums[1], dispersion)

    def descend(self, tree: Tree, first: int, stop: int, histograms: Array) -> None:
        self._reserve(len(tree.nodes))
        planes, slots, _ = histograms.shape
        if self._builder.locks.shape[1] < slots:
            self._builder = self._builder._replace(
                pieces=np.empty((slots * len(self._totals), 3), np.int64),
                locks=np.empty((len(self._binned.by_row), slots), np.int64),
            )
        board, binned, layout = self._board, self._binned, self._layout
        if first > 0:
            split_rows(board, first, stop, tree, self.binning.columns, binned, layout)
        build_histograms(
            board, first, stop, tree.nodes, self._builder, binned, layout, self._words[:planes], histograms
        )

    def add(self, tree: Tree, output: int) -> None:
        self._reserve(len(tree.nodes))
        board, layout, scores = self._board, self._layout, self._fit.scores[output]
        if self._planted:
            add_leaf_values(board, tree.nodes, layout, scores)
        else:
            sample_rows(board, layout, 1.0, 0, self._words[:0], self._totals)
        if self._partial or not self._planted:
            split_rows(board, 1, len(tree.nodes), tree, self.binning.columns, self._binned, layout)
            add_leaf_values(board, tree.nodes, layout, scores)
        self._planted = False

    def _reserve(self, nodes: int) -> None:
        if self._layout.runs.shape[1] < nodes:
            self._layout = self._layout._replace(runs=enlarged(self._layout.runs, 2 * nodes, axis=1))
