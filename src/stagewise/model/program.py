"""A forest rearranged for prediction.

Prediction first turns each value into a small code, by a *probe*: for a number, its bin among up to
254 of its column's thresholds; for a category, its level. Each split then tests one probe's code.
"""

from typing import NamedTuple

import numpy as np

from stagewise.data.rulers import MOST_EDGES, Rulers, lay_out_rulers
from stagewise.model.forest import Forest
from stagewise.runtime.jit import Array
from stagewise.runtime.vectors import LANES

TEST = np.dtype(
    [
        ("set_start", np.int64),  # -1 for a number
        ("left", np.uint32),  # within the tree; a leaf leads to itself
        ("codes", np.uint32),  # where its probe's codes start in a block
        ("least", np.uint16),  # a row goes right if its code less `shift`, wrapping round, is at least this
        ("shift", np.uint8),
        ("is_small_set", np.bool_),
    ],
    align=True,
)


class Probes(NamedTuple):
    number_columns: Array  # rising
    rulers: Rulers
    category_columns: Array  # rising
    first_probe: Array  # [column]: its first probe of either kind, counting categories after numbers; or -1
    absent: float  # the value of an entry that a sparse matrix does not store


class Trees(NamedTuple):
    tests: Array  # [node]
    values: Array  # [node]; in a tree for every output, a place in `vectors`
    vectors: Array
    right_sets: Array
    starts: Array
    outputs: Array


def lay_out_trees(forest: Forest, level_counts: Array, absent: float = 0.0) -> tuple[Probes, Trees]:
    nodes, set_words, sizes = forest.nodes, forest.set_words(level_counts), np.diff(forest.tree_starts)
    is_split, is_set = nodes["left"] > 0, set_words > 0
    is_number = is_split & ~is_set
    tests = np.zeros(len(nodes), TEST)
    own_place = np.arange(len(nodes)) - np.repeat(forest.tree_starts[:-1], sizes)
    tests["left"], tests["least"] = np.where(is_split, nodes["left"], own_place), np.where(is_set, 1, 256)
    tests["set_start"] = np.where(is_set, np.cumsum(set_words) - set_words, -1)
    tests["is_small_set"] = set_words == 1

    number_columns, edge_lists, probe, rank = _number_probes(nodes[is_number])
    tests["codes"][is_number] = probe * LANES
    tests["shift"][is_number] = ~nodes["missing_left"][is_number]
    tests["least"][is_number] = 2 + rank - tests["shift"][is_number]
    category_columns, probe = np.unique(nodes["column"][is_set].astype(np.int64), return_inverse=True)
    tests["codes"][is_set] = probe * LANES
    first_probe = np.full(len(level_counts), -1, np.int32)
    probed, firsts = np.unique(np.concatenate([number_columns, category_columns]), return_index=True)
    first_probe[probed] = firsts

    borrowed = (
        forest.leaf_numbers(),
        forest.vectors,
        forest.right_sets,
        forest.tree_starts,
        forest.tree_outputs,
    )
    trees = Trees(tests, *(array.copy() for array in borrowed))  # an unpickled forest may be read-only
    return Probes(number_columns, lay_out_rulers(edge_lists), category_columns, first_probe, absent), trees


def _number_probes(splits: Array) -> tuple[Array, list[Array], Array, Array]:
    """Each probe's column and edges; each split's probe, and its threshold's rank there."""
    pairs = np.stack([splits["column"], splits["threshold"]], axis=1).view(np.complex128)[:, 0]
    distinct, which = np.unique(pairs, return_inverse=True)
    rank = (np.arange(len(distinct)) - distinct.real.searchsorted(distinct.real)) % MOST_EDGES
    firsts = np.flatnonzero(rank == 0)
    edge_lists = np.split(distinct.imag, firsts)[1:]
    return distinct.real[firsts].astype(np.int64), edge_lists, np.cumsum(rank == 0)[which] - 1, rank[which]
