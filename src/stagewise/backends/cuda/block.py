"""What `runtime/block.py` means for a block of GPU threads, whose number is a power of two.

Sums are by a tree reduction, and prefix sums by the scan of Hillis and Steele (1986). Both use the start of
the block's shared memory, 8 bytes for each thread.
"""

import numpy as np
from numba import types

from stagewise.backends.cuda.dialect import cuda
from stagewise.runtime.jit import Array, inline


@inline
def block_range(start: int, stop: int) -> range:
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
def sync_threads() -> None:
    cuda.syncthreads()


@inline
def _combine(value: int, is_sum: bool) -> int:
    cells = cuda.shared.array(0, types.int64)
    thread = cuda.threadIdx.x
    half = cuda.blockDim.x >> 1
    cells[thread] = value
    cuda.syncthreads()
    while half:
        if thread < half:
            other = cells[thread + half]
            cells[thread] = cells[thread] + other if is_sum else max(cells[thread], other)
        cuda.syncthreads()
        half >>= 1
    result = cells[0]
    cuda.syncthreads()
    return result


@inline
def block_max(value: int) -> int:
    return _combine(value, False)


@inline
def block_sum(value: int) -> int:
    return _combine(value, True)


@inline
def sums_before(value: int) -> tuple[int, int]:
    """The sum of the earlier threads' integers, and of all."""
    cells = cuda.shared.array(0, types.int64)
    thread = cuda.threadIdx.x
    stride = 1
    cells[thread] = inclusive = value
    cuda.syncthreads()
    while stride < cuda.blockDim.x:
        inclusive += cells[thread - stride] if thread >= stride else 0
        cuda.syncthreads()
        cells[thread] = inclusive
        cuda.syncthreads()
        stride <<= 1
    total = cells[cuda.blockDim.x - 1]
    cuda.syncthreads()
    return inclusive - value, total


@inline
def add_at(cells: Array, index: int, value: float) -> None:
    cuda.atomic.add(cells, index, value)


@inline
def toggle_at(words: Array, index: int, bits: int) -> None:
    cuda.atomic.xor(words, index, np.uint32(bits))


@inline
def running_sums(cells: Array, out: Array) -> None:
    per_thread = (len(out) + cuda.blockDim.x - 1) // cuda.blockDim.x
    start = cuda.threadIdx.x * per_thread
    subtotal = 0
    cuda.syncthreads()
    for index in range(start, min(start + per_thread, len(out))):
        subtotal += int(cells[index])
    running = sums_before(subtotal)[0]
    for index in range(start, min(start + per_thread, len(out))):
        running += int(cells[index])
        out[index] = running
    cuda.syncthreads()


@inline
def list_marked(marks: Array, start: int, stop: int, out: Array) -> int:
    subtotal = 0
    cuda.syncthreads()
    for index in block_range(start, stop):
        subtotal += int(marks[index])
    position, count = sums_before(subtotal)
    for index in block_range(start, stop):
        if marks[index]:
            out[position] = index
            position += 1
    cuda.syncthreads()
    return count


@inline
def first_above(rising: Array, count: int, value: int) -> int:
    """`np.searchsorted(rising[:count], value, "right")`."""
    low = 0
    high = count
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if rising[middle] > value else (middle + 1, high)
    return low
