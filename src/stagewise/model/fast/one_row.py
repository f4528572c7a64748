"""Prediction for one row, where the cost of a call matters as much as the trees.

Every split, numeric or categorical, reads one bit of a bitset, at the row's *code*: its bin or category. The
numeric splits' sets are all windows on one run of zeros followed by ones. So a step has no branch, and the
trees take their steps in turn, which lets their loads overlap.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from stagewise.data.thresholds import bin_of
from stagewise.model.fast.layout import category_code, lay_out_trees
from stagewise.model.forest import Forest
from stagewise.model.votes import weighted_median
from stagewise.runtime.jit import Array, inline, kernel, span, unchecked
from stagewise.runtime.vectors import LANES

_BITSET_NODE = np.dtype(
    [
        ("set_start", np.uint64),  # in bits
        ("left", np.uint32),  # among all trees' nodes; a leaf leads to itself
        ("code", np.uint32),  # which of the row's codes it tests
    ]
)
_BINS = 256
_ZEROS_THEN_ONES = np.repeat(np.array([0, 2**32 - 1], np.uint32), _BINS // 32)
_STEPS_PER_TURN = 3


class _BitsetForest(NamedTuple):
    numeric_columns: Array
    threshold_starts: Array
    thresholds: Array
    category_columns: Array
    nodes: Array
    sets: Array
    roots: Array
    outputs: Array
    values: Array
    vectors: Array
    base_score: Array


class RowPredictor:
    """Nothing in it changes after it is made, so any number of threads may use it at once."""

    def __init__(
        self, forest: Forest, category_counts: Array, base_score: Array, median_weights: Array | None
    ) -> None:
        self._base_score = base_score
        self._median_weights = median_weights
        if median_weights is not None:  # each tree is then an output of its own
            forest = dataclasses.replace(forest, tree_outputs=np.arange(len(forest)))
            base_score = np.zeros(len(forest))
        self._forest = bitsets = _lay_out_bitsets(forest, category_counts, base_score)
        self._shape = (1, len(base_score))
        n_codes = 1 + 2 * len(bitsets.numeric_columns) + len(bitsets.category_columns)
        self._scratch_size = 3 * len(forest) + n_codes
        self._score = unchecked(_score_row, bitsets, np.empty(0), np.empty(0, np.uint32), np.empty((0, 0)))

    def raw_scores(self, values: Array) -> Array:
        """[1, output], from contiguous doubles: an encoded row, and then its derived features."""
        sums = np.zeros(self._shape)
        self._score(self._forest, values, np.empty(self._scratch_size, np.uint32), sums)
        if self._median_weights is None:
            return sums
        return weighted_median(sums, self._median_weights) + self._base_score


def _lay_out_bitsets(forest: Forest, category_counts: Array, base_score: Array) -> _BitsetForest:
    """The codes are: 0, for leaves; each numeric feature's, unshifted and shifted; each categorical one's."""
    quantizer, trees = lay_out_trees(forest, category_counts)
    binned = trees.nodes
    roots = trees.starts[:-1]
    nodes = np.empty(len(binned), _BITSET_NODE)
    is_set = binned["set_start"] >= 0
    feature = binned["offset"] // LANES
    nodes["set_start"] = np.where(is_set, 2 * _BINS + 32 * binned["set_start"], _BINS - binned["min_right"])
    nodes["left"] = binned["left"] + forest.per_node(roots)
    code = 1 + np.where(is_set, 2 * len(quantizer.numeric_columns) + feature, 2 * feature + binned["shift"])
    nodes["code"] = np.where(forest.is_split, code, 0)
    return _BitsetForest(
        quantizer.numeric_columns,
        quantizer.thresholds.starts,
        quantizer.thresholds.float64s,
        quantizer.category_columns,
        nodes,
        np.concatenate([_ZEROS_THEN_ONES, trees.right_sets]),
        roots.astype(np.uint32),
        trees.outputs,
        trees.values,
        trees.vectors,
        np.array(base_score, float),
    )


@inline
def _quantize(forest: _BitsetForest, values: Array, codes: Array) -> None:
    codes[0] = 0
    n_numeric = len(forest.numeric_columns)
    for feature in range(n_numeric):
        value = values[np.uint64(forest.numeric_columns[feature])]
        code = bin_of(forest.thresholds, forest.threshold_starts[feature], value)
        codes[1 + 2 * feature] = code
        codes[2 + 2 * feature] = np.uint8(code - 1)
    for feature in range(len(forest.category_columns)):
        codes[1 + 2 * n_numeric + feature] = category_code(values[forest.category_columns[feature]])


@inline
def _walk(forest: _BitsetForest, codes: Array, leaves: Array, moving: Array, positions: Array) -> None:
    """`moving` lists the trees that are not yet at a leaf, and `positions` the nodes that those are at."""
    nodes = forest.nodes
    sets = forest.sets
    count = len(forest.roots)
    for tree in span(0, count):
        moving[tree] = tree
        positions[tree] = forest.roots[tree]
    while count:
        for _ in range(_STEPS_PER_TURN):
            for position in span(0, count):
                node = nodes[positions[position]]
                bit = node.set_start + codes[node.code]
                positions[position] = node.left + ((sets[bit >> np.uint64(5)] >> (bit & np.uint64(31))) & 1)
        remaining = 0
        for position in span(0, count):
            tree = moving[position]
            index = positions[position]
            leaves[tree] = index
            moving[np.uint64(remaining)] = tree
            positions[np.uint64(remaining)] = index
            remaining += nodes[index].left != index
        count = remaining


@inline
def _add_leaves(forest: _BitsetForest, leaves: Array, sums: Array) -> None:
    if len(sums) == 1 and len(forest.vectors) == 0:
        total = 0.0  # in a register, each addition waits half as long for the last
        for tree in span(0, len(leaves)):
            total += forest.values[leaves[tree]]
        sums[0] = total
        return
    for tree in span(0, len(leaves)):
        value = forest.values[leaves[tree]]
        output = forest.outputs[tree]
        if output >= 0:
            sums[np.uint64(output)] += value
        else:
            vector = forest.vectors[int(value) * len(sums) :]
            for index in span(0, len(sums)):
                sums[index] += vector[index]


@kernel
def _score_row(forest: _BitsetForest, values: Array, scratch: Array, out: Array) -> None:
    trees = len(forest.roots)
    sums = out[0]
    leaves = scratch[:trees]
    codes = scratch[3 * trees :]
    _quantize(forest, values, codes)
    _walk(forest, codes, leaves, scratch[trees:], scratch[2 * trees :])
    _add_leaves(forest, leaves, sums)
    for index in span(0, len(sums)):
        sums[index] += forest.base_score[index]
