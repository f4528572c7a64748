"""Finding the best split from histograms.

The search takes *groups* of nodes that must share one split: a single node, or in a symmetric tree
a whole level. A split's worth to a group is the sum of its gains at the nodes where it is allowed,
and over the outputs, if the histograms hold several.
"""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.block import across, meet
from stagewise.runtime.jit import Array, Record, inline, kernel
from stagewise.runtime.team import spread
from stagewise.tree.categories import write_right_set
from stagewise.tree.gain import Penalties, bounded_gain, leaf_score, leaf_value, least_gain, split_gain
from stagewise.tree.histograms import cells_of
from stagewise.tree.nodes import NO_SLOT, Tree
from stagewise.tree.quantize import hessian_in
from stagewise.tree.sampling import ColumnCounts, allow_columns, column_counts
from stagewise.tree.scan import (
    CUT,
    Scanner,
    accumulate,
    arrange,
    best_cut,
    left_sums,
    new_scanners,
    scanner_of,
)
from stagewise.tree.settings import TreeSettings


class Searcher(NamedTuple):
    columns: Array
    signs: Array  # [column]: of its monotone constraint
    sets: Array  # [set, column]: the columns that may interact
    counts: ColumnCounts
    allowed: Array  # [group, column]; empty if every column always is
    cuts: Array  # [block of columns, group]: the best in it
    scanners: Scanner


class Groups(NamedTuple):
    leaves: Array
    size: int


def new_searcher(columns: Array, settings: TreeSettings, groups: int, blocks: int, threads: int) -> Searcher:
    counts, constraints = column_counts(len(columns), settings), settings.constraints
    signs = np.zeros(len(columns), np.int8)
    for source, sign in constraints.signs.items():
        signs[columns["source"] == source] = sign
    listed = [] if constraints.interactions is None else constraints.interactions or [[]]
    sets = np.array([np.isin(columns["source"], each) for each in listed], np.uint8)
    is_choosy = counts.node < len(columns) or len(listed) > 0
    return Searcher(
        columns,
        signs,
        sets.reshape(len(listed), len(columns)),
        counts,
        np.empty((groups if is_choosy and len(columns) else 0, len(columns)), np.uint8),
        np.zeros((max(1, min(blocks, len(columns))), groups), CUT),
        new_scanners(columns, threads),
    )


@inline
def _members(groups: Groups, index: int) -> slice:
    return slice(index * groups.size, (index + 1) * groups.size)


@inline
def sample_group(index: int, _: int, groups: Groups, nodes: Array, searcher: Searcher) -> None:
    allow_columns(
        searcher.allowed[index], searcher.counts, searcher.sets, groups.leaves[_members(groups, index)], nodes
    )


@inline
def _finish_column(node: Record, histograms: Array, column: Record, penalties: Penalties) -> bool:
    """Subtract the sibling's histogram if that is due. Returns whether the column could split the node."""
    for plane in range(len(histograms) if node.subtract != NO_SLOT else 0):
        cells = histograms[plane, node.slot, cells_of(column)]
        siblings = histograms[plane, node.subtract, cells_of(column)]
        for bin in across(0, len(cells)):
            cells[bin] -= siblings[bin]
    meet()
    # In a sparse table, most columns have too few of a node's rows off zero.
    at_zero = histograms[penalties.planes - 1, node.slot, column.first_cell + column.zero_bin]
    return node.hessian - hessian_in(at_zero, penalties.planes) >= penalties.min_hessian


@inline
def search_block(
    task: int,
    thread: int,
    groups: Groups,
    nodes: Array,
    histograms: Array,
    searcher: Searcher,
    penalties: Penalties,
) -> None:
    """Find one group's best cut in one block of columns."""
    count, blocks, columns = len(groups.leaves) // groups.size, len(searcher.cuts), searcher.columns
    block, index = task // count, task % count
    group, scanner = groups.leaves[_members(groups, index)], scanner_of(searcher.scanners, thread)
    first, best, best_column = nodes[group[0]], (0.0, 0.0, 0, False), 0
    if len(group) > 1 or (
        first.hessian >= 2 * penalties.min_hessian and first.rows >= penalties.min_split_rows
    ):
        for position in range(len(columns) * block // blocks, len(columns) * (block + 1) // blocks):
            column, could_split = columns[position], False
            for member in range(len(group)):
                could_split |= _finish_column(nodes[group[member]], histograms, column, penalties)
            if could_split and (len(searcher.allowed) == 0 or searcher.allowed[index, position] != 0):
                found = best_cut(
                    group, nodes, histograms, column, searcher.signs[position], penalties, scanner
                )
                if found[0] > best[0]:
                    best, best_column = found, position
    cut = searcher.cuts[block, index]
    (cut.gain, cut.cost, cut.place, cut.missing_left), cut.column = best, best_column


@inline
def _settle_node(
    node: Record, left_g: int, left_h: int, best: Record, sign: int, is_alone: bool, penalties: Penalties
) -> None:
    right_g, right_h = node.gradient - left_g, node.hessian - left_h
    before = leaf_score(node.gradient, node, penalties)
    if penalties.is_bounded:
        gain = bounded_gain(left_g, left_h, node, sign, before, penalties)
        node.pivot = (
            leaf_value(left_g, left_h, node, penalties) + leaf_value(right_g, right_h, node, penalties)
        ) / 2
    else:
        gain = split_gain(left_g, left_h, right_g, right_h, before, penalties)
    if is_alone:  # its gain may be over several outputs
        node.gain = best.gain
    elif gain > least_gain(node.gradient, node, penalties):
        node.gain = gain * (best.gain / (best.gain + best.cost))
    node.left_gradient, node.left_hessian, node.column, node.sign = left_g, left_h, best.column, sign


@inline
def settle_group(
    index: int,
    thread: int,
    groups: Groups,
    tree: Tree,
    histograms: Array,
    searcher: Searcher,
    penalties: Penalties,
) -> None:
    """Write the group's best cut into its nodes."""
    group, nodes, best_block = groups.leaves[_members(groups, index)], tree.nodes, 0
    for block in range(len(searcher.cuts)):
        if searcher.cuts[block, index].gain > searcher.cuts[best_block, index].gain:
            best_block = block
    best = searcher.cuts[best_block, index]
    for member in across(0, len(group)):
        nodes[group[member]].gain, nodes[group[member]].subtract = 0.0, NO_SLOT
    if best.gain == 0:
        return

    column, scanner = searcher.columns[best.column], scanner_of(searcher.scanners, thread)
    planes = histograms[: penalties.planes]
    levels, places = arrange(group, nodes, planes, column, scanner.ordering)
    firsts, lasts = scanner.sums[0], scanner.sums[penalties.planes - 1]
    has_gaps, has_values_right, excess_left = False, False, 0
    for member in range(len(group)):
        node = nodes[group[member]]
        accumulate(planes, node.slot, column, levels, places, scanner)
        left_g, left_h = left_sums(firsts, lasts, best.place, best.missing_left, penalties.planes)
        _settle_node(node, left_g, left_h, best, searcher.signs[best.column], len(group) == 1, penalties)
        has_gaps |= (firsts[0] | lasts[0]) != 0
        has_values_right |= (firsts[best.place] != firsts[places - 1]) | (
            lasts[best.place] != lasts[places - 1]
        )
        excess_left += left_h - (node.hessian - left_h)

    for member in range(len(group)):
        node = nodes[group[member]]
        # A split of the gaps from the values sends every value left, however large.
        node.bin = best.place if has_values_right else places - 1
        # Gaps and levels that the node never saw follow the heavier child.
        node.missing_left = best.missing_left if has_gaps else excess_left >= 0
        if column.categorical:
            write_right_set(tree.right_sets[group[member]], node, scanner.ordering, levels, excess_left >= 0)


@kernel
def find_splits(
    board: Array,
    leaves: Array,
    size: int,
    tree: Tree,
    histograms: Array,
    searcher: Searcher,
    penalties: Penalties,
) -> None:
    """Give each of the leaves its split and gain. They share splits in groups of `size`."""
    groups, count = Groups(leaves, size), len(leaves) // size
    if len(searcher.allowed):
        spread(board, count, sample_group, (groups, tree.nodes, searcher))
    tasks = len(searcher.cuts) * count
    spread(board, tasks, search_block, (groups, tree.nodes, histograms, searcher, penalties))
    spread(board, count, settle_group, (groups, tree, histograms, searcher, penalties))
