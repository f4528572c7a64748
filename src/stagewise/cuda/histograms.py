"""Histograms on the GPU.

The rows of all the nodes to be built are laid end to end and shared equally between blocks. A block
sums one tile of columns in shared memory, which adds 32 bits at a time, so a word goes in as two
halves. Its cells are laid out [bin, column], and each thread of a warp is always on another column, so
no two of them ever wait for the same memory bank.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from stagewise.cuda.binned import TILE_WORDS, DeviceBinned
from stagewise.cuda.block import across, blocks_of, first_above, meet, running_sums, threads_of, total
from stagewise.cuda.dialect import cuda
from stagewise.cuda.launch import device_kernel
from stagewise.cuda.partition import LIST, STOP, Layout, inherit_runs
from stagewise.data.binned import TILE_COLUMNS
from stagewise.runtime.jit import Array, inline
from stagewise.tree.histograms import build_the_smaller, cells_of, is_built
from stagewise.tree.nodes import NO_SLOT

_HALF_CELLS = 256 * TILE_COLUMNS


class Builder(NamedTuple):
    counts: Any  # the frontier's
    nodes: Any
    layout: Layout
    binned: DeviceBinned
    columns: Any  # in stored order
    most_bins: int  # of a byte column
    fewest_rows: int  # that are worth a block's clearing and merging
    words: Any
    histograms: Any


@device_kernel(threads=256)
def count_rows(counts: Array, nodes: Array, layout: Layout) -> None:
    """Count the new nodes' rows, choose which to build, and sum up their rows in `layout.stops`."""
    first, stop = counts[0].first_new, counts[0].nodes
    inherit_runs(nodes, counts[0], layout.runs)
    for pair in across(0, (stop - first) // 2):
        if nodes[first + 2 * pair + 1].subtract != NO_SLOT:
            build_the_smaller(nodes[first + 2 * pair], nodes[first + 2 * pair + 1])
    meet()
    stops = layout.stops[: stop - first]
    for new in across(0, len(stops)):
        stops[new] = nodes[first + new].rows if is_built(nodes[first + new]) else 0
    running_sums(stops, stops)


@device_kernel(threads=256)
def clear_histograms(counts: Array, nodes: Array, histograms: Array) -> None:
    first, (planes, _, cells) = counts[0].first_new, histograms.shape
    pieces = (cells + 1023) // 1024
    for task in blocks_of((counts[0].nodes - first) * pieces):
        node, start = nodes[first + task // pieces], task % pieces * 1024
        for plane in range(planes if is_built(node) else 0):
            for cell in across(start, min(start + 1024, cells)):
                histograms[plane, node.slot, cell] = 0


@inline
def _sum_rows(tile: Array, words: Array, rows: Array, carries: bool) -> None:
    """Four threads take a row, a word of its bins each."""
    halves, item = cuda.shared.array(0, types.uint32), np.int64(cuda.threadIdx.x)
    while item < len(rows) * TILE_WORDS:
        part, turn = item & (TILE_WORDS - 1), item >> 2
        row = rows[np.uint64(turn)]
        bins, word = tile[row, part], words[row]
        low, high = np.uint32(word & 0xFFFFFFFF), np.uint32((word >> 32) & 0xFFFFFFFF)
        for step in range(8):
            byte = (step + turn) & 7
            cell = ((bins >> (8 * byte)) & 0xFF) * TILE_COLUMNS + 8 * part + byte
            if carries:
                carry = (np.int64(cuda.atomic.add(halves, cell, low)) + low) >> 32
                cuda.atomic.add(halves, _HALF_CELLS + cell, np.uint32((high + carry) & 0xFFFFFFFF))
            else:
                cuda.atomic.add(halves, cell, low)
                cuda.atomic.add(halves, _HALF_CELLS + cell, high)
        item += cuda.blockDim.x


@inline
def _merge(columns: Array, most_bins: int, histogram: Array) -> None:
    """Add the shared cells to a node's histogram, and clear them. Neighbours take four bins of a column."""
    halves = cuda.shared.array(0, types.uint32)
    for item in across(0, (most_bins + 3) // 4 * 4 * TILE_COLUMNS):
        place, bin = (item >> 2) & (TILE_COLUMNS - 1), (item >> 7) * 4 + (item & 3)
        cell = bin * TILE_COLUMNS + place
        word = (np.int64(halves[_HALF_CELLS + cell]) << 32) + np.int64(halves[cell])
        halves[cell] = halves[_HALF_CELLS + cell] = 0
        if word != 0 and place < len(columns):
            cuda.atomic.add(histogram, columns[place].first_cell + bin, word)


@device_kernel(threads=1024, shared_bytes=8 * _HALF_CELLS)
def build_tiles(builder: Builder, plane: int) -> None:
    """The grid has the same number of blocks for each tile."""
    counts, layout, by_row = builder.counts[0], builder.layout, builder.binned.by_row
    new_nodes = counts.nodes - counts.first_new
    tile = cuda.blockIdx.x % len(by_row)
    pieces = cuda.gridDim.x // len(by_row)
    work = layout.stops[new_nodes - 1] if new_nodes else 0
    size = max(builder.fewest_rows, (work + pieces - 1) // pieces)
    position = cuda.blockIdx.x // len(by_row) * size
    stop, halves = min(position + size, work), cuda.shared.array(0, types.uint32)
    stop_column = min((tile + 1) * TILE_COLUMNS, len(builder.binned.by_column))
    columns = builder.columns[tile * TILE_COLUMNS : stop_column]
    for cell in across(0, (builder.most_bins + 3) // 4 * 4 * TILE_COLUMNS if position < stop else 0):
        halves[cell] = halves[_HALF_CELLS + cell] = 0
    while position < stop:
        new = first_above(layout.stops, new_nodes, position)
        run, until = layout.runs[counts.first_new + new], min(stop, layout.stops[new])
        shift = run[STOP] - layout.stops[new]
        rows = layout.lists[run[LIST], position + shift : until + shift]
        meet()
        # Sharing a word, the Hessians' sums never leave its low half.
        if len(builder.words) == 1:
            _sum_rows(by_row[tile], builder.words[plane], rows, False)
        else:
            _sum_rows(by_row[tile], builder.words[plane], rows, True)
        meet()
        _merge(
            columns, builder.most_bins, builder.histograms[plane, builder.nodes[counts.first_new + new].slot]
        )
        position = until


@device_kernel(threads=256)
def build_panels(builder: Builder, plane: int) -> None:
    counts, layout, binned = builder.counts[0], builder.layout, builder.binned
    new_nodes = counts.nodes - counts.first_new
    for position in threads_of(layout.stops[new_nodes - 1] if new_nodes else 0):
        new = first_above(layout.stops, new_nodes, np.int64(position))  # type: ignore[arg-type]
        run, slot = layout.runs[counts.first_new + new], builder.nodes[counts.first_new + new].slot
        row = layout.lists[run[LIST], run[STOP] - layout.stops[new] + np.int64(position)]
        for panel in range(len(binned.entry_starts)):
            for entry in range(binned.entry_starts[panel, row], binned.entry_starts[panel, row + 1]):
                cuda.atomic.add(
                    builder.histograms[plane, slot], binned.entries[entry], builder.words[plane, row]
                )


@device_kernel(threads=32)
def fill_zero_bins(builder: Builder, plane: int) -> None:
    """What a panel does not store is in its column's bin for zero."""
    counts, columns = builder.counts[0], builder.columns[len(builder.binned.by_column) :]
    for task in blocks_of((counts.nodes - counts.first_new) * len(columns)):
        node, column = builder.nodes[counts.first_new + task // len(columns)], columns[task % len(columns)]
        if is_built(node):
            cells, own = builder.histograms[plane, node.slot, cells_of(column)], 0
            for bin in across(0, len(cells)):
                own += cells[bin]
            stored, whole = total(own), node.hessian if plane else node.gradient
            if cuda.threadIdx.x == 0:
                shared_word = (node.gradient << 32) + node.hessian
                cells[column.zero_bin] += (shared_word if len(builder.words) == 1 else whole) - stored
