"""Which rows are in which node.

The rows are cut into shards, each small enough for the cache and handled by one thread at a time.
Within a shard, `order` lists the rows so that every node's are one rising run.
"""

from typing import Any, NamedTuple

import numpy as np

from stagewise.data.binned import Binned
from stagewise.losses.evaluation import weight_of
from stagewise.runtime.bitsets import contains
from stagewise.runtime.hashing import mix, uniform
from stagewise.runtime.intrinsics import prefetch
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.team import spread
from stagewise.tree.nodes import Tree
from stagewise.tree.quantize import Derivatives

LOOK_AHEAD = 40  # rows from a prefetch to its use; `order` has this many spare entries at its end


class Layout(NamedTuple):
    shard_starts: Array
    order: Array
    runs: Array  # [shard, node]: where the node's rows start and stop in `order`
    spare: Array  # [thread]: room for one shard's rows


@inline
def _sample_shard(
    shard: int, thread: int, layout: Layout, share: float, key: int, words: Array, totals: Array
) -> None:
    order, spare = layout.order, layout.spare[thread]
    start, stop = layout.shard_starts[shard], layout.shard_starts[shard + 1]
    middle = start
    if share < 1:
        for row in span(start, stop):
            order[np.uint64(middle)] = spare[np.uint64(row - middle)] = row
            middle += uniform(mix(key, row)) < share
        _append(order, middle, stop, spare)
    else:
        middle = stop
        for row in span(start, stop):
            order[row] = row
    layout.runs[shard, 0, 0], layout.runs[shard, 0, 1] = start, middle
    for plane in range(len(words)):
        total = 0
        for row in span(start, stop):
            total += words[plane, row]
        for position in span(middle, stop):
            total -= words[plane, order[position]]
        totals[shard, plane] = total


@kernel
def sample_rows(
    board: Array, layout: Layout, share: float, key: int, words: Array, totals: Array
) -> tuple[int, int]:
    """Put a random share of the rows in the root. Returns their sums on the first and last planes."""
    spread(board, len(layout.runs), _sample_shard, (layout, share, key, words, totals))
    first = last = 0
    for shard in range(len(layout.runs)):
        first, last = first + totals[shard, 0], last + totals[shard, len(words) - 1]
    return first, last


@inline
def _append(order: Array, start: int, stop: int, rows: Array) -> None:
    destination = order[start:stop]
    for position in span(0, len(destination)):
        destination[position] = rows[position]


@inline
def _bin_in_panel(binned: Binned, column: Record, row: int) -> int:
    starts = binned.entry_starts
    low, high = starts[column.panel, row], starts[column.panel, row + 1]
    while low < high:
        middle = (low + high) >> 1
        bin = binned.entries[np.uint64(middle)] - column.first_cell
        if 0 <= bin < column.bins:
            return bin
        low, high = (middle + 1, high) if bin < 0 else (low, middle)
    return column.zero_bin


@inline
def goes_right(row: int, node: Record, right_set: Array, column: Record, binned: Binned) -> bool:
    bin = binned.by_column[column.byte, row] if column.byte >= 0 else _bin_in_panel(binned, column, row)
    if column.categorical:
        return contains(right_set, 0, bin) != 0
    return (bin > node.bin) | ((bin == 0) & (not node.missing_left))


@inline
def _split_run(
    shard: int, thread: int, parent: int, tree: Tree, columns: Array, binned: Binned, layout: Layout
) -> None:
    """Share a node's rows between its children, keeping their order and without a branch."""
    node, order, runs, spare = tree.nodes[parent], layout.order, layout.runs[shard], layout.spare[thread]
    column, right_set = columns[node.column], tree.right_sets[parent]
    start, stop = runs[parent, 0], runs[parent, 1]
    # Subtracting one wraps the bin for gaps round from the lowest to the highest.
    shift = 0 if node.missing_left else 1
    byte, limit = column.byte, np.uint32(node.bin - shift)
    rights: Any = 0
    if byte >= 0 and not column.categorical:  # the usual case gets a loop with nothing else in it
        bins = binned.by_column[byte]
        for position in span(start, stop):
            prefetch(bins, order[position + np.uint64(LOOK_AHEAD)])
            row = order[position]
            order[np.uint64(position - rights)] = spare[np.uint64(rights)] = row
            rights += np.uint32(bins[row] - shift) > limit
    else:
        for position in span(start, stop):
            row = order[position]
            order[np.uint64(position - rights)] = spare[np.uint64(rights)] = row
            rights += goes_right(row, node, right_set, column, binned)
    middle = stop - rights
    _append(order, middle, stop, spare)
    runs[node.left, 0], runs[node.left, 1] = start, middle
    runs[node.left + 1, 0], runs[node.left + 1, 1] = middle, stop


@inline
def _split_shard(
    shard: int, thread: int, first: int, stop: int, tree: Tree, columns: Array, binned: Binned, layout: Layout
) -> None:
    for child in range(first, stop, 2):
        _split_run(shard, thread, tree.nodes[child].parent, tree, columns, binned, layout)


@kernel
def split_rows(
    board: Array, first: int, stop: int, tree: Tree, columns: Array, binned: Binned, layout: Layout
) -> None:
    """Hand the new children, nodes `first` to `stop`, their parents' rows."""
    spread(board, len(layout.runs), _split_shard, (first, stop, tree, columns, binned, layout))


@inline
def _sum_shard(
    shard: int, _: int, nodes: Array, layout: Layout, of: Derivatives, scale: float, sums: Array
) -> None:
    for node in range(len(nodes)):
        total = 0
        for position in span(
            layout.runs[shard, node, 0], layout.runs[shard, node, 1] * (nodes[node].left == 0)
        ):
            row = layout.order[position]
            total += int(of.hessians[row] * weight_of(of.weights, row) * scale)
        sums[shard, node] = total


@kernel
def sum_curvatures(
    board: Array, nodes: Array, layout: Layout, of: Derivatives, scale: float, sums: Array
) -> None:
    """Sum each leaf's weighted Hessians, as integers, into [shard, node]."""
    spread(board, len(layout.runs), _sum_shard, (nodes, layout, of, scale, sums))


@inline
def _add_to_shard(shard: int, _: int, nodes: Array, layout: Layout, scores: Array) -> None:
    runs = layout.runs[shard]
    for node in range(len(nodes)):
        if nodes[node].left == 0:
            value = nodes[node].value
            for position in span(runs[node, 0], runs[node, 1]):
                scores[layout.order[position]] += value
    runs[0, 0], runs[0, 1] = runs[0, 1], layout.shard_starts[shard + 1]


@kernel
def add_leaf_values(board: Array, nodes: Array, layout: Layout, scores: Array) -> None:
    """Add each leaf's value to its rows' scores, then refill the root with the rows that were not in it."""
    spread(board, len(layout.runs), _add_to_shard, (nodes, layout, scores))
