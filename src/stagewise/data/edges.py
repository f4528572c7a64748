"""Choosing each column's bin edges. Weights play no part, so one heavy row cannot move them."""

import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numpy as np
import scipy.sparse

from stagewise.data.resident import to_host
from stagewise.data.singles import last_rounding_to
from stagewise.runtime.hashing import row_lots
from stagewise.runtime.jit import Array, inline, kernel
from stagewise.runtime.shards import Sharded

_SAMPLE_ROWS = 2**17
_ROWS_TO_SHARE, _COLUMNS_TO_SHARE = 2**14, 64  # with fewer, threads save less than their heaps cost
_FEWEST_BINS_TO_SPARE = 32
_SAMPLE_KEY = 0x5A3
_ONCE_EACH = np.empty(0, np.int64)
_LARGEST, _LARGEST_SINGLE = sys.float_info.max, float(np.finfo(np.float32).max)
_NARROW_BIN = 2.0**-11  # of its values' size: a few thousand steps of a float32


def choose_edges(encoded: Any, level_counts: Array, max_bin: int, threads: int) -> list[Array | None]:
    """The edges of each column of a dense, CSC or sharded matrix; None for a column that never varies."""
    share = _SAMPLE_ROWS / encoded.shape[0]
    sample, doubtful = _sampled(encoded, share), []
    chosen: list[Array | None] = [None] * len(level_counts)
    is_sparse = scipy.sparse.issparse(encoded)
    stored = np.flatnonzero(np.diff(encoded.indptr)) if is_sparse else np.arange(len(chosen))
    for column in stored[level_counts[stored] > 0].tolist():
        chosen[column] = np.arange(level_counts[column] - 1) + 0.5
    numbers = stored[level_counts[stored] < 0].tolist()
    for column, (edges, distinct) in zip(numbers, _cut_each(sample, numbers, max_bin, threads), strict=True):
        chosen[column] = edges
        if share < 1 and distinct <= max_bin + 1:  # the sample may have missed a rare value
            doubtful.append(column)
    for column, whole in zip(doubtful, _whole_columns(encoded, doubtful), strict=True):
        chosen[column] = _edges_of(*whole, max_bin)[0]
    return chosen


def _cut_each(sample: Any, columns: list[int], max_bin: int, threads: int) -> list[tuple[Array | None, int]]:
    def cut(column: int) -> tuple[Array | None, int]:
        return _edges_of(*_ordered(sample, column), max_bin)

    is_small = sample.shape[0] < _ROWS_TO_SHARE or len(columns) < _COLUMNS_TO_SHARE
    if threads == 1 or is_small or scipy.sparse.issparse(sample):
        return list(map(cut, columns))
    first = list(map(cut, columns[:1]))  # compile on this thread, where Ctrl-C can interrupt it
    with ThreadPoolExecutor(threads, "stagewise") as pool:
        return first + list(pool.map(cut, columns[1:]))


def _sampled(encoded: Any, share: float) -> Any:
    if isinstance(encoded, Sharded):
        return cast(Any, encoded).sampled(_SAMPLE_KEY, share)
    if share >= 1:
        return encoded
    return to_host(encoded[np.flatnonzero(row_lots(_SAMPLE_KEY, encoded.shape[0]) < share)])


def _whole_columns(encoded: Any, columns: list[int]) -> Iterable[tuple[Array, Array, int]]:
    if isinstance(encoded, Sharded):
        return [(values, repeats, 0) for values, repeats in cast(Any, encoded).distinct_values(columns)]
    return (_ordered(encoded, column) for column in columns)


def _ordered(matrix: Any, column: int) -> tuple[Array, Array, int]:
    """A column's stored values, rising; how often each counts; and the number of zeros not stored."""
    if not scipy.sparse.issparse(matrix):
        return np.sort(to_host(matrix[:, column])), _ONCE_EACH, 0
    values = matrix.data[matrix.indptr[column] : matrix.indptr[column + 1]]
    return np.sort(values), _ONCE_EACH, matrix.shape[0] - len(values)


def _edges_of(ordered: Array, repeats: Array, zeros: int, max_bin: int) -> tuple[Array | None, int]:
    """The edges, if the values vary, and the number of distinct values, a gap being one."""
    levels, counts = np.empty(len(ordered) + 1), np.empty(len(ordered) + 1, np.int64)
    edge_count, distinct = _cut(
        ordered.astype(np.float64, copy=False), repeats, zeros, max_bin, levels, counts
    )
    return levels[:edge_count].copy() if distinct > 1 else None, distinct


@inline
def _between(low: float, high: float) -> float:
    """An edge that `low` does not exceed and `high` does.

    If it can, it lies where rounding to float32 changes, so that no value changes sides when rounded.
    """
    middle = max(low, -_LARGEST) / 2 + min(high, _LARGEST) / 2
    if np.float32(low) < np.float32(high) and (abs(middle) < _LARGEST_SINGLE or np.isinf(high - low)):
        return last_rounding_to(min(np.float32(middle), np.nextafter(np.float32(high), np.float32(-np.inf))))
    return middle if low <= middle < high else low


@inline
def _ordinary_levels(levels: Array, distinct: int) -> tuple[int, int]:
    """The range of levels that are not far out. Rare sentinels and infinities get end bins of their own."""
    first, stop, tail = 0, distinct, distinct // 100 + 1
    wide_gap = levels[distinct - 1 - tail] / 2 - levels[tail] / 2
    for level in range(tail):
        if levels[level + 1] - levels[level] > wide_gap:
            first = level + 1
        if levels[distinct - 1 - level] - levels[distinct - 2 - level] > wide_gap:
            stop = distinct - 1 - level
    return first, stop


@kernel
def _cut(
    ordered: Array, repeats: Array, zeros: int, max_bin: int, levels: Array, counts: Array
) -> tuple[int, int]:
    """Write the edges over the start of `levels`. Returns their number and the number of distinct values."""
    distinct, rows, position = 0, 0, 0
    while zeros or (position < len(ordered) and not np.isnan(ordered[position])):
        if zeros and not (position < len(ordered) and ordered[position] < 0):
            value, count, zeros = 0.0, zeros, 0
        else:
            value, count, position = ordered[position], repeats[position] if len(repeats) else 1, position + 1
        if distinct == 0 or value != levels[distinct - 1]:
            levels[distinct], counts[distinct] = value, 0
            distinct += 1
        counts[distinct - 1] += count
        rows += count

    first, stop = (
        _ordinary_levels(levels, distinct) if distinct > max_bin >= _FEWEST_BINS_TO_SPARE else (0, distinct)
    )
    edges, bins = 0, max_bin - (first > 0) - (stop < distinct)
    for level in range(distinct):
        rows -= counts[level] * (not first <= level < stop)
    if first > 0:
        levels[0], edges = _between(levels[first - 1], levels[first]), 1

    # A value that fills a bin gets one to itself, and the others share the remaining bins equally.
    full = rows / bins if stop - first > bins else 0.0
    bins_left, rows_left, filled = bins, rows, 0
    for level in range(first, stop):
        if counts[level] >= full:
            bins_left, rows_left = bins_left - 1, rows_left - counts[level]
    for level in range(first, min(stop, distinct - 1)):
        if counts[level] < full and level < stop - 1:
            filled += counts[level]
            # A bin takes a row or two more, rather than end between values that float32 merges by chance.
            is_wide = levels[level] - levels[max(edges - 1, 0)] > _NARROW_BIN * abs(levels[level])
            is_merged = np.float32(levels[level]) == np.float32(levels[level + 1])
            spare = (
                3
                if is_wide and is_merged and 1 / _LARGEST_SINGLE < abs(levels[level]) < _LARGEST_SINGLE
                else 0
            )
            if bins_left <= 1 or ((filled - spare) * bins_left < rows_left and counts[level + 1] < full):
                continue
            bins_left -= 1
        rows_left, filled = rows_left - filled, 0
        levels[edges] = _between(levels[level], levels[level + 1])
        edges += 1
    return edges, distinct + (position < len(ordered))
