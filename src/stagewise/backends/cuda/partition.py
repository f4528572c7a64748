"""Which rows are in which node, on the GPU.

There are two buffers of row indices. A node's rows are a range of one, and a split scatters them into the
same range of the other: left rows from its start, and right rows from its end. Their order depends on the
threads' timing, which integer sums do not notice. A block takes a *chunk* of rows at a time.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from stagewise.backends.cuda.binned import DeviceBinned
from stagewise.backends.cuda.block import (
    block_range,
    blocks_of,
    first_above,
    running_sums,
    sums_before,
    threads_of,
)
from stagewise.backends.cuda.dialect import cuda
from stagewise.backends.cuda.launch import device_kernel
from stagewise.backends.cuda.memory import DeviceArray
from stagewise.runtime.hashing import splitmix, uniform
from stagewise.runtime.jit import Array, Record, inline
from stagewise.tree.nodes import NO_SLOT, Tree
from stagewise.tree.partition import goes_right

_THREADS = 256
_ROWS_PER_THREAD = 8
_SHARED_BYTES = (8 + 4 * _ROWS_PER_THREAD) * _THREADS
RANGE_FIELDS = 5
START, STOP, BUFFER, N_LEFT, N_RIGHT = range(RANGE_FIELDS)  # the last two count the rows scattered so far


class RowPartition(NamedTuple):
    row_orders: DeviceArray  # [buffer, position]
    node_ranges: DeviceArray  # [node, field]
    stops: DeviceArray  # running sums of work: of each new pair's chunks, and later of each new node's rows


@inline
def _chunk_rows() -> int:
    return cuda.blockDim.x * _ROWS_PER_THREAD


@inline
def _scatter(rows: Array, count: int, right_bits: int, node_range: Array, destination: Array) -> None:
    """Write out each thread's first `count` rows. Its row i goes right if bit i of `right_bits` is set.

    They pass through shared memory, so that a block claims its room once and writes it in order.
    """
    n_right = np.int64(cuda.popc(right_bits))
    before, totals = sums_before(int(count - n_right + (n_right << 32)))
    block_left = totals & 0xFFFFFFFF
    block_right = totals >> 32
    claims = cuda.shared.array(0, types.int64)
    staged = cuda.shared.array(0, types.uint32)[2 * cuda.blockDim.x :]
    if cuda.threadIdx.x == 0:
        claims[0] = node_range[START] + cuda.atomic.add(node_range, N_LEFT, block_left)
        right_stop = node_range[STOP] - cuda.atomic.add(node_range, N_RIGHT, block_right)
        claims[1] = right_stop - block_right - block_left
    left = before & 0xFFFFFFFF
    right = block_left + (before >> 32)
    for item in range(_ROWS_PER_THREAD):
        if item < count:
            is_right = (right_bits >> item) & 1
            staged[np.uint64(right if is_right else left)] = rows[item]
            left += 1 - is_right
            right += is_right
    cuda.syncthreads()
    for position in block_range(0, block_left + block_right):
        destination[np.uint64(claims[0 if position < block_left else 1] + position)] = staged[position]
    cuda.syncthreads()


@device_kernel(threads=256)
def list_every_row(row_orders: Array) -> None:
    for row in threads_of(row_orders.shape[1]):
        row_orders[0, row] = row


@device_kernel(threads=_THREADS, shared_bytes=_SHARED_BYTES)
def list_sampled_rows(row_orders: Array, node_range: Array, subsample: float, seed: int) -> None:
    """Split a range of all the rows, with the sampled ones on the left."""
    rows = cuda.local.array(_ROWS_PER_THREAD, types.uint32)
    size = _chunk_rows()
    for chunk in blocks_of((row_orders.shape[1] + size - 1) // size):
        first = chunk * size + cuda.threadIdx.x * _ROWS_PER_THREAD
        left_out = 0
        count = max(0, min(_ROWS_PER_THREAD, row_orders.shape[1] - first))
        for item in range(_ROWS_PER_THREAD):
            rows[item] = first + item
            left_out |= int(item < count and uniform(splitmix(seed, first + item)) >= subsample) << item
        _scatter(rows, count, left_out, node_range, row_orders[0])


@inline
def plan_chunks(nodes: Array, counts: Record, partition: RowPartition) -> None:
    """Count the chunks of each new pair's parent. Leaves that will not be searched need no rows."""
    stops = partition.stops[: (counts.nodes - counts.first_new) // 2]
    for pair in block_range(0, len(stops)):
        left = nodes[counts.first_new + 2 * pair]
        node_range = partition.node_ranges[left.parent]
        rows = 0 if left.slot == NO_SLOT else node_range[STOP] - node_range[START]
        stops[pair] = (rows + _chunk_rows() - 1) // _chunk_rows()
        node_range[N_LEFT] = 0
        node_range[N_RIGHT] = 0
    running_sums(stops, stops)


@device_kernel(threads=_THREADS, shared_bytes=_SHARED_BYTES)
def partition_rows(
    counts: Array, tree: Tree, features: Array, binned: DeviceBinned, partition: RowPartition
) -> None:
    """Hand the new children their parents' rows."""
    first_new = counts[0].first_new
    rows = cuda.local.array(_ROWS_PER_THREAD, types.uint32)
    pairs = (counts[0].nodes - first_new) // 2
    for chunk in blocks_of(partition.stops[pairs - 1] if pairs else 0):
        pair = first_above(partition.stops, pairs, chunk)
        parent = tree.nodes[first_new + 2 * pair].parent
        node = tree.nodes[parent]
        node_range = partition.node_ranges[parent]
        right_set = tree.right_sets[parent]
        first = node_range[START] + (chunk - (partition.stops[pair - 1] if pair else 0)) * _chunk_rows()
        first += cuda.threadIdx.x * _ROWS_PER_THREAD
        count = max(0, min(_ROWS_PER_THREAD, node_range[STOP] - first))
        last = node_range[STOP] - 1
        right_bits = 0
        source = partition.row_orders[node_range[BUFFER]]
        feature = features[node.feature]
        for item in range(_ROWS_PER_THREAD):
            rows[item] = source[np.uint64(min(first + item, last))]
        if feature.dense_position >= 0 and not feature.categorical:  # the usual case, whose loads all overlap
            bins = binned.by_feature[feature.dense_position]
            limit = node.bin
            missing_right = not node.missing_left
            for item in range(_ROWS_PER_THREAD):
                bin = bins[rows[item]]
                right_bits |= int((bin > limit) | ((bin == 0) & missing_right)) << item
        else:
            for item in range(_ROWS_PER_THREAD):
                is_right = goes_right(rows[item], node, right_set, feature, binned)  # type: ignore[arg-type]
                right_bits |= int(is_right) << item
        destination = partition.row_orders[1 - node_range[BUFFER]]
        _scatter(rows, count, right_bits & ((1 << count) - 1), node_range, destination)


@inline
def inherit_ranges(nodes: Array, counts: Record, node_ranges: Array) -> None:
    """Give the new children their ranges and row counts, once their parents' rows are scattered."""
    for index in block_range(counts.first_new, counts.nodes):
        node = nodes[index]
        node_range = node_ranges[index]
        if index:
            parent = node_ranges[node.parent]
            middle = parent[START] + parent[N_LEFT]
            is_left = index == nodes[node.parent].left
            node_range[START] = parent[START] if is_left else middle
            node_range[STOP] = middle if is_left else parent[STOP]
            node_range[BUFFER] = 1 - parent[BUFFER]
        node.n_rows = node_range[STOP] - node_range[START]
    cuda.syncthreads()
