"""Derivatives as integers, whose sums are exact in any order.

A row's gradient and Hessian usually share one 64-bit word, so a histogram cell costs one addition.
Each is scaled so that the sum of all rows' magnitudes is under 2**30; rounding adds at most one unit
a row, so no sum can leave its 32 bits. When that leaves ordinary rows too few units, each takes a
word of its own (a second *plane*), scaled to 2**61.
"""

from typing import NamedTuple

import numpy as np

from stagewise.losses.evaluation import weight_of
from stagewise.runtime.hashing import mix, uniform
from stagewise.runtime.intrinsics import bits_of, float_of
from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.team import spread

SHARED_BITS, WIDE_BITS = 30, 61
MOST_ROWS_SHARING = 2**26  # the mean row then still has 8 units or more
_MOST_ROWS_UNDITHERED = 2**16
_SMALLEST = 2.0**-200


class Derivatives(NamedTuple):
    gradients: Array
    hessians: Array
    weights: Array
    shard_starts: Array


class Units(NamedTuple):
    """How one tree's derivatives were made integers, and their sums over the sampled rows."""

    gradient_scale: float
    hessian_scale: float
    planes: int
    gradient: int
    hessian: int
    dispersion: float  # the sum of squared gradients over the sum of Hessians, in integer units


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
def _find_largest(shard: int, _: int, of: Derivatives, totals: Array) -> None:
    gradient = hessian = 0  # as bit patterns, which order as the magnitudes do and have a vector maximum
    for row in span(of.shard_starts[shard], of.shard_starts[shard + 1]):
        weight = weight_of(of.weights, row)
        gradient = max(gradient, bits_of(abs(of.gradients[row] * weight)))
        hessian = max(hessian, bits_of(of.hessians[row] * weight))
    totals[shard, 0], totals[shard, 1] = gradient, hessian


@inline
def _sum_magnitudes(
    shard: int, _: int, of: Derivatives, g_scale: float, h_scale: float, totals: Array
) -> None:
    gradient = hessian = squares = 0
    for row in span(of.shard_starts[shard], of.shard_starts[shard + 1]):
        weight = weight_of(of.weights, row)
        magnitude = abs(of.gradients[row] * weight) * g_scale
        gradient += int(magnitude)
        hessian += int(of.hessians[row] * weight * h_scale)
        squares += int(magnitude * magnitude * 2.0**-SHARED_BITS)
    totals[shard, 0], totals[shard, 1], totals[shard, 2] = gradient, hessian, squares


class _Rounding(NamedTuple):
    gradient_scale: float
    hessian_scale: float
    key: int
    dither: float
    coarse: float  # a gradient of fewer units than this is flattened...
    substantial: float  # ...which matters if the row's Hessian has at least this many


@inline
def _scaled(row: int, of: Derivatives, how: _Rounding) -> tuple[float, float]:
    weight = weight_of(of.weights, row)
    return of.gradients[row] * weight * how.gradient_scale, of.hessians[row] * weight * how.hessian_scale


@inline
def _rounded(value: float, noise: int, how: _Rounding) -> int:
    return int(np.floor(value + (0.5 + how.dither * (uniform(noise) - 0.5))))


@inline
def _round(shard: int, _: int, of: Derivatives, how: _Rounding, words: Array, totals: Array) -> None:
    flattened, first, last = 0, words[0], words[-1]
    shift, is_shared = (32, 1) if len(words) == 1 else (0, 0)
    for row in span(of.shard_starts[shard], of.shard_starts[shard + 1]):
        (g, h), noise = _scaled(row, of, how), mix(how.key, row)
        first[row] = (_rounded(g, noise, how) << shift) + (_rounded(h, noise >> 32, how) if is_shared else 0)
        flattened += (g != 0) & (abs(g) < how.coarse) & (h >= how.substantial)
    totals[shard, 0] = flattened
    if not is_shared:
        for row in span(of.shard_starts[shard], of.shard_starts[shard + 1]):
            last[row] = _rounded(_scaled(row, of, how)[1], mix(how.key, row) >> 32, how)


@inline
def _total(totals: Array, field: int) -> int:
    total = 0
    for shard in range(len(totals)):
        total += totals[shard, field]
    return total


@kernel
def quantize(
    board: Array, of: Derivatives, key: int, words: Array, totals: Array
) -> tuple[float, float, float, bool]:
    """Fill one or two planes. Returns the two scales, the dispersion, and whether most rows are flattened."""
    shards, rows = len(totals), len(of.gradients)
    spread(board, shards, _find_largest, (of, totals))
    largest_g = largest_h = 0
    for shard in range(shards):
        largest_g, largest_h = max(largest_g, totals[shard, 0]), max(largest_h, totals[shard, 1])
    g_probe, h_probe = (
        _scale_under(SHARED_BITS, float_of(largest_g)),
        _scale_under(SHARED_BITS, float_of(largest_h)),
    )

    spread(board, shards, _sum_magnitudes, (of, g_probe, h_probe, totals))
    g_bound = (_total(totals, 0) + rows) / g_probe  # each term was truncated by less than one
    h_bound = (_total(totals, 1) + rows) / h_probe
    squares = _total(totals, 2) * 2.0**SHARED_BITS / g_probe / g_probe

    # With bits to spare, plain rounding keeps equal rows equal. Without, dithering keeps sums unbiased.
    dither = 1.0 if rows > _MOST_ROWS_UNDITHERED else 0.0
    bits = SHARED_BITS if len(words) == 1 else WIDE_BITS
    g_scale, h_scale = _scale_under(bits, g_bound), _scale_under(bits, h_bound)
    coarse, substantial = min(256.0, g_bound * g_scale / rows / 64), h_bound * h_scale / rows / 4
    how = _Rounding(g_scale, h_scale, key, dither, coarse, substantial)
    spread(board, shards, _round, (of, how, words, totals))
    return g_scale, h_scale, squares * g_scale * g_scale / (h_bound * h_scale), 2 * _total(totals, 0) > rows


@inline
def gradient_in(word: int, planes: int) -> int:
    """From a sum of words on the first plane."""
    return word >> (32 if planes == 1 else 0)


@inline
def hessian_in(word: int, planes: int) -> int:
    """From a sum of words on the last plane."""
    return word & (0xFFFFFFFF if planes == 1 else -1)
