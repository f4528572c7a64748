"""The cells of each table. A feature's table has a cell for each bin; a pair's has a coarser grid."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.data.binned import BinnedTable
from stagewise.data.binning import Binning
from stagewise.runtime.jit import Array

MAX_CATEGORIES = 1023  # the rarer ones share a cell with the missing values
# What the kernels know of a table. That of a single feature has one second band.
GRID = np.dtype(
    [
        ("first_cell", np.int64),
        ("first_bands", np.int64),
        ("second_bands", np.int64),
        ("sign", np.int64),  # of a monotone constraint
        ("first_is_ordered", np.bool_),
        ("second_is_ordered", np.bool_),
    ],
    align=True,
)


class Axis(NamedTuple):
    """A feature's bins, put into bands. Band 0 is for missing values and pooled categories."""

    feature: int  # its position in the binning
    bands: Array  # of each bin
    is_ordered: bool

    @property
    def size(self) -> int:
        return int(self.bands.max()) + 1


class Grids:
    """Each table's axes, and where its cells are among all the tables'."""

    def __init__(self, tables: Sequence[Sequence[Axis]], signs: Sequence[int]) -> None:
        """`signs` has an entry for each feature of the binning."""
        self.tables = tables
        self.shapes = [tuple(axis.size for axis in axes) for axes in tables]
        self.starts = np.cumsum([0, *map(math.prod, self.shapes)])
        self.records = np.zeros(len(tables), GRID)
        for index, (axes, shape) in enumerate(zip(tables, self.shapes, strict=True)):
            is_pair = len(axes) == 2
            sign = 0 if is_pair else signs[axes[0].feature]
            orders = (axes[0].is_ordered, is_pair and axes[1].is_ordered)
            self.records[index] = (self.starts[index], shape[0], shape[1] if is_pair else 1, sign, *orders)

    @property
    def n_cells(self) -> int:
        return int(self.starts[-1])

    def records_for(self, is_constrained: bool) -> Array:
        records = self.records.copy()
        records["sign"] *= is_constrained
        return records

    def of(self, cells: Array, index: int) -> Array:
        """One table's part of an array whose last axis is by cell: a view, in the table's shape."""
        return cells[..., self.starts[index] : self.starts[index + 1]].reshape(
            *cells.shape[:-1], *self.shapes[index]
        )

    def cells_of_rows(self, bins: Sequence[Array], n_rows: int) -> Array:
        """[table, row], from each feature's bins."""
        cells = np.empty((len(self.tables), n_rows), np.uint16)
        for index, (first, *others) in enumerate(self.tables):
            first.bands.take(bins[first.feature], out=cells[index])
            for axis in others:
                cells[index] *= axis.size
                cells[index] += axis.bands.take(bins[axis.feature])
        return cells


def bins_by_feature(binned: BinnedTable, binning: Binning) -> list[Array]:
    """Each row's bin, also for the features that are stored sparsely."""
    features = binning.features
    n_rows = binned.by_feature.shape[1]
    bins = {
        feature: binned.by_feature[position]
        for feature, position in enumerate(features["dense_position"])
        if position >= 0
    }
    for group, starts in enumerate(binned.entry_starts):
        cells = binned.entries[starts[0] : starts[-1]]
        rows = np.repeat(np.arange(n_rows), np.diff(starts))
        order = np.argsort(cells, kind="stable")
        sorted_cells = cells[order]
        for feature in np.flatnonzero(features["sparse_group"] == group).tolist():
            first_cell = features["first_cell"][feature]
            first, stop = sorted_cells.searchsorted([first_cell, first_cell + features["bins"][feature]])
            bins[feature] = np.full(n_rows, features["zero_bin"][feature], np.uint32)
            bins[feature][rows[order[first:stop]]] = sorted_cells[first:stop] - first_cell
    return [bins[feature] for feature in range(len(features))]


def axis_for(feature: int, bin_weights: Array, is_categorical: bool, max_bands: int | None) -> Axis:
    """With up to so many bands besides band 0: the heaviest categories, or runs of bins of equal weight."""
    bands = np.zeros(len(bin_weights), np.uint16)
    weights = bin_weights[1:]
    if is_categorical:
        heaviest = np.sort(np.argsort(-weights, kind="stable")[: max_bands or MAX_CATEGORIES])
        bands[1 + heaviest] = 1 + np.arange(len(heaviest))
    elif max_bands is None or len(weights) <= max_bands:
        bands[:] = np.arange(len(bands))
    else:
        middles = (np.cumsum(weights) - weights / 2) / (weights.sum() or 1)
        bands[1:] = (
            1 + np.unique(np.floor(middles * max_bands).clip(max=max_bands - 1), return_inverse=True)[1]
        )
    return Axis(feature, bands, not is_categorical)
