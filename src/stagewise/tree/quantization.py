"""Gradients and Hessians as integers, whose sums are exact in any order (compare Shi et al., 2022).

A row's gradient and Hessian are usually packed into one 64-bit word, so a histogram cell costs one addition.
Each is scaled so that the sum of all rows' magnitudes is under 2**30. Rounding adds at most one unit a row,
so no sum can leave its 32 bits. When that leaves ordinary rows too few units, each takes a word of its own,
scaled to 2**61.

There are three passes: find the largest magnitudes, sum the magnitudes, and round. After each, the shards
pool their `totals`, whether they are on threads, on a GPU's blocks or on a cluster.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from stagewise.losses.evaluation import row_weight
from stagewise.runtime.block import block_max, block_range, block_sum
from stagewise.runtime.elementary import ROUNDER
from stagewise.runtime.hashing import short_hash
from stagewise.runtime.intrinsics import bits_of, float_of
from stagewise.runtime.jit import Array, inline, kernel
from stagewise.runtime.thread_pool import parallel_for

SHARED_BITS = 30
WIDE_BITS = 61
MAX_ROWS_SHARING = 2**26  # the mean row then still has 8 units or more
MAX_ROWS = 2**33 - 1  # magnitudes are first summed at up to 2**30 units a row
_MAX_ROWS_UNDITHERED = 2**16
_ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
_FRACTION_BITS = 16  # that are kept until the noise has been added
_FRACTION_UNITS = 2.0**_FRACTION_BITS
_FRACTION = 2**_FRACTION_BITS - 1
_TWO_HALVES = 0x8000_8000  # the noise that rounds both to the nearest
_SMALLEST = 2.0**-200
_SHARED_UNIT = 2.0**-SHARED_BITS

# What each shard reports, in its row of `totals`: first the sums of its sampled rows' two words.
FIELDS = 8
_LARGEST_G, _LARGEST_H, _SUM_G, _SUM_H, _SQUARES, _FLATTENED = range(2, FIELDS)
LARGEST = slice(_LARGEST_G, _LARGEST_H + 1)  # the fields that shards pool by a maximum, not a sum


class Derivatives(NamedTuple):
    gradients: Array
    hessians: Array
    weights: Array
    shard_starts: Array
    hessian_floor: float = 0.0  # each Hessian moves this share of the way to 1; all the way is least squares
    count_mask: int = 0


class Rounding(NamedTuple):
    gradient_scale: float
    hessian_scale: float
    dispersion: float
    seed: int
    is_dithered: bool
    coarse: float  # a gradient of fewer units than this is flattened by rounding...
    substantial: float  # ...which matters if the row's Hessian has at least this many


class Quantization(NamedTuple):
    """How one tree's derivatives were made integers, and their sums over the sampled rows."""

    gradient_scale: float
    hessian_scale: float
    dispersion: float  # the sum of squared gradients over the sum of Hessians, in integer units
    words_per_bin: int
    sum_gradient: int
    sum_hessian: int
    is_too_coarse: bool = False  # most rows' gradients were flattened

    @classmethod
    def of(cls, scales: Sequence[float], words: int, first: int, last: int, is_too_coarse: bool) -> Self:
        """From the two scales and the dispersion, and the sums of the first and last words."""
        sums = divmod(first, 2**32) if words == 1 else (first, last)
        return cls(scales[0], scales[1], scales[2], words, *sums, is_too_coarse)


def leaf_sum_scale(total_weight: float) -> float:
    """A power of two at which weighted derivatives of up to 8 can be summed as integers."""
    return math.ldexp(1.0, WIDE_BITS - 3 - math.frexp(total_weight)[1])


def needs_two_words(weights: Array, n_rows: int) -> bool:
    """Whether a shared word is too small whatever the derivatives. Weights are relative to their median."""
    total_weight = int(np.ceil(weights).sum(dtype=np.float64))
    return n_rows > MAX_ROWS_SHARING or total_weight > max(2**16, 16 * n_rows)


def count_mask_for(n_rows: int) -> int:
    """The lowest bits of a Hessian's own word can be spared to count rows. None can in a huge table."""
    return 2 ** n_rows.bit_length() - 1 if n_rows <= MAX_ROWS_SHARING else 0


@kernel
def quantize(
    job_queue: Array, derivatives: Derivatives, seed: int, packed: Array, totals: Array
) -> tuple[float, float, float, bool]:
    """Fill `packed`, [word, row]. Returns the two scales, the dispersion, and whether that is too coarse."""
    n_rows = len(derivatives.gradients)
    parallel_for(job_queue, len(totals), find_largest, (derivatives, totals))
    parallel_for(job_queue, len(totals), sum_magnitudes, (derivatives, totals))
    rounding = choose_rounding(totals, n_rows, len(packed), seed)
    parallel_for(job_queue, len(totals), round_shard, (derivatives, rounding, packed, totals))
    return rounding.gradient_scale, rounding.hessian_scale, rounding.dispersion, is_too_coarse(totals, n_rows)


@inline
def gradient_in(word: int, words_per_bin: int) -> int:
    """From a sum of first words."""
    return word >> (32 if words_per_bin == 1 else 0)


@inline
def hessian_in(word: int, words_per_bin: int) -> int:
    """From a sum of last words."""
    return word & (0xFFFFFFFF if words_per_bin == 1 else -1)


@inline
def _weighted(derivatives: Derivatives, row: int) -> tuple[float, float]:
    weight = row_weight(derivatives.weights, row)
    floor = derivatives.hessian_floor
    hessian = floor + (1 - floor) * np.float64(derivatives.hessians[row])
    return derivatives.gradients[row] * weight, hessian * weight


@inline
def find_largest(shard: int, _: int, derivatives: Derivatives, totals: Array) -> None:
    # As bit patterns, which order as the magnitudes do and have a vector maximum.
    largest_gradient = largest_hessian = 0
    for row in block_range(derivatives.shard_starts[shard], derivatives.shard_starts[shard + 1]):
        gradient, hessian = _weighted(derivatives, row)
        largest_gradient = max(largest_gradient, bits_of(abs(gradient)))
        largest_hessian = max(largest_hessian, bits_of(hessian))
    totals[shard, _LARGEST_G] = block_max(largest_gradient)
    totals[shard, _LARGEST_H] = block_max(largest_hessian)


@inline
def _scale_under(bits: int, bound: float) -> float:
    """The largest power of two that takes `bound` below 2**bits. Powers of two keep whole weights exact."""
    exponent = (bits_of(max(bound, _SMALLEST)) >> 52) - 1022
    return float_of((bits - exponent + 1023) << 52)


@inline
def _row_scale(totals: Array, field: int) -> float:
    """A scale at which no one row overflows."""
    largest = 0
    for shard in block_range(0, len(totals)):
        largest = max(largest, totals[shard, field])
    return _scale_under(SHARED_BITS, float_of(block_max(largest)))


@inline
def _nearest(value: float) -> int:
    """The nearest integer to a value under 2**51. AVX2 can add vectors of floats, but not convert them."""
    return bits_of(value + ROUNDER) - _ROUNDER_BITS


@inline
def sum_magnitudes(shard: int, _: int, derivatives: Derivatives, totals: Array) -> None:
    gradient_scale = _row_scale(totals, _LARGEST_G)
    hessian_scale = _row_scale(totals, _LARGEST_H)
    gradients = hessians = squares = 0
    for row in block_range(derivatives.shard_starts[shard], derivatives.shard_starts[shard + 1]):
        gradient, hessian = _weighted(derivatives, row)
        magnitude = abs(gradient) * gradient_scale
        gradients += _nearest(magnitude)
        hessians += _nearest(hessian * hessian_scale)
        squares += _nearest(magnitude * magnitude * _SHARED_UNIT)
    totals[shard, _SUM_G] = block_sum(gradients)
    totals[shard, _SUM_H] = block_sum(hessians)
    totals[shard, _SQUARES] = block_sum(squares)


@inline
def choose_rounding(totals: Array, n_rows: int, words_per_bin: int, seed: int) -> Rounding:
    gradient_unit = _row_scale(totals, _LARGEST_G)
    gradient_bound = (sum_of(totals, _SUM_G) + n_rows) / gradient_unit  # each term was rounded by under 1
    hessian_bound = (sum_of(totals, _SUM_H) + n_rows) / _row_scale(totals, _LARGEST_H)
    squares = sum_of(totals, _SQUARES) / _SHARED_UNIT / gradient_unit / gradient_unit
    bits = SHARED_BITS if words_per_bin == 1 else WIDE_BITS
    gradient_scale = _scale_under(bits, gradient_bound)
    hessian_scale = _scale_under(bits, hessian_bound)
    dispersion = squares * gradient_scale * gradient_scale / (hessian_bound * hessian_scale)
    # With bits to spare, plain rounding keeps equal rows equal. Without, dithering keeps sums unbiased.
    is_dithered = n_rows > _MAX_ROWS_UNDITHERED
    coarse = min(256.0, gradient_bound * gradient_scale / n_rows / 64)
    substantial = hessian_bound * hessian_scale / n_rows / 4
    return Rounding(gradient_scale, hessian_scale, dispersion, seed, is_dithered, coarse, substantial)


@inline
def _shared_word(gradient: float, hessian: float, noise: int) -> int:
    """Stochastic rounding: each gets a fraction from its own 16 bits of `noise`, and is rounded down."""
    noisy_gradient = _nearest(gradient * _FRACTION_UNITS) + (noise & _FRACTION)
    noisy_hessian = _nearest(hessian * _FRACTION_UNITS) + (noise >> _FRACTION_BITS)
    high_half = (noisy_gradient & ~_FRACTION) << (32 - _FRACTION_BITS)
    low_half = np.uint64(noisy_hessian) >> np.uint64(_FRACTION_BITS)  # AVX2 has no signed shift of 64 bits
    return high_half + int(np.int64(low_half))


@inline
def round_shard(
    shard: int, _: int, derivatives: Derivatives, rounding: Rounding, packed: Array, totals: Array
) -> None:
    start = derivatives.shard_starts[shard]
    stop = derivatives.shard_starts[shard + 1]
    first_words = packed[0]
    flattened = 0
    if len(packed) == 1:
        for row in block_range(start, stop):
            gradient, hessian = _weighted(derivatives, row)
            gradient *= rounding.gradient_scale
            hessian *= rounding.hessian_scale
            noise = short_hash(rounding.seed, row) if rounding.is_dithered else _TWO_HALVES
            first_words[row] = _shared_word(gradient, hessian, noise)
            flattened += (
                (gradient != 0) & (abs(gradient) < rounding.coarse) & (hessian >= rounding.substantial)
            )
    else:  # there are bits to spare
        for row in block_range(start, stop):
            gradient, hessian = _weighted(derivatives, row)
            first_words[row] = math.floor(gradient * rounding.gradient_scale + 0.5)
            word = np.int64(math.floor(hessian * rounding.hessian_scale + 0.5))  # a GPU's floor is a float
            # The low bits hold 1 for each row, so that a sum of Hessians also counts its rows.
            packed[1, row] = (word & ~derivatives.count_mask) + (derivatives.count_mask & 1)
    totals[shard, _FLATTENED] = block_sum(flattened)


@inline
def sum_of(totals: Array, field: int) -> int:
    total = 0
    for shard in block_range(0, len(totals)):
        total += totals[shard, field]
    return block_sum(total)


@inline
def is_too_coarse(totals: Array, n_rows: int) -> bool:
    return 2 * sum_of(totals, _FLATTENED) > n_rows
