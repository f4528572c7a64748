"""Finding a value's bin among up to 254 edges, with two vector comparisons and no branch.

Bin 0 is for gaps, and bin `b` holds the values with `b - 1` edges below them. A ruler is every
sixteenth edge followed by all the edges, each part padded with infinity to whole vectors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.data.matrix import Matrix
from stagewise.runtime.intrinsics import prefetch
from stagewise.runtime.jit import Array, inline, span
from stagewise.runtime.vectors import GROUP, count_below

MOST_EDGES = 254  # with the bin for gaps, 256 bins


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
    return Rulers(starts[:-1], doubles, singles)


@inline
def bin_of(marks: Array, start: int, value: float) -> int:
    skipped = GROUP * count_below(marks, start, value)
    return (value == value) + skipped + count_below(marks, start + GROUP + skipped, value)


@inline
def _bin_values(values: Array, position: int, step: int, marks: Array, start: int, out: Array) -> None:
    is_short = marks[start] == np.inf
    for row in span(0, len(out)):
        value = values[np.uint64(position)]
        prefetch(values, position + GROUP)  # the columns that come next, or the rows
        out[row] = (
            (value == value) + count_below(marks, start + GROUP, value)
            if is_short
            else bin_of(marks, start, value)
        )
        position += step


@inline
def bin_column(matrix: Matrix, column: int, first_row: int, rulers: Rulers, ruler: int, out: Array) -> None:
    """Fill `out` with the bins of one column of a dense matrix, from `first_row` on."""
    position = first_row * matrix.row_step + column * matrix.column_step
    if len(matrix.singles):
        _bin_values(matrix.singles, position, matrix.row_step, rulers.singles, rulers.starts[ruler], out)
    else:
        _bin_values(matrix.doubles, position, matrix.row_step, rulers.doubles, rulers.starts[ruler], out)
