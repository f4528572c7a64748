"""Finding a value's bin among up to 254 edges, with two vector comparisons and no branch.

Bin 0 is for missing values, and bin `b` holds the values with `b - 1` edges below them. A feature's
thresholds are every sixteenth edge, then all the edges, each part padded with infinity to whole vectors.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.matrix import Matrix
from stagewise.runtime.intrinsics import prefetch, skip
from stagewise.runtime.jit import Array, inline, span
from stagewise.runtime.simd import store
from stagewise.runtime.vectors import GROUP, aligned_bytes, count_below, count_under_each

MAX_EDGES = 254  # with the bin for missing values, 256 bins
_FEW_EDGES_BYTES = 256
_PAST_FLOAT32 = 2.0**128  # where the float32 after the largest would be


class BinThresholds(NamedTuple):
    starts: Array
    float64s: Array
    float32s: Array  # rounded down, so a float32 value compares with them as it would with the doubles


def lay_out_thresholds(edge_lists: Sequence[Array]) -> BinThresholds:
    starts = np.cumsum([0, *(GROUP * (len(edges) // GROUP + 2) for edges in edge_lists)])
    float64s = np.full(starts[-1], np.inf)
    for start, edges in zip(starts.tolist(), edge_lists, strict=False):
        float64s[start : start + len(edges) // GROUP] = edges[GROUP - 1 :: GROUP]
        float64s[start + GROUP : start + GROUP + len(edges)] = edges
    with np.errstate(over="ignore", under="ignore"):
        float32s = float64s.astype(np.float32)
        float32s = np.where(float32s > float64s, np.nextafter(float32s, np.float32(-np.inf)), float32s)
    return BinThresholds(starts[:-1], _aligned(float64s), _aligned(float32s))


def _aligned(edges: Array) -> Array:
    copy = aligned_bytes(1, edges.nbytes)[0].view(edges.dtype)
    copy[:] = edges
    return copy


@inline
def bin_of(edges: Array, start: int, value: float) -> int:
    skipped = GROUP * count_below(edges, start, value)
    return (value == value) + skipped + count_below(edges, start + GROUP + skipped, value)


@inline
def _bin_values(values: Array, position: int, step: int, ahead: int, edges: Array, out: Array) -> None:
    """With few edges, it is quicker to compare each edge with a group of values."""
    n_edges = bin_of(edges, 0, np.inf) - 1
    are_few = n_edges * values.itemsize <= _FEW_EDGES_BYTES
    for first in range(0, len(out), GROUP):
        prefetch(values, ahead + first)
        if are_few and first + GROUP <= len(out):
            store(out, first, count_under_each(values, position, step, skip(edges, GROUP), n_edges))
            position += GROUP * step
            continue
        for row in span(first, min(first + GROUP, len(out))):
            prefetch(values, position + GROUP)  # the columns that come next
            out[row] = bin_of(edges, 0, values[np.uint64(position)])
            position += step


@inline
def bin_column(
    matrix: Matrix, column: int, first_row: int, thresholds: BinThresholds, feature: int, out: Array
) -> None:
    """Fill `out` with the bins of one column of a dense matrix, from `first_row` on."""
    position = first_row * matrix.row_step + column * matrix.column_step
    step = matrix.row_step
    start = thresholds.starts[feature]
    # Where a row's values lie together, each column fetches its share of the rows that come next.
    ahead = position + len(out) if step == 1 else (first_row + len(out)) * step + column * len(out)
    if len(matrix.float32s):
        _bin_values(matrix.float32s, position, step, ahead, skip(thresholds.float32s, start), out)
    else:
        _bin_values(matrix.float64s, position, step, ahead, skip(thresholds.float64s, start), out)


@inline
def last_rounding_to(rounded: Any) -> Any:
    """The largest double that rounds to this float32. Python may also call it, with an array."""
    above = np.nextafter(rounded, np.float32(np.inf))
    low = np.maximum(np.float64(rounded), -_PAST_FLOAT32)
    halfway = (low + np.minimum(np.float64(above), _PAST_FLOAT32)) / 2
    return np.nextafter(halfway, halfway - (np.float32(halfway) > rounded) * _PAST_FLOAT32)
