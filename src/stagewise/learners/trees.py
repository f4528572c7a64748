"""The tree learner: a second-order tree, or a least-squares one, fitted to one output's derivatives."""

import dataclasses
import functools
from typing import Literal

import numpy as np

from stagewise.data.binning import Binning
from stagewise.learners.base import RowSampler, random_key
from stagewise.learners.leaf_values import LEAST_HESSIAN, set_newton_values, set_reweighted_values
from stagewise.model import forest
from stagewise.model.forest import Forest, Term
from stagewise.runtime.bitsets import words_for
from stagewise.runtime.jit import Array, kernel
from stagewise.tree.gain import penalties_in
from stagewise.tree.grower import grow
from stagewise.tree.nodes import Tree, level_order
from stagewise.tree.quantize import Units
from stagewise.tree.rows import LocalRows
from stagewise.tree.settings import TreeSettings

TreeFit = Literal["newton", "least_squares", "reweighted"]
_FLATNESS = {"newton": 0.0, "least_squares": 1.0, "reweighted": LEAST_HESSIAN}
_NO_SETS = np.empty(0, np.uint32)


@dataclasses.dataclass
class FittedTree:
    tree: Tree
    units: Units
    output: int
    rows: LocalRows

    @functools.cached_property
    def leaves(self) -> Array:
        """Each training row's leaf."""
        return self.rows.leaves(self.tree)

    def values(self) -> Array:
        return self.tree.nodes["value"].take(self.leaves)

    def scale(self, factor: float) -> None:
        self.tree.nodes["value"] *= factor

    def add_to(self, rows: LocalRows) -> None:
        if rows is self.rows and "leaves" in vars(self):
            rows.fit.scores[self.output] += self.values()
        else:
            rows.add(self.tree, self.output)

    def terms(self) -> list[Term]:
        return [tree_term(self.tree, self.units, self.rows.binning, self.output)]


class TreeLearner:
    """Grows trees for one of three kinds of fit.

    "newton" uses both derivatives. "least_squares" takes every Hessian as 1, so a leaf holds its mean
    pseudo-residual. "reweighted" is for losses whose Hessians fade with the residual: it splits with a
    floor under them, so that no row counts for nothing, and then steps by the true ones.
    """

    assemble = Forest.of

    def __init__(self, sampler: RowSampler, settings: TreeSettings, fit: TreeFit = "newton") -> None:
        self._sampler, self._settings, self._fit = sampler, settings, fit
        self._bench = sampler.rows.bench(settings)

    def fit(self, round_number: int, output: int) -> FittedTree:
        sampler, rows = self._sampler, self._sampler.rows
        # Rounding ignores the seed, so that without sampling the seed changes nothing.
        keys = sampler.key(round_number), random_key(round_number, output)
        weights = () if sampler.reweighted is None else (sampler.reweighted,)
        units = rows.plant(output, sampler.share, *keys, _FLATNESS[self._fit], *weights)
        penalties = penalties_in(units, self._settings)
        tree = grow(self._bench, units, penalties, random_key("columns", sampler.seed, round_number, output))
        if self._fit == "reweighted":
            set_reweighted_values(tree.nodes, rows.curvatures(tree, output), penalties, units)
        else:
            set_newton_values(tree.nodes, penalties, units.hessian_scale / units.gradient_scale)
        return FittedTree(tree, units, output, rows)


def tree_term(tree: Tree, units: Units, binning: Binning, output: int) -> Term:
    """The tree in the model's terms: the caller's columns, and thresholds in place of bins."""
    nodes, right_sets = tree
    order, finished = level_order(nodes), np.zeros(len(nodes), forest.NODE)
    _translate(
        nodes, order, binning.columns, binning.edges, units.gradient_scale, units.hessian_scale, finished
    )
    if not right_sets.size:
        return Term(finished, _NO_SETS, output)
    columns = binning.columns[nodes["column"][order]]
    words = np.where(columns["categorical"] & (finished["left"] > 0), words_for(columns["bins"]), 0)
    return Term(finished, right_sets[order][np.arange(right_sets.shape[1]) < words[:, None]], output)


@kernel
def _translate(
    nodes: Array, order: Array, columns: Array, edges: Array, g_scale: float, h_scale: float, out: Array
) -> None:
    next_left = 1
    for index in range(len(nodes)):
        node, finished = nodes[order[index]], out[index]
        finished.value, finished.weight = node.value, node.hessian / h_scale
        if node.left:
            column = columns[node.column]
            finished.left, finished.missing_left, next_left = next_left, node.missing_left, next_left + 2
            finished.column, finished.gain = column.source, node.gain / g_scale * h_scale / g_scale
            finished.threshold = 0.0 if column.categorical else edges[column.first_edge + node.bin - 1]
