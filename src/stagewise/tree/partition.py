"""Which rows are in which node.

The rows are divided into shards, each small enough for the cache and handled by one thread at a time.
Within a shard, `row_order` lists every node's rows together, rising. A split rearranges its own range.
"""

from typing import Any, NamedTuple

import numpy as np

from stagewise.data.binned import BinnedTable
from stagewise.losses.evaluation import row_weight
from stagewise.runtime import simd
from stagewise.runtime.bitsets import contains
from stagewise.runtime.hashing import splitmix, uniform
from stagewise.runtime.jit import Array, Record, inline, kernel, out_of_line, span
from stagewise.runtime.thread_pool import parallel_for
from stagewise.tree.nodes import NodeRange, Tree, enlarged
from stagewise.tree.quantization import Derivatives

LOOK_AHEAD = 24  # rows from a prefetch to its use; `row_order` has this many spare entries at its end
START, STOP = range(2)
_MIN_ROWS_FOR_VECTORS = 32
_EVERY_LANE = 2**simd.WIDTH - 1


class RowPartition(NamedTuple):
    shard_starts: Array
    row_order: Array
    node_ranges: Array  # [shard, node, START or STOP], in `row_order`
    scratch: Array  # [thread]: room for one shard's rows
    is_right: Array  # [thread, bin]: the side that each bin takes at one split

    @classmethod
    def empty(cls, shard_starts: Array, threads: int) -> "RowPartition":
        return cls(
            shard_starts=shard_starts,
            row_order=np.zeros(shard_starts[-1] + LOOK_AHEAD, np.uint32),
            node_ranges=np.zeros((len(shard_starts) - 1, 1, 2), np.int64),
            scratch=np.empty((threads, np.diff(shard_starts).max() + 32), np.uint32),
            is_right=np.empty((threads, 512), np.uint8),  # with a gap, so that threads share no cache line
        )

    def with_room(self, n_nodes: int) -> "RowPartition":
        if self.node_ranges.shape[1] >= n_nodes:
            return self
        return self._replace(node_ranges=enlarged(self.node_ranges, 2 * n_nodes, axis=1))


@inline
def partition_rows(
    job_queue: Array,
    new: NodeRange,
    tree: Tree,
    features: Array,
    binned: BinnedTable,
    partition: RowPartition,
) -> None:
    """Hand the new children their parents' rows."""
    parallel_for(
        job_queue, len(partition.node_ranges), _partition_shard, (new, tree, features, binned, partition)
    )


partition_rows_kernel = kernel(partition_rows)


@inline
def goes_right(row: int, node: Record, right_set: Array, feature: Record, binned: BinnedTable) -> bool:
    """Where a training row meets a split. Bin 0 is for missing values."""
    bin = (
        binned.by_feature[feature.dense_position, row]
        if feature.dense_position >= 0
        else _sparse_bin(binned, feature, row)
    )
    return _bin_goes_right(bin, node, right_set, feature)


@inline
def _bin_goes_right(bin: int, node: Record, right_set: Array, feature: Record) -> bool:
    if feature.categorical:
        return contains(right_set, 0, bin) != 0
    return (bin > node.bin) | ((bin == 0) & (not node.missing_left))


@inline
def _sparse_bin(binned: BinnedTable, feature: Record, row: int) -> int:
    low = binned.entry_starts[feature.sparse_group, row]
    high = binned.entry_starts[feature.sparse_group, row + 1]
    # The first probe is right if the row stores every feature of the group, as a dense table's mostly do.
    middle = min(low + feature.group_position, high - 1)
    while low < high:
        bin = binned.entries[np.uint64(middle)] - feature.first_cell
        if 0 <= bin < feature.bins:
            return bin
        low, high = (middle + 1, high) if bin < 0 else (low, middle)
        middle = (low + high) >> 1
    return feature.zero_bin


@inline
def _partition_shard(
    shard: int,
    thread: int,
    new: NodeRange,
    tree: Tree,
    features: Array,
    binned: BinnedTable,
    partition: RowPartition,
) -> None:
    """The left rows close up in place. The right ones wait in `right_rows`, and are then put after them."""
    row_order = partition.row_order
    node_ranges = partition.node_ranges[shard]
    right_rows = partition.scratch[thread]
    is_right = partition.is_right[thread]
    for left in range(new.start, new.stop, 2):
        parent = tree.nodes[left].parent
        node = tree.nodes[parent]
        right_set = tree.right_sets[parent]
        feature = features[node.feature]
        start = node_ranges[parent, START]
        stop = node_ranges[parent, STOP]
        n_right: Any = 0
        tail_start = start
        if feature.dense_position >= 0 and stop - start >= _MIN_ROWS_FOR_VECTORS:
            for bin in range(feature.bins):
                is_right[np.uint64(bin)] = _bin_goes_right(bin, node, right_set, feature)
            tail_start = stop - (stop - start) % simd.WIDTH
            bins = binned.by_feature[feature.dense_position]
            n_right = _partition_vectors(row_order[start:tail_start], bins, is_right, right_rows)
        # Each row is written to both sides, and only one side's count moves on. So there is no branch.
        for position in span(tail_start, stop):
            row = row_order[position]
            row_order[np.uint64(position - n_right)] = right_rows[np.uint64(n_right)] = row
            n_right += goes_right(row, node, right_set, feature, binned)
        middle = stop - n_right
        _copy_rows(right_rows, row_order[middle:stop])
        node_ranges[left, START] = start
        node_ranges[left, STOP] = node_ranges[left + 1, START] = middle
        node_ranges[left + 1, STOP] = stop


@out_of_line
def _partition_vectors(rows: Array, bins: Array, is_right: Array, right_rows: Array) -> int:
    """Partition whole vectors of rows, by their bins. Returns how many went right."""
    n_right = 0
    for first in range(0, len(rows), simd.WIDTH):
        right_lanes = 0
        for lane in range(simd.WIDTH - 1, -1, -1):
            right_lanes = 2 * right_lanes + is_right[bins[rows[np.uint64(first + lane)]]]
        vector = simd.load(rows, first)
        simd.store(rows, first - n_right, simd.compress(vector, right_lanes ^ _EVERY_LANE))
        simd.store(right_rows, n_right, simd.compress(vector, right_lanes))
        n_right += simd.count_bits(right_lanes)
    return n_right


@inline
def _copy_rows(source: Array, destination: Array) -> None:
    for position in span(0, len(destination)):
        destination[position] = source[position]


@kernel
def sample_rows(
    job_queue: Array, partition: RowPartition, subsample: float, seed: int, gradients: Array, totals: Array
) -> tuple[int, int]:
    """Put a random share of the rows in the root. Returns the sums of their first and last packed words."""
    parallel_for(
        job_queue, len(partition.node_ranges), _sample_shard, (partition, subsample, seed, gradients, totals)
    )
    first = last = 0
    for shard in range(len(partition.node_ranges)):
        first += totals[shard, 0]
        last += totals[shard, len(gradients) - 1]
    return first, last


@inline
def _sample_shard(
    shard: int,
    thread: int,
    partition: RowPartition,
    subsample: float,
    seed: int,
    gradients: Array,
    totals: Array,
) -> None:
    """Row sampling hashes the row's index. The rows that are left out follow the root's."""
    row_order = partition.row_order
    start = partition.shard_starts[shard]
    stop = partition.shard_starts[shard + 1]
    middle = start
    if subsample < 1:
        left_out = partition.scratch[thread]
        for row in span(start, stop):
            row_order[np.uint64(middle)] = left_out[np.uint64(row - middle)] = row
            middle += uniform(splitmix(seed, row)) < subsample
        _copy_rows(left_out, row_order[middle:stop])
    else:
        middle = stop
        for row in span(start, stop):
            row_order[row] = row
    partition.node_ranges[shard, 0, START] = start
    partition.node_ranges[shard, 0, STOP] = middle
    for word in range(len(gradients)):
        total = 0
        for row in span(start, stop):
            total += gradients[word, row]
        for position in span(middle, stop):
            total -= gradients[word, row_order[position]]
        totals[shard, word] = total


@kernel
def sum_leaf_hessians(
    job_queue: Array,
    nodes: Array,
    partition: RowPartition,
    derivatives: Derivatives,
    scale: float,
    sums: Array,
) -> None:
    """Sum each leaf's weighted Hessians, as integers, into [shard, node]."""
    parallel_for(
        job_queue, len(partition.node_ranges), _sum_shard, (nodes, partition, derivatives, scale, sums)
    )


@inline
def _sum_shard(
    shard: int,
    _: int,
    nodes: Array,
    partition: RowPartition,
    derivatives: Derivatives,
    scale: float,
    sums: Array,
) -> None:
    node_ranges = partition.node_ranges[shard]
    for node in range(len(nodes)):
        total = 0
        if nodes[node].left == 0:
            for position in span(node_ranges[node, START], node_ranges[node, STOP]):
                row = partition.row_order[position]
                total += int(derivatives.hessians[row] * row_weight(derivatives.weights, row) * scale)
        sums[shard, node] = total


@kernel
def add_leaf_values(job_queue: Array, nodes: Array, partition: RowPartition, scores: Array) -> None:
    """Add each leaf's value to its rows' scores, then refill the root with the rows that were not in it."""
    parallel_for(job_queue, len(partition.node_ranges), _add_to_shard, (nodes, partition, scores))


@inline
def _add_to_shard(shard: int, _: int, nodes: Array, partition: RowPartition, scores: Array) -> None:
    node_ranges = partition.node_ranges[shard]
    for node in range(len(nodes)):
        if nodes[node].left == 0:
            value = nodes[node].value
            for position in span(node_ranges[node, START], node_ranges[node, STOP]):
                scores[partition.row_order[position]] += value
    node_ranges[0, START] = node_ranges[0, STOP]
    node_ranges[0, STOP] = partition.shard_starts[shard + 1]
