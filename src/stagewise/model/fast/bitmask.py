"""Routing a block of rows down a tree with bitwise operations, and no branch on the data.

It is in the spirit of QuickScorer (Lucchese et al., 2015), but a mask has a bit for each row, not each leaf.
Each distinct split condition is evaluated once for all the trees, as the mask of the rows that go right. A
node's mask, AND its condition's, is then its right child's. Each row ends with a one-byte *label*, by which a
table gives its node. So at most 255 splits of a tree are *masked*; below those, rows are walked one by one.
"""

from typing import NamedTuple

import numpy as np

from stagewise.model.fast.layout import BinnedTrees
from stagewise.model.forest import Forest
from stagewise.runtime.bitsets import contains
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.simd import store
from stagewise.runtime.vectors import (
    LANES,
    WORD,
    WORDS,
    add_where,
    bits_at_least,
    bits_from,
    in_both,
    in_either,
    in_one,
    lanes_of,
    load_bits,
)

MASKED_SPLIT = np.dtype(
    [
        ("condition", np.uint32),
        ("label", np.uint8),  # of the rows at this node, which those that go left keep
        ("right_label", np.uint8),
        ("step", np.uint8),  # on the last split of a batch: what going right adds to a label; else 0
    ],
    align=True,
)
LABELS = 256
_MAX_MASKED = LABELS - 1
# Rough cycles for a block of rows: masking a numeric split, a small set, a large one; one step of a walk.
_NUMERIC_COST = 6
_SMALL_SET_COST = 100
_LARGE_SET_COST = 800
_STEP_COST = 2400


class BitmaskPlan(NamedTuple):
    conditions: Array  # the distinct ones of all masked splits, as nodes
    splits: Array
    starts: Array  # [tree]
    is_whole: Array  # [tree]: whether all its splits are masked
    table_starts: Array  # [tree]
    table_nodes: Array  # by label, the node at which the masked splits leave a row
    table_values: Array  # and that node's value


def plan_bitmasks(forest: Forest, trees: BinnedTrees) -> BitmaskPlan:
    count = len(forest)
    plan = BitmaskPlan(
        conditions=trees.nodes,
        splits=np.zeros(len(trees.nodes) // 2, MASKED_SPLIT),
        starts=np.zeros(count + 1, np.int64),
        is_whole=np.zeros(count, np.bool_),
        table_starts=np.zeros(count + 1, np.int64),
        table_nodes=np.zeros(LABELS * count, np.uint32),
        table_values=np.zeros(LABELS * count),
    )
    queue = np.empty((2, 2 * LABELS), np.int64)
    _label_nodes(trees, _worth_masking(forest, trees.nodes), queue, np.empty(LABELS, np.bool_), plan)
    splits = plan.splits[: plan.starts[-1]]
    nodes = trees.nodes[splits["condition"]]
    keys = _condition_keys(nodes, trees.right_sets)
    _, firsts, splits["condition"] = np.unique(keys, return_index=True, return_inverse=True)
    return plan._replace(conditions=nodes[firsts], splits=splits)


def _condition_keys(nodes: Array, right_sets: Array) -> Array:
    """Equal only for conditions that always agree. Large sets seldom recur, so they are not compared."""
    features = (nodes["offset"] // LANES).astype(np.int64) << 33
    is_small = nodes["is_small_set"]
    numeric_keys = features + 2 * nodes["min_right"] + nodes["shift"]
    keys = np.where(nodes["set_start"] < 0, numeric_keys, -1 - nodes["set_start"])
    keys[is_small] = features[is_small] + 2**32 + right_sets[nodes["set_start"][is_small]]
    return keys


def _worth_masking(forest: Forest, nodes: Array) -> Array:
    """A split is masked if enough rows reach it, or if that is a cheap way to avoid walking at all."""
    starts = forest.tree_starts[:-1]
    weights = forest.nodes["weight"]
    set_cost = np.where(nodes["is_small_set"], _SMALL_SET_COST, _LARGE_SET_COST)
    cost = np.where(nodes["set_start"] >= 0, set_cost, _NUMERIC_COST)
    walk_cost = _STEP_COST * weights / forest.per_node(weights[starts] + 1e-300)
    waste = forest.is_split * np.maximum(0, cost - walk_cost)
    has_labels = np.diff(forest.tree_starts) // 2 <= _MAX_MASKED
    is_whole = has_labels & (np.add.reduceat(waste, starts) < 2 * _STEP_COST)
    return forest.is_split & (forest.per_node(is_whole) | (waste == 0))


@kernel
def _label_nodes(
    trees: BinnedTrees, is_worthwhile: Array, queue: Array, is_taken: Array, plan: BitmaskPlan
) -> None:
    """Go through each tree level by level. Each masked split's condition is, for now, its own node.

    A left child keeps its parent's label. The splits of a batch share one step from their labels to
    their right children's, which takes a whole level past the labels in use for as long as bytes allow.
    """
    nodes = queue[0]
    labels = queue[1]
    for tree in range(len(trees.outputs)):
        start = trees.starts[tree]
        first = plan.starts[tree]
        table = plan.table_starts[tree]
        for label in range(LABELS):
            is_taken[label] = label == 0
        nodes[0] = labels[0] = 0  # the root
        position = splits = step = highest = level_stop = 0
        while position <= 2 * splits:
            if position == level_stop:
                level_stop = 2 * splits + 1
                lowest = 255
                level_splits = 0
                for waiting in range(position, level_stop):
                    if is_worthwhile[start + nodes[waiting]]:
                        lowest = min(lowest, labels[waiting])
                step = highest + 1 - lowest
            node = nodes[position]
            label = labels[position]
            position += 1
            if not is_worthwhile[start + node] or splits == _MAX_MASKED:
                plan.table_nodes[table + label] = node
                plan.table_values[table + label] = trees.values[start + node]
                continue
            if level_splits and not is_taken[(label + step) & 255]:
                plan.splits[first + splits - 1].step = 0
            while is_taken[(label + step) & 255]:
                step += 1
            split = plan.splits[first + splits]
            left = trees.nodes[start + node].left
            right_label = (label + step) & 255
            split.condition = start + node
            split.label = label
            split.right_label = right_label
            split.step = step
            is_taken[right_label] = True
            highest = max(highest, right_label)
            nodes[2 * splits + 1] = left
            nodes[2 * splits + 2] = left + 1
            labels[2 * splits + 1] = label
            labels[2 * splits + 2] = right_label
            splits += 1
            level_splits += 1
        plan.starts[tree + 1] = first + splits
        plan.table_starts[tree + 1] = table + highest + 1
        plan.is_whole[tree] = 2 * splits + 1 == trees.starts[tree + 1] - start


@inline
def _mark_members(node: Record, right_sets: Array, categories: Array, out: Array) -> None:
    codes = categories[node.offset :]
    start = node.set_start
    if node.is_small_set:
        word = right_sets[start]
        for row in span(0, LANES):
            out[row] = np.uint32(word >> (codes[row] & 31)) & 1
    else:
        for row in span(0, LANES):
            out[row] = contains(right_sets, start, codes[row])


@inline
def evaluate_conditions(
    needed: Array, nodes: Array, right_sets: Array, bins: Array, categories: Array, out: Array
) -> None:
    """Write the mask of each needed condition. A set first marks its rows in the spare row of `bins`."""
    for index in span(0, len(needed)):
        condition = needed[index]
        node = nodes[condition]
        spare = len(bins) - LANES
        if node.set_start >= 0:
            _mark_members(node, right_sets, categories, bins[spare:])
        offset = node.offset if node.set_start < 0 else spare
        shift = node.shift
        min_right = node.min_right
        for word in range(WORDS):
            mask = bits_at_least(bins, offset + word * WORD, shift, min_right)
            out[np.uint64(condition * WORDS + word)] = mask


@inline
def label_rows(splits: Array, right_masks: Array, label_masks: Array, steps: Array, out: Array) -> None:
    """Label each row with the node that these splits take it to."""
    store(label_masks, 0, bits_from(-1))
    went_right = bits_from(0)
    batches = 0
    for index in span(0, len(splits)):
        split = splits[index]
        left_start = split.label * WORDS
        right_start = split.right_label * WORDS
        step = split.step
        parent = load_bits(label_masks, left_start)
        right = in_both(parent, load_bits(right_masks, split.condition * WORDS))
        store(label_masks, left_start, in_one(parent, right))
        store(label_masks, right_start, right)
        went_right = in_either(went_right, right)
        if step:
            store(label_masks, (LABELS + batches) * WORDS, went_right)
            steps[np.uint64(batches)] = step
            went_right = bits_from(0)
            batches += 1
    labels = lanes_of(0)
    for batch in range(batches):
        labels = add_where(label_masks, (LABELS + batch) * WORDS, labels, steps[np.uint64(batch)])
    store(out, 0, labels)
