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
        ("label", np.uint8),  # in a sweep, the label of the rows at this node
        ("step", np.uint8),  # on the last split of a batch: what rows that went right add to their labels
    ],
    align=True,
)
_MOST_SWEPT = 255  # labels are bytes
# Rough cycles for a block of rows: sweeping a number, a small set and a large one; one step of a walk.
_NUMBER_COST, _SMALL_SET_COST, _LARGE_SET_COST, _STEP_COST = 8, 100, 800, 2400


class Probes(NamedTuple):
    number_columns: Array  # rising
    rulers: Rulers
    category_columns: Array  # rising
    first_probe: Array  # [column]: its first probe of either kind, counting categories after numbers; or -1
    absent: float  # the value of an entry that a sparse matrix does not store


class Program(NamedTuple):
    tests: Array  # [node]
    values: Array  # [node]; in a tree for every output, a place in `vectors`
    vectors: Array
    right_sets: Array
    tree_starts: Array
    tree_outputs: Array
    swept_splits: Array  # [tree]
    sweep_tests: Array  # from each tree's start, the splits to sweep
    table_starts: Array  # [tree]
    table_nodes: Array  # by label, the node at which the sweep leaves a row
    table_values: Array  # and that node's value

    def walked_nodes(self) -> int:
        sizes = np.diff(self.tree_starts)
        return int(sizes[2 * self.swept_splits + 1 < sizes].sum())


def compile_forest(forest: Forest, level_counts: Array, absent: float = 0.0) -> tuple[Probes, Program]:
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
    program = Program(
        tests,
        *(array.copy() for array in borrowed),  # an unpickled forest may be read-only
        swept_splits=np.zeros(len(sizes), np.int64),
        sweep_tests=np.zeros(len(nodes), TEST),
        table_starts=np.zeros(len(sizes) + 1, np.int64),
        table_nodes=np.zeros(256 * len(sizes), np.uint32),
        table_values=np.zeros(256 * len(sizes)),
    )  # type: ignore[misc]
    queue = np.empty(2 * _MOST_SWEPT + 1, np.int64)
    _plan_sweeps(program, _worth_sweeping(forest, set_words), queue, np.empty(256, np.bool_))
    return Probes(number_columns, lay_out_rulers(edge_lists), category_columns, first_probe, absent), program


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
def _plan_sweeps(program: Program, is_worthwhile: Array, queue: Array, is_taken: Array) -> None:
    """Go through each tree level by level, labelling its nodes.

    A left child keeps its parent's label. The splits of a batch share one step from their labels to
    their right children's, which takes a whole level past the labels in use for as long as bytes allow.
    """
    for tree in range(len(program.swept_splits)):
        start, table = program.tree_starts[tree], program.table_starts[tree]
        tests, swept = program.tests[start:], program.sweep_tests[start:]
        for label in range(len(is_taken)):
            is_taken[label] = label == 0
        queue[0] = position = splits = step = highest = level_stop = 0
        while position <= 2 * splits:
            if position == level_stop:
                level_stop, lowest, level_splits = 2 * splits + 1, 255, 0
                for waiting in range(position, level_stop):
                    if is_worthwhile[start + queue[waiting]]:
                        lowest = min(lowest, tests[queue[waiting]].label)
                step = highest + 1 - lowest
            node, position = queue[position], position + 1
            test = tests[node]
            if not is_worthwhile[start + node] or splits == _MOST_SWEPT:
                program.table_nodes[table + test.label] = node
                program.table_values[table + test.label] = program.values[start + node]
                continue
            if level_splits and not is_taken[(test.label + step) & 255]:
                swept[splits - 1].step = 0
            while is_taken[(test.label + step) & 255]:
                step += 1
            left, right = tests[test.left], tests[test.left + 1]
            left.label, right.label, test.step = test.label, test.label + step, step
            is_taken[right.label], highest = True, max(highest, right.label)
            queue[2 * splits + 1], queue[2 * splits + 2], swept[splits] = test.left, test.left + 1, test
            splits, level_splits = splits + 1, level_splits + 1
        program.swept_splits[tree], program.table_starts[tree + 1] = splits, table + highest + 1
