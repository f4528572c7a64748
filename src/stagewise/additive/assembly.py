"""From the cells' effects to the trees of a model that is easy to read."""

import functools
from collections.abc import Collection, Sequence

import numpy as np

from stagewise.additive.grids import Grids
from stagewise.additive.learner import TableTerm, cells_of, summed
from stagewise.additive.trees import TreeLayout, layout_of, round_edges
from stagewise.data.design import column_of
from stagewise.dataset import Dataset
from stagewise.model.forest import Forest
from stagewise.runtime.jit import Array

_PURIFYING_SWEEPS = 10


class Assembler:
    """For the tables of one dataset. The single features' tables come first, in the binning's order."""

    def __init__(
        self, grids: Grids, dataset: Dataset, are_constrained: Sequence[bool], date_columns: Collection[int]
    ) -> None:
        """`are_constrained` says for each output whether monotone constraints apply to it."""
        self.grids = grids
        self._dataset = dataset
        self._date_columns = date_columns
        self._are_constrained = are_constrained

    def __call__(self, terms: Sequence[TableTerm]) -> Forest:
        return self.forest(summed(terms, self.grids, len(self._are_constrained)))

    @functools.cached_property
    def cells(self) -> Array:
        """[table, row]."""
        return cells_of(self._dataset, self.grids)

    def totals(self, values: Array) -> Array:
        """For each cell, the sum over its rows."""
        sizes = np.diff(self.grids.starts)
        return np.concatenate(
            [np.bincount(cells, values, size) for cells, size in zip(self.cells, sizes, strict=True)]
        )

    def purified(self, effects: Array) -> tuple[Array, Array]:
        """From [..., cell] effects, tables whose means are 0 and a constant, which have the same sum.

        What a pair's table has in common along a row or a column moves to that feature's own table
        (Lengerich et al., 2020). A band of missing values that no row had gets the mean effect, 0.
        """
        grids = self.grids
        effects = effects.copy()
        constant = np.zeros(effects.shape[:-1])
        for index in reversed(range(len(grids.tables))):
            table = grids.of(effects, index)
            weights = grids.of(self.weights, index)
            if weights.ndim == 2:
                self._move_margins(effects, index)
            else:
                mean = (table * weights).sum(axis=-1) / weights.sum()
                table -= mean[..., None]
                constant += mean
            for axis in range(-weights.ndim, 0):
                if not weights.take(0, axis).any():
                    np.moveaxis(table, axis, 0)[0] = 0
        return effects, constant

    def forest(self, effects: Array) -> Forest:
        """A round for each table, from [output, cell] effects."""
        grids = self.grids
        trees = []
        for index, layout in enumerate(self._layouts):
            for output, table in enumerate(grids.of(effects, index)):
                # Rounding in the sums and the average may have broken monotonicity.
                if sign := grids.records["sign"][index] * self._are_constrained[output]:
                    table = np.append(table[0], sign * np.maximum.accumulate(sign * table[1:]))
                trees.append(layout.tree(table, grids.of(self.weights, index), output))
        return Forest.of(trees)

    def by_leaf(self, values: Array) -> Array:
        """From [output, cell] values to one for each of the forest's leaves."""
        tables = (
            self.grids.of(values, index).reshape(len(values), -1) for index in range(len(self._layouts))
        )
        return np.concatenate(
            [table[:, layout.leaf_cells].ravel() for table, layout in zip(tables, self._layouts, strict=True)]
        )

    @functools.cached_property
    def weights(self) -> Array:
        """Of each cell's rows."""
        return self.totals(self._dataset.weights_or_ones())

    @functools.cached_property
    def _layouts(self) -> list[TreeLayout]:
        binning = self._dataset.binning
        edges = [
            edges
            if feature["categorical"]
            else round_edges(
                edges, column_of(self._dataset.X, feature["column"]), feature["column"] in self._date_columns
            )
            for feature, edges in zip(binning.features, binning.edges_of(binning.features), strict=True)
        ]
        return [layout_of(axes, binning, edges) for axes in self.grids.tables]

    def _move_margins(self, effects: Array, index: int) -> None:
        grids = self.grids
        table = grids.of(effects, index)
        weights = grids.of(self.weights, index)
        for _ in range(_PURIFYING_SWEEPS):
            for axis, across in zip(grids.tables[index], (-1, -2), strict=True):
                means = (table * weights).sum(across) / np.maximum(weights.sum(across), 1e-300)
                table -= np.expand_dims(means, across)
                [own_axis] = grids.tables[axis.feature]
                bands = np.zeros(own_axis.size, int)  # the pair's, for each of the feature's own
                bands[own_axis.bands] = axis.bands
                grids.of(effects, axis.feature)[:] += means[..., bands]
