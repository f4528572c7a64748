"""A forest as TreeEnsemble operators."""

import functools

import numpy as np

from stagewise.export.graph import ML, Graph
from stagewise.model.forest import EVERY_OUTPUT, Forest
from stagewise.runtime.jit import Array

GAP_CODE = 1  # in a categorical column, where level i is GAP_CODE + 1 + i
_AT_MOST, _MEMBER = 0, 6  # the operator's numbers for its tests
_VECTORS_AT_ONCE = 32  # trees, whose vectors are all in memory for each row


class Ensemble:
    def __init__(self, op: Graph, forest: Forest, level_counts: Array, table: str, places: Array) -> None:
        """`places` says where in the `table` each of the forest's columns is."""
        self._op, self._forest, self._table, self._places = op, forest, table, places
        self._leaf_numbers = forest.leaf_numbers()
        # The members go to the true branch, so list whichever side has fewer.
        self._members_right, self._members = np.zeros(len(forest.nodes), bool), {}
        self._is_set = forest.set_words(level_counts) > 0
        for node, goes_right in forest.goes_right(level_counts):
            rights = np.count_nonzero(goes_right)
            self._members_right[node] = side = rights == len(goes_right) or 0 < 2 * rights < len(goes_right)
            self._members[node] = np.append(np.flatnonzero(goes_right == side) + GAP_CODE, np.nan)

    def sums(self, outputs: int) -> str:
        """[row, output]."""
        op, owners, parts = self._op, self._forest.tree_outputs, []
        if len(plain := np.flatnonzero(owners != EVERY_OUTPUT)):
            parts.append(self._leaves(plain, owners[plain], outputs))
        # A leaf of the operator holds one number, so these trees give the places of their vectors.
        with_vectors = np.flatnonzero(owners == EVERY_OUTPUT)
        vectors = op.constant(self._forest.vectors.reshape(-1, outputs)) if len(with_vectors) else ""
        for first in range(0, len(with_vectors), _VECTORS_AT_ONCE):
            places = op.cast(self.each(with_vectors[first : first + _VECTORS_AT_ONCE]), np.int64)
            parts.append(op("ReduceSum", op("Gather", vectors, places), [1], keepdims=0))
        return functools.reduce(functools.partial(op, "Add"), parts)

    def each(self, trees: Array) -> str:
        """[row, tree]."""
        return self._leaves(trees, np.arange(len(trees)), len(trees))

    def _leaves(self, trees: Array, targets: Array, width: int) -> str:
        """[row, target]: the sums of some trees' leaves. The operator numbers splits and leaves apart."""
        starts = self._forest.tree_starts
        sizes = starts[trees + 1] - starts[trees]
        roots = np.cumsum(sizes) - sizes
        chosen = np.arange(sizes.sum()) + np.repeat(starts[trees] - roots, sizes)
        nodes = self._forest.nodes[chosen]
        is_leaf = nodes["left"] == 0
        is_test = ~is_leaf | np.repeat(sizes == 1, sizes)  # a lone leaf is both branches of a test
        tests, is_split, swapped = nodes[is_test], ~is_leaf[is_test], self._members_right[chosen[is_test]]
        left = np.repeat(roots, sizes)[is_test] + tests["left"]
        yes, no = left + swapped, left + (is_split & ~swapped)
        test_numbers = np.cumsum(is_test) - 1
        numbers, is_set = np.where(is_leaf, np.cumsum(is_leaf) - 1, test_numbers), self._is_set[chosen]
        members = [self._members[node] for node in chosen[is_set].tolist()]
        lists = {
            "tree_roots": test_numbers[roots],
            "nodes_featureids": self._places[tests["column"]] * is_split,
            "nodes_missing_value_tracks_true": tests["missing_left"] & ~is_set[is_test],
            "nodes_truenodeids": numbers[yes],
            "nodes_trueleafs": is_leaf[yes],
            "nodes_falsenodeids": numbers[no],
            "nodes_falseleafs": is_leaf[no],
            "leaf_targetids": np.repeat(targets, sizes)[is_leaf],
        }
        return self._op(
            "TreeEnsemble",
            self._table,
            domain=ML,
            n_targets=width,
            nodes_modes=np.where(is_set[is_test], _MEMBER, _AT_MOST).astype(np.uint8),
            nodes_splits=tests["threshold"],
            membership_values=np.concatenate(members) if members else None,
            leaf_weights=self._leaf_numbers[chosen[is_leaf]],
            **{name: values.astype(int).tolist() for name, values in lists.items()},
        )
