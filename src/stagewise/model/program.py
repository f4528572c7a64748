"""A forest rearranged for prediction.

Prediction first turns each value into a small code, by a *probe*: for a number, its bin among up to
254 of its column's thresholds; for a category, its level. Each split then tests one probe's code.
"""

from typing import NamedTuple

import numpy as np

from stagewise.data.rulers import MOST_EDGES, Rulers, lay_out_rulers
from stagewise.model.forest import Forest
from stagewise.runtime.jit import Array, kernel
from stagewise.runtime.vectors import LANES

TEST = np.dtype(
    [
        ("set_start", np.int64),  # -1 for a number
        ("left", np.uint32),  # within the tree; a leaf leads to itself
        ("codes", np.uint32),  # where its probe's codes start in a block
        ("least", np.uint16),  # a row goes right if its code less `shift`, wrapping round, is at least this
        ("shift", np.uint8),
        ("is_small_set", np.bool_),
        ("label", np.uint8),  # in a sweep, the label of the rows at this node...
        ("right_label", np.uint8),  # ...and of those that it sends right
        ("is_reached", np.bool_),  # by the sweep
    ],
    align=True,
)
_MOST_SWEPT = 255  # labels are bytes
# Rough cycles for a block of rows: sweeping a number, a small set and a large one; one step of a walk.
_NUMBER_COST, _SMALL_SET_COST, _LARGE_SET_COST, _STEP_COST = 8, 50, 400, 1200


class Probes(NamedTuple):
    number_columns: Array  # rising
    rulers: Rulers
    category_columns: Array  # rising
    first_probe: Array  # [column]: its first probe of either kind, counting categories after numbers; or -1


class Program(NamedTuple):
    tests: Array  # [node]
    values: Array  # [node]
    right_sets: Array
    tree_starts: Array
    tree_outputs: Array
    swept_splits: Array  # [tree]
    # From each tree's start: the splits to sweep; by label, the nodes where they end, and their values.
    sweep_tests: Array
    sweep_nodes: Array
    sweep_values: Array

    def walked_nodes(self) -> int:
        sizes = np.diff(self.tree_starts)
        return int(sizes[2 * self.swept_splits + 1 < sizes].sum())


def compile_forest(forest: Forest, level_counts: Array) -> tuple[Probes, Program]:
    nodes, set_words, sizes = forest.nodes, forest.set_words(level_counts), np.diff(forest.tree_starts)
    is_split, is_set = nodes["left"] > 0, set_words > 0
    is_number = is_split & ~is_set
    tests = np.zeros(len(nodes), TEST)
    own_place = np.arange(len(nodes)) - np.repeat(forest.tree_starts[:-1], sizes)
    tests["left"], tests["least"] = np.where(is_split, nodes["left"], own_place), 256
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

    borrowed = (nodes["value"], forest.right_sets, forest.tree_starts, forest.tree_outputs)
    program = Program(
        tests,
        *(array.copy() for array in borrowed),  # an unpickled forest may be read-only
        swept_splits=np.zeros(len(sizes), np.int64),
        sweep_tests=np.zeros(len(nodes), TEST),
        sweep_nodes=np.zeros(len(nodes), np.uint32),
        sweep_values=np.zeros(len(nodes)),
    )  # type: ignore[misc]
    _plan_sweeps(program, _worth_sweeping(forest, set_words))
    return Probes(number_columns, lay_out_rulers(edge_lists), category_columns, first_probe), program


def _number_probes(splits: Array) -> tuple[Array, list[Array], Array, Array]:
    """Each probe's column and edges; each split's probe, and its threshold's rank there."""
    pairs = np.stack([splits["column"], splits["threshold"]], axis=1).view(np.complex128)[:, 0]
    distinct, which = np.unique(pairs, return_inverse=True)
    rank = (np.arange(len(distinct)) - distinct.real.searchsorted(distinct.real)) % MOST_EDGES
    firsts = np.flatnonzero(rank == 0)
    edge_lists = np.split(distinct.imag, firsts)[1:]
    return distinct.real[firsts].astype(np.int64), edge_lists, np.cumsum(rank == 0)[which] - 1, rank[which]


def _worth_sweeping(forest: Forest, set_words: Array) -> Array:
    """A split is swept if enough rows reach it, or if that is a cheap way to avoid walking at all."""
    starts, sizes, weights = forest.tree_starts[:-1], np.diff(forest.tree_starts), forest.nodes["weight"]
    is_split = forest.nodes["left"] > 0
    cost = np.select([set_words > 1, set_words == 1], [_LARGE_SET_COST, _SMALL_SET_COST], _NUMBER_COST)
    waste = is_split * np.maximum(0, cost - _STEP_COST * weights / np.repeat(weights[starts] + 1e-300, sizes))
    is_whole = (sizes // 2 <= _MOST_SWEPT) & (np.add.reduceat(waste, starts) < 2 * _STEP_COST)
    return is_split & (np.repeat(is_whole, sizes) | (waste == 0))


@kernel
def _plan_sweeps(program: Program, is_worthwhile: Array) -> None:
    """A left child keeps its parent's label and a right child gets a new one."""
    tests = program.tests
    for tree in range(len(program.swept_splits)):
        start, splits = program.tree_starts[tree], 0
        tests[start].is_reached = True
        for node in range(start, program.tree_starts[tree + 1]):
            test = tests[node]
            if test.is_reached and is_worthwhile[node] and splits < _MOST_SWEPT:
                left, right = tests[start + test.left], tests[start + test.left + 1]
                left.is_reached = right.is_reached = True
                left.label = test.label
                right.label = test.right_label = splits + 1
                program.sweep_tests[start + splits] = test
                splits += 1
            elif test.is_reached:
                program.sweep_nodes[start + test.label] = node - start
                program.sweep_values[start + test.label] = program.values[node]
        program.swept_splits[tree] = splits
