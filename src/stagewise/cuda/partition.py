"""Which rows are in which node, on the GPU.

There are two lists of rows. A node's rows are a run in one of them, and splitting it deals them into
the same run of the other: left ones from its start, right ones from its end. Their order is left to
chance, which integer sums do not notice.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from stagewise.cuda.binned import DeviceBinned
from stagewise.cuda.block import across, blocks_of, first_above, meet, running_sums, sums_before, threads_of
from stagewise.cuda.dialect import cuda
from stagewise.cuda.launch import device_kernel
from stagewise.runtime.hashing import mix, uniform
from stagewise.runtime.jit import Array, Record, inline
from stagewise.tree.nodes import NO_SLOT, Tree
from stagewise.tree.partition import goes_right

_THREADS, _ROWS_PER_THREAD = 256, 8
_SHARED_BYTES = (8 + 4 * _ROWS_PER_THREAD) * _THREADS
START, STOP, LIST, LEFTS, RIGHTS = range(RUN_FIELDS := 5)


class Layout(NamedTuple):
    lists: Any  # [2, position]
    runs: Any  # [node, field]; LEFTS and RIGHTS count the rows dealt so far
    stops: Any  # [new node, or pair of them]: running sums of their work


@inline
def _chunk_rows() -> int:
    return cuda.blockDim.x * _ROWS_PER_THREAD


@inline
def _deal(rows: Array, count: int, rights: int, run: Array, destination: Array) -> None:
    """Deal out each thread's first `count` rows. Bit i of `rights` says where its row i goes.

    They pass through shared memory, so that a block claims its room once and writes it in order.
    """
    own_rights = np.int64(cuda.popc(rights))
    before, everything = sums_before(int(count - own_rights + (own_rights << 32)))
    all_lefts, all_rights = everything & 0xFFFFFFFF, everything >> 32
    claims = cuda.shared.array(0, types.int64)
    staged = cuda.shared.array(0, types.uint32)[2 * cuda.blockDim.x :]
    if cuda.threadIdx.x == 0:
        claims[0] = run[START] + cuda.atomic.add(run, LEFTS, all_lefts)
        claims[1] = run[STOP] - cuda.atomic.add(run, RIGHTS, all_rights) - all_rights - all_lefts
    left, right = before & 0xFFFFFFFF, all_lefts + (before >> 32)
    for own in range(_ROWS_PER_THREAD):
        if own < count:
            is_right = (rights >> own) & 1
            staged[np.uint64(right if is_right else left)] = rows[own]
            left, right = left + 1 - is_right, right + is_right
    cuda.syncthreads()
    for position in across(0, all_lefts + all_rights):
        destination[np.uint64(claims[0 if position < all_lefts else 1] + position)] = staged[position]
    cuda.syncthreads()


@device_kernel(threads=256)
def list_every_row(lists: Array) -> None:
    for row in threads_of(lists.shape[1]):
        lists[0, row] = row


@device_kernel(threads=_THREADS, shared_bytes=_SHARED_BYTES)
def list_sampled_rows(lists: Array, run: Array, share: float, key: int) -> None:
    """Deal the sampled rows to the left of a run that has them all."""
    rows, size = cuda.local.array(_ROWS_PER_THREAD, types.uint32), _chunk_rows()
    for chunk in blocks_of((lists.shape[1] + size - 1) // size):
        first, left_out = chunk * size + cuda.threadIdx.x * _ROWS_PER_THREAD, 0
        count = max(0, min(_ROWS_PER_THREAD, lists.shape[1] - first))
        for own in range(_ROWS_PER_THREAD):
            rows[own] = first + own
            left_out |= int(own < count and uniform(mix(key, first + own)) >= share) << own
        _deal(rows, count, left_out, run, lists[0])


@inline
def plan_chunks(nodes: Array, counts: Record, layout: Layout) -> None:
    """Count the chunks of each new pair's parent. Leaves that will not be searched need no rows."""
    stops = layout.stops[: (counts.nodes - counts.first_new) // 2]
    for pair in across(0, len(stops)):
        left = nodes[counts.first_new + 2 * pair]
        run = layout.runs[left.parent]
        rows = 0 if left.slot == NO_SLOT else run[STOP] - run[START]
        stops[pair], run[LEFTS], run[RIGHTS] = (rows + _chunk_rows() - 1) // _chunk_rows(), 0, 0
    running_sums(stops, stops)


@device_kernel(threads=_THREADS, shared_bytes=_SHARED_BYTES)
def split_rows(counts: Array, tree: Tree, columns: Array, binned: DeviceBinned, layout: Layout) -> None:
    """Hand the new children their parents' rows."""
    first_new, rows = counts[0].first_new, cuda.local.array(_ROWS_PER_THREAD, types.uint32)
    pairs = (counts[0].nodes - first_new) // 2
    for chunk in blocks_of(layout.stops[pairs - 1] if pairs else 0):
        pair = first_above(layout.stops, pairs, chunk)
        parent = tree.nodes[first_new + 2 * pair].parent
        node, run, right_set = tree.nodes[parent], layout.runs[parent], tree.right_sets[parent]
        first = run[START] + (chunk - (layout.stops[pair - 1] if pair else 0)) * _chunk_rows()
        first += cuda.threadIdx.x * _ROWS_PER_THREAD
        count, last, rights = max(0, min(_ROWS_PER_THREAD, run[STOP] - first)), run[STOP] - 1, 0
        source, column = layout.lists[run[LIST]], columns[node.column]
        for own in range(_ROWS_PER_THREAD):
            rows[own] = source[np.uint64(min(first + own, last))]
        if (
            column.byte >= 0 and not column.categorical
        ):  # the usual case, with all its loads in flight at once
            bins, limit, gaps_right = binned.by_column[column.byte], node.bin, not node.missing_left
            for own in range(_ROWS_PER_THREAD):
                bin = bins[rows[own]]
                rights |= int((bin > limit) | ((bin == 0) & gaps_right)) << own
        else:
            for own in range(_ROWS_PER_THREAD):
                is_right = goes_right(rows[own], node, right_set, column, binned)  # type: ignore[arg-type]
                rights |= int(is_right) << own
        _deal(rows, count, rights & ((1 << count) - 1), run, layout.lists[1 - run[LIST]])


@inline
def inherit_runs(nodes: Array, counts: Record, runs: Array) -> None:
    """Give the new children their runs and row counts, once their parents' rows are dealt."""
    for index in across(counts.first_new, counts.nodes):
        node, run = nodes[index], runs[index]
        if index:
            parent = runs[node.parent]
            middle, is_left = parent[START] + parent[LEFTS], index == nodes[node.parent].left
            run[START], run[STOP] = (parent[START], middle) if is_left else (middle, parent[STOP])
            run[LIST] = 1 - parent[LIST]
        node.rows = run[STOP] - run[START]
    meet()
