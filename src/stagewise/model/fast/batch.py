"""Prediction for many rows, a block at a time. One predictor serves many threads at once.

A block is quantized, and goes down each tree by bitmasks. Where the tree is too large for that, or the rows
too few, each row walks the rest of the way, node by node. Then the leaves' values are added, in order.
"""

from typing import Any, NamedTuple

import numpy as np

from stagewise.data.matrix import Matrix, view_matrix
from stagewise.model.fast.bitmask import LABELS, BitmaskPlan, evaluate_conditions, label_rows, plan_bitmasks
from stagewise.model.fast.layout import BinnedTrees, FeatureQuantizer, lay_out_trees, quantize_block
from stagewise.model.forest import EVERY_OUTPUT, Forest
from stagewise.runtime.bitsets import contains
from stagewise.runtime.intrinsics import skip
from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.thread_pool import ThreadPool, parallel_for, thread_count
from stagewise.runtime.vectors import LANES, aligned_bytes, four_bytes

# In visits of one row to one tree or feature.
_WORK_PER_THREAD = 2**19
_WORK_PER_CALL = 2**23  # Ctrl-C is heard between calls

_WALKED_NODES_PER_FEATURE = 2400
_MIN_ROWS_TO_MASK = 12
_STEPS_PER_TURN = 2
_TREES_PER_PASS = 8  # whose leaves are added in one pass over the sums


class _TreeOrder(NamedTuple):
    """Some of the trees."""

    trees: Array  # in the order in which to add them
    conditions: Array  # that their masked splits need


class BatchPredictor:
    def __init__(self, forest: Forest, category_counts: Array, absent: float) -> None:
        self._quantizer, self._trees = lay_out_trees(forest, category_counts, absent)
        self._plan = plan_bitmasks(forest, self._trees)
        self._whole_order = self._order_trees(range(len(forest)))
        self._n_features = len(self._quantizer.numeric_columns) + len(self._quantizer.category_columns)
        # Walking is slow once the trees leave the cache. Taking a few at a time repays quantizing again.
        walked_nodes = int(np.diff(forest.tree_starts)[~self._plan.is_whole].sum())
        affordable = _WALKED_NODES_PER_FEATURE * max(32, self._n_features)
        self._trees_at_once = max(1, len(forest) * affordable // (walked_nodes + 1))

    def prepare(self, encoded: Any) -> Matrix:
        return view_matrix(encoded)

    def add(self, matrix: Matrix, trees: range, sums: Array, n_jobs: int | None) -> None:
        """Add the trees' values, in order, to `sums`: [row, output]."""
        rows, outputs = sums.shape
        at_once = min(self._trees_at_once, len(trees)) if rows > LANES else len(trees)
        useful = min(rows * (len(trees) + self._n_features) // _WORK_PER_THREAD, -(-rows // LANES))
        orders = [self._whole_order]
        if at_once < len(self._trees.outputs):
            firsts = range(0, len(trees), at_once)
            orders = [self._order_trees(trees[first : first + at_once]) for first in firsts]
        with ThreadPool(thread_count(n_jobs, useful)) as pool:
            scratch = _new_scratch(self._quantizer, self._plan, outputs, pool.threads)
            step = pool.threads * LANES * max(1, _WORK_PER_CALL // (LANES * (at_once + self._n_features)))
            for row in range(0, rows, step):
                for order in orders:
                    job = _Job(matrix, self._quantizer, self._trees, self._plan, order, scratch, sums)
                    _add_trees(pool.job_queue, job, row, min(row + step, rows))

    def _order_trees(self, trees: range) -> _TreeOrder:
        """Each output's trees are brought together, but never moved past another that adds to it."""
        outputs = self._trees.outputs[trees.start : trees.stop]
        starts = self._plan.starts
        by_output = np.lexsort((outputs, np.cumsum(outputs == EVERY_OUTPUT)))
        needed = self._plan.splits["condition"][starts[trees.start] : starts[trees.stop]]
        return _TreeOrder(trees.start + by_output, np.sort(np.unique_values(needed)))


class _Scratch(NamedTuple):
    """Room for one block of `LANES` rows, for each thread."""

    bins: Array  # [numeric feature, row], flat; then a spare row
    categories: Array  # [categorical feature, row], flat
    right_masks: Array  # [condition]: the mask of the rows that go right
    label_masks: Array  # [label]: the mask of its rows; then [batch]: of those that went right
    labels: Array  # [tree, row], flat; then each batch's step
    tables: Array  # [tree, label], flat
    node_ids: Array  # the node that each row is at, then the rows still on their way, then their nodes
    sums: Array  # [output, row], flat


class _Job(NamedTuple):
    matrix: Matrix
    quantizer: FeatureQuantizer
    trees: BinnedTrees
    plan: BitmaskPlan
    order: _TreeOrder
    scratch: _Scratch
    out: Array  # [row, output]


def _new_scratch(quantizer: FeatureQuantizer, plan: BitmaskPlan, outputs: int, threads: int) -> _Scratch:
    return _Scratch(
        aligned_bytes(threads, LANES * (len(quantizer.numeric_columns) + 1)),
        np.zeros((threads, LANES * len(quantizer.category_columns)), np.uint32),
        aligned_bytes(threads, LANES // 8 * (len(plan.conditions) + 1)).view(np.uint64),
        aligned_bytes(threads, LANES // 8 * 2 * LABELS).view(np.uint64),
        aligned_bytes(threads, LANES * _TREES_PER_PASS + LABELS),
        np.empty((threads, _TREES_PER_PASS * LABELS)),
        np.empty((threads, 3 * LANES), np.uint32),
        np.zeros((threads, outputs * LANES)),
    )


@inline
def _walk(
    nodes: Array, right_sets: Array, bins: Array, categories: Array, rows: int, node_ids: Array
) -> None:
    """Take each row from its node to a leaf. The rows take turns, so that their loads overlap.

    Rows that have arrived are dropped in a pass of its own, or each step would wait for the one before.
    """
    moving = node_ids[LANES:]
    positions = node_ids[2 * LANES :]
    count = rows
    for row in span(0, rows):
        moving[row] = row
        positions[row] = node_ids[row]
    while count:
        for _ in range(_STEPS_PER_TURN):
            for index in span(0, count):
                node = nodes[positions[index]]
                cell = node.offset + moving[index]
                if node.set_start < 0:
                    positions[index] = node.left + (np.uint8(bins[cell] - node.shift) >= node.min_right)
                else:
                    positions[index] = node.left + contains(right_sets, node.set_start, categories[cell])
        remaining = 0
        for index in span(0, count):
            row = moving[index]
            position = positions[index]
            node_ids[row] = position
            moving[np.uint64(remaining)] = row
            positions[np.uint64(remaining)] = position
            remaining += nodes[position].left != position
        count = remaining


@inline
def _add_leaves(output: int, sums: Array, out: Array, values: Array, leaves: Array, vectors: Array) -> None:
    rows, outputs = out.shape
    if output >= 0:
        totals = sums[output * LANES :]
        for row in span(0, rows):
            totals[row] += values[leaves[row]]
        return
    for row in span(0, rows):
        totals = out[row]
        vector = vectors[int(values[leaves[row]]) * outputs :]
        for index in span(0, outputs):
            totals[index] += vector[index]


@inline
def _are_alike(trees: Array, outputs: Array, is_whole: Array) -> bool:
    """Whether the first few trees are wholly masked, and add to one and the same output."""
    if len(trees) < _TREES_PER_PASS:
        return False
    for member in range(_TREES_PER_PASS):
        if not is_whole[trees[member]] or outputs[trees[member]] != max(0, outputs[trees[0]]):
            return False
    return True


@inline
def _add_together(
    trees: Array, plan: BitmaskPlan, tables: Array, labels: Array, rows: int, totals: Array
) -> None:
    """Side by side, the tables need only one register. Four rows' sums are under way at once."""
    for member in range(_TREES_PER_PASS):
        table = tables[member * LABELS :]
        values = plan.table_values[plan.table_starts[trees[member]] :]
        for label in span(0, plan.table_starts[trees[member] + 1] - plan.table_starts[trees[member]]):
            table[label] = values[label]
    for row in range(0, rows, 4):
        row_labels = skip(labels, row)
        sums = skip(totals, row)
        a = sums[0]
        b = sums[1]
        c = sums[2]
        d = sums[3]
        for member in range(_TREES_PER_PASS):
            table = skip(tables, member * LABELS)
            four_labels = four_bytes(row_labels, member * LANES)  # loads are what limits this loop
            a += table[np.uint8(four_labels)]
            b += table[np.uint8(four_labels >> np.uint64(8))]
            c += table[np.uint8(four_labels >> np.uint64(16))]
            d += table[np.uint8(four_labels >> np.uint64(24))]
        sums[0] = a
        sums[1] = b
        sums[2] = c
        sums[3] = d


@inline
def _transpose(out: Array, sums: Array, into_sums: bool) -> None:
    for output in range(out.shape[1]):
        for row in range(len(out)):
            if into_sums:
                sums[output * LANES + row] = out[row, output]
            else:
                out[row, output] = sums[output * LANES + row]


@inline
def _score_block(block: int, thread: int, job: _Job, first_row: int, stop_row: int) -> None:
    trees = job.trees
    plan = job.plan
    scratch = job.scratch
    first = first_row + block * LANES
    rows = min(LANES, stop_row - first)
    bins = scratch.bins[thread]
    categories = scratch.categories[thread]
    sums = scratch.sums[thread]
    masks = scratch.right_masks[thread]
    label_masks = scratch.label_masks[thread]
    labels = scratch.labels[thread]
    steps = labels[_TREES_PER_PASS * LANES :]
    node_ids = scratch.node_ids[thread]
    quantize_block(job.matrix, first, rows, job.quantizer, bins, categories)
    uses_masks = rows >= _MIN_ROWS_TO_MASK
    if uses_masks:
        evaluate_conditions(job.order.conditions, plan.conditions, trees.right_sets, bins, categories, masks)

    # A tree for one output adds to `sums`, by output; a tree for all adds to `out`, by row.
    out = job.out[first : first + rows]
    is_in_sums = False
    waiting = job.order.trees
    while len(waiting):
        tree = waiting[0]
        count = 1
        if uses_masks and _are_alike(waiting, trees.outputs, plan.is_whole):
            count = _TREES_PER_PASS
        output = trees.outputs[tree]
        start = trees.starts[tree]
        table = plan.table_starts[tree]
        if is_in_sums != (output >= 0):
            is_in_sums = output >= 0
            _transpose(out, sums, is_in_sums)
        for member in range(count if uses_masks else 0):
            splits = plan.splits[plan.starts[waiting[member]] : plan.starts[waiting[member] + 1]]
            label_rows(splits, masks, label_masks, steps, labels[member * LANES :])
        if count > 1:
            _add_together(waiting, plan, scratch.tables[thread], labels, rows, sums[output * LANES :])
        elif uses_masks and plan.is_whole[tree]:
            _add_leaves(output, sums, out, plan.table_values[table:], labels, trees.vectors)
        else:
            for row in span(0, rows):
                node_ids[row] = plan.table_nodes[np.uint64(table + labels[row])] if uses_masks else 0
            _walk(trees.nodes[start:], trees.right_sets, bins, categories, rows, node_ids)
            _add_leaves(output, sums, out, trees.values[start:], node_ids, trees.vectors)
        waiting = waiting[count:]
    if is_in_sums:
        _transpose(out, sums, False)


@kernel
def _add_trees(job_queue: Array, job: _Job, first_row: int, stop_row: int) -> None:
    parallel_for(job_queue, -((first_row - stop_row) // LANES), _score_block, (job, first_row, stop_row))
