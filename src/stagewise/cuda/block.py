"""What `runtime/block.py` means for a block of GPU threads, whose number is a power of two.

The first 8 bytes a thread of the block's shared memory are these functions' own.
"""

import numpy as np
from numba import types

from stagewise.cuda.dialect import cuda
from stagewise.runtime.jit import Array, inline


@inline
def across(start: int, stop: int) -> range:
    return range(np.uint64(start + cuda.threadIdx.x), np.uint64(stop), np.uint64(cuda.blockDim.x))


@inline
def blocks_of(count: int) -> range:
    """This block's share of some tasks."""
    return range(np.int64(cuda.blockIdx.x), count, cuda.gridDim.x)


@inline
def threads_of(count: int) -> range:
    """This thread's share of some tasks for the whole grid."""
    return range(np.uint64(cuda.grid(1)), np.uint64(count), np.uint64(cuda.gridsize(1)))


@inline
def meet() -> None:
    cuda.syncthreads()


@inline
def _combine(own: int, is_sum: bool) -> int:
    cells, thread, half = cuda.shared.array(0, types.int64), cuda.threadIdx.x, cuda.blockDim.x >> 1
    cells[thread] = own
    cuda.syncthreads()
    while half:
        if thread < half:
            mine, other = cells[thread], cells[thread + half]
            cells[thread] = mine + other if is_sum else max(mine, other)
        cuda.syncthreads()
        half >>= 1
    result = cells[0]
    cuda.syncthreads()
    return result


@inline
def greatest(own: int) -> int:
    return _combine(own, False)


@inline
def total(own: int) -> int:
    return _combine(own, True)


@inline
def sums_before(own: int) -> tuple[int, int]:
    """The sum of the earlier threads' integers, and of all."""
    cells, thread, gap = cuda.shared.array(0, types.int64), cuda.threadIdx.x, 1
    cells[thread] = through = own
    cuda.syncthreads()
    while gap < cuda.blockDim.x:
        through += cells[thread - gap] if thread >= gap else 0
        cuda.syncthreads()
        cells[thread] = through
        cuda.syncthreads()
        gap <<= 1
    everything = cells[cuda.blockDim.x - 1]
    cuda.syncthreads()
    return through - own, everything


@inline
def add_at(cells: Array, index: int, value: float) -> None:
    cuda.atomic.add(cells, index, value)


@inline
def toggle_at(words: Array, index: int, bits: int) -> None:
    cuda.atomic.xor(words, index, np.uint32(bits))


@inline
def running_sums(cells: Array, out: Array) -> None:
    each = (len(out) + cuda.blockDim.x - 1) // cuda.blockDim.x
    start, own = cuda.threadIdx.x * each, 0
    cuda.syncthreads()
    for index in range(start, min(start + each, len(out))):
        own += int(cells[index])
    so_far = sums_before(own)[0]
    for index in range(start, min(start + each, len(out))):
        so_far += int(cells[index])
        out[index] = so_far
    cuda.syncthreads()


@inline
def list_marked(marks: Array, start: int, stop: int, out: Array) -> int:
    own = 0
    cuda.syncthreads()
    for index in across(start, stop):
        own += int(marks[index])
    position, count = sums_before(own)
    for index in across(start, stop):
        if marks[index]:
            out[position] = index
            position += 1
    cuda.syncthreads()
    return count


@inline
def first_above(rising: Array, count: int, value: int) -> int:
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if rising[middle] > value else (middle + 1, high)
    return low
