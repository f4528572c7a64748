"""The grower in plain NumPy, to read first. The tests hold `grower.py` to the same trees.

It leaves out categorical splits, sampling, constraints and symmetric trees, and all that is there for speed.
"""

import dataclasses

import numpy as np

from stagewise.runtime.jit import Array
from stagewise.tree.params import TreeParams


@dataclasses.dataclass
class ReferenceNode:
    rows: Array
    depth: int
    value: float
    gain: float = 0.0  # of its best split
    feature: int = 0
    bin: int = 0  # bins from 1 to this one go left; bin 0 is for missing values
    missing_left: bool = False
    children: tuple["ReferenceNode", ...] = ()


def grow_reference_tree(bins: Array, gradients: Array, hessians: Array, params: TreeParams) -> ReferenceNode:
    """`bins` is [row, feature]. Returns the root."""

    def new_leaf(rows: Array, depth: int) -> ReferenceNode:
        value = -_shrunk(gradients[rows].sum(), params) / (hessians[rows].sum() + params.reg_lambda)
        leaf = ReferenceNode(rows, depth, value)
        if depth != params.max_depth:
            for feature in range(bins.shape[1]):
                _try_feature(
                    leaf,
                    feature,
                    build_histogram(bins[rows, feature], gradients[rows], hessians[rows]),
                    params,
                )
        return leaf

    def priority(leaf: ReferenceNode) -> tuple[int, float]:
        return (0 if params.growth == "leafwise" else -leaf.depth, leaf.gain)

    root = new_leaf(np.arange(len(bins)), 0)
    leaves = [root]
    while len(leaves) != params.max_leaves:
        splittable = [leaf for leaf in leaves if leaf.gain > 0]
        if not splittable:
            break
        node = max(splittable, key=priority)
        node_bins = bins[node.rows, node.feature]
        goes_left = np.where(node_bins == 0, node.missing_left, node_bins <= node.bin)
        node.children = tuple(new_leaf(node.rows[side], node.depth + 1) for side in (goes_left, ~goes_left))
        leaves = [*(leaf for leaf in leaves if leaf is not node), *node.children]
    return root


def build_histogram(bins: Array, gradients: Array, hessians: Array) -> Array:
    """[bin, gradient or Hessian], for one feature."""
    return np.column_stack([np.bincount(bins, gradients), np.bincount(bins, hessians)])


def _try_feature(leaf: ReferenceNode, feature: int, histogram: Array, params: TreeParams) -> None:
    """Give the leaf this feature's best split, if that beats the one that it has."""
    total = histogram.sum(axis=0)
    for missing_left in (False, True):
        for bin in range(1, len(histogram)):
            left = histogram[0 if missing_left else 1 : bin + 1].sum(axis=0)
            right = total - left
            if min(left[1], right[1]) < max(params.min_child_weight, 1e-9):
                continue
            gain = _score(left, params) + _score(right, params) - _score(total, params)
            if gain > max(leaf.gain, params.gamma) + 1e-9:
                leaf.gain = gain
                leaf.feature = feature
                leaf.bin = bin
                leaf.missing_left = missing_left


def _score(sums: Array, params: TreeParams) -> float:
    sum_gradient, sum_hessian = sums
    return _shrunk(sum_gradient, params) ** 2 / (sum_hessian + params.reg_lambda)


def _shrunk(sum_gradient: float, params: TreeParams) -> float:
    return float(np.sign(sum_gradient) * max(abs(sum_gradient) - params.reg_alpha, 0))
