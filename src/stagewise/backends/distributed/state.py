"""The back end for rows in shards: data-parallel training, as in XGBoost (Chen and Guestrin, 2016).

The tree and the split search stay in the client, in `DistributedState`. Each shard has a `ShardState`, which
answers with integer sums over its rows. Their totals are exact, so the model does not depend on the shards.
"""

import functools
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.backends.base import Gradients, TrainingState
from stagewise.backends.cpu import CpuBackend, CpuState, even_shards
from stagewise.backends.distributed.arrays import ByOutput, RowRanges, ShardedArray
from stagewise.backends.distributed.executor import (
    PARTITIONS,
    REPLY_BUFFER,
    SPILL,
    ReplyBuffer,
    ShardFunction,
    Spill,
)
from stagewise.backends.distributed.table import PartitionedMatrix
from stagewise.data.binned import BinnedTable, joined_bins
from stagewise.data.binning import Binning
from stagewise.data.matrix import EncodedTable
from stagewise.dataset import Bins, Dataset
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import GradientBuffers, residual_sample_of
from stagewise.runtime.hashing import seed_from_row
from stagewise.runtime.jit import Array, kernel
from stagewise.runtime.thread_pool import ThreadPool, parallel_for
from stagewise.tree.gain import SplitParams
from stagewise.tree.grower import TreeMemory, grow_tree
from stagewise.tree.histogram import build_histograms_kernel, count_rows
from stagewise.tree.nodes import NO_SLOT, NODE, NodeRange, Tree, new_tree
from stagewise.tree.params import TreeParams
from stagewise.tree.partition import RowPartition, partition_rows_kernel, sample_rows
from stagewise.tree.quantization import (
    LARGEST,
    Derivatives,
    Quantization,
    Rounding,
    choose_rounding,
    find_largest,
    is_too_coarse,
    leaf_sum_scale,
    round_shard,
    sum_magnitudes,
)
from stagewise.tree.split_queue import PoolLimits, split_next_kernel
from stagewise.tree.splitting import find_splits_kernel
from stagewise.tree.tiles import Tiles

_BUDGET = PoolLimits(histogram_bytes=2**28, slots_per_split=4, max_batch=256)  # a batch is a round trip
_MANTISSA_BITS = 52
_USUAL_LEAVES = 256  # a shard lays out its tiles for these


class SerializedTree(NamedTuple):
    nodes: bytes  # quicker to pickle than a structured array
    right_sets: Array


class Measurement(NamedTuple):
    """Which derivatives to measure."""

    output: int
    hessian_floor: float
    largest: Array  # the bits of all the shards' largest gradient and Hessian, or a guess at them


class DistributedBackend(CpuBackend):
    """Validation rows that are in this process's memory stay there."""

    def bin(self, binning: Binning, X: EncodedTable) -> Bins:
        return X.binned(binning, self.pool) if isinstance(X, PartitionedMatrix) else super().bin(binning, X)

    def new_state(self, dataset: Dataset, base_score: Array) -> TrainingState:
        if not isinstance(dataset.binned, ShardedArray):
            return super().new_state(dataset, base_score)
        if dataset.X is None:  # the bins are all that is needed from here on
            dataset.binned.numbering.executor.release(PARTITIONS)
        return DistributedState(dataset, dataset.binned, base_score, self.pool)


class DistributedState:
    """A `TrainingState`."""

    def __init__(self, dataset: Dataset, binned: ShardedArray, base_score: Array, pool: ThreadPool) -> None:
        self.dataset = dataset
        self._binned = binned
        self._pool = pool
        self._total_weight = dataset.total_weight()
        self._n_outputs = len(base_score)
        self._numbering = numbering = binned.numbering
        sent = dataset.without_features()._replace(binned=binned, binning=dataset.binning)
        self._executor = executor = numbering.executor
        self.ref = executor.submit(
            numbering.ref, ShardState, sent, base_score, numbering, pool, REPLY_BUFFER, SPILL
        )
        if executor.can_lose_shards:
            executor.record(self.ref, ShardState.check, numbering.ask_partitions(ShardState.checksums, self))
        self._measurements: dict[int, Measurement] = {}  # each output's latest
        self._measured: Array | None = None  # output 0's totals, if they came with the loss
        self._grower: _DistributedGrower | None = None

    def compute_gradients(self, loss: Loss) -> float:
        tallies, totals = zip(*self.ask(ShardState.tally, loss, self._measurements.get(0)), strict=True)
        self._executor.record(self.ref, ShardState.tally, loss, None, tag="derivatives")
        self._measured = pooled_totals(totals) if 0 in self._measurements else None
        return loss.total(np.sum(tallies, axis=0), self._n_outputs) / self._total_weight

    def quantize_gradients(
        self, gradients: Gradients, hessian_floor: float, words_per_bin: int
    ) -> Quantization:
        n_rows = self.dataset.n_rows
        magnitudes = self._measure(gradients.output, hessian_floor)
        rounding = _choose_rounding(magnitudes[None], n_rows, words_per_bin, gradients.rounding_seed)
        measurement = self._measurements[gradients.output]
        subsample = float(gradients.subsample)
        arguments = (
            measurement,
            rounding,
            words_per_bin,
            subsample,
            gradients.sampling_seed,
            gradients.count_mask,
        )
        sums = [np.zeros((), np.int64)] * 3
        for answer in self.ask(ShardState.start_root, *arguments):  # the next answer may overwrite this one
            sums = list(map(np.add, sums, answer))
        totals, *self.root = sums  # the root's histograms come in the same round trip
        self._executor.record(self.ref, ShardState.start_root, *arguments, tag="root")
        first, last = totals[[0, words_per_bin - 1]].tolist()
        return Quantization.of(rounding, words_per_bin, first, last, _is_too_coarse(totals[None], n_rows))

    def grow_tree(
        self, params: TreeParams, quantization: Quantization, split_params: SplitParams, seed: int
    ) -> Tree:
        if self._grower is None:
            dataset = self.dataset
            memory = TreeMemory(params, dataset.binning, dataset.n_rows, self._pool.threads, _BUDGET)
            few_rows = self._binned.take(self._residual_sample[0])
            sample = joined_bins(list(few_rows.numbering.ask(BinnedTable._make, few_rows)))
            self._grower = _DistributedGrower(memory, sample, self._pool)
        return self._grower.grow(self, quantization, split_params, seed)

    def leaf_hessians(self, tree: Tree, output: int) -> Array:
        scale = leaf_sum_scale(self._total_weight)
        return np.divide(sum(self.ask(ShardState.sum_leaf_hessians, serialize(tree), output, scale)), scale)

    def add_tree(self, tree: Tree, output: int) -> None:
        self._executor.mutate(self.ref, ShardState.apply_tree, serialize(tree), output)

    def mix_outputs(self, mixture: Array) -> None:
        self._executor.mutate(self.ref, ShardState.mix_outputs, mixture, tag="mixture")

    def leaf_sums(self, tree: Tree) -> Array:
        scale = leaf_sum_scale(self._total_weight)
        return np.divide(sum(self.ask(ShardState.sum_leaves, serialize(tree), scale)), scale)

    def add_vectors(self, tree: Tree, vectors: Array) -> None:
        self._executor.mutate(self.ref, ShardState.apply_vectors, serialize(tree), vectors.copy())

    def residual_sample(self) -> GradientBuffers:
        rows, buffers = self._residual_sample
        scores = rows.numbering.ask_partitions(ShardState.scores_of, self, rows, rows.numbering)
        return buffers._replace(raw_scores=np.concatenate(list(scores.values())).T.copy())

    def raw_scores(self) -> Any:
        """They stay in the shards."""
        return ByOutput(self._numbering.map(ShardState.scores_by_row, self))

    def set_raw_scores(self, scores: Array) -> None:
        self._executor.mutate(self.ref, ShardState.set_scores_by_row, scores.T)

    def ask(self, method: ShardFunction, *arguments: object) -> Iterator[Any]:
        return self._numbering.ask(method, self, *arguments)

    @functools.cached_property
    def _residual_sample(self) -> tuple[Any, GradientBuffers]:
        return residual_sample_of(self.dataset)

    def _measure(self, output: int, hessian_floor: float) -> Array:
        """The sums' scale depends on the largest derivatives, which seldom leave their last power of two."""
        latest = self._measurements.get(output, Measurement(output, hessian_floor, np.zeros(2, np.int64)))
        totals = self._measured if (output, hessian_floor) == (0, latest.hessian_floor) else None
        self._measured = None
        measurement = latest._replace(hessian_floor=hessian_floor)
        while totals is None or ((totals[LARGEST] ^ measurement.largest) >> _MANTISSA_BITS).any():
            measurement = measurement if totals is None else measurement._replace(largest=totals[LARGEST])
            totals = pooled_totals(self.ask(ShardState.measure, measurement))
        self._measurements[output] = measurement
        return totals


class _DistributedGrower:
    """A `TreeGrower` whose histograms come from the shards, in one round trip for each batch of nodes."""

    def __init__(self, memory: TreeMemory, sample: BinnedTable, pool: ThreadPool) -> None:
        self._memory = memory
        self._sample = sample
        self._job_queue = pool.job_queue
        self._partition = RowPartition.empty(np.array([0, sample.by_feature.shape[1]]), pool.threads)
        self._partition.node_ranges[0, 0] = self._partition.shard_starts

    def grow(
        self, state: DistributedState, quantization: Quantization, split_params: SplitParams, seed: int
    ) -> Tree:
        self._state = weakref.proxy(state)  # a cycle would keep the shards' arrays alive
        self._split_params = split_params
        n_rows = self._partition.shard_starts[1]
        self._partition.row_order[:n_rows] = np.arange(n_rows)
        self._memory.start_tree(quantization, seed)
        grow_tree(self)
        return self._memory.grown_tree()

    def is_growing(self) -> bool:
        return self._memory.is_growing()

    def partition_rows(self) -> None:
        """Every shard must build the same one of two siblings, and to ask which is the smaller would cost a
        round trip. So a few thousand rows decide it here. A wrong guess costs a little time, and no more."""
        new = self._memory.new_nodes()
        if new.start == 0:
            return
        tree = self._memory.tree
        features = self._memory.splitter.features
        self._partition = self._partition.with_room(new.stop)
        partition_rows_kernel(self._job_queue, new, tree, features, self._sample, self._partition)
        _count_rows(new, tree.nodes, self._partition.node_ranges)

    def build_histograms(self) -> None:
        """The shards first send their own rows down. If no node is to be searched, that can wait."""
        new = self._memory.new_nodes()
        nodes = self._memory.tree.nodes[new.start : new.stop]
        if (nodes["slot"] == NO_SLOT).all():
            return
        built = np.flatnonzero((nodes["slot"] != NO_SLOT) & (nodes["sibling_slot"] == NO_SLOT))
        answers: Iterable[Sequence[Array]] = [self._state.root]
        if new.start > 0:
            sent = serialize(self._memory.grown_tree())
            answers = self._state.ask(ShardState.build, sent, new.start, (new.start + built).tolist())
        slots = nodes["slot"][built].tolist()
        nodes["n_rows"] = 0
        for shard, (n_rows, histograms) in enumerate(answers):
            nodes["n_rows"] += n_rows
            for position, slot in enumerate(slots):
                if shard == 0:  # a copy saves a pass, and the client is the bottleneck
                    self._memory.histograms[:, slot] = histograms[:, position]
                else:
                    self._memory.histograms[:, slot] += histograms[:, position]

    def find_splits(self) -> None:
        memory = self._memory
        find_splits_kernel(
            self._job_queue, memory.queue, memory.tree, memory.histograms, memory.splitter, self._split_params
        )

    def split_next(self) -> None:
        split_next_kernel(self._memory.tree.nodes, self._memory.queue)


_choose_rounding = kernel(choose_rounding)
_is_too_coarse = kernel(is_too_coarse)
_count_rows = kernel(count_rows)


def serialize(tree: Tree) -> SerializedTree:
    return SerializedTree(tree.nodes.tobytes(), tree.right_sets.copy())


class ShardState(CpuState):
    """Rows are partitioned lazily: when a tree arrives, they are sent down the splits that are new in it."""

    def __init__(
        self,
        dataset: Dataset,
        base_score: Array,
        ranges: RowRanges,
        pool: ThreadPool,
        buffer: ReplyBuffer,
        spill: Spill | None,
    ) -> None:
        # In a stretch of consecutive rows, their local and global indices differ by a constant.
        shifts = ranges.firsts - ranges.starts[:-1]
        breaks = np.flatnonzero(np.diff(shifts, prepend=-1))
        starts = np.union1d(even_shards(dataset.n_rows, pool.threads), ranges.starts[breaks])
        bounds = [*starts.searchsorted(ranges.starts[breaks]).tolist(), len(starts) - 1]
        self._stretches = list(zip(shifts[breaks].tolist(), bounds, bounds[1:], strict=False))
        super().__init__(dataset, base_score, pool, starts)
        self._ranges = ranges
        self._reply_buffer = buffer
        self._spill = spill
        self._n_partitioned = 1  # nodes that have their rows
        self._words_per_bin = 1

    def _new_tiles(self, max_leaves: int) -> Tiles:
        """They are as large as the bins, so they go to disk if those do."""
        tiles = super()._new_tiles(max_leaves)
        return tiles._replace(bins=self._spill(tiles.bins)) if self._spill else tiles

    def tally(self, loss: Loss, measurement: Measurement | None) -> tuple[Array, Array | None]:
        """The loss, and in the same round trip a measurement of its derivatives."""
        return loss.tally(self.buffers, self.workspace), self.measure(measurement) if measurement else None

    def measure(self, measurement: Measurement) -> Array:
        """The shard's totals. The sums are valid only if `measurement.largest` had the right exponents."""
        largest, sums = np.zeros((2, *self._totals.shape), np.int64)
        sums[:, LARGEST] = measurement.largest
        derivatives = self._derivatives(measurement.output, measurement.hessian_floor)
        measure_rows(self.pool.job_queue, derivatives, largest, sums)
        sums[:, LARGEST] = largest[:, LARGEST]
        return pooled_totals(sums)

    def start_root(
        self,
        measurement: Measurement,
        rounding: Rounding,
        words_per_bin: int,
        subsample: float,
        seed: int,
        count_mask: int,
    ) -> tuple[Array, Array, Array]:
        """Quantize the gradients and sample the rows. Returns the totals, and `build` of the root."""
        job_queue = self.pool.job_queue
        packed = self._packed_gradients(words_per_bin)
        totals = np.zeros_like(self._totals)
        derivatives = self._derivatives(measurement.output, measurement.hessian_floor, count_mask)
        for shift, first, stop in self._stretches:
            starts = self._partition.shard_starts[first : stop + 1]
            subtotals = totals[first:stop]
            shifted = rounding._replace(seed=seed_from_row(rounding.seed, shift))
            round_rows(job_queue, derivatives._replace(shard_starts=starts), shifted, packed, subtotals)
            node_ranges = self._partition.node_ranges[first:stop]
            partition = self._partition._replace(shard_starts=starts, node_ranges=node_ranges)
            sample_rows(job_queue, partition, subsample, seed_from_row(seed, shift), packed, subtotals)
        self._is_partitioned = True
        self._is_subsampled = subsample < 1
        self._n_partitioned = 1
        self._words_per_bin = words_per_bin
        root = serialize(new_tree(self.dataset.binning.features, 1))
        return totals.sum(axis=0), *self.build(root, 0, [0])

    def build(self, serialized: SerializedTree, first: int, built: list[int]) -> tuple[Array, Array]:
        """The rows in each node from `first` on, and the [channel, node, cell] histograms of some."""
        tree = self._receive(serialized)
        tree.nodes["slot"] = tree.nodes["sibling_slot"] = NO_SLOT
        tree.nodes["slot"][built] = np.arange(len(built))
        histograms = self._reply_buffer.integers(self._words_per_bin, len(built), self.dataset.binning.cells)
        self._lay_out_tiles(_USUAL_LEAVES)
        self._make_room(len(tree.nodes), len(built))
        new = NodeRange(first, len(tree.nodes))
        build_histograms_kernel(
            self.pool.job_queue, new, tree.nodes, self._builder, self._binned, self._partition, histograms
        )
        return tree.nodes["n_rows"][first:].copy(), histograms

    def apply_tree(self, serialized: SerializedTree, output: int) -> None:
        self.add_tree(self._receive(serialized), output)

    def apply_vectors(self, serialized: SerializedTree, vectors: Array) -> None:
        tree = self._receive(serialized)
        if self._summed and self._summed[0].nodes.tobytes() == serialized.nodes:
            tree = self._summed[0]  # whose rows' leaves are known
        self.add_vectors(tree, vectors)

    def sum_leaf_hessians(self, serialized: SerializedTree, output: int, scale: float) -> Array:
        return self._integer_leaf_hessians(self._receive(serialized), output, scale)

    def sum_leaves(self, serialized: SerializedTree, scale: float) -> Array:
        return self._integer_leaf_sums(self._receive(serialized), scale)

    def scores_by_row(self) -> Array:
        return self.buffers.raw_scores.T.copy()

    def set_scores_by_row(self, scores: Array) -> None:
        self.set_raw_scores(scores.T)

    def scores_of(self, rows: Array, ranges: RowRanges) -> dict[int, Array]:
        return ranges.split(self.buffers.raw_scores[:, rows].T)

    def checksums(self) -> dict[int, int]:
        dataset = self.dataset
        sums = {}
        for position, rows in self._ranges.slices():
            sums[position] = 0
            for array in (dataset.target, dataset.weights, dataset.offset, *self._binned.by_feature):
                if array is not None:
                    sums[position] = zlib.crc32(np.ascontiguousarray(array[rows]).data, sums[position])
        return sums

    def check(self, checksums: dict[int, int]) -> None:
        if not self.checksums().items() <= checksums.items():
            raise RuntimeError(
                "A worker was lost, and its partitions came out differently when they were computed again, "
                "as they may after a shuffle. Write the table to Parquet, and fit to that."
            )

    def _receive(self, serialized: SerializedTree) -> Tree:
        tree = Tree(np.frombuffer(bytearray(serialized.nodes), NODE), np.array(serialized.right_sets))
        if self._is_partitioned and self._n_partitioned < len(tree.nodes):
            self._partition_rows(tree, self._n_partitioned)
            self._n_partitioned = len(tree.nodes)
        return tree


@kernel
def measure_rows(job_queue: Array, derivatives: Derivatives, largest: Array, sums: Array) -> None:
    """Find the largest derivatives, and sum the magnitudes at the scale of those that `sums` has."""
    parallel_for(job_queue, len(largest), find_largest, (derivatives, largest))
    parallel_for(job_queue, len(sums), sum_magnitudes, (derivatives, sums))


@kernel
def round_rows(
    job_queue: Array, derivatives: Derivatives, rounding: Rounding, packed: Array, totals: Array
) -> None:
    parallel_for(job_queue, len(totals), round_shard, (derivatives, rounding, packed, totals))


def pooled_totals(answers: Iterable[Array]) -> Array:
    by_shard = np.array(list(answers))
    totals = by_shard.sum(axis=0)
    totals[LARGEST] = by_shard[:, LARGEST].max(axis=0)
    return totals
