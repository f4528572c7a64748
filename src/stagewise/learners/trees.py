"""The tree learner: a regularised second-order tree, fitted to one output's derivatives."""

import hashlib
from typing import NamedTuple

import numpy as np

from stagewise.model import forest
from stagewise.model.forest import Term
from stagewise.runtime.bitsets import words_for
from stagewise.runtime.jit import Array, kernel
from stagewise.runtime.team import Team
from stagewise.tree.gain import Penalties, penalties_in
from stagewise.tree.grower import Grower
from stagewise.tree.nodes import Tree
from stagewise.tree.quantize import Units
from stagewise.tree.rows import Rows
from stagewise.tree.settings import TreeSettings

_NO_SETS = np.empty(0, np.uint32)


class FittedTree(NamedTuple):
    tree: Tree
    units: Units
    penalties: Penalties


def random_key(*purpose: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(purpose).encode(), digest_size=7).digest())


class TreeLearner:
    def __init__(self, rows: Rows, settings: TreeSettings, seed: int, team: Team) -> None:
        self._rows, self._settings, self._seed = rows, settings, seed
        self._grower = Grower(rows, settings, team)

    def fit(self, round_number: int, output: int) -> FittedTree:
        # Rounding ignores the seed, so that without sampling the seed changes nothing.
        sample_key, rounding_key = (
            random_key("rows", self._seed, round_number),
            random_key(round_number, output),
        )
        units = self._rows.plant(output, self._settings.subsample, sample_key, rounding_key)
        penalties = penalties_in(units, self._settings)
        tree = self._grower.grow(units, penalties, random_key("columns", self._seed, round_number, output))
        return FittedTree(tree, units, penalties)

    def term(self, fitted: FittedTree, output: int) -> Term:
        """The tree in the model's terms: the caller's columns, and thresholds in place of bins."""
        (nodes, right_sets), units, binning = fitted.tree, fitted.units, self._rows.binning
        finished = np.zeros(len(nodes), forest.NODE)
        _translate(nodes, binning.columns, binning.edges, units.gradient_scale, units.hessian_scale, finished)
        if not right_sets.size:
            return Term(finished, _NO_SETS, output)
        columns = binning.columns[nodes["column"]]
        words = np.where(columns["categorical"] & (nodes["left"] > 0), words_for(columns["bins"]), 0)
        return Term(finished, right_sets[np.arange(right_sets.shape[1]) < words[:, None]], output)


@kernel
def _translate(
    nodes: Array, columns: Array, edges: Array, g_scale: float, h_scale: float, out: Array
) -> None:
    for index in range(len(nodes)):
        node, finished = nodes[index], out[index]
        finished.value, finished.weight = node.value, node.hessian / h_scale
        if node.left:
            column = columns[node.column]
            finished.left, finished.column, finished.missing_left = (
                node.left,
                column.source,
                node.missing_left,
            )
            finished.gain = node.gain / g_scale * h_scale / g_scale
            finished.threshold = 0.0 if column.categorical else edges[column.first_edge + node.bin - 1]
