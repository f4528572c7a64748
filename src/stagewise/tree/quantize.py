"""Derivatives as integers, whose sums are exact in any order.

A row's gradient and Hessian usually share one 64-bit word, so a histogram cell costs one addition.
Each is scaled so that the sum of all rows' magnitudes is under 2**30; rounding adds at most one unit
a row, so no sum can leave its 32 bits. When that leaves ordinary rows too few units, each takes a
word of its own (a second *plane*), scaled to 2**61.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from stagewise.losses.evaluation import weight_of
from stagewise.runtime.block import across, greatest, total
from stagewise.runtime.hashing import mix, uniform
from stagewise.runtime.intrinsics import bits_of, float_of
from stagewise.runtime.jit import Array, inline, kernel
from stagewise.runtime.team import spread

SHARED_BITS, WIDE_BITS = 30, 61
MOST_ROWS_SHARING = 2**26  # the mean row then still has 8 units or more
MOST_ROWS = 2**33 - 1  # magnitudes are first summed at up to 2**30 units a row
_MOST_ROWS_UNDITHERED = 2**16
_SMALLEST = 2.0**-200
_SHARED_UNIT = 2.0**-SHARED_BITS
# What each shard reports, in its row of `totals`: first the sums of its sampled rows on each plane.
FIELDS = 8
_LARGEST_G, _LARGEST_H, _SUM_G, _SUM_H, _SQUARES, _FLATTENED = range(2, FIELDS)
LARGEST = slice(_LARGEST_G, _LARGEST_H + 1)  # the fields that shards combine by a maximum, not a sum


class Derivatives(NamedTuple):
    gradients: Array
    hessians: Array
    weights: Array
    shard_starts: Array
    flatness: float = 0.0  # how far each Hessian is moved towards 1; all the way gives least squares


class Units(NamedTuple):
    """How one tree's derivatives were made integers, and their sums over the sampled rows."""

    gradient_scale: float
    hessian_scale: float
    planes: int
    gradient: int
    hessian: int
    dispersion: float  # the sum of squared gradients over the sum of Hessians, in integer units

    @classmethod
    def of(cls, scales: Sequence[float], planes: int, first: int, last: int) -> Self:
        """From the two scales and the dispersion, and the sums on the first and last planes."""
        gradient, hessian = divmod(first, 2**32) if planes == 1 else (first, last)
        return cls(scales[0], scales[1], planes, gradient, hessian, scales[2])


def curvature_scale(total_weight: float) -> float:
    """A power of two at which weighted Hessians of up to 8 can be summed as integers."""
    return math.ldexp(1.0, WIDE_BITS - 3 - math.frexp(total_weight)[1])


def needs_two_planes(weights: Array, rows: int) -> bool:
    """Whether a shared word is too small whatever the derivatives. Weights are relative to their median."""
    total_weight = int(np.ceil(weights).sum(dtype=np.float64))
    return rows > MOST_ROWS_SHARING or total_weight > max(2**16, 16 * rows)


@inline
def _scale_under(bits: int, bound: float) -> float:
    """The largest power of two that takes `bound` below 2**bits. Powers of two keep whole weights exact."""
    exponent = (bits_of(max(bound, _SMALLEST)) >> 52) - 1022
    return float_of((bits - exponent + 1023) << 52)


@inline
def _hessian(of: Derivatives, row: int) -> float:
    return of.flatness + (1 - of.flatness) * np.float64(of.hessians[row])


@inline
def find_largest(shard: int, _: int, of: Derivatives, totals: Array) -> None:
    gradient = hessian = 0  # as bit patterns, which order as the magnitudes do and have a vector maximum
    for row in across(of.shard_starts[shard], of.shard_starts[shard + 1]):
        weight = weight_of(of.weights, row)
        gradient = max(gradient, bits_of(abs(of.gradients[row] * weight)))
        hessian = max(hessian, bits_of(_hessian(of, row) * weight))
    totals[shard, _LARGEST_G], totals[shard, _LARGEST_H] = greatest(gradient), greatest(hessian)


@inline
def _probe_scale(totals: Array, field: int) -> float:
    """A scale at which no one row overflows."""
    largest = 0
    for shard in across(0, len(totals)):
        largest = max(largest, totals[shard, field])
    return _scale_under(SHARED_BITS, float_of(greatest(largest)))


@inline
def sum_magnitudes(shard: int, _: int, of: Derivatives, totals: Array) -> None:
    g_scale, h_scale = _probe_scale(totals, _LARGEST_G), _probe_scale(totals, _LARGEST_H)
    gradient = hessian = squares = 0
    for row in across(of.shard_starts[shard], of.shard_starts[shard + 1]):
        weight = weight_of(of.weights, row)
        magnitude = abs(of.gradients[row] * weight) * g_scale
        gradient += int(magnitude)
        hessian += int(_hessian(of, row) * weight * h_scale)
        squares += int(magnitude * magnitude * _SHARED_UNIT)
    totals[shard, _SUM_G], totals[shard, _SUM_H] = total(gradient), total(hessian)
    totals[shard, _SQUARES] = total(squares)


class Rounding(NamedTuple):
    gradient_scale: float
    hessian_scale: float
    dispersion: float
    key: int
    dither: float
    coarse: float  # a gradient of fewer units than this is flattened...
    substantial: float  # ...which matters if the row's Hessian has at least this many


@inline
def choose_rounding(totals: Array, rows: int, planes: int, key: int) -> Rounding:
    g_probe, h_probe = _probe_scale(totals, _LARGEST_G), _probe_scale(totals, _LARGEST_H)
    g_bound = (sum_of(totals, _SUM_G) + rows) / g_probe  # each term was truncated by less than one
    h_bound = (sum_of(totals, _SUM_H) + rows) / h_probe
    squares = sum_of(totals, _SQUARES) / _SHARED_UNIT / g_probe / g_probe

    # With bits to spare, plain rounding keeps equal rows equal. Without, dithering keeps sums unbiased.
    dither = 1.0 if rows > _MOST_ROWS_UNDITHERED else 0.0
    bits = SHARED_BITS if planes == 1 else WIDE_BITS
    g_scale, h_scale = _scale_under(bits, g_bound), _scale_under(bits, h_bound)
    coarse, substantial = min(256.0, g_bound * g_scale / rows / 64), h_bound * h_scale / rows / 4
    dispersion = squares * g_scale * g_scale / (h_bound * h_scale)
    return Rounding(g_scale, h_scale, dispersion, key, dither, coarse, substantial)


@inline
def _scaled(row: int, of: Derivatives, how: Rounding) -> tuple[float, float]:
    weight = weight_of(of.weights, row)
    return of.gradients[row] * weight * how.gradient_scale, _hessian(of, row) * weight * how.hessian_scale


@inline
def _rounded(value: float, noise: int, how: Rounding) -> int:
    return int(math.floor(value + (0.5 + how.dither * (uniform(noise) - 0.5))))  # noqa: RUF046 (a float on a GPU)


@inline
def round_shard(shard: int, _: int, of: Derivatives, how: Rounding, words: Array, totals: Array) -> None:
    flattened, first, last = 0, words[0], words[len(words) - 1]
    shift, is_shared = (32, 1) if len(words) == 1 else (0, 0)
    for row in across(of.shard_starts[shard], of.shard_starts[shard + 1]):
        (g, h), noise = _scaled(row, of, how), mix(how.key, row)
        first[row] = (_rounded(g, noise, how) << shift) + (_rounded(h, noise >> 32, how) if is_shared else 0)
        flattened += (g != 0) & (abs(g) < how.coarse) & (h >= how.substantial)
    totals[shard, _FLATTENED] = total(flattened)
    if not is_shared:
        for row in across(of.shard_starts[shard], of.shard_starts[shard + 1]):
            last[row] = _rounded(_scaled(row, of, how)[1], mix(how.key, row) >> 32, how)


@inline
def sum_of(totals: Array, field: int) -> int:
    own = 0
    for shard in across(0, len(totals)):
        own += totals[shard, field]
    return total(own)


@inline
def is_too_coarse(totals: Array, rows: int) -> bool:
    return 2 * sum_of(totals, _FLATTENED) > rows


@kernel
def quantize(
    board: Array, of: Derivatives, key: int, words: Array, totals: Array
) -> tuple[float, float, float, bool]:
    """Fill one or two planes. Returns the two scales, the dispersion, and whether most rows are flattened."""
    shards, rows = len(totals), len(of.gradients)
    spread(board, shards, find_largest, (of, totals))
    spread(board, shards, sum_magnitudes, (of, totals))
    how = choose_rounding(totals, rows, len(words), key)
    spread(board, shards, round_shard, (of, how, words, totals))
    return how.gradient_scale, how.hessian_scale, how.dispersion, is_too_coarse(totals, rows)


@inline
def gradient_in(word: int, planes: int) -> int:
    """From a sum of words on the first plane."""
    return word >> (32 if planes == 1 else 0)


@inline
def hessian_in(word: int, planes: int) -> int:
    """From a sum of words on the last plane."""
    return word & (0xFFFFFFFF if planes == 1 else -1)
