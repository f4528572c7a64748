"""Weighted means and quantiles. Empty weights are equal ones."""

import math

import numpy as np

from stagewise.runtime.jit import Array
from stagewise.runtime.sums import order_free_sum


def weighted_mean(values: Array, weights: Array) -> float:
    if len(weights) == 0:
        return order_free_sum(values) / len(values)
    return order_free_sum(values * weights) / order_free_sum(weights)


def weighted_quantile(values: Array, weights: Array, level: float) -> float:
    """A minimum of the pinball loss; where a whole interval is, its middle."""
    if len(weights) == 0:
        below = level * len(values)
        high = min(math.floor(below + 1e-9), len(values) - 1)
        parted = np.partition(values, high)
        is_tie = high > 0 and abs(below - high) < 1e-9
        return float(parted[:high].max() / 2 + parted[high] / 2 if is_tie else parted[high])
    order = np.argsort(values)
    totals = np.cumsum(weights[order], dtype=np.float64)
    ends = totals[:-1].searchsorted(level * totals[-1] * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[ends]].mean())
