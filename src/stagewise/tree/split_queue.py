"""The leaves that may still split, and which go next. This is all that the kinds of growth differ in.

Leafwise growth takes the best leaf first (Shi, 2007), depthwise growth takes a level at a time, and a
symmetric tree gives a whole level one split.

The queue also lends out the slots of the histogram pool. When they run short, the leaves that have longest
to wait give theirs up, and both of their children are later built from the rows.
"""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.block import block_range
from stagewise.runtime.hashing import splitmix
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.tree.nodes import NO_SLOT, NodeRange
from stagewise.tree.params import TreeParams

BEST_FIRST, LEVEL_BY_LEVEL, ANY_ORDER, SYMMETRIC = range(4)
COUNTS = np.dtype(
    [(name, np.int64) for name in ("first_new", "nodes", "waiting", "searching", "free")], align=True
)
_MAX_SLOTS = 1024
_MAX_SYMMETRIC_BYTES = 2**32


class SplitQueue(NamedTuple):
    counts: Array  # one COUNTS
    waiting: Array  # leaves with a split worth making, the next one last
    searching: Array  # leaves whose splits are being searched for
    free_slots: Array
    order: int
    max_depth: int
    max_leaves: int
    batch: int  # the most leaves to split at once


class PoolLimits(NamedTuple):
    """What a back end can spare for histograms."""

    histogram_bytes: int
    slots_per_split: int  # the rest are for leaves that wait
    max_batch: int


def new_split_queue(params: TreeParams, n_rows: int, cells: int, budget: PoolLimits) -> SplitQueue:
    max_depth = min(params.max_depth or n_rows, n_rows)
    if params.growth == "symmetric" and params.max_leaves:
        max_depth = min(max_depth, params.max_leaves.bit_length() - 1)
    full_leaves = min(n_rows, 1 << min(max_depth, 32))
    max_leaves = min(full_leaves, params.max_leaves or n_rows)

    if params.growth == "symmetric":  # a whole level's histograms must be at hand
        order = SYMMETRIC
        batch = max_leaves
        slots = min(max_leaves, 1 << min(max_depth - 1, 32)) + 1
        if 8 * cells * slots > _MAX_SYMMETRIC_BYTES:
            raise ValueError(
                f"A symmetric tree of depth {max_depth} needs {8 * cells * slots / 2**30:.0f} GB of "
                f"histograms, and the limit is {_MAX_SYMMETRIC_BYTES >> 30} GB. Lower max_depth or max_bin."
            )
    else:
        # If the limit on leaves cannot bind, every worthwhile split is made, and the order does not matter.
        limited_order = BEST_FIRST if params.growth == "leafwise" else LEVEL_BY_LEVEL
        order = limited_order if max_leaves < full_leaves else ANY_ORDER
        affordable = max(budget.histogram_bytes // (8 * max(cells, 1)), budget.slots_per_split)
        batch = 1 if order == BEST_FIRST else min(affordable // budget.slots_per_split, budget.max_batch)
        slots = min(affordable, max_leaves + 1, _MAX_SLOTS)
    waiting, searching, free_slots = (np.empty(size, np.int32) for size in (max_leaves + 1, slots, slots))
    return SplitQueue(
        np.zeros(1, COUNTS), waiting, searching, free_slots, order, max_depth, max_leaves, batch
    )


@inline
def new_nodes(queue: SplitQueue) -> NodeRange:
    return NodeRange(queue.counts[0].first_new, queue.counts[0].nodes)


@inline
def _start_leaf(
    node: Record, parent: int, depth: int, seed: int, sum_gradient: int, sum_hessian: int
) -> None:
    node.parent = parent
    node.depth = depth
    node.seed = seed
    node.sum_gradient = sum_gradient
    node.sum_hessian = sum_hessian
    node.left = 0
    node.gain = 0.0
    node.slot = node.sibling_slot = NO_SLOT


@inline
def inherit_bounds(child: Record, parent: Record, direction: int) -> None:
    """Under a split on a monotone feature, one child's leaves stay above a bound and the other's below."""
    child.lower_bound = parent.middle_bound if direction > 0 else parent.lower_bound
    child.upper_bound = parent.middle_bound if direction < 0 else parent.upper_bound


@inline
def start_root(nodes: Array, queue: SplitQueue, seed: int, sum_gradient: int, sum_hessian: int) -> None:
    root = nodes[0]
    _start_leaf(root, 0, 0, seed, sum_gradient, sum_hessian)
    root.slot = queue.searching[0] = 0
    root.lower_bound = -np.inf
    root.upper_bound = np.inf
    slots = len(queue.free_slots)
    for position in block_range(0, slots):
        queue.free_slots[position] = slots - 1 - position
    counts = queue.counts[0]
    counts.first_new = counts.waiting = 0
    counts.nodes = counts.searching = 1
    counts.free = slots - 1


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
        free_slots[counts.free] = node.slot
        node.slot = NO_SLOT
        counts.free += 1


@inline
def _insert(index: int, nodes: Array, waiting: Array, count: int, order: int) -> None:
    """Insert a leaf into the sorted `waiting[:count]`, by bisection. The end is tried first."""
    low = 0
    high = count
    middle = count - 1
    while low < high:
        is_nearer_end = _goes_before(nodes[index], nodes[waiting[middle]], order)
        low, high = (middle + 1, high) if is_nearer_end else (low, middle)
        middle = (low + high) >> 1
    moving = index
    for position in span(low, count):
        moving, waiting[position] = waiting[position], moving
    waiting[count] = moving


@inline
def _queue_searched(nodes: Array, queue: SplitQueue) -> None:
    """Queue the leaves that found a split. In a symmetric tree the others try again at the next level."""
    counts = queue.counts[0]
    searched = counts.searching
    counts.searching = 0
    for member in range(searched):
        index = queue.searching[member]
        node = nodes[index]
        if node.gain > 0:
            _insert(index, nodes, queue.waiting, counts.waiting, queue.order)
            counts.waiting += 1
        elif queue.order == SYMMETRIC and node.depth + 1 < queue.max_depth:
            node.depth += 1
            queue.searching[counts.searching] = index
            counts.searching += 1
        else:
            _release_slot(node, counts, queue.free_slots)


@inline
def _lend_slots(parent: Record, nodes: Array, queue: SplitQueue) -> None:
    """The right child takes over its parent's histogram, if that was kept, for histogram subtraction."""
    counts = queue.counts[0]
    for child in range(parent.left, parent.left + 2):
        if child > parent.left and parent.slot != NO_SLOT:
            nodes[child].slot = parent.slot
            nodes[child].sibling_slot = nodes[parent.left].slot
            parent.slot = NO_SLOT
        else:
            position = 0
            while counts.free == 0:
                _release_slot(nodes[queue.waiting[position]], counts, queue.free_slots)
                position += 1
            counts.free -= 1
            nodes[child].slot = queue.free_slots[counts.free]
        queue.searching[counts.searching] = child
        counts.searching += 1


@inline
def split_next(nodes: Array, queue: SplitQueue) -> None:
    """Give the next batch of leaves their children. If there are none, the tree is finished."""
    counts = queue.counts[0]
    _queue_searched(nodes, queue)
    first = counts.first_new = counts.nodes
    max_nodes = 2 * queue.max_leaves - 1
    while counts.waiting and counts.nodes < min(first + 2 * queue.batch, max_nodes):
        index = queue.waiting[counts.waiting - 1]
        node = nodes[index]
        if queue.order == LEVEL_BY_LEVEL and counts.nodes > first and node.depth >= nodes[first].depth:
            break
        node.left = counts.nodes
        counts.waiting -= 1
        counts.nodes += 2
        for is_right in range(2):
            child = nodes[node.left + is_right]
            gradient = node.sum_gradient - node.sum_gradient_left if is_right else node.sum_gradient_left
            hessian = node.sum_hessian - node.sum_hessian_left if is_right else node.sum_hessian_left
            _start_leaf(child, index, node.depth + 1, splitmix(node.seed, is_right), gradient, hessian)
            inherit_bounds(child, node, node.sign * (2 * is_right - 1))
        if node.depth + 1 < queue.max_depth and counts.nodes < max_nodes:
            _lend_slots(node, nodes, queue)
        _release_slot(node, counts, queue.free_slots)
    if counts.nodes == first:
        counts.searching = 0


start_root_kernel = kernel(start_root)
split_next_kernel = kernel(split_next)
