"""Planning the sweeps: which splits to apply to a whole block of rows, and how to label where rows end."""

from typing import NamedTuple

import numpy as np

from stagewise.model.forest import Forest
from stagewise.model.program import Trees
from stagewise.runtime.jit import Array, kernel
from stagewise.runtime.vectors import LANES

SWEPT = np.dtype(
    [
        ("question", np.uint32),
        ("label", np.uint8),  # of the rows at this node, which those that go left keep
        ("right_label", np.uint8),
        ("step", np.uint8),  # on the last split of a batch: what rows that went right add to their labels
    ],
    align=True,
)
LABELS = 256
_MOST_SWEPT = LABELS - 1
# Rough cycles for a block of rows: sweeping a number, a small set and a large one; one step of a walk.
_NUMBER_COST, _SMALL_SET_COST, _LARGE_SET_COST, _STEP_COST = 6, 100, 800, 2400


class Sweeps(NamedTuple):
    questions: Array  # the distinct tests of all swept splits
    splits: Array
    starts: Array  # [tree]
    is_whole: Array  # [tree]: whether its sweep leaves every row in a leaf
    table_starts: Array  # [tree]
    table_nodes: Array  # by label, the node at which the sweep leaves a row
    table_values: Array  # and that node's value


def plan_sweeps(forest: Forest, trees: Trees) -> Sweeps:
    count = len(forest)
    room = Sweeps(
        questions=trees.tests,
        splits=np.zeros(len(trees.tests) // 2, SWEPT),
        starts=np.zeros(count + 1, np.int64),
        is_whole=np.zeros(count, np.bool_),
        table_starts=np.zeros(count + 1, np.int64),
        table_nodes=np.zeros(LABELS * count, np.uint32),
        table_values=np.zeros(LABELS * count),
    )
    queue = np.empty((2, 2 * LABELS), np.int64)
    _label_nodes(trees, _worth_sweeping(forest, trees.tests), queue, np.empty(LABELS, np.bool_), room)
    splits = room.splits[: room.starts[-1]]
    tests = trees.tests[splits["question"]]
    _, firsts, splits["question"] = np.unique(
        _meanings(tests, trees.right_sets), return_index=True, return_inverse=True
    )
    return room._replace(questions=tests[firsts], splits=splits)


def _meanings(tests: Array, right_sets: Array) -> Array:
    """Equal only for tests that always agree. Large sets seldom recur, so they are not compared."""
    probes, is_small = (tests["codes"] // LANES).astype(np.int64) << 33, tests["is_small_set"]
    meanings = np.where(
        tests["set_start"] < 0, probes + 2 * tests["least"] + tests["shift"], -1 - tests["set_start"]
    )
    meanings[is_small] = probes[is_small] + 2**32 + right_sets[tests["set_start"][is_small]]
    return meanings


def _worth_sweeping(forest: Forest, tests: Array) -> Array:
    """A split is swept if enough rows reach it, or if that is a cheap way to avoid walking at all."""
    starts, sizes, weights = forest.tree_starts[:-1], np.diff(forest.tree_starts), forest.nodes["weight"]
    is_split = forest.nodes["left"] > 0
    cost = np.select(
        [tests["is_small_set"], tests["set_start"] >= 0], [_SMALL_SET_COST, _LARGE_SET_COST], _NUMBER_COST
    )
    waste = is_split * np.maximum(0, cost - _STEP_COST * weights / np.repeat(weights[starts] + 1e-300, sizes))
    is_whole = (sizes // 2 <= _MOST_SWEPT) & (np.add.reduceat(waste, starts) < 2 * _STEP_COST)
    return is_split & (np.repeat(is_whole, sizes) | (waste == 0))


@kernel
def _label_nodes(trees: Trees, is_worthwhile: Array, queue: Array, is_taken: Array, sweeps: Sweeps) -> None:
    """Go through each tree level by level. Each swept split's question is, for now, its own node.

    A left child keeps its parent's label. The splits of a batch share one step from their labels to
    their right children's, which takes a whole level past the labels in use for as long as bytes allow.
    """
    nodes, labels = queue[0], queue[1]
    for tree in range(len(trees.outputs)):
        start, first, table = trees.starts[tree], sweeps.starts[tree], sweeps.table_starts[tree]
        for label in range(LABELS):
            is_taken[label] = label == 0
        nodes[0] = labels[0] = position = splits = step = highest = level_stop = 0
        while position <= 2 * splits:
            if position == level_stop:
                level_stop, lowest, level_splits = 2 * splits + 1, 255, 0
                for waiting in range(position, level_stop):
                    if is_worthwhile[start + nodes[waiting]]:
                        lowest = min(lowest, labels[waiting])
                step = highest + 1 - lowest
            node, label, position = nodes[position], labels[position], position + 1
            if not is_worthwhile[start + node] or splits == _MOST_SWEPT:
                sweeps.table_nodes[table + label] = node
                sweeps.table_values[table + label] = trees.values[start + node]
                continue
            if level_splits and not is_taken[(label + step) & 255]:
                sweeps.splits[first + splits - 1].step = 0
            while is_taken[(label + step) & 255]:
                step += 1
            split, left, right_label = (
                sweeps.splits[first + splits],
                trees.tests[start + node].left,
                (label + step) & 255,
            )
            split.question, split.label, split.right_label, split.step = (
                start + node,
                label,
                right_label,
                step,
            )
            is_taken[right_label], highest = True, max(highest, right_label)
            nodes[2 * splits + 1], nodes[2 * splits + 2] = left, left + 1
            labels[2 * splits + 1], labels[2 * splits + 2] = label, right_label
            splits, level_splits = splits + 1, level_splits + 1
        sweeps.starts[tree + 1], sweeps.table_starts[tree + 1] = first + splits, table + highest + 1
        sweeps.is_whole[tree] = 2 * splits + 1 == trees.starts[tree + 1] - start
