"""The back end for rows in this process's memory, which its threads share."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from stagewise.backends.base import Gradients, TrainingState
from stagewise.data.binned import BinnedTable, apply_binning
from stagewise.data.binning import Binning
from stagewise.data.matrix import EncodedTable
from stagewise.dataset import Bins, Dataset
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import RESIDUAL_SAMPLE_ROWS, GradientBuffers, Workspace, residual_sample_of
from stagewise.runtime.jit import Array, unchecked
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.tree.gain import SplitParams
from stagewise.tree.grower import CpuGrower, TreeMemory, grow_tree_on_cpu
from stagewise.tree.histogram import PIECE, HistogramBuilder
from stagewise.tree.leaves import add_by_leaf, mix_outputs, sum_outputs
from stagewise.tree.nodes import NodeRange, Tree
from stagewise.tree.params import TreeParams
from stagewise.tree.partition import (
    RowPartition,
    add_leaf_values,
    partition_rows_kernel,
    sample_rows,
    sum_leaf_hessians,
)
from stagewise.tree.quantization import (
    FIELDS,
    SHARED_BITS,
    Derivatives,
    Quantization,
    leaf_sum_scale,
    quantize,
)
from stagewise.tree.split_queue import PoolLimits
from stagewise.tree.tile_sums import STRIDE
from stagewise.tree.tiles import NO_TILES, TILE_BYTES, Tiles, choose_bytes, lay_out_tiles

_BUDGET = PoolLimits(histogram_bytes=2**26, slots_per_split=8, max_batch=128)
_SHARD_ROWS = 2**16
_MIN_SHARD_ROWS = 2**9
_MAX_SHARDS_PER_THREAD = 32


@dataclasses.dataclass(frozen=True)
class CpuBackend:
    pool: ThreadPool

    def bin(self, binning: Binning, X: EncodedTable) -> Bins:
        return apply_binning(binning, X, self.pool)

    def new_state(self, dataset: Dataset, base_score: Array) -> TrainingState:
        return CpuState(dataset, base_score, self.pool)


class CpuState:
    """A `TrainingState`. The classic learners and step rules also read its rows, from `buffers`."""

    def __init__(
        self, dataset: Dataset, base_score: Array, pool: ThreadPool, shard_starts: Array | None = None
    ) -> None:
        assert isinstance(dataset.binned, BinnedTable)
        self.dataset = dataset
        self.pool = pool
        self.buffers = GradientBuffers.at_constant(dataset, base_score)
        self.total_weight = dataset.total_weight()
        self.workspace = Workspace.of(pool)
        self._binned = dataset.binned
        if shard_starts is None:
            shard_starts = even_shards(dataset.n_rows, pool.threads)
        self._partition = RowPartition.empty(shard_starts, pool.threads)
        self._totals = np.empty((len(shard_starts) - 1, FIELDS), np.int64)
        self._builder = HistogramBuilder(
            packed_gradients=np.empty((0, dataset.n_rows), np.int64),
            features=dataset.binning.features[dataset.binning.stored],
            group_starts=dataset.binning.group_starts,
            tiles=NO_TILES,
            tile_sums=np.empty((pool.threads, TILE_BYTES * STRIDE), np.int64),
            pieces=np.empty(0, PIECE),
            locks=np.empty((0, 0), np.int64),
            class_totals=np.empty(0, np.int64),
            leading_class=0,
        )
        self._tiles = NO_TILES  # until a tree is grown, which on validation rows is never
        self._memory: TreeMemory | None = None
        self._grow: Callable[[CpuGrower], None] | None = None
        self._n_classes = 1
        self._is_partitioned = False  # by the latest tree, which has not been added yet
        self._is_subsampled = False
        self._summed: tuple[Tree, Array] | None = None  # a tree, and each row's leaf in it

    def compute_gradients(self, loss: Loss) -> float:
        return loss.differentiate(self.buffers, self.workspace) / self.total_weight

    def quantize_gradients(
        self, gradients: Gradients, hessian_floor: float, words_per_bin: int
    ) -> Quantization:
        derivatives = self._derivatives(gradients.output, hessian_floor, gradients.count_mask)
        if gradients.resample is not None:
            derivatives = derivatives._replace(weights=gradients.resample)
        job_queue = self.pool.job_queue
        packed = self._packed_gradients(words_per_bin)
        *scales, is_too_coarse = quantize(
            job_queue, derivatives, gradients.rounding_seed, packed, self._totals
        )
        first, last = sample_rows(
            job_queue, self._partition, gradients.subsample, gradients.sampling_seed, packed, self._totals
        )
        self._is_partitioned = True
        self._is_subsampled = gradients.subsample < 1
        return Quantization.of(scales, words_per_bin, first, last, is_too_coarse)

    def grow_tree(
        self, params: TreeParams, quantization: Quantization, split_params: SplitParams, seed: int
    ) -> Tree:
        memory = self._memory = self._memory or TreeMemory(
            params, self.dataset.binning, self.dataset.n_rows, self.pool.threads, _BUDGET, self._n_classes
        )
        self._lay_out_tiles(memory.queue.max_leaves)
        splitter = memory.splitter
        if splitter.sample_sizes.tree < len(splitter.features):
            choose_bytes(self._tiles, splitter.sample_sizes, seed, splitter.allowed[0], self._builder.tiles)
        memory.start_tree(quantization, seed)
        while memory.is_growing():  # more than once only if the tree outgrows its room
            self._make_room(len(memory.tree.nodes), memory.histograms.shape[1])
            grower = CpuGrower(
                self.pool.job_queue,
                memory.tree,
                memory.queue,
                memory.histograms,
                memory.splitter,
                split_params,
                self._binned,
                self._partition,
                self._builder,
            )
            self._grow = self._grow or unchecked(grow_tree_on_cpu, grower)
            self._grow(grower)
        return memory.grown_tree()

    def add_tree(self, tree: Tree, output: int) -> None:
        self._add_tree(tree, self.buffers.raw_scores[output])

    def leaves(self, tree: Tree) -> Array:
        """Each row's leaf."""
        numbered = tree._replace(nodes=tree.nodes.copy())
        numbered.nodes["value"] = np.arange(len(tree.nodes))
        leaves = np.zeros(self.dataset.n_rows)
        self._add_tree(numbered, leaves)
        return leaves.astype(np.intp)

    def forget_partition(self) -> None:
        """For a tree that was changed after it was grown: the rows must be sent down it again."""
        self._is_partitioned = False

    def leaf_hessians(self, tree: Tree, output: int) -> Array:
        scale = leaf_sum_scale(self.total_weight)
        return self._integer_leaf_hessians(tree, output, scale) / scale

    def mix_outputs(self, mixture: Array) -> None:
        mix_outputs(self.pool.job_queue, self.buffers, mixture, *self._mixed_derivatives)

    def leaf_sums(self, tree: Tree) -> Array:
        scale = leaf_sum_scale(self.total_weight)
        return self._integer_leaf_sums(tree, scale) / scale

    def add_vectors(self, tree: Tree, vectors: Array) -> None:
        leaves = self._summed[1] if self._summed and self._summed[0] is tree else self.leaves(tree)
        add_by_leaf(self.buffers.raw_scores, leaves, np.ascontiguousarray(vectors.T))

    def residual_sample(self) -> GradientBuffers:
        if self.dataset.n_rows <= RESIDUAL_SAMPLE_ROWS:
            return self.buffers
        rows, buffers = self._residual_sample
        return buffers._replace(raw_scores=self.buffers.raw_scores.take(rows, axis=1))

    def raw_scores(self) -> Array:
        return self.buffers.raw_scores.copy()

    def set_raw_scores(self, scores: Array) -> None:
        self.buffers.raw_scores[:] = scores

    @functools.cached_property
    def _residual_sample(self) -> tuple[Array, GradientBuffers]:
        return residual_sample_of(self.dataset)

    @functools.cached_property
    def _mixed_derivatives(self) -> Array:
        return np.empty((2, self.dataset.n_rows), np.float32)

    def _derivatives(self, output: int, hessian_floor: float, count_mask: int = 0) -> Derivatives:
        buffers = self.buffers
        is_mixed = output == len(buffers.raw_scores)
        gradients, hessians = (
            self._mixed_derivatives if is_mixed else (buffers.gradients[output], buffers.hessians[output])
        )
        shard_starts = self._partition.shard_starts
        return Derivatives(gradients, hessians, buffers.weights, shard_starts, hessian_floor, count_mask)

    def _packed_gradients(self, words_per_bin: int) -> Array:
        if len(self._builder.packed_gradients) < words_per_bin:
            packed = np.empty((words_per_bin, self.dataset.n_rows), np.int64)
            self._builder = self._builder._replace(packed_gradients=packed)
        return self._builder.packed_gradients[:words_per_bin]

    def _lay_out_tiles(self, max_leaves: int) -> None:
        if self._tiles is NO_TILES:
            self._tiles = self._new_tiles(max_leaves)
            self._builder = self._builder._replace(tiles=self._tiles.with_own_digits())

    def _new_tiles(self, max_leaves: int) -> Tiles:
        return lay_out_tiles(self.pool.job_queue, self._binned.by_feature, self.dataset.binning, max_leaves)

    def _make_room(self, n_nodes: int, slots: int) -> None:
        self._partition = self._partition.with_room(n_nodes)
        if self._builder.locks.shape[1] < slots:
            self._builder = self._builder._replace(
                pieces=np.empty(slots * len(self._totals), PIECE),
                locks=np.empty((len(self._builder.tiles.bins), slots), np.int64),
            )

    def _partition_rows(self, tree: Tree, first_node: int) -> None:
        self._partition = self._partition.with_room(len(tree.nodes))
        new = NodeRange(first_node, len(tree.nodes))
        features = self.dataset.binning.features
        partition_rows_kernel(self.pool.job_queue, new, tree, features, self._binned, self._partition)

    def _add_tree(self, tree: Tree, scores: Array) -> None:
        """The rows that the tree was grown on are in their leaves already. The others are sent down it."""
        job_queue = self.pool.job_queue
        if self._is_partitioned:
            add_leaf_values(job_queue, tree.nodes, self._partition, scores)
        else:
            sample_rows(job_queue, self._partition, 1.0, 0, self._packed_gradients(0), self._totals)
        if self._is_subsampled or not self._is_partitioned:
            self._partition_rows(tree, 1)
            add_leaf_values(job_queue, tree.nodes, self._partition, scores)
        self._is_partitioned = False

    def _integer_leaf_hessians(self, tree: Tree, output: int, scale: float) -> Array:
        sums = np.empty((len(self._totals), len(tree.nodes)), np.int64)
        derivatives = self._derivatives(output, 0.0)
        sum_leaf_hessians(self.pool.job_queue, tree.nodes, self._partition, derivatives, scale, sums)
        return sums.sum(axis=0)

    def _integer_leaf_sums(self, tree: Tree, scale: float) -> Array:
        leaves = self.leaves(tree)
        self._summed = (tree, leaves)
        sums = np.zeros((len(self.buffers.raw_scores), len(tree.nodes), 2), np.int64)
        sum_outputs(self.pool.job_queue, self.buffers, leaves, scale, sums)
        return sums.T


class ClassState(CpuState):
    """For AdaBoost's trees, whose histograms have a channel for each class.

    Each class's rows are one shard, so all the channels together cost one pass over the rows.
    """

    def __init__(self, dataset: Dataset, n_classes: int, pool: ThreadPool) -> None:
        sizes = np.bincount(dataset.target, minlength=n_classes)
        super().__init__(dataset, np.empty(0), pool, np.cumsum([0, *sizes]))
        self._rows_by_class = np.argsort(dataset.target, kind="stable").astype(np.uint32)
        self._builder = self._builder._replace(class_totals=np.empty(dataset.binning.cells, np.int64))
        self._n_classes = n_classes

    def quantize_weights(self, weights: Array, leading_class: int) -> Quantization:
        """In place of `quantize_gradients`, for weights that add up to 1."""
        scale = 2.0**SHARED_BITS
        packed = (weights * scale + 0.5).astype(np.int64)
        self._builder = self._builder._replace(packed_gradients=packed[None], leading_class=leading_class)
        starts = self._partition.shard_starts
        self._partition.row_order[: len(weights)] = self._rows_by_class
        self._partition.node_ranges[:, 0] = np.column_stack([starts[:-1], starts[1:]])
        self._is_partitioned = True
        total = int(packed.sum())
        leading = int(
            packed.take(self._rows_by_class[starts[leading_class] : starts[leading_class + 1]]).sum()
        )
        # What a split gains on one class's channel, it gains about as much again on the others'.
        dispersion = 2 * scale * float(np.square(weights).sum())
        return Quantization(scale, scale, dispersion, 1, 2 * leading - total, total)


def in_memory(state: TrainingState) -> CpuState:
    """For what reads the rows themselves. The estimators refuse such settings on other back ends."""
    assert isinstance(state, CpuState)
    return state


def pseudo_residuals(gradients: Gradients) -> Array:
    """The negative gradients, unweighted."""
    return -in_memory(gradients.state).buffers.gradients[gradients.output].astype(np.float64)


def even_shards(n_rows: int, threads: int) -> Array:
    """Where each shard starts, and then the number of rows."""
    per_thread = min(math.ceil(n_rows / (_SHARD_ROWS * threads)), _MAX_SHARDS_PER_THREAD)
    shards = max(1, min(threads * per_thread, n_rows // _MIN_SHARD_ROWS))
    return np.arange(shards + 1) * n_rows // shards
