"""Histograms: for each bin of each column, the sum of the words of a node's rows."""

from typing import NamedTuple

import numpy as np

from stagewise.data.binned import TILE_COLUMNS, Binned
from stagewise.runtime.intrinsics import prefetch
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.team import lock, spread, threads_of, unlock
from stagewise.tree.nodes import NO_SLOT
from stagewise.tree.partition import LOOK_AHEAD, Layout

STRIDE = 256 + 8  # cells from one column to the next; the extra line spreads columns over the cache's sets
_PIECES_PER_THREAD = 2
_FEWEST_PIECE_ROWS = 512


class Builder(NamedTuple):
    columns: Array  # in stored order
    panel_starts: Array
    sums: Array  # [thread]: one tile's histogram
    pieces: Array  # [piece]: a node, and a range of shards
    locks: Array  # [tile, slot]


@inline
def _sum_run(tile: Array, words: Array, order: Array, run: Array, next_start: int, sums: Array) -> None:
    width, stop = tile.shape[1], run[1]
    for position in span(run[0], stop):
        ahead = position + LOOK_AHEAD
        coming = order[np.uint64(ahead if ahead < stop else ahead - stop + next_start)]
        prefetch(tile, coming * width)
        prefetch(tile, coming * width + width - 1)
        prefetch(words, coming)
        row = order[position]
        word, bins = words[row], tile[row]
        for column in range(TILE_COLUMNS):  # a fixed count, so that the loop is unrolled whole
            if column >= width:
                break
            sums[np.uint64(column * STRIDE + bins[column])] += word


@inline
def _build_tile(tile: Array, piece: Array, layout: Layout, words: Array, columns: Array, sums: Array) -> None:
    for place in range(len(columns)):
        for cell in span(place * STRIDE, place * STRIDE + columns[place].bins):
            sums[cell] = 0
    node, last_shard = piece[0], piece[2] - 1
    for shard in range(piece[1], piece[2]):
        next_start = layout.runs[min(shard + 1, last_shard), node, 0]
        _sum_run(tile, words, layout.order, layout.runs[shard, node], next_start, sums)


@inline
def _merge_tile(sums: Array, columns: Array, histogram: Array, is_first: bool) -> None:
    for place in range(len(columns)):
        source, cells = sums[place * STRIDE :], histogram[cells_of(columns[place])]
        for bin in span(0, len(cells)):
            cells[bin] = source[bin] if is_first else cells[bin] + source[bin]


@inline
def _build_panel(
    starts: Array, entries: Array, node: int, layout: Layout, words: Array, columns: Array, histogram: Array
) -> None:
    for cell in span(columns[0].first_cell, columns[-1].first_cell + columns[-1].bins):
        histogram[cell] = 0
    total, order = 0, layout.order
    for shard in range(len(layout.runs)):
        for position in span(layout.runs[shard, node, 0], layout.runs[shard, node, 1]):
            prefetch(starts, order[position + np.uint64(LOOK_AHEAD)])
            prefetch(entries, starts[order[position + np.uint64(LOOK_AHEAD // 2)]])
            row = order[position]
            word = words[row]
            total += word
            for entry in span(starts[row], starts[row + 1]):
                histogram[entries[entry]] += word
    for place in range(len(columns)):
        cells, unstored = histogram[cells_of(columns[place])], total
        for bin in span(0, len(cells)):
            unstored -= cells[bin]
        cells[columns[place].zero_bin] += unstored


@inline
def cells_of(column: Record) -> slice:
    return slice(column.first_cell, column.first_cell + column.bins)


@inline
def _build_piece(
    task: int,
    thread: int,
    piece_count: int,
    nodes: Array,
    builder: Builder,
    binned: Binned,
    layout: Layout,
    words: Array,
    histograms: Array,
) -> None:
    part, piece = task // piece_count, builder.pieces[task % piece_count]
    slot, tiles, width = nodes[piece[0]].slot, len(binned.by_row), binned.by_row.shape[2]
    if part < tiles:
        columns, sums = (
            builder.columns[part * width : min((part + 1) * width, builder.panel_starts[0])],
            builder.sums[thread],
        )
        _build_tile(binned.by_row[part], piece, layout, words, columns, sums)
        is_first = lock(builder.locks[part], slot) == 0
        _merge_tile(sums, columns, histograms[slot], is_first)
        unlock(builder.locks[part], slot)
    elif piece[1] == 0:  # a panel is too large to copy, so one task takes all of a node's shards
        panel = part - tiles
        columns = builder.columns[builder.panel_starts[panel] : builder.panel_starts[panel + 1]]
        _build_panel(
            binned.entry_starts[panel], binned.entries, piece[0], layout, words, columns, histograms[slot]
        )


@kernel
def build_histograms(
    board: Array,
    first: int,
    stop: int,
    nodes: Array,
    builder: Builder,
    binned: Binned,
    layout: Layout,
    words: Array,
    histograms: Array,
) -> None:
    """Count the rows of nodes `first` to `stop`, and build the histograms that subtraction will not give."""
    shards, tiles, wanted_rows = len(layout.runs), len(binned.by_row), 0
    for index in range(first, stop):
        node = nodes[index]
        node.rows = 0
        for shard in range(shards):
            node.rows += layout.runs[shard, index, 1] - layout.runs[shard, index, 0]
        if node.subtract != NO_SLOT and node.rows < nodes[index - 1].rows:  # build the smaller sibling
            sibling = nodes[index - 1]
            node.slot, sibling.slot = sibling.slot, node.slot
            node.subtract, sibling.subtract = NO_SLOT, node.slot
    for index in range(first, stop):
        wanted_rows += nodes[index].rows * _is_built(nodes[index])

    # Cut large nodes by rows until every thread has work.
    helpers = threads_of(board) - 1
    piece_rows = max(
        _FEWEST_PIECE_ROWS,
        wanted_rows * tiles // (1 + (_PIECES_PER_THREAD * (helpers + 1) - 1) * (helpers > 0)),
    )
    for plane in range(len(words)):
        count = 0
        for index in range(first, stop):
            if _is_built(nodes[index]):
                cuts = (
                    min(shards, max(1, (2 * nodes[index].rows + piece_rows) // (2 * piece_rows)))
                    if tiles
                    else 1
                )
                for cut in range(cuts):
                    piece = builder.pieces[count + cut]
                    piece[0], piece[1], piece[2] = index, shards * cut // cuts, shards * (cut + 1) // cuts
                count += cuts
                for tile in range(tiles):
                    builder.locks[tile, nodes[index].slot] = 0
        tasks = count * (tiles + len(binned.entry_starts))
        spread(
            board,
            tasks,
            _build_piece,
            (count, nodes, builder, binned, layout, words[plane], histograms[plane]),
        )


@inline
def _is_built(node: Record) -> bool:
    return node.slot != NO_SLOT and node.subtract == NO_SLOT
