"""Sums and order statistics that depend neither on the order of the rows nor on how they are shared out."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stagewise.runtime.intrinsics import bits_of_float32
from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.shards import Sharded, mapped, summed

EXPONENTS = 256
_BLOCK = 2**14
_DIGIT_BITS = 16
_SIGN = 1 << 63
# What one unit of a float32's mantissa is worth at each exponent.
_UNITS = 2.0 ** (np.maximum(np.arange(EXPONENTS), 1) - 150)


@inline
def tally_entry(value: float) -> tuple[int, int]:
    """Round to a float32. Returns its exponent, and what to add to the integer counter for that exponent."""
    bits = bits_of_float32(np.float32(value))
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


@kernel
def pool_tallies(tallies: Array, pooled: Array) -> None:
    """Move the counts of [thread, copy, exponent] tallies to one, which leaves them ready for another sum."""
    for thread in range(tallies.shape[0]):
        for copy in range(tallies.shape[1]):
            for exponent in span(0, EXPONENTS):
                pooled[0, exponent] += tallies[thread, copy, exponent]
                tallies[thread, copy, exponent] = 0


@kernel
def tally_total(tallies: Array) -> float:
    """The sum held in some tallies, one to a row."""
    total = 0.0
    for exponent in range(EXPONENTS):
        count = 0
        for index in range(len(tallies)):
            count += tallies[index, exponent]
        total += count * _UNITS[exponent]
    return total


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


def values_up_to(values: Any, rank: int) -> tuple[float, float]:
    """The value of a rank, counted from 0, after the one before it (or itself, if there is none)."""
    if isinstance(values, Sharded):
        return _select(values, 1, max(rank, 1)), _select(values, 1, rank + 1)
    parted = np.partition(values, rank)
    return float(parted[: max(rank, 1)].max()) + 0.0, float(parted[rank]) + 0.0


def values_reaching(values: Any, units: Array, amounts: Sequence[int]) -> list[float]:
    """For each amount, the least value at which the rows' whole-number weights add up to it."""
    if isinstance(values, Sharded):
        return [_select(values, units, amount) for amount in amounts]
    order = np.argsort(values)
    return (values[order[np.cumsum(units[order]).searchsorted(amounts)]] + 0.0).tolist()


def _select(values: Any, units: Any, amount: int) -> float:
    """Radix selection: the shards count their values, a few bits at a time, so the result is exact."""
    known = 0
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        totals = np.cumsum(summed(_count_digits, values, units, known, shift))
        digit = int(totals.searchsorted(amount))
        amount -= int(totals[digit - 1]) if digit else 0
        known = known << _DIGIT_BITS | digit
    return float(np.uint64(known ^ (_SIGN if known & _SIGN else 2**64 - 1)).view(np.float64))


def _count_digits(values: Array, units: Any, known: int, shift: int) -> Array:
    """The weight of each next digit, among the values that begin with the known ones."""
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)
    heads = np.where(bits < _SIGN, bits | _SIGN, ~bits) >> shift  # integers in the floats' order
    is_candidate = heads >> _DIGIT_BITS == known
    counts = np.zeros(1 << _DIGIT_BITS, np.int64)
    digits = heads[is_candidate].astype(np.uint16)
    np.add.at(counts, digits, np.broadcast_to(units, len(values))[is_candidate])
    return counts
