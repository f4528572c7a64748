"""Histograms on the GPU, by atomic additions in shared memory (compare Zhang, Si and Hsieh, 2017).

The rows of all the nodes to be built are laid end to end and shared equally between blocks. A block sums one
tile of features in shared memory, which adds 32 bits at a time, so a packed gradient goes in as two halves.
The cells there are [bin, feature], and each thread of a warp is always on a different feature, so no two
of them wait for the same memory bank.
"""

import functools
from typing import NamedTuple

import numpy as np
from numba import types

from stagewise.backends.cuda.binned import TILE_FEATURES, TILE_WORDS, DeviceBinned
from stagewise.backends.cuda.block import (
    block_range,
    block_sum,
    blocks_of,
    first_above,
    running_sums,
    threads_of,
)
from stagewise.backends.cuda.dialect import cuda
from stagewise.backends.cuda.launch import Launch, device_kernel, resident_blocks
from stagewise.backends.cuda.memory import DeviceArray
from stagewise.backends.cuda.partition import BUFFER, STOP, RowPartition, inherit_ranges
from stagewise.runtime.jit import Array, inline
from stagewise.tree.histogram import cells_of, give_parent_to_larger, is_built
from stagewise.tree.nodes import NO_SLOT

_HALF_CELLS = 256 * TILE_FEATURES


class HistogramBuilder(NamedTuple):
    counts: DeviceArray  # the split queue's
    nodes: DeviceArray
    partition: RowPartition
    binned: DeviceBinned
    features: DeviceArray  # in stored order
    max_bins: int  # of a dense feature
    packed_gradients: DeviceArray
    histograms: DeviceArray


def histogram_launches(builder: HistogramBuilder) -> list[Launch]:
    """What builds the new nodes' histograms, in order."""
    builds = []
    if tiles := len(builder.binned.by_row):
        builds.append(build_tiles.on(tiles * max(1, resident_blocks(build_tiles) // tiles), builder))
    if len(builder.binned.entry_starts):
        n_rows = builder.packed_gradients.shape[1]
        builds += [build_sparse_groups.over(n_rows, builder), fill_zero_bins.everywhere(builder)]
    channels = range(len(builder.histograms))
    return [
        count_rows.on(1, builder.counts, builder.nodes, builder.partition),
        clear_histograms.everywhere(builder.counts, builder.nodes, builder.histograms),
        *(functools.partial(build, channel) for channel in channels for build in builds),
    ]


@device_kernel(threads=256)
def count_rows(counts: Array, nodes: Array, partition: RowPartition) -> None:
    """Count the new nodes' rows, choose which to build, and sum up their rows in `partition.stops`."""
    first = counts[0].first_new
    stop = counts[0].nodes
    inherit_ranges(nodes, counts[0], partition.node_ranges)
    for pair in block_range(0, (stop - first) // 2):
        if nodes[first + 2 * pair + 1].sibling_slot != NO_SLOT:
            give_parent_to_larger(nodes[first + 2 * pair], nodes[first + 2 * pair + 1])
    cuda.syncthreads()
    stops = partition.stops[: stop - first]
    for new in block_range(0, len(stops)):
        stops[new] = nodes[first + new].n_rows if is_built(nodes[first + new]) else 0
    running_sums(stops, stops)


@device_kernel(threads=256)
def clear_histograms(counts: Array, nodes: Array, histograms: Array) -> None:
    first = counts[0].first_new
    channels, _, cells = histograms.shape
    pieces = (cells + 1023) // 1024
    for task in blocks_of((counts[0].nodes - first) * pieces):
        node = nodes[first + task // pieces]
        start = task % pieces * 1024
        for channel in range(channels if is_built(node) else 0):
            for cell in block_range(start, min(start + 1024, cells)):
                histograms[channel, node.slot, cell] = 0


@inline
def _sum_rows(tile: Array, packed_gradients: Array, rows: Array, may_carry: bool) -> None:
    """Four threads take a row, a word of its bins each."""
    halves = cuda.shared.array(0, types.uint32)
    item = np.int64(cuda.threadIdx.x)
    while item < len(rows) * TILE_WORDS:
        part = item & (TILE_WORDS - 1)
        position = item >> 2
        row = rows[np.uint64(position)]
        bins = tile[row, part]
        word = packed_gradients[row]
        low = np.uint32(word & 0xFFFFFFFF)
        high = np.uint32((word >> 32) & 0xFFFFFFFF)
        for step in range(8):
            byte = (step + position) & 7
            cell = ((bins >> (8 * byte)) & 0xFF) * TILE_FEATURES + 8 * part + byte
            if may_carry:
                carry = (np.int64(cuda.atomic.add(halves, cell, low)) + low) >> 32
                cuda.atomic.add(halves, _HALF_CELLS + cell, np.uint32((high + carry) & 0xFFFFFFFF))
            else:
                cuda.atomic.add(halves, cell, low)
                cuda.atomic.add(halves, _HALF_CELLS + cell, high)
        item += cuda.blockDim.x


@inline
def _merge(features: Array, max_bins: int, histogram: Array) -> None:
    """Add the shared cells to a node's histogram, and clear them. Neighbours take four bins of a feature."""
    halves = cuda.shared.array(0, types.uint32)
    for item in block_range(0, (max_bins + 3) // 4 * 4 * TILE_FEATURES):
        feature = (item >> 2) & (TILE_FEATURES - 1)
        bin = (item >> 7) * 4 + (item & 3)
        cell = bin * TILE_FEATURES + feature
        word = (np.int64(halves[_HALF_CELLS + cell]) << 32) + np.int64(halves[cell])
        halves[cell] = halves[_HALF_CELLS + cell] = 0
        if word != 0 and feature < len(features):
            cuda.atomic.add(histogram, features[feature].first_cell + bin, word)


@device_kernel(threads=1024, shared_bytes=8 * _HALF_CELLS)
def build_tiles(builder: HistogramBuilder, channel: int) -> None:
    """The grid has the same number of blocks for each tile."""
    counts = builder.counts[0]
    partition = builder.partition
    by_row = builder.binned.by_row
    new_nodes = counts.nodes - counts.first_new
    tile = cuda.blockIdx.x % len(by_row)
    pieces = cuda.gridDim.x // len(by_row)
    work = partition.stops[new_nodes - 1] if new_nodes else 0
    size = max(2 * cuda.blockDim.x, (work + pieces - 1) // pieces)  # fewer rows would not repay the merge
    position = cuda.blockIdx.x // len(by_row) * size
    stop = min(position + size, work)
    halves = cuda.shared.array(0, types.uint32)
    stop_feature = min((tile + 1) * TILE_FEATURES, len(builder.binned.by_feature))
    features = builder.features[tile * TILE_FEATURES : stop_feature]
    for cell in block_range(0, (builder.max_bins + 3) // 4 * 4 * TILE_FEATURES if position < stop else 0):
        halves[cell] = halves[_HALF_CELLS + cell] = 0
    while position < stop:
        new = first_above(partition.stops, new_nodes, position)
        node_range = partition.node_ranges[counts.first_new + new]
        node_stop = min(stop, partition.stops[new])
        shift = node_range[STOP] - partition.stops[new]
        rows = partition.row_orders[node_range[BUFFER], position + shift : node_stop + shift]
        cuda.syncthreads()
        # In a shared word the Hessians' sums never leave the low half. Each case is compiled apart.
        if len(builder.packed_gradients) == 1:
            _sum_rows(by_row[tile], builder.packed_gradients[channel], rows, False)
        else:
            _sum_rows(by_row[tile], builder.packed_gradients[channel], rows, True)
        cuda.syncthreads()
        slot = builder.nodes[counts.first_new + new].slot
        _merge(features, builder.max_bins, builder.histograms[channel, slot])
        position = node_stop


@device_kernel(threads=256)
def build_sparse_groups(builder: HistogramBuilder, channel: int) -> None:
    counts = builder.counts[0]
    partition = builder.partition
    entry_starts = builder.binned.entry_starts
    entries = builder.binned.entries
    new_nodes = counts.nodes - counts.first_new
    for position in threads_of(partition.stops[new_nodes - 1] if new_nodes else 0):
        new = first_above(partition.stops, new_nodes, np.int64(position))  # type: ignore[arg-type]
        node_range = partition.node_ranges[counts.first_new + new]
        slot = builder.nodes[counts.first_new + new].slot
        shift = node_range[STOP] - partition.stops[new]
        row = partition.row_orders[node_range[BUFFER], shift + np.int64(position)]
        histogram = builder.histograms[channel, slot]
        for group in range(len(entry_starts)):
            for entry in range(entry_starts[group, row], entry_starts[group, row + 1]):
                cuda.atomic.add(histogram, entries[entry], builder.packed_gradients[channel, row])


@device_kernel(threads=32)
def fill_zero_bins(builder: HistogramBuilder, channel: int) -> None:
    """A sparse feature's bin for zero gets what its stored entries leave of the node's total."""
    counts = builder.counts[0]
    features = builder.features[len(builder.binned.by_feature) :]
    for task in blocks_of((counts.nodes - counts.first_new) * len(features)):
        node = builder.nodes[counts.first_new + task // len(features)]
        feature = features[task % len(features)]
        if is_built(node):
            cells = builder.histograms[channel, node.slot, cells_of(feature)]
            subtotal = 0
            for bin in block_range(0, len(cells)):
                subtotal += cells[bin]
            stored = block_sum(subtotal)
            total = node.sum_hessian if channel else node.sum_gradient
            if cuda.threadIdx.x == 0:
                shared_word = (node.sum_gradient << 32) + node.sum_hessian
                cells[feature.zero_bin] += (shared_word if len(builder.histograms) == 1 else total) - stored
