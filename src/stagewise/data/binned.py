"""A table as bins: a byte for each value of a dense feature, and sparse rows for the others."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from stagewise.data.binning import Binning
from stagewise.data.matrix import Matrix, dense, issparse, to_host, view_matrix
from stagewise.data.thresholds import BinThresholds, bin_column, lay_out_thresholds
from stagewise.runtime.jit import Array, inline, kernel
from stagewise.runtime.thread_pool import ThreadPool, parallel_for

_BLOCK_ROWS = 256
_VALUES_PER_CALL = 2**22  # bounds temporary copies, and the wait for Ctrl-C


class BinnedTable(NamedTuple):
    by_feature: Array  # [dense feature, row]
    entry_starts: Array  # [sparse group, row]: where the row's entries begin
    entries: Array  # histogram cells, rising within a row

    def take(self, rows: Array) -> "BinnedTable":
        sparse_groups = take_entries(self.entry_starts, self.entries, rows)
        return BinnedTable(self.by_feature.take(rows, axis=1), *sparse_groups)


def joined_bins(parts: Sequence[BinnedTable]) -> BinnedTable:
    """The rows of each part after those of the one before."""
    if len(parts) == 1:
        return parts[0]
    by_feature = np.concatenate([part.by_feature for part in parts], axis=1)
    starts = _entry_starts(np.concatenate([np.diff(part.entry_starts) for part in parts], axis=1))
    entries = [
        part.entries[part.entry_starts[group, 0] : part.entry_starts[group, -1]]
        for group in range(len(starts))
        for part in parts
    ]
    return BinnedTable(by_feature, starts, np.concatenate([parts[0].entries[:0], *entries]))


def _entry_starts(lengths: Array) -> Array:
    return np.cumsum(np.pad(lengths, ((0, 0), (1, 0)))).reshape(len(lengths), lengths.shape[1] + 1)


def take_entries(entry_starts: Array, entries: Array, rows: Array) -> tuple[Array, Array]:
    lengths = np.diff(entry_starts)[:, rows]
    new_starts = _entry_starts(lengths)
    positions = np.repeat((entry_starts[:, rows] - new_starts[:, :-1]).ravel(), lengths.ravel())
    return new_starts, entries[positions + np.arange(len(positions))]


def apply_binning(binning: Binning, encoded: Any, pool: ThreadPool) -> BinnedTable:
    """Bin a dense array or a CSC matrix."""
    rows = encoded.shape[0]
    width = binning.group_starts[0]
    binned = BinnedTable(np.empty((width, rows), np.uint8), *bin_sparse_groups(binning, encoded))

    features = binning.dense_features()
    thresholds = lay_out_thresholds(binning.edges_of(features))
    columns = features["column"].copy()
    if issparse(encoded):
        encoded = encoded[:, columns].tocsr()
        columns = np.arange(len(columns))
    step = max(pool.threads * _BLOCK_ROWS, _VALUES_PER_CALL // max(1, encoded.shape[1]))
    for first in range(0, rows, step):
        last = min(first + step, rows)
        matrix = view_matrix(dense(encoded[first:last], binning.params.absent))
        _bin_chunk(pool.job_queue, last - first, (matrix, first, last, columns, thresholds, binned))
    return binned


@inline
def _bin_block(
    block: int,
    _: int,
    matrix: Matrix,
    first: int,
    last: int,
    columns: Array,
    thresholds: BinThresholds,
    binned: BinnedTable,
) -> None:
    start = first + block * _BLOCK_ROWS
    stop = min(last, first + (block + 1) * _BLOCK_ROWS)
    by_feature = binned.by_feature
    for feature in range(len(columns)):
        bin_column(
            matrix, columns[feature], start - first, thresholds, feature, by_feature[feature, start:stop]
        )


@kernel
def _bin_chunk(job_queue: Array, rows: int, arguments: tuple[Any, ...]) -> None:
    parallel_for(job_queue, -(-rows // _BLOCK_ROWS), _bin_block, arguments)


def bin_sparse_groups(binning: Binning, encoded: Any) -> tuple[Array, Array]:
    entry_starts = np.empty((len(binning.group_starts) - 1, encoded.shape[0] + 1), np.int64)
    entries = [np.empty(0, np.uint32)]
    total = 0
    for group in range(len(entry_starts)):
        features = binning.group_features(group)
        values = scipy.sparse.csc_array(to_host(encoded[:, features["column"]]))
        bins = np.empty(values.nnz, np.uint32)
        is_categorical = features["categorical"].tolist()
        bounds = values.indptr.tolist()
        for position, edges in enumerate(binning.edges_of(features)):
            stored = slice(bounds[position], bounds[position + 1])
            if is_categorical[position]:  # its edges lie between its codes, so there is nothing to search for
                bins[stored] = np.fmin(values.data[stored], len(edges))
            else:
                bins[stored] = edges.searchsorted(values.data[stored])
        cells = np.where(np.isnan(values.data), 0, bins + 1)
        cells += np.repeat(features["first_cell"].astype(np.uint32), np.diff(bounds))
        by_row = scipy.sparse.csc_array((cells, values.indices, values.indptr), values.shape).tocsr()
        entry_starts[group] = by_row.indptr.astype(np.int64) + total
        entries.append(by_row.data)
        total += by_row.nnz
    return entry_starts, np.concatenate(entries)
