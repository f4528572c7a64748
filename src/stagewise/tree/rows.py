"""`Rows` owns everything that is as long as the data. The grower and the loop see only sums."""

import functools
from typing import Any, Protocol

import numpy as np

from stagewise.data.binned import TILE_COLUMNS
from stagewise.data.binning import Binning
from stagewise.losses import Loss
from stagewise.losses.evaluation import Fit, Workspace
from stagewise.runtime.jit import Array
from stagewise.runtime.sums import order_free_sum
from stagewise.runtime.team import Team
from stagewise.tree.groups import add_by_group
from stagewise.tree.grower import Bench
from stagewise.tree.histograms import PIECE, STRIDE, Builder, build_histograms
from stagewise.tree.nodes import Tree, enlarged
from stagewise.tree.one_call import OneCallBench, Planted
from stagewise.tree.outputs import mix_outputs, sum_outputs
from stagewise.tree.partition import (
    LOOK_AHEAD,
    Layout,
    add_leaf_values,
    sample_rows,
    split_rows,
    sum_curvatures,
)
from stagewise.tree.quantize import FIELDS, Derivatives, Units, curvature_scale, needs_two_planes, quantize
from stagewise.tree.sample import GLIMPSE_ROWS, Sample
from stagewise.tree.settings import TreeSettings

_SHARD_ROWS = 2**16
_FEWEST_SHARD_ROWS = 2**9
_MOST_SHARDS_PER_THREAD = 32


class Rows(Protocol):
    """What Newton trees need of a set of rows, wherever they are kept."""

    sample: Sample
    count: int
    binning: Binning
    total_weight: float

    def differentiate(self, loss: Loss) -> float:
        """Keep the loss's derivatives at the current scores, and return its weighted mean."""

    def plant(self, output: int, share: float, sample_key: int, rounding_key: int, flatness: float) -> Units:
        """Put a share of the rows in the root of a new tree, with one output's derivatives as integers."""

    def curvatures(self, tree: Tree, output: int) -> Array:
        """The sum of the Hessians of the planted rows in each leaf; 0 for other nodes."""

    def bench(self, settings: TreeSettings) -> Bench: ...

    def add(self, tree: Tree, output: int) -> None:
        """Add a finished tree to the scores of all the rows, whether or not it was grown on them."""

    def mix_outputs(self, mixture: Array) -> None:
        """Make the derivatives along this direction those of one more output, after the last."""

    def leaf_sums(self, tree: Tree) -> Array:
        """[gradient or Hessian, node, output], over all the rows. Each derivative must be under 8."""

    def add_vectors(self, tree: Tree, vectors: Array) -> None:
        """As `add`, with [node, output] values."""

    def glimpse(self) -> Fit:
        """The fit to the rows of `Sample.glimpsed`, in this process's memory."""

    def scores(self) -> Array:
        """A copy, [output, row]."""

    def restore(self, scores: Array) -> None: ...


def even_shards(rows: int, threads: int) -> Array:
    """Where each shard starts, and then the number of rows."""
    per_thread = min(-(-rows // (_SHARD_ROWS * threads)), _MOST_SHARDS_PER_THREAD)
    shards = max(1, min(threads * per_thread, rows // _FEWEST_SHARD_ROWS))
    return np.arange(shards + 1) * rows // shards


class LocalRows:
    """Rows in this process's memory, shared between threads.

    Beyond what `Rows` offers, the classic learners and step rules read the rows themselves, from `fit`.
    """

    def __init__(
        self, binning: Binning, sample: Sample, start: Array, team: Team, shard_starts: Array | None = None
    ) -> None:
        self.count = rows = len(sample.target)
        self.binning, self.sample, self.encoded = binning, sample, sample.encoded
        self._binned, weights = sample.binned, sample.weights
        self.fit, self._team = sample.fit_at(start), team
        self.target = self.fit.target
        self.total_weight = order_free_sum(weights) if len(weights) else rows
        self.workspace = Workspace.of(team)
        self._fewest_planes = 2 if needs_two_planes(weights, rows) else 1
        self._board, threads = team.board, team.threads

        if shard_starts is None:
            shard_starts = even_shards(rows, threads)
        shards = len(shard_starts) - 1
        self._layout = Layout(
            shard_starts=shard_starts,
            order=np.zeros(rows + LOOK_AHEAD, np.uint32),
            runs=np.zeros((shards, 0, 2), np.int64),
            spare=np.empty((threads, np.diff(shard_starts).max() + 32), np.uint32),
        )
        self._builder = Builder(
            columns=binning.columns[binning.stored],
            panel_starts=binning.panel_starts,
            sums=np.empty((threads, TILE_COLUMNS * STRIDE), np.int64),
            pieces=np.empty(0, PIECE),
            locks=np.empty((0, 0), np.int64),
        )
        self._words = np.empty((0, rows), np.int64)
        self._totals = np.empty((shards, FIELDS), np.int64)
        self._planted = self._partial = False
        self._summed: tuple[Tree, Array] | None = None  # a tree, and each row's leaf in it
        self._reserve(1)

    def differentiate(self, loss: Loss) -> float:
        return loss.differentiate(self.fit, self.workspace) / self.total_weight

    def bench(self, settings: TreeSettings) -> Bench:
        return OneCallBench(self._ready_for, self.descend, self.count, self.binning, settings, self._team, 1)

    def glimpse(self) -> Fit:
        if self.count <= GLIMPSE_ROWS:
            return self.fit
        rows, fit = self._glimpsed
        return fit._replace(scores=self.fit.scores.take(rows, axis=1))

    @functools.cached_property
    def _glimpsed(self) -> tuple[Array, Fit]:
        return self.sample.glimpsed()

    def scores(self) -> Array:
        return self.fit.scores.copy()

    def restore(self, scores: Array) -> None:
        self.fit.scores[:] = scores

    def plant(
        self,
        output: int,
        share: float,
        sample_key: int,
        rounding_key: int,
        flatness: float,
        weights: Array | None = None,
    ) -> Units:
        board, totals = self._board, self._totals
        derivatives = self._derivatives(output, flatness, self.fit.weights if weights is None else weights)
        planes = self._fewest_planes
        while True:
            if len(self._words) < planes:
                self._words = np.empty((planes, self.count), np.int64)
            words = self._words[:planes]
            *scales, is_too_coarse = quantize(board, derivatives, rounding_key, words, totals)
            if planes == 2 or not is_too_coarse:
                break
            planes = 2
        first, last = sample_rows(board, self._layout, share, sample_key, words, totals)
        self._planted, self._partial = True, share < 1
        return Units.of(scales, planes, first, last)

    def _derivatives(self, output: int, flatness: float, weights: Array) -> Derivatives:
        fit = self.fit
        pair = (fit.gradients[output], fit.hessians[output]) if output < len(fit.scores) else self._mixed
        return Derivatives(pair[0], pair[1], weights, self._layout.shard_starts, flatness)

    def curvatures(self, tree: Tree, output: int) -> Array:
        scale = curvature_scale(self.total_weight)
        return self.whole_curvatures(tree, output, scale) / scale

    def whole_curvatures(self, tree: Tree, output: int, scale: float) -> Array:
        derivatives = self._derivatives(output, 0.0, self.fit.weights)
        sums = np.empty((len(self._totals), len(tree.nodes)), np.int64)
        sum_curvatures(self._board, tree.nodes, self._layout, derivatives, scale, sums)
        return sums.sum(axis=0)

    def mix_outputs(self, mixture: Array) -> None:
        mix_outputs(self._board, self.fit, mixture, *self._mixed)

    @functools.cached_property
    def _mixed(self) -> Any:
        return np.empty((2, self.count), np.float32)

    def leaf_sums(self, tree: Tree) -> Array:
        scale = curvature_scale(self.total_weight)
        return self.whole_leaf_sums(tree, scale) / scale

    def whole_leaf_sums(self, tree: Tree, scale: float) -> Array:
        self._summed = tree, self.leaves(tree)
        sums = np.zeros((len(self.fit.scores), len(tree.nodes), 2), np.int64)
        sum_outputs(self._board, self.fit, self._summed[1], scale, sums)
        return sums.T

    def add_vectors(self, tree: Tree, vectors: Array) -> None:
        leaves = self._summed[1] if self._summed and self._summed[0] is tree else self.leaves(tree)
        add_by_group(self.fit.scores, leaves, np.ascontiguousarray(vectors.T))

    def descend(self, tree: Tree, first: int, stop: int, histograms: Array) -> None:
        self._reserve(len(tree.nodes))
        if first > 0:
            split_rows(self._board, first, stop, tree, self.binning.columns, self._binned, self._layout)
        self._build(tree, first, stop, histograms)

    def _build(self, tree: Tree, first: int, stop: int, histograms: Array) -> None:
        binned, layout, builder, words = self._ready_for(tree, histograms)
        build_histograms(self._board, first, stop, tree.nodes, builder, binned, layout, words, histograms)

    def _ready_for(self, tree: Tree, histograms: Array) -> Planted:
        self._reserve(len(tree.nodes))
        planes, slots, _ = histograms.shape
        if self._builder.locks.shape[1] < slots:
            self._builder = self._builder._replace(
                pieces=np.empty(slots * len(self._totals), PIECE),
                locks=np.empty((len(self._binned.by_row), slots), np.int64),
            )
        return Planted(self._binned, self._layout, self._builder, self._words[:planes])

    def add(self, tree: Tree, output: int) -> None:
        """Add a finished tree to the scores of all the rows, whether or not it was grown on them."""
        self._add(tree, self.fit.scores[output])

    def leaves(self, tree: Tree) -> Array:
        """Each row's leaf."""
        values, found = tree.nodes["value"].copy(), np.zeros(self.count)
        tree.nodes["value"] = np.arange(len(values))
        self._add(tree, found)
        tree.nodes["value"] = values
        return found.astype(np.intp)

    def _add(self, tree: Tree, scores: Array) -> None:
        self._reserve(len(tree.nodes))
        board, layout = self._board, self._layout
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
