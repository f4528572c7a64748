"""A few numbers by which to tell later whether a table has the training rows. They hold none of its values.

Each row is hashed, with its values rounded to float32 so that a trip through a text file changes nothing.
Only sums over many rows are kept: those of all the hashes, with and without the target, and a count
sketch (Charikar, Chen and Farach-Colton, 2002), which estimates the overlap with another table.
"""

from typing import Any, NamedTuple

import numpy as np

from stagewise.data.matrix import Matrix, by_row, issparse, value_at, view_matrix
from stagewise.runtime.hashing import splitmix
from stagewise.runtime.intrinsics import bits_of_float32
from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.thread_pool import ThreadPool, parallel_for

_MAX_BUCKETS = 256
_ROWS_PER_BUCKET = 4
_MAX_SKETCHED = 2**16  # of more rows, those with the lowest hashes stand for the rest
_BLOCK = 4096
_DEVIATIONS = 3.5  # an overlap within so many standard deviations of chance is taken as none


class Overlap(NamedTuple):
    is_same: bool  # the same rows, in any order
    share: float  # of the table's distinct rows, roughly how many were trained on; 0 if too few to tell


def fingerprint(encoded: Any, target: Array, pool: ThreadPool) -> dict[str, Any] | None:
    """None for a table that is not in this machine's memory."""
    if not (isinstance(encoded, np.ndarray) or issparse(encoded)):
        return None
    hashes = row_hashes(encoded, pool)
    sketched = _sketched(hashes, len(hashes))
    buckets = min(_MAX_BUCKETS, len(sketched) // _ROWS_PER_BUCKET)
    target_hashes = row_hashes(target.reshape(len(target), -1).astype(float, copy=False), pool)
    return {
        "rows": len(hashes),
        "sum": _total(hashes),
        "sum_with_target": _total(hashes * (target_hashes | np.uint64(1))),
        "sketch": _sketch(sketched, buckets).tolist(),
    }


def overlap(known: dict[str, Any], encoded: Any) -> Overlap:
    hashes = row_hashes(encoded)
    training_sketch = np.array(known["sketch"], float)
    if (len(hashes), _total(hashes)) == (known["rows"], known["sum"]):
        return Overlap(True, 1.0)
    sketched = _sketched(hashes, known["rows"])
    shared = float((training_sketch * _sketch(sketched, len(training_sketch))).sum())
    deviation = np.sqrt(np.square(training_sketch).sum() * len(sketched) / max(1, len(training_sketch)))
    return Overlap(False, min(1.0, shared / len(sketched)) if shared > _DEVIATIONS * deviation else 0.0)


def _total(hashes: Array) -> str:
    return f"{int(hashes.sum()) >> 16:012x}"


def _sketched(hashes: Array, training_rows: int) -> Array:
    highest = (2**64 - 1) * min(_MAX_SKETCHED, training_rows) // training_rows
    ordered = np.sort(hashes[hashes <= np.uint64(highest)])
    return ordered[np.diff(ordered, prepend=~ordered[:1]) != 0]


def _sketch(hashes: Array, buckets: int) -> Array:
    """Each row adds 1 or -1 to one bucket."""
    if not buckets:
        return np.zeros(0, int)
    low = (hashes & np.uint64(0xFFFFFF)).astype(np.intp)
    return np.bincount((low >> 1) % buckets, 2 * (low & 1) - 1, buckets).astype(int)


def row_hashes(encoded: Any, pool: ThreadPool | None = None) -> Array:
    hashes = np.zeros(encoded.shape[0], np.int64)
    matrix = view_matrix(by_row(encoded))
    _hash_rows((pool or ThreadPool(1)).job_queue, matrix, encoded.shape[1], hashes)
    return hashes.view(np.uint64)


@inline
def _cell_hash(matrix: Matrix, position: Any, column: Any) -> int:
    """Zero for a zero, so that a sparse table hashes as its dense twin does."""
    value = np.float32(value_at(matrix.float32s, matrix.float64s, position))
    bits: Any = np.int64(bits_of_float32(value)) if value == value else 1
    return splitmix(bits << 32, column) if value != 0 else 0


@inline
def _hash_block(block: int, _: int, matrix: Matrix, width: int, hashes: Array) -> None:
    for row in range(block * _BLOCK, min((block + 1) * _BLOCK, len(hashes))):
        total = 0
        if len(matrix.row_starts):
            for entry in span(matrix.row_starts[row], matrix.row_starts[row + 1]):
                total += _cell_hash(matrix, np.int64(entry), np.int64(matrix.columns[entry]))
        else:
            for column in range(width):
                total += _cell_hash(matrix, row * matrix.row_step + column * matrix.column_step, column)
        hashes[row] = splitmix(total, 0)


@kernel
def _hash_rows(job_queue: Array, matrix: Matrix, width: int, hashes: Array) -> None:
    parallel_for(job_queue, -(-len(hashes) // _BLOCK), _hash_block, (matrix, width, hashes))
