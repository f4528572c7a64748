"""Finding a value's bin among up to 254 edges, with two vector comparisons and no branch.

Bin 0 is for gaps, and bin `b` holds the values with `b - 1` edges below them. A ruler is every
sixteenth edge followed by all the edges, each part padded with infinity to whole vectors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.data.matrix import Matrix
from stagewise.runtime.intrinsics import prefetch, skip
from stagewise.runtime.jit import Array, inline, span
from stagewise.runtime.vectors import GROUP, aligned_bytes, count_below, count_under_each, store

MOST_EDGES = 254  # with the bin for gaps, 256 bins
_SHORT_RULER_BYTES = 256


class Rulers(NamedTuple):
    starts: Array
    doubles: Array
    singles: Array  # rounded down, so a float32 value compares with them as it would with the doubles


def lay_out_rulers(edge_lists: Sequence[Array]) -> Rulers:
    starts = np.cumsum([0, *(GROUP * (len(edges) // GROUP + 2) for edges in edge_lists)])
    doubles = np.full(starts[-1], np.inf)
    for start, edges in zip(starts.tolist(), edge_lists, strict=False):
        doubles[start : start + len(edges) // GROUP] = edges[GROUP - 1 :: GROUP]
        doubles[start + GROUP : start + GROUP + len(edges)] = edges
    with np.errstate(over="ignore", under="ignore"):
        singles = doubles.astype(np.float32)
        singles = np.where(singles > doubles, np.nextafter(singles, np.float32(-np.inf)), singles)
    return Rulers(starts[:-1], _aligned(doubles), _aligned(singles))


def _aligned(marks: Array) -> Array:
    copy = aligned_bytes(1, marks.nbytes)[0].view(marks.dtype)
    copy[:] = marks
    return copy


@inline
def bin_of(marks: Array, start: int, value: float) -> int:
    skipped = GROUP * count_below(marks, start, value)
    return (value == value) + skipped + count_below(marks, start + GROUP + skipped, value)


@inline
def _bin_values(values: Array, position: int, step: int, ahead: int, marks: Array, out: Array) -> None:
    """A ruler of few edges is quicker turned round: each edge is compared with a group of values."""
    edges = bin_of(marks, 0, np.inf) - 1
    is_short = edges * values.itemsize <= _SHORT_RULER_BYTES
    for first in range(0, len(out), GROUP):
        prefetch(values, ahead + first)
        if is_short and first + GROUP <= len(out):
            store(out, first, count_under_each(values, position, step, skip(marks, GROUP), edges))
            position += GROUP * step
            continue
        for row in span(first, min(first + GROUP, len(out))):
            prefetch(values, position + GROUP)  # the columns that come next
            out[row] = bin_of(marks, 0, values[np.uint64(position)])
            position += step


@inline
def bin_column(matrix: Matrix, column: int, first_row: int, rulers: Rulers, ruler: int, out: Array) -> None:
    """Fill `out` with the bins of one column of a dense matrix, from `first_row` on."""
    position = first_row * matrix.row_step + column * matrix.column_step
    step, start = matrix.row_step, rulers.starts[ruler]
    # Where a row's values lie together, each column fetches its share of the rows that come next.
    ahead = position + len(out) if step == 1 else (first_row + len(out)) * step + column * len(out)
    if len(matrix.singles):
        _bin_values(matrix.singles, position, step, ahead, skip(rulers.singles, start), out)
    else:
        _bin_values(matrix.doubles, position, step, ahead, skip(rulers.doubles, start), out)
