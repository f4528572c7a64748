"""What lets one function be run by one CPU thread, or by a block of GPU threads together.

On a GPU every thread of the block runs every line, but each takes only its share of a loop over
`block_range`. These are the meanings for a block of one; `cuda/block.py` has those for many.
"""

import numpy as np

from stagewise.runtime.jit import Array, inline, span


@inline
def block_range(start: int, stop: int) -> range:
    """This thread's share of a loop whose turns are independent."""
    return range(np.uint64(start), np.uint64(stop))


@inline
def sync_threads() -> None:
    """Wait for the block's other threads, and see what they wrote."""


@inline
def block_max(value: int) -> int:
    """Of the threads' integers."""
    return value


@inline
def block_sum(value: int) -> int:
    """Of the threads' integers."""
    return value


@inline
def add_at(cells: Array, index: int, value: float) -> None:
    """Add to a cell that another thread may be adding to."""
    cells[index] += value


@inline
def toggle_at(words: Array, index: int, bits: int) -> None:
    words[index] ^= bits


@inline
def running_sums(cells: Array, out: Array) -> None:
    """The cumulative sums of whole numbers. `out` may be `cells`."""
    so_far = out.dtype.type(0)
    for index in span(0, len(out)):
        so_far += cells[index]
        out[index] = so_far


@inline
def list_marked(marks: Array, start: int, stop: int, out: Array) -> int:
    """List the positions marked 1, in any order, and return their number."""
    count = 0
    for index in span(start, stop):
        out[count] = index
        count += marks[index]
    return count
