"""The dense features' bins row by row, as building a histogram reads them.

A *tile* has up to 32 bytes of each row, so that its histogram stays in the fastest caches. Features with few
bins share a byte, as the digits of one number. One addition then serves them all, and each one's histogram
is a marginal of their joint histogram. (LightGBM's bundles are for features that exclude each other; these
need not.) The layout changes the speed, and never the sums.
"""

from typing import NamedTuple

import numpy as np

from stagewise.data.binning import Binning
from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.thread_pool import parallel_for
from stagewise.runtime.vectors import aligned_bytes
from stagewise.tree.feature_sampling import SampleSizes, allow_for_tree

TILE_BYTES = 32
_BLOCK_ROWS = 512

# One feature's part of a byte, which is the sum of `(bin - lowest_bin) * place` over its digits.
DIGIT = np.dtype(
    [
        ("feature", np.int64),
        ("dense_position", np.int64),
        ("first_cell", np.int64),
        ("lowest_bin", np.int64),  # 1 if the bin for missing values has no rows, and so needs no cell
        ("base", np.int64),
        ("place", np.int64),
        ("byte", np.int64),  # among those of its tile that are read
    ]
)


class Tiles(NamedTuple):
    bins: Array  # [tile, row, byte]
    digits: Array  # by tile, then by byte, then from the highest place to the lowest
    digit_starts: Array  # [tile]
    read_bytes: Array  # [tile, byte]: where it is in the row. A tree that samples features reads only some.

    def with_own_digits(self) -> "Tiles":
        return Tiles(self.bins, self.digits.copy(), self.digit_starts.copy(), self.read_bytes.copy())


NO_TILES = Tiles(
    np.empty((0, 0, 0), np.uint8), np.empty(0, DIGIT), np.zeros(1, np.int64), np.empty((0, 0), np.uint8)
)


def lay_out_tiles(job_queue: Array, by_feature: Array, binning: Binning, max_leaves: int) -> Tiles:
    """From the dense features' [feature, row] bins, for trees of up to so many leaves."""
    n_rows = by_feature.shape[1]
    features = binning.dense_features()
    digits = np.zeros(len(features), DIGIT)
    digits["feature"] = binning.stored[: len(features)]
    digits["dense_position"] = np.arange(len(features))
    digits["first_cell"] = features["first_cell"]
    # A base of 1 would leave two digits in one place.
    digits["lowest_bin"] = by_feature.min(axis=1, initial=1) * (features["bins"] > 2)
    digits["base"] = features["bins"] - digits["lowest_bin"]
    # Every node must sum over a joint histogram's cells, so those may not far outnumber its rows.
    digits["byte"], digits["place"] = _share_bytes(
        digits["base"].tolist(), min(256, 2 * n_rows // max_leaves)
    )
    digits = digits[np.lexsort((-digits["place"], digits["byte"]))]

    n_bytes = int(digits["byte"].max(initial=-1)) + 1
    n_tiles = -(-n_bytes // TILE_BYTES)
    width = -(-n_bytes // n_tiles) if n_tiles else 1
    digit_starts = digits["byte"].searchsorted(width * np.arange(n_tiles + 1))
    digits["byte"] %= width
    pitch = 1 << (width - 1).bit_length()  # so that each row lies within one cache line
    bins = aligned_bytes(n_tiles * n_rows, pitch).reshape(n_tiles, n_rows, pitch)
    tiles = Tiles(
        bins, digits, digit_starts, np.tile(np.arange(TILE_BYTES, dtype=np.uint8) % width, (n_tiles, 1))
    )
    _fill_tiles(job_queue, by_feature, tiles)
    return tiles


@inline
def digits_in(tiles: Tiles, tile: int) -> slice:
    return slice(tiles.digit_starts[tile], tiles.digit_starts[tile + 1])


def _share_bytes(bases: list[int], max_cells: int) -> tuple[list[int], list[int]]:
    """Each feature's byte and place. A byte gets the largest remaining base, then the smallest that fit."""
    order = sorted(range(len(bases)), key=bases.__getitem__)
    firsts = list(range(len(bases)))  # for each feature, the one that began its byte
    places = [1] * len(bases)
    smallest = 0
    while smallest < len(order):
        first = order.pop()
        cells = bases[first]
        while smallest < len(order) and cells * bases[order[smallest]] <= max_cells:
            feature = order[smallest]
            firsts[feature] = first
            places[feature] = cells
            cells *= bases[feature]
            smallest += 1
    return np.unique(firsts, return_inverse=True)[1].tolist(), places


@kernel
def _fill_tiles(job_queue: Array, by_feature: Array, tiles: Tiles) -> None:
    parallel_for(job_queue, -(-by_feature.shape[1] // _BLOCK_ROWS), _fill_block, (by_feature, tiles))


@inline
def _fill_block(block: int, _: int, by_feature: Array, tiles: Tiles) -> None:
    start = block * _BLOCK_ROWS
    stop = min(start + _BLOCK_ROWS, by_feature.shape[1])
    for tile in range(len(tiles.bins)):
        by_row = tiles.bins[tile]
        last_byte = -1
        for index in range(tiles.digit_starts[tile], tiles.digit_starts[tile + 1]):
            digit = tiles.digits[index]
            bins = by_feature[digit.dense_position]
            byte = np.uint64(digit.byte)
            lowest_bin = digit.lowest_bin
            place = digit.place
            is_shared = digit.byte == last_byte
            last_byte = digit.byte
            for row in span(start, stop):
                by_row[row, byte] = (bins[row] - lowest_bin) * place + (by_row[row, byte] if is_shared else 0)


@kernel
def choose_bytes(tiles: Tiles, sizes: SampleSizes, tree_seed: int, allowed: Array, chosen: Tiles) -> None:
    """Leave in `chosen` only the bytes that have a feature of this tree's sample."""
    allow_for_tree(allowed, sizes, tree_seed)
    count = 0
    for tile in range(len(tiles.bins)):
        n_bytes = 0
        first_of_byte = count
        is_wanted = False
        for index in range(tiles.digit_starts[tile], tiles.digit_starts[tile + 1]):
            digit = tiles.digits[index]
            chosen.digits[count] = digit
            chosen.digits[count].byte = n_bytes
            chosen.read_bytes[tile, n_bytes] = digit.byte
            is_wanted |= allowed[digit.feature] != 0
            count += 1
            if digit.place == 1:  # the last of its byte
                if is_wanted:
                    n_bytes += 1
                    first_of_byte = count
                else:
                    count = first_of_byte
                is_wanted = False
        chosen.digit_starts[tile + 1] = count
