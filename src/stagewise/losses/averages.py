"""Weighted means and quantiles. Empty weights are equal ones."""

import math

import numpy as np

from stagewise.runtime.jit import Array
from stagewise.runtime.shards import summed
from stagewise.runtime.sums import order_free_sum, values_reaching, values_up_to, whole_units


def weighted_mean(values: Array, weights: Array) -> float:
    if len(weights) == 0:
        total = summed(np.count_nonzero, values) if values.dtype == bool else order_free_sum(values)
        return total / len(values)
    return order_free_sum(values * weights) / order_free_sum(weights)


def weighted_quantile(values: Array, weights: Array, level: float) -> float:
    """A minimum of the pinball loss; where a whole interval is, its middle."""
    if len(weights) == 0:
        below = level * len(values)
        high = min(math.floor(below + 1e-9), len(values) - 1)
        before, value = values_up_to(values, high)
        is_tie = high > 0 and abs(below - high) < 1e-9
        return before / 2 + value / 2 if is_tie else value
    units = whole_units(weights)
    total = int(units.sum())
    amounts = [min(total, math.ceil(level * total * slack)) for slack in (1 - 1e-12, 1 + 1e-12)]
    return sum(values_reaching(values, units, amounts)) / 2


def nonzero_quantile(sizes: Array, weights: Array, level: float) -> float:
    """Of the sizes that are not 0; or 0, if all are."""
    if not (is_nonzero := sizes > 0).any():
        return 0.0
    return weighted_quantile(sizes[is_nonzero], weights[is_nonzero] if len(weights) else weights, level)
