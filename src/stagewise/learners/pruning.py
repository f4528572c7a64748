"""Least-squares trees under minimal cost-complexity pruning (Breiman et al., 1984, chapter 3)."""

import numpy as np

from stagewise.backends.base import Gradients
from stagewise.backends.cpu import in_memory
from stagewise.dataset import Dataset
from stagewise.learners.tree import FittedTree, TreeLearner
from stagewise.tree.nodes import Tree
from stagewise.tree.params import TreeParams


class PrunedTreeLearner(TreeLearner):
    """Keeps the subtree with the least mean squared error plus `leaf_cost` for each leaf."""

    def __init__(self, dataset: Dataset, params: TreeParams, leaf_cost: float) -> None:
        super().__init__(dataset, params, "least_squares")
        self._leaf_cost = leaf_cost

    def fit(self, gradients: Gradients) -> FittedTree:
        fitted = super().fit(gradients)
        units = fitted.quantization
        cost = self._leaf_cost * units.sum_hessian * (units.gradient_scale / units.hessian_scale) ** 2
        fitted.tree = _pruned(fitted.tree, cost)
        in_memory(gradients.state).forget_partition()
        return fitted


def _pruned(tree: Tree, split_cost: float) -> Tree:
    """Children come after their parents, so one pass goes up the tree and one down."""
    nodes = tree.nodes.copy()
    lefts = nodes["left"]
    net_gains = np.zeros(len(nodes))
    for index in np.flatnonzero(lefts)[::-1]:
        below = net_gains[lefts[index]] + net_gains[lefts[index] + 1]
        net_gains[index] = max(0.0, nodes["gain"][index] - split_cost + below)
    lefts[net_gains == 0] = 0

    is_kept = np.ones(len(nodes), bool)
    for index, parent in enumerate(nodes["parent"][1:], 1):
        is_kept[index] = is_kept[parent] and lefts[parent] > 0
    new_indices = np.cumsum(is_kept) - 1
    nodes["left"] = new_indices[lefts]
    nodes["parent"] = new_indices[nodes["parent"]]
    return Tree(nodes[is_kept], tree.right_sets[is_kept])
