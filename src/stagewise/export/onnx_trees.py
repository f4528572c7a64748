"""A forest as TreeEnsemble operators.

onnxruntime 1.22 copies a subtree for each member of a BRANCH_MEMBER set, so the cost of loading grows
exponentially with depth. The graph therefore has no such sets. It looks up each categorical split's
direction beforehand, and the trees test that as a number.
"""

import functools
from collections.abc import Iterator

import numpy as np

from stagewise.export.graph import ML, Graph
from stagewise.model.forest import EVERY_OUTPUT, Forest
from stagewise.runtime.jit import Array

_BRANCH_LEQ = 0
# Each operator's inputs and outputs are in memory for every row, so these limit their widths.
_VECTORS_AT_ONCE = 32
_SETS_AT_ONCE = 256


class Ensemble:
    def __init__(
        self, op: Graph, forest: Forest, category_counts: Array, table: str, positions: Array
    ) -> None:
        """`positions` says where in the `table` each of the forest's features is.

        In the table, a category is 0 if it is missing, and otherwise 1 more than its position.
        """
        self._op = op
        self._forest = forest
        self._table = table
        self._table_columns = positions
        self._leaf_numbers = forest.leaf_numbers()
        self._codes: dict[int, str] = {}

        # Splits that send the same categories right share one set.
        self._sets: list[tuple[int, Array]] = []  # the column, and whether each code goes right
        self._set_of_node = np.full(len(forest.nodes), -1)  # stays -1 for a leaf or a numeric split
        numbers: dict[tuple[int, bytes], int] = {}
        for node, goes_right in forest.goes_right(category_counts):
            column = int(forest.nodes["column"][node])
            key = column, np.packbits(goes_right).tobytes()
            if key not in numbers:
                numbers[key] = len(self._sets)
                self._sets.append((column, goes_right))
            self._set_of_node[node] = numbers[key]

    def sums(self, outputs: int) -> str:
        """[row, output]."""
        op = self._op
        tree_outputs = self._forest.tree_outputs
        plain = np.flatnonzero(tree_outputs != EVERY_OUTPUT)
        parts = [self._leaves(trees, tree_outputs[trees], outputs) for trees in self._batches(plain)]
        # A leaf of the operator holds one number, so these trees give the indices of their vectors.
        with_vectors = np.flatnonzero(tree_outputs == EVERY_OUTPUT)
        vectors = op.constant(self._forest.vectors.reshape(-1, outputs)) if len(with_vectors) else ""
        for first in range(0, len(with_vectors), _VECTORS_AT_ONCE):
            indices = op.cast(self.by_tree(with_vectors[first : first + _VECTORS_AT_ONCE]), np.int64)
            parts.append(op("ReduceSum", op("Gather", vectors, indices), [1], keepdims=0))
        return op.total(parts)

    def by_tree(self, trees: Array) -> str:
        """[row, tree]."""
        parts = [self._leaves(batch, np.arange(len(batch)), len(batch)) for batch in self._batches(trees)]
        return self._op.side_by_side(parts)

    def _batches(self, trees: Array) -> Iterator[Array]:
        """Runs of trees that have about `_SETS_AT_ONCE` sets between them."""
        starts = self._forest.tree_starts
        first = 0
        sets: set[int] = set()
        for stop, tree in enumerate(trees, 1):
            sets.update(self._set_of_node[starts[tree] : starts[tree + 1]].tolist())
            if len(sets) >= _SETS_AT_ONCE or stop == len(trees):
                yield trees[first:stop]
                first = stop
                sets.clear()

    def _leaves(self, trees: Array, targets: Array, width: int) -> str:
        """[row, target]: the sums of some trees' leaves."""
        node_ids, left, sizes = self._nodes_of(trees)
        roots = np.cumsum(sizes) - sizes
        splits, leaves = _in_operator_order(left, roots)
        numbers = np.empty(len(left), int)
        numbers[splits] = np.arange(len(splits))
        numbers[leaves] = np.arange(len(leaves))

        nodes = self._forest.nodes[node_ids[splits]]
        is_set = self._set_of_node[node_ids[splits]] >= 0
        table, features = self._features(node_ids[splits])
        true_child = left[splits]
        false_child = true_child + 1
        lists = {
            "tree_roots": numbers[roots],
            "nodes_featureids": features,
            "nodes_missing_value_tracks_true": nodes["missing_left"],
            "nodes_truenodeids": numbers[true_child],
            "nodes_trueleafs": left[true_child] == 0,
            "nodes_falsenodeids": numbers[false_child],
            "nodes_falseleafs": left[false_child] == 0,
            "leaf_targetids": np.repeat(targets, sizes)[leaves],
        }
        return self._op(
            "TreeEnsemble",
            table,
            domain=ML,
            n_targets=width,
            nodes_modes=np.full(len(splits), _BRANCH_LEQ, np.uint8),
            nodes_splits=np.where(is_set, 0.5, nodes["threshold"]),  # a set's direction is 0 or 1
            leaf_weights=self._leaf_numbers[node_ids[leaves]],
            **{name: values.astype(int).tolist() for name, values in lists.items()},
        )

    def _nodes_of(self, trees: Array) -> tuple[Array, Array, Array]:
        """The trees' nodes in the forest, the index among them of each left child or 0, and each tree's size.

        The operator's roots are splits, so a tree of one leaf becomes a split with that leaf on both sides.
        """
        starts = self._forest.tree_starts
        tree_sizes = starts[trees + 1] - starts[trees]
        is_lone_leaf = tree_sizes == 1
        sizes = np.where(is_lone_leaf, 3, tree_sizes)
        roots = np.cumsum(sizes) - sizes
        root_of_node = np.repeat(roots, sizes)
        within_tree = np.where(np.repeat(is_lone_leaf, sizes), 0, np.arange(sizes.sum()) - root_of_node)
        node_ids = np.repeat(starts[trees], sizes) + within_tree
        left = self._forest.nodes["left"][node_ids]
        left[roots[is_lone_leaf]] = 1
        return node_ids, np.where(left > 0, root_of_node + left, 0), sizes

    def _features(self, node_ids: Array) -> tuple[str, Array]:
        """A matrix that has what these splits test, and each split's column in it."""
        op = self._op
        nodes = self._forest.nodes[node_ids]
        sets = self._set_of_node[node_ids]
        features = np.where(nodes["left"] > 0, self._table_columns[nodes["column"]], 0)
        is_set = sets >= 0
        if not is_set.any():
            return self._table, features
        numeric_columns, features[~is_set] = np.unique(features[~is_set], return_inverse=True)
        distinct_sets, positions = np.unique(sets[is_set], return_inverse=True)
        directions, direction_columns = self._directions(distinct_sets)
        features[is_set] = len(numeric_columns) + direction_columns[positions]
        numeric = [op("Gather", self._table, numeric_columns, axis=1)] if len(numeric_columns) else []
        return op.side_by_side([*numeric, directions]), features

    def _directions(self, sets: Array) -> tuple[str, Array]:
        """A matrix with 1 where a set sends a row right and 0 elsewhere, and each set's column in it.

        The file keeps one bit for each set and category, eight sets to a byte.
        """
        op = self._op
        columns = np.array([self._sets[number][0] for number in sets])
        set_columns = np.empty(len(sets), int)
        parts = []
        width = 0
        for column in np.unique(columns).tolist():
            positions = np.flatnonzero(columns == column)
            goes_right = np.column_stack([self._sets[number][1] for number in sets[positions]])
            packed = np.packbits(goes_right, axis=1)
            parts.append(op("Gather", packed, self._codes_of(column)))
            set_columns[positions] = width + np.arange(len(positions))
            width += 8 * packed.shape[1]
        row_bytes = op.cast(op.side_by_side(parts), np.int32)
        return op("Flatten", op("Gather", self._bits_of_bytes, row_bytes)), set_columns

    def _codes_of(self, column: int) -> str:
        """An integer for each row."""
        if column not in self._codes:
            values = self._op("Gather", self._table, self._table_columns[column], axis=1)
            self._codes[column] = self._op.cast(values, np.int64)
        return self._codes[column]

    @functools.cached_property
    def _bits_of_bytes(self) -> str:
        """[byte, bit] doubles."""
        every_byte = np.arange(256, dtype=np.uint8)[:, None]
        return self._op.constant(np.unpackbits(every_byte, axis=1).astype(np.float64))


def _in_operator_order(left: Array, roots: Array) -> tuple[Array, Array]:
    """The splits and the leaves, each in the order that gives them their ids in the operator.

    onnxruntime before 1.24 takes a root for a leaf if its children's ids are equal, even where one is a
    split's id and the other a leaf's. So the roots come first among the splits, and a leaf that is the
    sibling of a split under a root comes first among the leaves. There is at most one such leaf in a tree,
    so its id is below the number of trees, and its sibling's is not.
    """
    is_leaf = left == 0
    children = left[roots, None] + np.arange(2)
    mixed_pairs = children[is_leaf[children].sum(axis=1) == 1]
    comes_first = np.zeros(len(left), bool)
    comes_first[roots] = True
    comes_first[mixed_pairs[is_leaf[mixed_pairs]]] = True
    order = np.argsort(~comes_first, kind="stable")
    return order[~is_leaf[order]], order[is_leaf[order]]
