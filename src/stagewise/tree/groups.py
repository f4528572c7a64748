"""Sums and lists of rows by leaf, for step rules that look at the rows themselves."""

import numpy as np

from stagewise.runtime.jit import Array, kernel, span


@kernel
def _sum_by_group(groups: Array, weights: Array, values: Array, out: Array) -> None:
    for row in span(0, len(groups)):
        # Neighbouring rows go to different copies, so that they need not wait for each other.
        out[row & np.uint64(3), np.uint64(groups[row])] += weights[row] * (
            values[row] if len(values) else 1.0
        )


_ONES = np.empty(0, np.float32)


def sum_by_group(groups: Array, count: int, weights: Array, values: Array = _ONES) -> Array:
    """`np.bincount(groups, weights * values, count)`, several times faster."""
    sums = np.zeros((4, count))
    _sum_by_group(groups, weights, values, sums)
    return sums.sum(axis=0)


@kernel
def add_by_group(scores: Array, groups: Array, values: Array) -> None:
    """`scores += values[:, groups]`."""
    for output in range(len(scores)):
        own_scores, own_values = scores[output], values[output]
        for row in span(0, len(groups)):
            own_scores[row] += own_values[np.uint64(groups[row])]


@kernel
def _sort_by_group(groups: Array, weights: Array, stops: Array, out: Array) -> None:
    for row in span(0, len(groups)):
        stops[np.uint64(groups[row] + 1)] += weights[row] > 0
    for group in range(1, len(stops)):
        stops[group] += stops[group - 1]
    for row in span(0, len(groups)):
        if weights[row] > 0:
            out[np.uint64(stops[np.uint64(groups[row])])] = row
            stops[np.uint64(groups[row])] += 1


def rows_by_group(groups: Array, count: int, weights: Array) -> tuple[Array, list[int]]:
    """The rows of positive weight in the order of their groups, and where each group stops."""
    stops, rows = np.zeros(count + 1, np.int64), np.empty(len(groups), np.intp)
    _sort_by_group(groups, weights, stops, rows)
    return rows[: stops[-1]], stops[:-1].tolist()
