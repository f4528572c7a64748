"""Order statistics. Those of sharded rows are found by counting, a few bits at a time, and are exact."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded, summed

_DIGIT_BITS = 16
_SIGN = 1 << 63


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
