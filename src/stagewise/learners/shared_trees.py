"""One tree for all the classes, with a vector in each leaf.

The tree is grown on a random mixture of the classes' gradients, a new one each round, so a round costs
one tree however many classes there are. Each leaf then takes Newton's step for every class.
"""

import dataclasses

import numpy as np

from stagewise.learners.base import RowSampler, random_key
from stagewise.learners.trees import FittedTree, TreeLearner, tree_term
from stagewise.model.forest import EVERY_OUTPUT, Forest, Term
from stagewise.runtime.hashing import row_lots
from stagewise.runtime.jit import Array
from stagewise.tree.nodes import level_order
from stagewise.tree.rows import Rows
from stagewise.tree.settings import TreeSettings

_LONGEST_STEP = 8.0


@dataclasses.dataclass
class SharedTree:
    grown: FittedTree
    vectors: Array  # [node, output]

    def scale(self, factor: float) -> None:
        self.vectors *= factor

    def add_to(self, rows: Rows) -> None:
        rows.add_vectors(self.grown.tree, self.vectors)

    def terms(self) -> list[Term]:
        tree, order = self.grown.tree, level_order(self.grown.tree.nodes)
        term = tree_term(tree, self.grown.units, self.grown.rows.binning, EVERY_OUTPUT)
        term.nodes["value"] = 0
        return [term._replace(vectors=self.vectors[order[term.nodes["left"] == 0]].ravel())]


class SharedTreeLearner:
    assemble = Forest.of

    def __init__(self, sampler: RowSampler, settings: TreeSettings, outputs: int) -> None:
        self._sampler, self._settings, self._outputs = sampler, settings, outputs
        self._trees = TreeLearner(sampler, settings)

    def fit(self, round_number: int, output: int) -> SharedTree:
        rows, settings = self._sampler.rows, self._settings
        mixture = row_lots(random_key("mixture", self._sampler.seed, round_number), self._outputs)
        mixture -= mixture.mean()
        rows.mix_outputs(mixture / np.sqrt(np.square(mixture).mean()))
        grown = self._trees.fit(round_number, self._outputs)
        gradients, hessians = rows.leaf_sums(grown.tree)
        shrunk = np.sign(gradients) * np.maximum(np.abs(gradients) - settings.reg_alpha, 0)
        steps = -shrunk / np.maximum(hessians + settings.reg_lambda, 1e-12)
        return SharedTree(grown, np.clip(steps, -_LONGEST_STEP, _LONGEST_STEP))
