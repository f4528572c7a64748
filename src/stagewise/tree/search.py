"""Finding the best split from histograms.

The search takes *groups* of nodes that must share one split: a single node, or in a symmetric tree
a whole level. A split's worth to a group is the sum of its gains at the nodes where it is allowed,
and over the outputs, if the histograms hold several.
"""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.team import spread
from stagewise.tree.categories import write_right_set
from stagewise.tree.gain import Penalties, leaf_score, least_gain, split_gain
from stagewise.tree.histograms import cells_of
from stagewise.tree.nodes import NO_SLOT, Tree
from stagewise.tree.quantize import hessian_in
from stagewise.tree.sampling import ColumnCounts, sample_columns
from stagewise.tree.scan import (
    CUT,
    Scanner,
    accumulate,
    arrange,
    improve_cut,
    left_sums,
    new_scanners,
    scanner_of,
)

_CELLS_PER_BLOCK = 2**13


class Searcher(NamedTuple):
    columns: Array
    counts: ColumnCounts
    allowed: Array  # [group, column]
    cuts: Array  # [block of columns, group]: the best so far
    scanners: Scanner


def new_searcher(columns: Array, counts: ColumnCounts, groups: int, threads: int) -> Searcher:
    blocks = max(1, min(len(columns), threads * -(-columns["bins"].sum() // (threads * _CELLS_PER_BLOCK))))
    scanners = new_scanners(columns["bins"][columns["categorical"]].max(initial=0), threads)
    allowed = np.empty((groups if counts.node < len(columns) else 0, len(columns)), np.bool_)
    return Searcher(columns, counts, allowed, np.zeros((blocks, groups), CUT), scanners)


@inline
def _sample_group(
    index: int, _: int, groups: Array, nodes: Array, allowed: Array, counts: ColumnCounts
) -> None:
    node = nodes[groups[index, 0]]
    sample_columns(allowed[index], counts, nodes[0].key, node.depth, node.key)


@inline
def _finish_column(node: Record, histograms: Array, column: Record, penalties: Penalties) -> bool:
    """Subtract the sibling's histogram if that is due. Returns whether the column could split the node."""
    for plane in range(len(histograms) if node.subtract != NO_SLOT else 0):
        cells = histograms[plane, node.slot, cells_of(column)]
        siblings = histograms[plane, node.subtract, cells_of(column)]
        for bin in span(0, len(cells)):
            cells[bin] -= siblings[bin]
    # In a sparse table, most columns have too few of a node's rows off zero.
    at_zero = histograms[penalties.planes - 1, node.slot, column.first_cell + column.zero_bin]
    return node.hessian - hessian_in(at_zero, penalties.planes) >= penalties.min_hessian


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
    block, index, blocks = task // len(groups), task % len(groups), len(searcher.cuts)
    group, best, columns = groups[index], searcher.cuts[block, index], searcher.columns
    scanner = scanner_of(searcher.scanners, thread)
    best.gain = 0.0
    first = nodes[group[0]]
    if len(group) == 1 and (
        first.hessian < 2 * penalties.min_hessian or first.rows < penalties.min_split_rows
    ):
        return
    for position in range(len(columns) * block // blocks, len(columns) * (block + 1) // blocks):
        column, could_split = columns[position], False
        for member in range(len(group)):
            could_split |= _finish_column(nodes[group[member]], histograms, column, penalties)
        if not could_split or (len(searcher.allowed) and not searcher.allowed[index, position]):
            continue
        if improve_cut(best, group, nodes, histograms, column, penalties, scanner):
            best.column = position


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
    """Write the group's best cut into its nodes."""
    group, nodes, best = groups[index], tree.nodes, searcher.cuts[0, index]
    for block in range(len(searcher.cuts)):
        if searcher.cuts[block, index].gain > best.gain:
            best = searcher.cuts[block, index]
    for member in range(len(group)):
        nodes[group[member]].gain, nodes[group[member]].subtract = 0.0, NO_SLOT
    if best.gain == 0:
        return

    column, scanner = searcher.columns[best.column], scanner_of(searcher.scanners, thread)
    is_alone, histograms = len(group) == 1, histograms[: penalties.planes]
    levels, places = arrange(group, nodes, histograms, column, scanner.ordering)
    firsts, lasts = scanner.sums[0], scanner.sums[penalties.planes - 1]
    has_gaps, has_values_right, excess_left = False, False, 0
    for member in range(len(group)):
        node = nodes[group[member]]
        accumulate(histograms, node.slot, column, levels, places, scanner)
        left_g, left_h = left_sums(firsts, lasts, best.place, best.missing_left, penalties.planes)
        right_g, right_h = node.gradient - left_g, node.hessian - left_h
        gain = split_gain(
            left_g, left_h, right_g, right_h, leaf_score(node.gradient, node, penalties), penalties
        )
        if is_alone:  # its gain may be over several outputs
            node.gain = best.gain
        elif gain > least_gain(node.gradient, node, penalties):
            node.gain = gain * (best.gain / (best.gain + best.cost))
        node.left_gradient, node.left_hessian = left_g, left_h
        has_gaps |= (firsts[0] | lasts[0]) != 0
        has_values_right |= (firsts[best.place] != firsts[places - 1]) | (
            lasts[best.place] != lasts[places - 1]
        )
        excess_left += left_h - right_h

    for member in range(len(group)):
        node = nodes[group[member]]
        node.column = best.column
        # A split of the gaps from the values sends every value left, however large.
        node.bin = best.place if has_values_right else places - 1
        # Gaps and levels that the node never saw follow the heavier child.
        node.missing_left = best.missing_left if has_gaps else excess_left >= 0
        if column.categorical:
            write_right_set(tree.right_sets[group[member]], node, scanner.ordering, levels, excess_left >= 0)


@kernel
def find_splits(
    board: Array, groups: Array, tree: Tree, histograms: Array, searcher: Searcher, penalties: Penalties
) -> None:
    """Give each node in `groups`, [group, member], its split and gain."""
    if len(searcher.allowed):
        spread(board, len(groups), _sample_group, (groups, tree.nodes, searcher.allowed, searcher.counts))
    tasks = len(searcher.cuts) * len(groups)
    spread(board, tasks, _search_block, (groups, tree.nodes, histograms, searcher, penalties))
    spread(board, len(groups), _settle_group, (groups, tree, histograms, searcher, penalties))
