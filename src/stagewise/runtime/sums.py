"""Sums that do not depend on the order of their terms, and so not on how rows are shared out."""

import math

import numpy as np

from stagewise.runtime.intrinsics import bits_of_single
from stagewise.runtime.jit import Array, inline, kernel
from stagewise.runtime.shards import mapped, summed

EXPONENTS = 256
_BLOCK = 2**14
# What one unit of a float32's mantissa is worth at each exponent.
_UNITS = 2.0 ** (np.maximum(np.arange(EXPONENTS), 1) - 150)


@inline
def tally_entry(value: float) -> tuple[int, int]:
    """Round to a float32. Returns its exponent, and what to add to the integer counter for that exponent."""
    bits = bits_of_single(np.float32(value))
    exponent = (bits >> 23) & 0xFF
    mantissa = (bits & 0x7FFFFF) | (0x800000 if exponent else 0)
    return exponent, -mantissa if bits < 0 else mantissa


@kernel
def add_to_tally(values: Array, tally: Array) -> None:
    """Each value counts as two float32s, which keeps 48 of its bits."""
    for value in values:
        for part in (value, value - np.float32(value)):
            exponent, amount = tally_entry(part)
            tally[exponent] += amount


def tally_total(tallies: Array) -> float:
    """The sum held in the threads' tallies, one to a row."""
    return float((tallies.sum(axis=0) * _UNITS).sum())


def order_free_sum(values: Array) -> float:
    """The sum of an array, each term rounded to 60 bits below the largest."""
    exponent = math.frexp(max(float(values.max()), -float(values.min())))[1]
    return math.ldexp(summed(_whole_sum, values, exponent), exponent - 60)


def whole_units(weights: Array) -> Array:
    """Integers in proportion to the weights. They add up to about 2**60, exactly and in any order."""
    return mapped(_truncated, weights, 61 - math.frexp(order_free_sum(weights))[1])


def _truncated(values: Array, exponent: int) -> Array:
    return np.ldexp(values, exponent, dtype=np.float64).astype(np.int64)


def _whole_sum(values: Array, exponent: int) -> int:
    total = 0
    for first in range(0, len(values), _BLOCK):  # in blocks, to keep the temporary arrays small
        scaled = np.ldexp(values[first : first + _BLOCK], 30 - exponent, dtype=np.float64)
        high = scaled.astype(np.int64)
        total += (int(high.sum()) << 30) + int(((scaled - high) * 2.0**30).astype(np.int64).sum())
    return total
