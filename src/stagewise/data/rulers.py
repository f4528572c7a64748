"""Finding a value's bin among up to 255 edges, with two vector comparisons and no branch.

Bin 0 is for gaps, and bin `b` holds the values with `b - 1` edges below them. A ruler is every
sixteenth edge followed by all the edges, each part padded with infinity to whole vectors.
"""

from collections.abc import Sequence

import numpy as np

from stagewise.data.matrix import Matrix, value_at
from stagewise.runtime.jit import Array, inline, span
from stagewise.runtime.vectors import GROUP, count_below

MOST_EDGES = 254  # with the bin for gaps, 256 bins


def lay_out_rulers(edge_lists: Sequence[Array]) -> tuple[Array, Array]:
    """All the rulers in one array, and where each starts."""
    starts = np.cumsum([0, *(GROUP * (len(edges) // GROUP + 2) for edges in edge_lists)])
    rulers = np.full(starts[-1], np.inf)
    for start, edges in zip(starts.tolist(), edge_lists, strict=False):
        rulers[start : start + len(edges) // GROUP] = edges[GROUP - 1 :: GROUP]
        rulers[start + GROUP : start + GROUP + len(edges)] = edges
    return rulers, starts[:-1]


@inline
def bin_of(rulers: Array, start: int, value: float) -> int:
    skipped = GROUP * count_below(rulers, start, value)
    return (value == value) + skipped + count_below(rulers, start + GROUP + skipped, value)


@inline
def bin_column(matrix: Matrix, column: int, first_row: int, rulers: Array, start: int, out: Array) -> None:
    """Fill `out` with the bins of one column of a dense matrix, from `first_row` on."""
    position = first_row * matrix.row_step + column * matrix.column_step
    for row in span(0, len(out)):
        out[row] = bin_of(rulers, start, value_at(matrix.singles, matrix.doubles, position))
        position += matrix.row_step
