"""A forest rearranged for prediction.

Prediction first turns each value into a small code, by a *probe*: for a number, its bin among up to
254 of its column's thresholds; for a category, its level. Each split then tests one probe's code.
"""

from typing import NamedTuple

import numpy as np

from stagewise.data.rulers import MOST_EDGES, lay_out_rulers
from stagewise.model.forest import Forest
from stagewise.runtime.jit import Array, kernel
from stagewise.runtime.vectors import LANES

TEST = np.dtype(
    [
        ("left", np.uint32),  # within the tree; 0 in a leaf
        ("codes", np.uint32),  # where its probe's codes start in a block
        ("set_start", np.int64),  # -1 for a number
        ("set_words", np.uint32),
        ("limit", np.uint8),  # a row goes right if its code, less `shift` and wrapping round, is above this
        ("shift", np.uint8),
        ("label", np.uint8),  # in a sweep, the label of the rows at this node...
        ("right_label", np.uint8),  # ...and of those that it sends right
    ],
    align=True,
)
# Rough cycles for one block of rows: a sweep's test of a number, a small set and a large one; a step of a walk.
_NUMBER_COST, _SMALL_SET_COST, _LARGE_SET_COST, _STEP_COST = 5, 50, 350, 1500


class Probes(NamedTuple):
    number_columns: Array  # rising
    rulers: Array
    ruler_starts: Array
    category_columns: Array  # rising
    first_probe: Array  # [column]: its first probe of either kind, counting categories after numbers; or -1


class Program(NamedTuple):
    tests: Array  # [node]
    values: Array  # [node]
    right_sets: Array
    tree_starts: Array
    tree_outputs: Array
    is_swept: Array  # [tree]: whether a full block is faster swept than walked
    sweep_tests: Array  # [node]: from each swept tree's start, its splits in order
    sweep_values: Array  # [node]: from each swept tree's start, its leaves' values by label


def compile_forest(forest: Forest, level_counts: Array) -> tuple[Probes, Program]:
    nodes, set_words = forest.nodes, forest.set_words(level_counts)
    is_set = set_words > 0
    is_number = (nodes["left"] > 0) & ~is_set
    tests = np.zeros(len(nodes), TEST)
    tests["left"], tests["set_words"] = nodes["left"], set_words
    tests["set_start"] = np.where(is_set, np.cumsum(set_words) - set_words, -1)

    number_columns, edge_lists, probe, rank = _number_probes(
        nodes["column"][is_number], nodes["threshold"][is_number]
    )
    tests["codes"][is_number] = probe * LANES
    tests["shift"][is_number] = ~nodes["missing_left"][is_number]
    tests["limit"][is_number] = 1 + rank - tests["shift"][is_number]
    category_columns, probe = np.unique(nodes["column"][is_set].astype(np.int64), return_inverse=True)
    tests["codes"][is_set] = probe * LANES
    first_probe = np.full(len(level_counts), -1, np.int32)
    probed, firsts = np.unique(np.concatenate([number_columns, category_columns]), return_index=True)
    first_probe[probed] = firsts

    starts, is_split = forest.tree_starts[:-1], nodes["left"] > 0
    sweep_cost = np.where(is_set, np.where(set_words > 1, _LARGE_SET_COST, _SMALL_SET_COST), _NUMBER_COST)
    is_swept = (np.diff(forest.tree_starts) < 2 * 256) & (
        np.add.reduceat(is_split * sweep_cost, starts) * nodes["weight"][starts]
        <= np.add.reduceat(is_split * nodes["weight"], starts) * _STEP_COST
    )
    program = Program(
        tests, nodes["value"].copy(), forest.right_sets.copy(), forest.tree_starts.copy(), forest.tree_outputs.copy(),
        is_swept, np.zeros(len(nodes), TEST), np.zeros(len(nodes)),
    )  # fmt: skip
    _label_for_sweeps(program)
    return Probes(number_columns, *lay_out_rulers(edge_lists), category_columns, first_probe), program


def _number_probes(columns: Array, thresholds: Array) -> tuple[Array, list[Array], Array, Array]:
    """Each probe's column and edges; each split's probe, and its threshold's rank there."""
    distinct, which = np.unique(
        np.stack([columns, thresholds], axis=1).view(np.complex128)[:, 0], return_inverse=True
    )
    rank = (np.arange(len(distinct)) - distinct.real.searchsorted(distinct.real)) % MOST_EDGES
    firsts = np.flatnonzero(rank == 0)
    edge_lists = np.split(distinct.imag, firsts)[1:]
    return distinct.real[firsts].astype(np.int64), edge_lists, np.cumsum(rank == 0)[which] - 1, rank[which]


@kernel
def _label_for_sweeps(program: Program) -> None:
    """A left child keeps its parent's label and a right child gets a new one, so labels number the leaves."""
    tests = program.tests
    for tree in range(len(program.is_swept)):
        start, splits = program.tree_starts[tree], 0
        for node in range(start, program.tree_starts[tree + 1] if program.is_swept[tree] else start):
            test = tests[node]
            if test.left == 0:
                program.sweep_values[start + test.label] = program.values[node]
                continue
            test.right_label = splits + 1
            tests[start + test.left].label, tests[start + test.left + 1].label = test.label, test.right_label
            program.sweep_tests[start + splits] = test
            splits += 1
