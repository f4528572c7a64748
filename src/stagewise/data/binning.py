"""Choosing each feature's bins, as histogram boosting needs (Ke et al., 2017), and their layout.

Bins hold about equal numbers of rows. Weights play no part, so one heavy row cannot move the edges.
A dense feature is stored as one byte a row. A feature that is mostly zeros in a sparse matrix, or has more
than 256 bins, belongs to a sparse group: a sparse matrix of histogram cells.
"""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np

from stagewise.data.matrix import ShardedMatrix, issparse, stored_column, to_host
from stagewise.data.thresholds import last_rounding_to
from stagewise.runtime.hashing import row_uniforms
from stagewise.runtime.jit import Array, inline, kernel

FEATURE = np.dtype(
    [
        ("column", np.int64),  # its position in the caller's table
        ("bins", np.int64),  # with bin 0, for missing values
        ("first_edge", np.int64),
        ("first_cell", np.int64),
        ("dense_position", np.int64),  # among the dense features, or -1
        ("sparse_group", np.int64),  # or -1
        ("group_position", np.int64),  # where its entry is, in a row that has all the group's
        ("zero_bin", np.int64),  # the bin of an entry that a sparse group does not store
        ("categorical", np.bool_),
    ],
    align=True,
)
_MIN_DENSITY = 1 / 8
_GROUP_CELLS = 2**16  # half a megabyte of histogram, which stays in cache
_ENTRIES_PER_GROUP_ROW = 4  # fewer, and a sparse group's row offsets would outweigh its entries
_SAMPLE_ROWS = 2**17
# With fewer, threads save less than their heaps cost.
_MIN_ROWS_FOR_THREADS = 2**14
_MIN_VALUES_FOR_THREADS = 2**20
_MIN_BINS_TO_SPARE = 32
_SAMPLE_SEED = 0x5A3
_NO_REPEATS = np.empty(0, np.int64)
_END = np.array([np.inf])
_LARGEST = sys.float_info.max
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_NARROW_BIN = 2.0**-11  # of its values' size: a few thousand steps of a float32
_Edges = tuple[Array | None, int]  # the edges, if the values vary; and how many are distinct, NaN being one


class BinParams(NamedTuple):
    max_bin: int
    hidden_columns: Sequence[int] = ()  # no learner sees these
    max_edges: Mapping[int, float] = {}  # by column: the values above it all share a bin
    absent: float = 0.0  # the value of an entry that a sparse matrix does not store: zero or NaN


@dataclasses.dataclass(frozen=True)
class Binning:
    params: BinParams
    features: Array  # of FEATURE: those that vary, in the caller's order
    edges: Array  # each feature's edges, then infinity
    stored: Array  # positions in `features`: the dense features first, then each sparse group's
    group_starts: Array  # where each sparse group begins in `stored`, after the dense features
    cells: int

    @classmethod
    def learn(cls, encoded: Any, category_counts: Array, params: BinParams, threads: int = 1) -> Self:
        """From a dense, CSC or sharded matrix. A column with no categories at all is left out."""
        is_hidden = np.isin(np.arange(len(category_counts)), params.hidden_columns)
        category_counts = np.where(is_hidden, 0, category_counts)
        chosen = _choose_edges(encoded, category_counts, params.max_bin, threads)
        varying = {column: edges for column, edges in enumerate(chosen) if edges is not None}
        for column, max_edge in params.max_edges.items():
            if column in varying:
                varying[column] = varying[column][varying[column] <= max_edge]
        features = np.zeros(len(varying), FEATURE)
        features["column"] = list(varying)
        features["bins"] = [len(edges) + 2 for edges in varying.values()]
        features["first_edge"] = _offsets(features["bins"] - 1)
        features["zero_bin"] = [1 + edges.searchsorted(0.0) for edges in varying.values()]
        if np.isnan(params.absent):
            features["zero_bin"] = 0
        features["categorical"] = category_counts[features["column"]] >= 0
        edges = np.concatenate([_END[:0], *(part for edges in varying.values() for part in (edges, _END))])

        rows = encoded.shape[0]
        is_sparse = issparse(encoded)
        entries = np.diff(encoded.indptr)[features["column"]] if is_sparse else np.full(len(features), rows)
        is_dense = (features["bins"] <= 256) & (entries >= _MIN_DENSITY * rows)
        features["dense_position"] = np.where(is_dense, _offsets(is_dense), -1)
        features["sparse_group"] = -1
        groups = _sparse_groups(features["bins"][~is_dense], entries[~is_dense], rows)
        features["sparse_group"][~is_dense] = groups
        stored = np.argsort(features["sparse_group"], kind="stable")
        features["first_cell"][stored] = _offsets(features["bins"][stored])
        group_starts = np.cumsum(np.bincount(features["sparse_group"] + 1, minlength=1))
        features["group_position"][stored] = np.arange(len(stored))
        features["group_position"] -= group_starts[features["sparse_group"]]
        return cls(params, features, edges, stored, group_starts, int(features["bins"].sum()))

    def dense_features(self) -> Array:
        return self.features[self.stored[: self.group_starts[0]]]

    def group_features(self, group: int) -> Array:
        return self.features[self.stored[self.group_starts[group] : self.group_starts[group + 1]]]

    def edges_of(self, features: Array) -> list[Array]:
        spans = zip(features["first_edge"].tolist(), features["bins"].tolist(), strict=True)
        return [self.edges[first : first + bins - 2] for first, bins in spans]


NO_BINS = Binning(BinParams(0), np.empty(0, FEATURE), np.empty(0), np.empty(0, int), np.zeros(1, int), 0)


def _offsets(sizes: Array) -> Array:
    return np.cumsum(sizes) - sizes


def _sparse_groups(bins: Array, entries: Array, rows: int) -> Array:
    """Each sparse feature's group. The groups have about equal work."""
    n_groups = max(1, min(bins.sum() // _GROUP_CELLS, entries.sum() // (_ENTRIES_PER_GROUP_ROW * rows)))
    work = bins + entries
    return np.unique(_offsets(work) * n_groups // max(1, work.sum()), return_inverse=True)[1]


def _choose_edges(encoded: Any, category_counts: Array, max_bin: int, threads: int) -> list[Array | None]:
    """The edges of each feature of a dense, CSC or sharded matrix; None for a feature that never varies."""
    share = _SAMPLE_ROWS / encoded.shape[0]
    sample = sampled_rows(encoded, share)
    to_recheck = []
    chosen: list[Array | None] = [None] * len(category_counts)
    stored = np.flatnonzero(np.diff(encoded.indptr)) if issparse(encoded) else np.arange(len(chosen))
    for column in stored[category_counts[stored] > 0].tolist():
        chosen[column] = np.arange(category_counts[column] - 1) + 0.5
    numeric = stored[category_counts[stored] < 0].tolist()
    found = _find_all_edges(sample, numeric, max_bin, threads)
    for column, (edges, distinct) in zip(numeric, found, strict=True):
        chosen[column] = edges
        if share < 1 and distinct <= max_bin + 1:  # the sample may have missed a rare value
            to_recheck.append(column)
    if isinstance(encoded, ShardedMatrix):
        for column, (values, repeats) in zip(to_recheck, encoded.distinct_values(to_recheck), strict=True):
            chosen[column] = _find_edges(values, 0, max_bin, repeats)[0]
    else:
        for column in to_recheck:
            chosen[column] = _find_edges(*stored_column(encoded, column), max_bin)[0]
    return chosen


def _find_all_edges(sample: Any, columns: list[int], max_bin: int, threads: int) -> list[_Edges]:
    def find(column: int) -> _Edges:
        return _find_edges(*stored_column(sample, column), max_bin)

    is_small = (
        sample.shape[0] < _MIN_ROWS_FOR_THREADS or sample.shape[0] * len(columns) < _MIN_VALUES_FOR_THREADS
    )
    if threads == 1 or is_small or issparse(sample):
        return list(map(find, columns))
    first = list(map(find, columns[:1]))  # compile on this thread, where Ctrl-C can interrupt it
    with ThreadPoolExecutor(threads, "stagewise") as pool:
        return first + list(pool.map(find, columns[1:]))


def sampled_rows(encoded: Any, share: float) -> Any:
    """About that share of the rows: the same ones in memory, on a GPU or in partitions."""
    if isinstance(encoded, ShardedMatrix):
        return encoded.sampled(_SAMPLE_SEED, share)
    if share >= 1:
        return encoded
    return to_host(encoded[np.flatnonzero(row_uniforms(_SAMPLE_SEED, encoded.shape[0]) < share)])


def _find_edges(stored: Array, zeros: int, max_bin: int, repeats: Array = _NO_REPEATS) -> _Edges:
    """With `repeats`, the stored values must be rising, and each stands for so many rows."""
    ordered = (stored if len(repeats) else np.sort(to_host(stored))).astype(np.float64, copy=False)
    values = np.empty(len(ordered) + 1)
    counts = np.empty(len(ordered) + 1, np.int64)
    edge_count, distinct = _equal_frequency_edges(ordered, repeats, zeros, max_bin, values, counts)
    return values[:edge_count].copy() if distinct > 1 else None, distinct


@inline
def _between(low: float, high: float) -> float:
    """An edge that `low` does not exceed and `high` does.

    If it can, it lies where rounding to float32 changes, so that no value changes sides when rounded.
    """
    middle = max(low, -_LARGEST) / 2 + min(high, _LARGEST) / 2
    if np.float32(low) < np.float32(high) and (abs(middle) < _LARGEST_FLOAT32 or np.isinf(high - low)):
        return last_rounding_to(min(np.float32(middle), np.nextafter(np.float32(high), np.float32(-np.inf))))
    return middle if low <= middle < high else low


@inline
def _inlier_range(values: Array, distinct: int) -> tuple[int, int]:
    """The range of values that are not outliers. Rare sentinels and infinities get end bins of their own."""
    first = 0
    stop = distinct
    tail = distinct // 100 + 1
    wide_step = values[distinct - 1 - tail] / 2 - values[tail] / 2
    for index in range(tail):
        if values[index + 1] - values[index] > wide_step:
            first = index + 1
        if values[distinct - 1 - index] - values[distinct - 2 - index] > wide_step:
            stop = distinct - 1 - index
    return first, stop


@kernel
def _equal_frequency_edges(
    ordered: Array, repeats: Array, zeros: int, max_bin: int, values: Array, counts: Array
) -> tuple[int, int]:
    """Write the edges over the start of `values`. Returns their number and the number of distinct values."""
    distinct = 0
    rows = 0
    position = 0
    while zeros or (position < len(ordered) and not np.isnan(ordered[position])):
        if zeros and not (position < len(ordered) and ordered[position] < 0):
            value = 0.0
            count = zeros
            zeros = 0
        else:
            value = ordered[position]
            count = repeats[position] if len(repeats) else 1
            position += 1
        if distinct == 0 or value != values[distinct - 1]:
            values[distinct] = value
            counts[distinct] = 0
            distinct += 1
        counts[distinct - 1] += count
        rows += count

    has_end_bins = distinct > max_bin >= _MIN_BINS_TO_SPARE
    first, stop = _inlier_range(values, distinct) if has_end_bins else (0, distinct)
    edges = 0
    bins = max_bin - (first > 0) - (stop < distinct)
    for index in range(distinct):
        rows -= counts[index] * (not first <= index < stop)
    if first > 0:
        values[0] = _between(values[first - 1], values[first])
        edges = 1

    # A value that fills a bin gets one to itself, and the others share the remaining bins equally.
    full = rows / bins if stop - first > bins else 0.0
    bins_left = bins
    rows_left = rows
    filled = 0
    for index in range(first, stop):
        if counts[index] >= full:
            bins_left -= 1
            rows_left -= counts[index]
    for index in range(first, min(stop, distinct - 1)):
        if counts[index] < full and index < stop - 1:
            filled += counts[index]
            if filled * bins_left < rows_left and counts[index + 1] < full:
                continue
            # A bin takes a row or two more, rather than end between values that float32 merges by chance.
            is_wide = values[index] - values[max(edges - 1, 0)] > _NARROW_BIN * abs(values[index])
            is_merged = np.float32(values[index]) == np.float32(values[index + 1])
            is_in_range = 1 / _LARGEST_FLOAT32 < abs(values[index]) < _LARGEST_FLOAT32
            spare = 3 if is_wide and is_merged and is_in_range else 0
            if bins_left <= 1 or ((filled - spare) * bins_left < rows_left and counts[index + 1] < full):
                continue
            bins_left -= 1
        rows_left -= filled
        filled = 0
        values[edges] = _between(values[index], values[index + 1])
        edges += 1
    return edges, distinct + (position < len(ordered))
