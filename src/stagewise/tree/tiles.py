"""The dense features' bins row by row, as building a histogram reads them.

A *tile* has up to 32 bytes of each row, so that its histogram stays in the fastest caches. Features with few
bins share a byte, as the digits of one number. One addition then serves them all, and each one's histogram
is a marginal of their joint histogram. The layout changes the speed, and never the sums.
"""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.thread_pool import parallel_for
from stagewise.runtime.vectors import aligned_bytes

TILE_BYTES = 32
_BLOCK_ROWS = 512

# One feature's part of a byte, which is the sum of `(bin - lowest_bin) * place` over its digits.
DIGIT = np.dtype(
    [(name, np.int64) for name in ("dense_feature", "first_cell", "lowest_bin", "base", "byte", "place")]
)


class Tiles(NamedTuple):
    bins: Array  # [tile, row, byte]
    digits: Array  # by tile, then by byte, then from the highest place to the lowest
    digit_starts: Array  # [tile]


NO_TILES = Tiles(np.empty((0, 0, 0), np.uint8), np.empty(0, DIGIT), np.zeros(1, np.int64))


def lay_out_tiles(job_queue: Array, by_feature: Array, features: Array, max_leaves: int) -> Tiles:
    """From the dense features and their [feature, row] bins, for trees of up to so many leaves."""
    n_rows = by_feature.shape[1]
    digits = np.zeros(len(features), DIGIT)
    digits["dense_feature"] = np.arange(len(features))
    digits["first_cell"] = features["first_cell"]
    digits["lowest_bin"] = by_feature.min(axis=1, initial=1)  # 0 only if some value is missing
    digits["base"] = features["bins"] - digits["lowest_bin"]
    # Every node must sum up a joint histogram, which pays only if it has more rows than that has cells.
    digits["byte"], digits["place"] = _share_bytes(
        digits["base"].tolist(), min(256, 2 * n_rows // max_leaves)
    )
    digits = digits[np.lexsort((-digits["place"], digits["byte"]))]

    n_bytes = int(digits["byte"].max(initial=-1)) + 1
    n_tiles = -(-n_bytes // TILE_BYTES)
    width = -(-n_bytes // n_tiles) if n_tiles else 1
    digit_starts = digits["byte"].searchsorted(width * np.arange(n_tiles + 1))
    digits["byte"] %= width
    # A power of two keeps each row within one cache line, which is worth a little padding.
    padded = 1 << (width - 1).bit_length()
    pitch = padded if 3 * padded <= 4 * width else width
    tiles = Tiles(
        aligned_bytes(n_tiles * n_rows, pitch).reshape(n_tiles, n_rows, pitch), digits, digit_starts
    )
    _fill_tiles(job_queue, by_feature, tiles)
    return tiles


def _share_bytes(bases: list[int], max_cells: int) -> tuple[list[int], list[int]]:
    """Each feature's byte and place. The largest base that is left takes in the smallest, while they fit."""
    order = sorted(range(len(bases)), key=bases.__getitem__)
    firsts = list(range(len(bases)))  # of each one's byte, the feature in the lowest place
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
            bins = by_feature[digit.dense_feature]
            byte = np.uint64(digit.byte)
            lowest_bin = digit.lowest_bin
            place = digit.place
            is_shared = digit.byte == last_byte
            last_byte = digit.byte
            for row in span(start, stop):
                by_row[row, byte] = (bins[row] - lowest_bin) * place + (by_row[row, byte] if is_shared else 0)
