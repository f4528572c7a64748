"""Histograms: for each bin of each feature, the sums of the gradients and Hessians of a node's rows.

In essence, building one is `histogram[feature, bins[row, feature]] += gradient_and_hessian[row]`. The two
are packed into one integer by `quantization.py`, so that is one addition, and exact in any order.

Of two siblings only the smaller is built. The other is its parent's histogram less that one, which is
*histogram subtraction* (Ke et al., 2017).

The pool of histograms is [channel, slot, cell]. A *cell* is one bin of one feature, and a *slot* is lent to a
node. There is usually one *channel*, but two if gradient and Hessian need a word each, and for AdaBoost's
trees one for each class.
"""

from typing import NamedTuple

import numpy as np

from stagewise.data.binned import BinnedTable
from stagewise.runtime.block import block_range, sync_threads
from stagewise.runtime.intrinsics import prefetch
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.thread_pool import lock, parallel_for, pool_size, unlock
from stagewise.tree.nodes import NO_SLOT, NodeRange
from stagewise.tree.partition import LOOK_AHEAD, START, STOP, RowPartition
from stagewise.tree.tile_sums import build_tile, merge_tile
from stagewise.tree.tiles import Tiles, digits_in

_PIECES_PER_THREAD = 2
_MIN_PIECE_ROWS = 512

# A task's rows: a node's, in some shards. A sparse group's histogram is too large to copy for each thread,
# so the node's first piece takes all of its shards for that.
PIECE = np.dtype([(name, np.int64) for name in ("node", "first_shard", "stop_shard", "stop_sparse_shard")])


class HistogramBuilder(NamedTuple):
    packed_gradients: Array  # [word, row]
    features: Array  # in stored order: the dense ones, and then each sparse group's
    group_starts: Array
    tiles: Tiles
    tile_sums: Array  # [thread]: one tile's histogram
    pieces: Array
    locks: Array  # [tile, slot]
    class_totals: Array  # [cell], for AdaBoost's trees; otherwise empty
    leading_class: int


@inline
def build_histograms(
    job_queue: Array,
    new: NodeRange,
    nodes: Array,
    builder: HistogramBuilder,
    binned: BinnedTable,
    partition: RowPartition,
    histograms: Array,
) -> None:
    """Count the new nodes' rows, and build the histograms that subtraction will not give."""
    tiles = len(builder.tiles.bins)
    threads = pool_size(job_queue)
    is_by_class = len(builder.class_totals) > 0  # each class's rows are then one shard
    work = count_rows(new, nodes, partition.node_ranges) * tiles
    piece_rows = max(_MIN_PIECE_ROWS, work // (_PIECES_PER_THREAD * threads if threads > 1 else 1))
    for channel in range(len(histograms)):
        first_shard = channel if is_by_class else 0
        shards = 1 if is_by_class else len(partition.node_ranges)
        n_pieces = 0
        for index in range(new.start, new.stop):
            if is_built(nodes[index]):  # large nodes are divided by rows until every thread has work
                wanted = (nodes[index].n_rows + piece_rows // 2) // piece_rows if tiles else 1
                n_pieces += _divide_node(index, wanted, first_shard, shards, builder.pieces[n_pieces:])
                for tile in range(tiles):
                    builder.locks[tile, nodes[index].slot] = 0
        gradients = builder.packed_gradients[0 if is_by_class else channel]
        arguments = (n_pieces, nodes, builder, binned, partition, gradients, histograms[channel])
        parallel_for(job_queue, n_pieces * (tiles + len(binned.entry_starts)), _build_piece, arguments)
    for index in range(new.start, new.stop):
        if is_by_class and is_built(nodes[index]):
            _class_weights_to_gradients(
                histograms, nodes[index].slot, builder.leading_class, builder.class_totals
            )


build_histograms_kernel = kernel(build_histograms)


@inline
def subtract_sibling(histograms: Array, node: Record, feature: Record) -> None:
    """Histogram subtraction. The split search does it feature by feature, while the cells are in cache."""
    if node.sibling_slot != NO_SLOT:
        for channel in range(len(histograms)):
            cells = histograms[channel, node.slot, cells_of(feature)]
            sibling_cells = histograms[channel, node.sibling_slot, cells_of(feature)]
            for bin in block_range(0, len(cells)):
                cells[bin] -= sibling_cells[bin]
    sync_threads()


@inline
def give_parent_to_larger(left: Record, right: Record) -> None:
    """The right child comes with its parent's histogram, to subtract from. Give that to the larger."""
    if right.n_rows < left.n_rows:
        right.slot, left.slot = left.slot, right.slot
        right.sibling_slot = NO_SLOT
        left.sibling_slot = right.slot


@inline
def is_built(node: Record) -> bool:
    return node.slot != NO_SLOT and node.sibling_slot == NO_SLOT


@inline
def cells_of(feature: Record) -> slice:
    return slice(feature.first_cell, feature.first_cell + feature.bins)


@inline
def count_rows(new: NodeRange, nodes: Array, node_ranges: Array) -> int:
    """Count each node's rows, leaving the larger sibling to subtraction. Returns the rows to build."""
    for index in range(new.start, new.stop):
        node = nodes[index]
        node.n_rows = 0
        for shard in range(len(node_ranges)):
            node.n_rows += node_ranges[shard, index, STOP] - node_ranges[shard, index, START]
        if node.sibling_slot != NO_SLOT:
            give_parent_to_larger(nodes[index - 1], node)
    rows = 0
    for index in range(new.start, new.stop):
        rows += nodes[index].n_rows * is_built(nodes[index])
    return rows


@inline
def _divide_node(node: int, wanted: int, first_shard: int, shards: int, pieces: Array) -> int:
    count = max(1, min(wanted, shards))
    for index in range(count):
        piece = pieces[index]
        piece.node = node
        piece.first_shard = first_shard + shards * index // count
        piece.stop_shard = first_shard + shards * (index + 1) // count
        piece.stop_sparse_shard = 0 if index else first_shard + shards
    return count


@inline
def _build_piece(
    task: int,
    thread: int,
    n_pieces: int,
    nodes: Array,
    builder: HistogramBuilder,
    binned: BinnedTable,
    partition: RowPartition,
    gradients: Array,
    histograms: Array,
) -> None:
    """One piece's rows, for one tile of dense features or one group of sparse ones."""
    tile = task // n_pieces
    piece = builder.pieces[task % n_pieces]
    slot = nodes[piece.node].slot
    tiles = len(builder.tiles.bins)
    if tile < tiles:
        sums = builder.tile_sums[thread]
        build_tile(builder.tiles, tile, binned.by_feature, piece, partition, gradients, sums)
        is_first = lock(builder.locks[tile], slot) == 0
        merge_tile(sums, builder.tiles.digits[digits_in(builder.tiles, tile)], histograms[slot], is_first)
        unlock(builder.locks[tile], slot)
    elif piece.stop_sparse_shard:
        group = tile - tiles
        features = builder.features[builder.group_starts[group] : builder.group_starts[group + 1]]
        starts = binned.entry_starts[group]
        _build_sparse_group(starts, binned.entries, piece, partition, gradients, features, histograms[slot])


@inline
def _build_sparse_group(
    starts: Array,
    entries: Array,
    piece: Record,
    partition: RowPartition,
    gradients: Array,
    features: Array,
    histogram: Array,
) -> None:
    """Only the stored entries are visited. A feature's bin for zero gets what they leave of the total."""
    for cell in span(features[0].first_cell, features[-1].first_cell + features[-1].bins):
        histogram[cell] = 0
    total = 0
    row_order = partition.row_order
    for shard in range(piece.first_shard, piece.stop_sparse_shard):
        node_range = partition.node_ranges[shard, piece.node]
        for position in span(node_range[START], node_range[STOP]):
            prefetch(starts, row_order[position + np.uint64(LOOK_AHEAD)])
            prefetch(entries, starts[row_order[position + np.uint64(LOOK_AHEAD // 2)]])
            row = row_order[position]
            gradient = gradients[row]
            total += gradient
            for entry in span(starts[row], starts[row + 1]):
                histogram[entries[entry]] += gradient
    for position in range(len(features)):
        cells = histogram[cells_of(features[position])]
        unstored = total
        for bin in span(0, len(cells)):
            unstored -= cells[bin]
        cells[features[position].zero_bin] += unstored


@inline
def _class_weights_to_gradients(histograms: Array, slot: int, leading_class: int, totals: Array) -> None:
    """Turn each class's weights into least-squares gradients, for the label +1 on it and -1 on the rest.

    The leading class moves to channel 0, which is the one that orders a feature's categories.
    """
    first = histograms[0, slot]
    leading = histograms[leading_class, slot]
    for cell in span(0, len(totals)):
        first[cell], leading[cell] = leading[cell], first[cell]
        totals[cell] = 0
    for channel in range(len(histograms)):
        for cell in span(0, len(totals)):
            totals[cell] += histograms[channel, slot, cell]
    for channel in range(len(histograms)):
        weights = histograms[channel, slot]
        for cell in span(0, len(totals)):
            weights[cell] = ((2 * weights[cell] - totals[cell]) << 32) + totals[cell]
