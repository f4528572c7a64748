"""A table as bins, laid out for building histograms and for partitioning rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from stagewise.data.binning import Binning
from stagewise.data.matrix import Matrix, dense, view_matrix
from stagewise.data.resident import to_host
from stagewise.data.rulers import Rulers, bin_column, lay_out_rulers
from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.team import Team, spread

TILE_COLUMNS = 32  # at most; the histogram of a tile stays in the fastest caches
_BLOCK_ROWS = 256
_VALUES_PER_CALL = 2**22  # bounds temporary copies, and the wait for Ctrl-C


class Binned(NamedTuple):
    by_column: Array  # [byte column, row], to partition by one column
    by_row: Array  # [tile, row, column in the tile], to add a row to many columns' histograms
    entry_starts: Array  # [panel, row]: where the row's entries begin
    entries: Array  # histogram cells, rising within a row

    def take(self, rows: Array) -> "Binned":
        panels = take_entries(self.entry_starts, self.entries, rows)
        return Binned(self.by_column.take(rows, axis=1), self.by_row.take(rows, axis=1), *panels)


def joined_bins(parts: Sequence[Binned]) -> Binned:
    """The rows of each part after those of the one before."""
    if len(parts) == 1:
        return parts[0]
    by_column, by_row = (np.concatenate([part[field] for part in parts], axis=1) for field in range(2))
    lengths = np.concatenate([np.diff(part.entry_starts) for part in parts], axis=1)
    starts = np.cumsum(np.pad(lengths, ((0, 0), (1, 0)))).reshape(len(lengths), lengths.shape[1] + 1)
    entries = [
        part.entries[part.entry_starts[panel, 0] : part.entry_starts[panel, -1]]
        for panel in range(len(lengths))
        for part in parts
    ]
    return Binned(by_column, by_row, starts, np.concatenate([parts[0].entries[:0], *entries]))


def take_entries(entry_starts: Array, entries: Array, rows: Array) -> tuple[Array, Array]:
    starts, lengths = entry_starts[:, rows], np.diff(entry_starts)[:, rows]
    new_starts = np.zeros((len(starts), len(rows) + 1), np.int64)
    new_starts[:, 1:] = lengths
    new_starts = np.cumsum(new_starts).reshape(new_starts.shape)
    positions = np.repeat((starts - new_starts[:, :-1]).ravel(), lengths.ravel())
    return new_starts, entries[positions + np.arange(len(positions))]


def apply_binning(binning: Binning, encoded: Any, team: Team) -> Binned:
    """Bin a dense array or a CSC matrix."""
    rows, width = encoded.shape[0], binning.panel_starts[0]
    tiles = -(-width // TILE_COLUMNS)
    by_row = np.zeros((tiles, rows, -(-width // max(tiles, 1))), np.uint8)
    binned = Binned(np.empty((width, rows), np.uint8), by_row, *bin_panels(binning, encoded))
    _fill_bytes(binning, encoded, binned, team)
    return binned


def _fill_bytes(binning: Binning, encoded: Any, binned: Binned, team: Team) -> None:
    columns, rows = binning.byte_columns(), encoded.shape[0]
    rulers = lay_out_rulers(binning.edges_of(columns))
    sources = columns["source"].copy()
    if scipy.sparse.issparse(encoded):
        encoded, sources = encoded[:, sources].tocsr(), np.arange(len(sources))
    step = max(team.threads * _BLOCK_ROWS, _VALUES_PER_CALL // max(1, encoded.shape[1]))
    for first in range(0, rows, step):
        chunk = encoded[first : first + step]
        matrix = view_matrix(dense(chunk))
        _bin_chunk(team.board, matrix, first, first + chunk.shape[0], sources, rulers, binned)


@inline
def _bin_block(
    block: int, _: int, matrix: Matrix, first: int, last: int, sources: Array, rulers: Rulers, binned: Binned
) -> None:
    start, stop = first + block * _BLOCK_ROWS, min(last, first + (block + 1) * _BLOCK_ROWS)
    by_column, by_row = binned.by_column, binned.by_row
    for byte in range(len(sources)):
        bin_column(matrix, sources[byte], start - first, rulers, byte, by_column[byte, start:stop])
        tile, place = np.uint64(byte // by_row.shape[2]), np.uint64(byte % by_row.shape[2])
        for row in span(start, stop):
            by_row[tile, row, place] = by_column[byte, row]


@kernel
def _bin_chunk(
    board: Array, matrix: Matrix, first: int, last: int, sources: Array, rulers: Rulers, binned: Binned
) -> None:
    spread(
        board, -((first - last) // _BLOCK_ROWS), _bin_block, (matrix, first, last, sources, rulers, binned)
    )


def bin_panels(binning: Binning, encoded: Any) -> tuple[Array, Array]:
    entry_starts = np.empty((len(binning.panel_starts) - 1, encoded.shape[0] + 1), np.int64)
    entries, total = [np.empty(0, np.uint32)], 0
    for panel in range(len(entry_starts)):
        columns = binning.panel_columns(panel)
        values = scipy.sparse.csc_array(to_host(encoded[:, columns["source"]]))
        bins = np.empty(values.nnz, np.uint32)
        bounds = values.indptr.tolist()
        for edges, start, stop in zip(binning.edges_of(columns), bounds, bounds[1:], strict=False):
            bins[start:stop] = edges.searchsorted(values.data[start:stop])
        cells = np.where(np.isnan(values.data), 0, bins + 1)
        cells += np.repeat(columns["first_cell"].astype(np.uint32), np.diff(bounds))
        by_row = scipy.sparse.csc_array((cells, values.indices, values.indptr), values.shape).tocsr()
        entry_starts[panel] = by_row.indptr.astype(np.int64) + total
        entries.append(by_row.data)
        total += by_row.nnz
    return entry_starts, np.concatenate(entries)
