"""Finding the best split from histograms.

The search takes *groups* of nodes that must share one split: a single node, or in a symmetric tree
a whole level. A split's worth to a group is the sum of its gains at the nodes where it is allowed.
"""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.bitsets import flip
from stagewise.runtime.intrinsics import bits_of, float_of
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.team import spread
from stagewise.tree.categories import Ordering, gather_places, order_levels
from stagewise.tree.gain import Penalties, leaf_score, least_gain, split_score
from stagewise.tree.histograms import STRIDE, cells_of
from stagewise.tree.nodes import NO_SLOT, Tree
from stagewise.tree.quantize import gradient_in, hessian_in
from stagewise.tree.sampling import ColumnCounts, sample_columns

CANDIDATE = np.dtype(
    [
        ("gain", np.float64),
        ("kept", np.float64),
        ("column", np.int64),
        ("place", np.int32),
        ("missing_left", np.bool_),
    ],
    align=True,
)
_CELLS_PER_BLOCK = 2**13


class Searcher(NamedTuple):
    columns: Array
    allowed: Array  # [group, column]
    candidates: Array  # [block of columns, group]
    running_sums: Array  # [thread, plane, place]
    gains: Array  # [thread, side that gaps take, place]
    level_bins: Array  # the three parts of each thread's Ordering
    level_places: Array
    level_means: Array


def new_searcher(columns: Array, cells: int, groups: int, threads: int) -> Searcher:
    blocks = max(1, min(len(columns), threads * -(-cells // (threads * _CELLS_PER_BLOCK))))
    levels = (threads, columns["bins"][columns["categorical"]].max(initial=0) + 64)
    return Searcher(
        columns,
        np.ones((groups, len(columns)), np.bool_),
        np.zeros((blocks, groups), CANDIDATE),
        np.empty((threads, 2, STRIDE), np.int64),
        np.zeros((threads, 2, STRIDE)),
        np.empty(levels, np.uint32),
        np.empty(levels, np.uint8),
        np.empty(levels),
    )


@inline
def _ordering_of(searcher: Searcher, thread: int) -> Ordering:
    return Ordering(searcher.level_bins[thread], searcher.level_places[thread], searcher.level_means[thread])


@inline
def _accumulate(
    histograms: Array, slot: int, column: Record, ordering: Ordering, levels: int, places: int, out: Array
) -> None:
    """The running sums of a column's histogram, on each plane."""
    for plane in range(len(histograms)):
        cells, sums = histograms[plane, slot, cells_of(column)], out[plane, :places]
        if column.categorical:
            gather_places(cells, ordering, levels, sums)
            cells = sums
        total = 0
        for place in span(0, places):
            total += cells[place]
            sums[place] = total


@inline
def _left_sums(sums: Array, place: int, missing_left: bool, planes: int) -> tuple[int, int]:
    """The sums of the rows that go left at a cut after `place`. Place 0 holds the gaps."""
    first, last = sums[0, place], sums[np.uint64(planes - 1), place]
    if not missing_left:
        first, last = first - sums[0, 0], last - sums[np.uint64(planes - 1), 0]
    return gradient_in(first, planes), hessian_in(last, planes)


@inline
def _add_gains(
    node: Record, sums: Array, missing_left: bool, penalties: Penalties, is_first: bool, gains: Array
) -> int:
    """Add the node's gain at each cut. Returns the best total's bits, with 255 minus its place in the low byte."""
    gradient, hessian, planes = node.gradient, node.hessian, penalties.planes
    before, least = leaf_score(node, penalties), least_gain(node, penalties)
    firsts, lasts = sums[0], sums[planes - 1]
    first_gap, last_gap = (0, 0) if missing_left else (firsts[0], lasts[0])
    best = 0
    for place in span(0, len(gains)):
        left_g, left_h = (
            gradient_in(firsts[place] - first_gap, planes),
            hessian_in(lasts[place] - last_gap, planes),
        )
        gain = (
            split_score(
                float(left_g), float(left_h), float(gradient - left_g), float(hessian - left_h), penalties
            )
            - before
        )
        gains[place] = total = (gain if gain > least else 0.0) + (0.0 if is_first else gains[place])
        best = max(best, (bits_of(total) | 255) - place)
    return best


@inline
def _search_block(
    task: int,
    thread: int,
    groups: Array,
    nodes: Array,
    histograms: Array,
    searcher: Searcher,
    penalties: Penalties,
) -> None:
    block, index = task // len(groups), task % len(groups)
    group, best, columns = groups[index], searcher.candidates[block, index], searcher.columns
    sums, ordering = searcher.running_sums[thread], _ordering_of(searcher, thread)
    best.gain = 0.0
    if len(group) == 1 and nodes[group[0]].hessian < 2 * penalties.min_hessian:
        return
    blocks = len(searcher.candidates)
    for position in range(len(columns) * block // blocks, len(columns) * (block + 1) // blocks):
        column, has_gaps, can_split = columns[position], False, False
        for member in range(len(group)):
            node = nodes[group[member]]
            for plane in range(len(histograms)):
                cells = histograms[plane, node.slot, cells_of(column)]
                if node.subtract != NO_SLOT:
                    siblings = histograms[plane, node.subtract, cells_of(column)]
                    for bin in span(0, len(cells)):
                        cells[bin] -= siblings[bin]
                has_gaps |= cells[0] != 0
            # In a sparse table, most columns have too few of a node's rows off zero to split it.
            at_zero = hessian_in(
                histograms[penalties.planes - 1, node.slot, column.first_cell + column.zero_bin],
                penalties.planes,
            )
            can_split |= node.hessian - at_zero >= penalties.min_hessian
        if not (can_split and searcher.allowed[index, position]):
            continue
        levels, places = (
            order_levels(group, nodes, histograms, column, ordering)
            if column.categorical
            else (0, column.bins)
        )
        cost = penalties.per_level * max(0, levels - 2)
        for member in range(len(group)):
            node = nodes[group[member]]
            _accumulate(histograms, node.slot, column, ordering, levels, places, sums)
            for side in range(1 + has_gaps):
                key = _add_gains(
                    node, sums, side == 1, penalties, member == 0, searcher.gains[thread, side, :places]
                )
                gain = float_of(key & ~255)
                if member == len(group) - 1 and gain - cost > best.gain:
                    best.gain, best.kept, best.column = gain - cost, 1 - cost / gain, position
                    best.place, best.missing_left = 255 - (key & 255), side == 1


@inline
def _settle_group(
    index: int,
    thread: int,
    groups: Array,
    tree: Tree,
    histograms: Array,
    searcher: Searcher,
    penalties: Penalties,
) -> None:
    """Write the group's best candidate into its nodes."""
    group, nodes, best = groups[index], tree.nodes, searcher.candidates[0, index]
    for block in range(len(searcher.candidates)):
        if searcher.candidates[block, index].gain > best.gain:
            best = searcher.candidates[block, index]
    for member in range(len(group)):
        nodes[group[member]].gain, nodes[group[member]].subtract = 0.0, NO_SLOT
    if best.gain == 0:
        return

    column, sums, ordering = (
        searcher.columns[best.column],
        searcher.running_sums[thread],
        _ordering_of(searcher, thread),
    )
    levels, places = (
        order_levels(group, nodes, histograms, column, ordering) if column.categorical else (0, column.bins)
    )
    planes, has_gaps, has_values_right, excess_left = penalties.planes, False, False, 0
    for member in range(len(group)):
        node = nodes[group[member]]
        _accumulate(histograms, node.slot, column, ordering, levels, places, sums)
        left_g, left_h = _left_sums(sums, best.place, best.missing_left, planes)
        right_g, right_h = node.gradient - left_g, node.hessian - left_h
        gain = split_score(
            float(left_g), float(left_h), float(right_g), float(right_h), penalties
        ) - leaf_score(node, penalties)
        node.gain = gain * best.kept if gain > least_gain(node, penalties) else 0.0
        node.left_gradient, node.left_hessian = left_g, left_h
        has_gaps |= (sums[0, 0] | sums[planes - 1, 0]) != 0
        excess_left += left_h - right_h
        has_values_right |= sums[0, best.place] != sums[0, places - 1]
        has_values_right |= sums[planes - 1, best.place] != sums[planes - 1, places - 1]

    for member in range(len(group)):
        node = nodes[group[member]]
        node.column = best.column
        # A split of the gaps from the values sends every value left, however large.
        node.bin = best.place if has_values_right else places - 1
        # Gaps that first appear at prediction follow the heavier child.
        node.missing_left = best.missing_left if has_gaps else excess_left >= 0
        if column.categorical:
            _write_right_set(tree.right_sets[group[member]], node, ordering, levels)


@inline
def _write_right_set(words: Array, node: Record, ordering: Ordering, levels: int) -> None:
    """Levels with no rows in the node go where its gaps do."""
    for word in span(0, len(words)):
        words[word] = 0 if node.missing_left else 0xFFFFFFFF
    for level in span(0, levels):
        if (ordering.places[level] > node.bin) == node.missing_left:
            flip(words, ordering.bins[level])


@inline
def _sample_group(
    index: int, _: int, groups: Array, nodes: Array, allowed: Array, counts: ColumnCounts
) -> None:
    node = nodes[groups[index, 0]]
    sample_columns(allowed[index], counts, nodes[0].key, node.depth, node.key)


@kernel
def find_splits(
    board: Array,
    groups: Array,
    tree: Tree,
    histograms: Array,
    searcher: Searcher,
    counts: ColumnCounts,
    penalties: Penalties,
) -> None:
    """Give each node in `groups`, [group, member], its split and gain."""
    if counts.node < len(searcher.columns):
        spread(board, len(groups), _sample_group, (groups, tree.nodes, searcher.allowed, counts))
    tasks = len(searcher.candidates) * len(groups)
    spread(board, tasks, _search_block, (groups, tree.nodes, histograms, searcher, penalties))
    spread(board, len(groups), _settle_group, (groups, tree, histograms, searcher, penalties))
