"""A forest as explanations see it: each node knows the path that leads to it."""

from typing import NamedTuple

import numpy as np

from stagewise.model.fast.layout import category_code
from stagewise.model.forest import EVERY_OUTPUT, Forest
from stagewise.runtime.bitsets import contains
from stagewise.runtime.jit import Array, Record, inline, kernel

BLOCK = 128  # rows that go down a tree together
STEP = np.dtype(
    [
        ("threshold", np.float64),
        ("value", np.float64),  # in a tree for every output, an index into `vectors`
        ("cover", np.float64),
        ("share", np.float64),  # of its parent's cover
        ("probability", np.float64),  # the product of the shares on its path
        ("earlier_share", np.float64),  # the product of those above it that split its parent's feature
        ("set_start", np.int64),  # -1 for a numeric split
        ("left", np.int32),
        ("parent", np.int32),
        ("column", np.int32),  # an index into `columns`
        ("depth", np.int32),
        ("earlier_depth", np.int32),  # where the last of those splits leads to, or 0
        ("distinct", np.int32),  # how many features its path splits
        ("missing_left", np.bool_),
    ],
    align=True,
)


class Paths(NamedTuple):
    steps: Array  # [node]
    right_sets: Array
    vectors: Array
    tree_starts: Array
    tree_outputs: Array
    columns: Array  # rising: those that the splits read, and any others that were asked for


def trace_paths(forest: Forest, category_counts: Array, also: int = 0) -> Paths:
    """The first `also` features are in `columns` whether or not a split reads them."""
    nodes = forest.nodes
    columns = np.union1d(nodes["column"], np.arange(also)).astype(np.int64)
    steps = np.zeros(len(nodes), STEP)
    for name in ("threshold", "left", "missing_left"):
        steps[name] = nodes[name]
    steps["value"] = forest.leaf_numbers()
    steps["column"] = columns.searchsorted(nodes["column"])
    steps["cover"] = np.clip(np.nan_to_num(nodes["weight"]), 0, 1e300)
    steps["set_start"] = forest.set_starts(category_counts)
    arrays = (forest.right_sets, forest.vectors, forest.tree_starts, forest.tree_outputs)
    right_sets, vectors, starts, outputs = map(np.copy, arrays)  # they may be read-only
    _link_steps(steps, starts)
    return Paths(steps, right_sets, vectors, starts, outputs, columns)


@kernel
def _link_steps(every_step: Array, tree_starts: Array) -> None:
    for tree in range(len(tree_starts) - 1):
        steps = every_step[tree_starts[tree] : tree_starts[tree + 1]]
        steps[0].share = steps[0].probability = 1.0
        for node in range(len(steps)):
            split = steps[node]
            above = node
            if not split.left:
                continue
            while above and steps[steps[above].parent].column != split.column:
                above = steps[above].parent
            cover = steps[split.left].cover + steps[split.left + 1].cover
            for side in range(2):
                child = steps[split.left + side]
                child.parent = node
                child.depth = split.depth + 1
                child.earlier_depth = steps[above].depth
                child.share = child.cover / cover if cover else 0.5  # oblivious trees split empty nodes too
                child.probability = split.probability * child.share
                child.distinct = split.distinct + (above == 0)
                child.earlier_share = steps[above].earlier_share * steps[above].share if above else 1.0


def mean_scores(paths: Paths, outputs: int) -> Array:
    """What the trees add to each output when nothing is known of a row."""
    is_leaf = paths.steps["left"] == 0
    tree_outputs = np.repeat(paths.tree_outputs, np.diff(paths.tree_starts))[is_leaf]
    probability = paths.steps["probability"][is_leaf]
    values = paths.steps["value"][is_leaf]
    is_scalar = tree_outputs != EVERY_OUTPUT
    shared = (probability[~is_scalar, None] * paths.vectors.reshape(-1, outputs)).sum(axis=0)
    return np.bincount(tree_outputs[is_scalar], (probability * values)[is_scalar], outputs) + shared


def in_blocks(table: Array) -> Array:
    """As [block, column, row]. Zeros, which are also a category, fill the last block."""
    rows, columns = table.shape
    size = min(BLOCK, rows)
    padded = np.zeros((rows + -rows % size, columns))
    padded[:rows] = table
    return padded.reshape(-1, size, columns).transpose(0, 2, 1).copy()


@inline
def number_goes_right(value: float, threshold: float, missing_left: bool) -> bool:
    return (value > threshold) | ((value != value) & (not missing_left))


@inline
def goes_right(split: Record, right_sets: Array, value: float) -> bool:
    if split.set_start < 0:
        return number_goes_right(value, split.threshold, split.missing_left)
    return contains(right_sets, split.set_start, category_code(value)) != 0
