"""A forest whose splits compare small integers, and the quantizer that turns rows into those integers.

A numeric value becomes its bin among the thresholds that the forest has for its column. A bin is one byte, so
a column with over 254 thresholds becomes several features here. A category becomes its position plus 1.
Either way, 0 is for a missing value.
"""

from typing import NamedTuple

import numpy as np

from stagewise.data.matrix import Matrix, value_at
from stagewise.data.thresholds import MAX_EDGES, BinThresholds, bin_column, bin_of, lay_out_thresholds
from stagewise.model.forest import Forest
from stagewise.runtime.jit import Array, inline, span
from stagewise.runtime.vectors import LANES

BINNED_NODE = np.dtype(
    [
        ("set_start", np.int64),  # in `right_sets`; -1 for a numeric split
        ("left", np.uint32),  # within the tree; a leaf leads to itself
        ("offset", np.uint32),  # where its feature's bins or categories start in a block
        ("min_right", np.uint16),  # a row goes right if its bin less `shift` is at least this
        ("shift", np.uint8),  # 1 wraps bin 0 round to 255, which sends missing values right
        ("is_small_set", np.bool_),  # it fits in one word
    ],
    align=True,
)
_ROWS_PER_PASS = 64  # so few that their cache lines last from one column to the next


class FeatureQuantizer(NamedTuple):
    numeric_columns: Array  # rising
    thresholds: BinThresholds
    category_columns: Array  # rising
    first_feature: Array  # [column]: its first feature, counting the numeric ones first; or -1
    absent: float  # the value of an entry that a sparse matrix does not store


class BinnedTrees(NamedTuple):
    nodes: Array  # [node]
    values: Array  # [node]; in a tree for every output, an index into `vectors`
    vectors: Array
    right_sets: Array
    starts: Array
    outputs: Array


def lay_out_trees(
    forest: Forest, category_counts: Array, absent: float = 0.0
) -> tuple[FeatureQuantizer, BinnedTrees]:
    nodes = forest.nodes
    set_words = forest.set_words(category_counts)
    is_set = set_words > 0
    is_numeric = forest.is_split & ~is_set
    binned = np.zeros(len(nodes), BINNED_NODE)
    binned["left"] = np.where(forest.is_split, nodes["left"], forest.node_numbers())
    binned["min_right"] = np.where(is_set, 1, 256)
    binned["set_start"] = forest.set_starts(category_counts)
    binned["is_small_set"] = set_words == 1

    numeric_columns, edge_lists, feature, rank = _numeric_features(nodes[is_numeric])
    binned["offset"][is_numeric] = feature * LANES
    binned["shift"][is_numeric] = ~nodes["missing_left"][is_numeric]
    binned["min_right"][is_numeric] = 2 + rank - binned["shift"][is_numeric]
    category_columns, feature = np.unique(nodes["column"][is_set].astype(np.int64), return_inverse=True)
    binned["offset"][is_set] = feature * LANES
    first_feature = np.full(len(category_counts), -1, np.int32)
    columns, firsts = np.unique(np.concatenate([numeric_columns, category_columns]), return_index=True)
    first_feature[columns] = firsts

    thresholds = lay_out_thresholds(edge_lists)
    quantizer = FeatureQuantizer(numeric_columns, thresholds, category_columns, first_feature, absent)
    # An unpickled forest may be read-only, and Numba would compile again for that.
    arrays = (forest.vectors, forest.right_sets, forest.tree_starts, forest.tree_outputs)
    return quantizer, BinnedTrees(binned, forest.leaf_numbers(), *map(np.copy, arrays))


def _numeric_features(splits: Array) -> tuple[Array, list[Array], Array, Array]:
    """Each feature's column and thresholds; each split's feature, and its threshold's rank there."""
    pairs = np.stack([splits["column"], splits["threshold"]], axis=1).view(np.complex128)[:, 0]
    distinct, inverse = np.unique(pairs, return_inverse=True)
    rank = (np.arange(len(distinct)) - distinct.real.searchsorted(distinct.real)) % MAX_EDGES
    firsts = np.flatnonzero(rank == 0)
    edge_lists = np.split(distinct.imag, firsts)[1:]
    features = np.cumsum(rank == 0) - 1
    return distinct.real[firsts].astype(np.int64), edge_lists, features[inverse], rank[inverse]


@inline
def category_code(value: float) -> int:
    return int(value) + 1 if value == value else 0


@inline
def quantize_block(
    matrix: Matrix, first: int, rows: int, quantizer: FeatureQuantizer, bins: Array, categories: Array
) -> None:
    """Fill `bins` and `categories`, each [feature, row] and flat, for some rows from `first` on."""
    if len(matrix.row_starts):
        _quantize_sparse(matrix, first, rows, quantizer, bins, categories)
        return
    for part in range(0, rows, _ROWS_PER_PASS):
        for feature in range(len(quantizer.numeric_columns)):
            column = quantizer.numeric_columns[feature]
            out = bins[feature * LANES + part : feature * LANES + min(rows, part + _ROWS_PER_PASS)]
            bin_column(matrix, column, first + part, quantizer.thresholds, feature, out)
    for feature in range(len(quantizer.category_columns)):
        start = quantizer.category_columns[feature] * matrix.column_step
        for row in range(rows):
            value = value_at(matrix.float32s, matrix.float64s, start + (first + row) * matrix.row_step)
            categories[feature * LANES + row] = category_code(value)


@inline
def _quantize_entries(
    matrix: Matrix,
    values: Array,
    thresholds: Array,
    first: int,
    rows: int,
    quantizer: FeatureQuantizer,
    bins: Array,
    categories: Array,
) -> None:
    n_numeric = len(quantizer.numeric_columns)
    starts = quantizer.thresholds.starts
    for row in range(rows):
        for entry in span(matrix.row_starts[first + row], matrix.row_starts[first + row + 1]):
            column = matrix.columns[entry]
            value = values[entry]
            feature = np.int64(quantizer.first_feature[np.uint64(column)])
            if feature >= n_numeric:
                categories[(feature - n_numeric) * LANES + row] = category_code(value)
            while 0 <= feature < n_numeric and quantizer.numeric_columns[feature] == column:
                bins[np.uint64(feature * LANES + row)] = bin_of(thresholds, starts[feature], value)
                feature += 1


@inline
def _quantize_sparse(
    matrix: Matrix, first: int, rows: int, quantizer: FeatureQuantizer, bins: Array, categories: Array
) -> None:
    thresholds = quantizer.thresholds
    for feature in range(len(quantizer.numeric_columns)):
        absent_bin = bin_of(thresholds.float64s, thresholds.starts[feature], quantizer.absent)
        for position in span(feature * LANES, feature * LANES + rows):
            bins[position] = absent_bin
    for position in span(0, len(categories)):
        categories[position] = category_code(quantizer.absent)
    if len(matrix.float32s):
        _quantize_entries(
            matrix, matrix.float32s, thresholds.float32s, first, rows, quantizer, bins, categories
        )
    else:
        _quantize_entries(
            matrix, matrix.float64s, thresholds.float64s, first, rows, quantizer, bins, categories
        )
