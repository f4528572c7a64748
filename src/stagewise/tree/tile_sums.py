"""The innermost loops of training: summing some rows' packed gradients by the bins of one tile's features.

A thread sums into cells of its own, [byte, value of the byte], and merges those into the node's histogram.
"""

import numpy as np

from stagewise.runtime.intrinsics import prefetch, skip
from stagewise.runtime.jit import Array, Record, inline, out_of_line, span
from stagewise.runtime.vectors import four_bytes
from stagewise.tree.partition import LOOK_AHEAD, START, STOP, RowPartition
from stagewise.tree.tiles import TILE_BYTES, Tiles, digits_in

STRIDE = 256 + 8  # cells from one byte to the next; the extra line spreads them over the cache's sets
_BYTES_IN_CACHE = 16  # whose cells a first-level cache of 32 KB can hold
_MIN_ROWS_BY_COLUMN = 512


@inline
def build_tile(
    tiles: Tiles,
    tile: int,
    by_feature: Array,
    piece: Record,
    partition: RowPartition,
    gradients: Array,
    sums: Array,
) -> None:
    digits = tiles.digits[digits_in(tiles, tile)]
    width = 0
    for index in range(len(digits)):
        digit = digits[index]
        if digit.byte == width:  # the highest digit of the next byte
            for cell in span(width * STRIDE, width * STRIDE + digit.base * digit.place):
                sums[cell] = 0
            width += 1
    if width == 0:
        return

    read_bytes = tiles.read_bytes[tile, :width]
    suits_columns = len(digits) == width and (width > _BYTES_IN_CACHE or not _are_first(read_bytes))
    row_order = partition.row_order
    for shard in range(piece.first_shard, piece.stop_shard):
        node_range = partition.node_ranges[shard, piece.node]
        start = node_range[START]
        n_rows = node_range[STOP] - start
        are_consecutive = (
            n_rows >= _MIN_ROWS_BY_COLUMN and row_order[start + n_rows - 1] - row_order[start] < n_rows
        )
        if are_consecutive and suits_columns:
            _add_columns(by_feature, digits, gradients, row_order[start], n_rows, sums)
        elif are_consecutive and _are_first(read_bytes):
            _add_consecutive_rows(tiles.bins[tile], width, gradients, row_order[start], n_rows, sums)
        else:
            next_start = partition.node_ranges[min(shard + 1, piece.stop_shard - 1), piece.node, START]
            _add_rows(tiles.bins[tile], read_bytes, gradients, row_order, node_range, next_start, sums)


@inline
def _are_first(read_bytes: Array) -> bool:
    """Whether they are the first bytes of the row, as they are unless features are sampled."""
    return read_bytes[-1] < len(read_bytes)


@out_of_line
def _add_rows(
    tile: Array,
    read_bytes: Array,
    gradients: Array,
    row_order: Array,
    node_range: Array,
    next_start: int,
    sums: Array,
) -> None:
    """Add each row's packed gradient to its cell of each byte."""
    start = node_range[START]
    stop = node_range[STOP]
    width = len(read_bytes)
    if _are_first(read_bytes):
        for position in span(start, stop):
            _prefetch_row(tile, gradients, row_order, position, stop, next_start)
            row = row_order[position]
            _add_first_bytes(tile[row], width, gradients[row], sums)
    else:
        for position in span(start, stop):
            _prefetch_row(tile, gradients, row_order, position, stop, next_start)
            row = row_order[position]
            _add_some_bytes(tile[row], read_bytes, gradients[row], sums)


@out_of_line
def _add_consecutive_rows(
    tile: Array, width: int, gradients: Array, start: int, n_rows: int, sums: Array
) -> None:
    """`_add_rows` for rows that the processor prefetches by itself, as a root's are."""
    for row in span(start, start + n_rows):
        _add_first_bytes(tile[row], width, gradients[row], sums)


@inline
def _prefetch_row(
    tile: Array, gradients: Array, row_order: Array, position: int, stop: int, next_start: int
) -> None:
    """Prefetch the row `LOOK_AHEAD` further on, which may be in the node's range of the next shard."""
    ahead = np.int64(position) + LOOK_AHEAD
    row = row_order[np.uint64(ahead if ahead < stop else ahead - stop + next_start)]
    prefetch(tile, row * tile.shape[1])
    prefetch(gradients, row)


@inline
def _add_first_bytes(bins: Array, width: int, gradient: int, sums: Array) -> None:
    """Fixed counts let these loops unroll whole. Fewer loads let the processor see further ahead."""
    in_fours = width & -4
    for first in range(0, TILE_BYTES, 4):
        if first >= in_fours:
            break
        four_bins = four_bytes(bins, first)
        for byte in range(4):
            bin = np.uint8(four_bins >> np.uint64(8 * byte))
            sums[np.uint64((first + byte) * STRIDE) + bin] += gradient
    last_sums = skip(sums, in_fours * STRIDE)
    for byte in range(3):
        if in_fours + byte >= width:
            break
        last_sums[np.uint64(byte * STRIDE + bins[np.uint64(in_fours + byte)])] += gradient


@inline
def _add_some_bytes(bins: Array, read_bytes: Array, gradient: int, sums: Array) -> None:
    """Always in fours. Past the last byte, the sums go to cells that nothing reads."""
    for first in range(0, TILE_BYTES, 4):
        if first >= len(read_bytes):
            break
        four_offsets = four_bytes(read_bytes, first)
        for byte in range(4):
            bin = bins[np.uint8(four_offsets >> np.uint64(8 * byte))]
            sums[np.uint64((first + byte) * STRIDE) + bin] += gradient


@out_of_line
def _add_columns(
    by_feature: Array, digits: Array, gradients: Array, start: int, n_rows: int, sums: Array
) -> None:
    """Add consecutive rows to four features at a time, whose cells stay in the first cache."""
    for first in range(0, len(digits), 4):
        bins_a, sums_a = _column(by_feature, digits, first, sums)
        bins_b, sums_b = _column(by_feature, digits, first + 1, sums)
        bins_c, sums_c = _column(by_feature, digits, first + 2, sums)
        bins_d, sums_d = _column(by_feature, digits, first + 3, sums)
        for row in span(start, start + n_rows):
            gradient = gradients[row]
            sums_a[bins_a[row]] += gradient
            sums_b[bins_b[row]] += gradient
            sums_c[bins_c[row]] += gradient
            sums_d[bins_d[row]] += gradient


@inline
def _column(by_feature: Array, digits: Array, byte: int, sums: Array) -> tuple[Array, Array]:
    """A feature's bins, and its cells by bin. Past the last feature, they are cells that nothing reads."""
    digit = digits[min(byte, len(digits) - 1)]
    return by_feature[digit.dense_position], skip(sums, byte * STRIDE - digit.lowest_bin)


@inline
def merge_tile(sums: Array, digits: Array, histogram: Array, is_first: bool) -> None:
    for index in range(len(digits)):
        digit = digits[index]
        joint = skip(sums, digit.byte * STRIDE)
        cells = skip(histogram, digit.first_cell + digit.lowest_bin)
        if is_first:
            histogram[digit.first_cell] = 0
        if digit.place == 1:
            for bin in span(0, digit.base):
                cells[bin] = joint[bin] if is_first else cells[bin] + joint[bin]
        else:
            for bin in range(digit.base):
                cells[bin] = _sum_out(joint, bin, digit.place) + (0 if is_first else cells[bin])


@inline
def _sum_out(joint: Array, bin: int, place: int) -> int:
    """Sum the cells of one bin of the highest digit, and fold them into the lower digits' joint histogram."""
    total = 0
    cells = skip(joint, bin * place)
    for lower in span(0, place):
        total += cells[lower]
    for lower in span(0, place if bin else 0):
        joint[lower] += cells[lower]
    return total
