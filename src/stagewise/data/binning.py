"""Which bins each column has, and where they lie in memory and in a histogram.

A column is stored as one byte a row, unless it is mostly zeros in a sparse matrix or has more
than 256 bins. Those columns are grouped into panels, each a sparse matrix of histogram cells.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import scipy.sparse

from stagewise.data.edges import choose_edges
from stagewise.runtime.jit import Array

COLUMN = np.dtype(
    [
        ("source", np.int64),  # its position in the caller's table
        ("bins", np.int64),  # with bin 0, for gaps
        ("first_edge", np.int64),
        ("first_cell", np.int64),
        ("byte", np.int64),  # its position among the columns stored as bytes, or -1
        ("panel", np.int64),  # or -1
        ("zero_bin", np.int64),  # the bin of an entry that a panel does not store
        ("categorical", np.bool_),
    ],
    align=True,
)
_DENSITY_FOR_BYTES = 1 / 8
_PANEL_CELLS = 2**16  # half a megabyte of histogram, which stays in cache
_ENTRIES_PER_PANEL_ROW = 4  # fewer, and a panel's row offsets would outweigh its entries


@dataclasses.dataclass(frozen=True)
class Binning:
    columns: Array  # of COLUMN: those that vary, in the caller's order
    edges: Array  # each column's edges, then infinity
    stored: Array  # positions in `columns`: the byte columns first, then each panel's
    panel_starts: Array  # where each panel begins in `stored`; the first is also the number of byte columns
    cells: int

    @classmethod
    def learn(
        cls,
        encoded: Any,
        level_counts: Array,
        max_bin: int,
        threads: int = 1,
        max_edges: Mapping[int, float] | None = None,
    ) -> Self:
        """From a dense array or a CSC matrix. A column's values above its `max_edges` all share a bin."""
        chosen = choose_edges(encoded, level_counts, max_bin, threads)
        varying = {source: edges for source, edges in enumerate(chosen) if edges is not None}
        for source, max_edge in (max_edges or {}).items():
            if source in varying:
                varying[source] = varying[source][varying[source] <= max_edge]
        columns = np.zeros(len(varying), COLUMN)
        columns["source"] = list(varying)
        columns["bins"] = [len(edges) + 2 for edges in varying.values()]
        columns["first_edge"] = _offsets(columns["bins"] - 1)
        columns["zero_bin"] = [1 + edges.searchsorted(0.0) for edges in varying.values()]
        columns["categorical"] = level_counts[columns["source"]] >= 0
        edges = np.concatenate([np.empty(0), *(part for each in varying.values() for part in (each, _END))])

        rows = encoded.shape[0]
        is_sparse = scipy.sparse.issparse(encoded)
        entries = np.diff(encoded.indptr)[columns["source"]] if is_sparse else np.full(len(columns), rows)
        as_bytes = (columns["bins"] <= 256) & (entries >= _DENSITY_FOR_BYTES * rows)
        columns["byte"] = np.where(as_bytes, _offsets(as_bytes), -1)
        columns["panel"] = -1
        columns["panel"][~as_bytes] = _group_into_panels(columns["bins"][~as_bytes], entries[~as_bytes], rows)
        stored = np.argsort(columns["panel"], kind="stable")
        columns["first_cell"][stored] = _offsets(columns["bins"][stored])
        panel_starts = np.cumsum(np.bincount(columns["panel"] + 1, minlength=1))
        return cls(columns, edges, stored, panel_starts, int(columns["bins"].sum()))

    def byte_columns(self) -> Array:
        return self.columns[self.stored[: self.panel_starts[0]]]

    def panel_columns(self, panel: int) -> Array:
        return self.columns[self.stored[self.panel_starts[panel] : self.panel_starts[panel + 1]]]

    def edges_of(self, columns: Array) -> list[Array]:
        spans = zip(columns["first_edge"].tolist(), columns["bins"].tolist(), strict=True)
        return [self.edges[first : first + bins - 2] for first, bins in spans]


_END = np.array([np.inf])


def _offsets(sizes: Array) -> Array:
    return np.cumsum(sizes) - sizes


def _group_into_panels(bins: Array, entries: Array, rows: int) -> Array:
    panels = max(1, min(bins.sum() // _PANEL_CELLS, entries.sum() // (_ENTRIES_PER_PANEL_ROW * rows)))
    work = bins + entries
    return np.unique(_offsets(work) * panels // max(1, work.sum()), return_inverse=True)[1]
