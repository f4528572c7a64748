"""The leaves that may still split, and which of them go next. This is all that the growths differ in.

The frontier also lends out histogram slots. When they run short, the leaves that have longest to
wait give theirs up, and their children are later both built from the rows.
"""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.block import across
from stagewise.runtime.hashing import mix
from stagewise.runtime.jit import Array, Record, inline, kernel
from stagewise.tree.nodes import NO_SLOT
from stagewise.tree.settings import TreeSettings

BEST_FIRST, LEVEL_BY_LEVEL, ANY_ORDER, SYMMETRIC = range(4)
COUNTS = np.dtype([(name, np.int64) for name in ("first_new", "nodes", "waiting", "searching", "free")])
_MOST_SLOTS, _SYMMETRIC_BYTES = 1024, 2**32


class Frontier(NamedTuple):
    counts: Array  # one COUNTS
    waiting: Array  # leaves with a split worth making, the next one last
    searching: Array  # leaves whose splits are being searched for
    free_slots: Array
    order: int
    max_depth: int
    max_leaves: int
    batch: int  # the most leaves to split at once


class Budget(NamedTuple):
    histogram_bytes: int
    slots_per_split: int  # the rest are for leaves that wait
    largest_batch: int


def new_frontier(settings: TreeSettings, rows: int, cells: int, budget: Budget) -> Frontier:
    max_depth = min(settings.max_depth or rows, rows)
    if settings.growth == "symmetric" and settings.max_leaves:
        max_depth = min(max_depth, settings.max_leaves.bit_length() - 1)
    full_leaves = min(rows, 1 << min(max_depth, 32))
    max_leaves = min(full_leaves, settings.max_leaves or rows)

    if settings.growth == "symmetric":  # a whole level's histograms must be at hand
        order, slots, batch = SYMMETRIC, min(max_leaves, 1 << min(max_depth - 1, 32)) + 1, max_leaves
        if 8 * cells * slots > _SYMMETRIC_BYTES:
            raise ValueError(
                f"A symmetric tree of depth {max_depth} needs {8 * cells * slots / 2**30:.0f} GB of "
                f"histograms, and the limit is {_SYMMETRIC_BYTES >> 30} GB. Lower max_depth or max_bin."
            )
    else:
        # If the limit on leaves cannot bind, every worthwhile split is made, and the order does not matter.
        limited_order = BEST_FIRST if settings.growth == "leafwise" else LEVEL_BY_LEVEL
        order = limited_order if max_leaves < full_leaves else ANY_ORDER
        affordable = max(budget.histogram_bytes // (8 * max(cells, 1)), budget.slots_per_split)
        batch = 1 if order == BEST_FIRST else min(affordable // budget.slots_per_split, budget.largest_batch)
        slots = min(affordable, max_leaves + 1, _MOST_SLOTS)
    waiting, searching, free_slots = (np.empty(size, np.int32) for size in (max_leaves + 1, slots, slots))
    return Frontier(np.zeros(1, COUNTS), waiting, searching, free_slots, order, max_depth, max_leaves, batch)


@inline
def _reset(node: Record, parent: int, depth: int, key: int, gradient: int, hessian: int) -> None:
    node.parent, node.depth, node.key, node.gradient, node.hessian = parent, depth, key, gradient, hessian
    node.left, node.gain, node.slot, node.subtract = 0, 0.0, NO_SLOT, NO_SLOT


@inline
def inherit_bounds(child: Record, parent: Record, direction: int) -> None:
    """Under a split on a monotone column, one child's leaves stay above the pivot and the other's below."""
    child.lower = parent.pivot if direction > 0 else parent.lower
    child.upper = parent.pivot if direction < 0 else parent.upper


@kernel
def plant_root(nodes: Array, frontier: Frontier, key: int, gradient: int, hessian: int) -> None:
    counts, slots = frontier.counts[0], len(frontier.free_slots)
    _reset(nodes[0], 0, 0, key, gradient, hessian)
    for position in across(0, slots):
        frontier.free_slots[position] = slots - 1 - position
    nodes[0].slot = frontier.searching[0] = 0
    nodes[0].lower, nodes[0].upper = -np.inf, np.inf
    counts.first_new, counts.nodes, counts.waiting, counts.searching, counts.free = 0, 1, 0, 1, slots - 1


@inline
def _goes_before(node: Record, other: Record, order: int) -> bool:
    if order == ANY_ORDER:  # the deepest, which keeps few histograms alive
        return node.depth >= other.depth
    if order == SYMMETRIC:
        return True
    if order == LEVEL_BY_LEVEL and node.depth != other.depth:
        return node.depth < other.depth
    return node.gain > other.gain


@inline
def _release_slot(node: Record, counts: Record, free_slots: Array) -> None:
    if node.slot != NO_SLOT:
        free_slots[counts.free], node.slot = node.slot, NO_SLOT
        counts.free += 1


@inline
def _file_searched(nodes: Array, frontier: Frontier) -> None:
    """Queue the leaves that found a split. In a symmetric tree the others try again at the next level."""
    counts, waiting = frontier.counts[0], frontier.waiting
    searched, counts.searching = counts.searching, 0
    for member in range(searched):
        index = frontier.searching[member]
        node = nodes[index]
        if node.gain > 0:
            position = counts.waiting
            while position > 0 and not _goes_before(node, nodes[waiting[position - 1]], frontier.order):
                waiting[position] = waiting[position - 1]
                position -= 1
            waiting[position] = index
            counts.waiting += 1
        elif frontier.order == SYMMETRIC and node.depth + 1 < frontier.max_depth:
            node.depth += 1
            frontier.searching[counts.searching] = index
            counts.searching += 1
        else:
            _release_slot(node, counts, frontier.free_slots)


@inline
def _lend_slots(parent: Record, nodes: Array, frontier: Frontier) -> None:
    """The right child takes over its parent's histogram, if that was kept, to subtract the left's from."""
    counts = frontier.counts[0]
    for child in range(parent.left, parent.left + 2):
        if child > parent.left and parent.slot != NO_SLOT:
            nodes[child].slot, nodes[child].subtract, parent.slot = (
                parent.slot,
                nodes[parent.left].slot,
                NO_SLOT,
            )
        else:
            position = 0
            while counts.free == 0:
                _release_slot(nodes[frontier.waiting[position]], counts, frontier.free_slots)
                position += 1
            counts.free -= 1
            nodes[child].slot = frontier.free_slots[counts.free]
        frontier.searching[counts.searching] = child
        counts.searching += 1


@kernel
def split_next(nodes: Array, frontier: Frontier) -> tuple[int, int]:
    """Give the next batch of leaves their children. Returns the numbers of nodes, and of leaves to search."""
    counts = frontier.counts[0]
    _file_searched(nodes, frontier)
    first = counts.first_new = counts.nodes
    while counts.waiting and counts.nodes < min(first + 2 * frontier.batch, 2 * frontier.max_leaves - 1):
        index = frontier.waiting[counts.waiting - 1]
        node = nodes[index]
        if frontier.order == LEVEL_BY_LEVEL and counts.nodes > first and node.depth >= nodes[first].depth:
            break
        node.left = counts.nodes
        counts.waiting, counts.nodes = counts.waiting - 1, counts.nodes + 2
        for side in range(2):
            gradient = node.gradient - node.left_gradient if side else node.left_gradient
            hessian = node.hessian - node.left_hessian if side else node.left_hessian
            _reset(nodes[node.left + side], index, node.depth + 1, mix(node.key, side), gradient, hessian)
            inherit_bounds(nodes[node.left + side], node, node.sign * (2 * side - 1))
        if node.depth + 1 < frontier.max_depth and counts.nodes < 2 * frontier.max_leaves - 1:
            _lend_slots(node, nodes, frontier)
        _release_slot(node, counts, frontier.free_slots)
    if counts.nodes == first:  # the tree is finished
        counts.searching = 0
    return counts.nodes, counts.searching
