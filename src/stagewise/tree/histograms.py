"""Histograms: for each bin of each column, the sum of the words of a node's rows."""

from typing import NamedTuple

import numpy as np

from stagewise.data.binned import TILE_COLUMNS, Binned
from stagewise.runtime.intrinsics import prefetch
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.team import lock, spread, threads_of, unlock
from stagewise.runtime.words import four_bytes
from stagewise.tree.nodes import NO_SLOT
from stagewise.tree.partition import LOOK_AHEAD, Layout

STRIDE = 256 + 8  # cells from one column to the next; the extra line spreads columns over the cache's sets
_PIECES_PER_THREAD = 2
_FEWEST_PIECE_ROWS = 512
# A node's rows in some shards. A panel is too large to copy, so one piece takes all of the node's for that.
PIECE = np.dtype([(name, np.int64) for name in ("node", "first_shard", "stop_shard", "stop_panel_shard")])


class Builder(NamedTuple):
    columns: Array  # in stored order
    panel_starts: Array
    sums: Array  # [thread]: one tile's histogram
    pieces: Array
    locks: Array  # [tile, slot]


@inline
def _sum_run(tile: Array, words: Array, order: Array, run: Array, next_start: int, sums: Array) -> None:
    width, stop = tile.shape[1], run[1]
    in_fours = width & -4
    last_sums = sums[in_fours * STRIDE :]
    for position in span(run[0], stop):
        ahead = position + LOOK_AHEAD
        coming = order[np.uint64(ahead if ahead < stop else ahead - stop + next_start)]
        prefetch(tile, coming * width)
        prefetch(tile, coming * width + width - 1)
        prefetch(words, coming)
        row = order[position]
        word, bins = words[row], tile[row]
        # Fixed counts let these loops unroll whole. Fewer loads let the processor see further ahead.
        for first in range(0, TILE_COLUMNS, 4):
            if first >= in_fours:
                break
            four = four_bytes(bins, first)
            for place in range(4):
                sums[np.uint64((first + place) * STRIDE) + np.uint8(four >> np.uint64(8 * place))] += word
        for place in range(3):
            if in_fours + place >= width:
                break
            last_sums[np.uint64(place * STRIDE + bins[np.uint64(in_fours + place)])] += word


@inline
def _build_tile(
    tile: Array, piece: Record, layout: Layout, words: Array, columns: Array, sums: Array
) -> None:
    for place in range(len(columns)):
        for cell in span(place * STRIDE, place * STRIDE + columns[place].bins):
            sums[cell] = 0
    node, last_shard = piece.node, piece.stop_shard - 1
    for shard in range(piece.first_shard, piece.stop_shard):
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
    starts: Array,
    entries: Array,
    piece: Record,
    layout: Layout,
    words: Array,
    columns: Array,
    histogram: Array,
) -> None:
    for cell in span(columns[0].first_cell, columns[-1].first_cell + columns[-1].bins):
        histogram[cell] = 0
    total, order, node = 0, layout.order, piece.node
    for shard in range(piece.first_shard, piece.stop_panel_shard):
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
    slot, tiles, width = nodes[piece.node].slot, len(binned.by_row), binned.by_row.shape[2]
    if part < tiles:
        columns, sums = (
            builder.columns[part * width : min((part + 1) * width, builder.panel_starts[0])],
            builder.sums[thread],
        )
        _build_tile(binned.by_row[part], piece, layout, words, columns, sums)
        is_first = lock(builder.locks[part], slot) == 0
        _merge_tile(sums, columns, histograms[slot], is_first)
        unlock(builder.locks[part], slot)
    elif piece.stop_panel_shard:
        panel = part - tiles
        columns = builder.columns[builder.panel_starts[panel] : builder.panel_starts[panel + 1]]
        _build_panel(
            binned.entry_starts[panel], binned.entries, piece, layout, words, columns, histograms[slot]
        )


@inline
def build_the_smaller(left: Record, right: Record) -> None:
    """The right child comes with its parent's histogram, to subtract from. Give that to the larger."""
    if right.rows < left.rows:
        right.slot, left.slot = left.slot, right.slot
        right.subtract, left.subtract = NO_SLOT, right.slot


@inline
def _count_rows(first: int, stop: int, nodes: Array, runs: Array) -> int:
    """Count each node's rows, leaving the larger sibling to subtraction. Returns the rows to build."""
    for index in range(first, stop):
        node = nodes[index]
        node.rows = 0
        for shard in range(len(runs)):
            node.rows += runs[shard, index, 1] - runs[shard, index, 0]
        if node.subtract != NO_SLOT:
            build_the_smaller(nodes[index - 1], node)
    rows = 0
    for index in range(first, stop):
        rows += nodes[index].rows * is_built(nodes[index])
    return rows


@inline
def _cut_node(node: int, wanted: int, first_shard: int, shards: int, pieces: Array) -> int:
    cuts = max(1, min(wanted, shards))
    for cut in range(cuts):
        piece = pieces[cut]
        piece.node, piece.stop_panel_shard = node, 0 if cut else first_shard + shards
        piece.first_shard = first_shard + shards * cut // cuts
        piece.stop_shard = first_shard + shards * (cut + 1) // cuts
    return cuts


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
    """Count the rows of nodes `first` to `stop`, and build the histograms that subtraction will not give.

    Each plane sums its own words; or if there are words for only one, each sums its own shard.
    """
    tiles, threads, is_by_shard = len(binned.by_row), threads_of(board), len(words) < len(histograms)
    work = _count_rows(first, stop, nodes, layout.runs) * tiles
    piece_rows = max(_FEWEST_PIECE_ROWS, work // (_PIECES_PER_THREAD * threads if threads > 1 else 1))
    for plane in range(len(histograms)):
        count, first_shard, shards = (0, plane, 1) if is_by_shard else (0, 0, len(layout.runs))
        for index in range(first, stop):
            if is_built(nodes[index]):  # large nodes are cut by rows until every thread has work
                wanted = (nodes[index].rows + piece_rows // 2) // piece_rows if tiles else 1
                count += _cut_node(index, wanted, first_shard, shards, builder.pieces[count:])
                for tile in range(tiles):
                    builder.locks[tile, nodes[index].slot] = 0
        args = (count, nodes, builder, binned, layout, words[0 if is_by_shard else plane], histograms[plane])
        spread(board, count * (tiles + len(binned.entry_starts)), _build_piece, args)


@inline
def is_built(node: Record) -> bool:
    return node.slot != NO_SLOT and node.subtract == NO_SLOT
