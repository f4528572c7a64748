"""An encoded table as kernels see it: one type for every float width and memory order."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from stagewise.runtime.jit import Array, inline


class Matrix(NamedTuple):
    singles: Array  # the values are here if they are float32,
    doubles: Array  # and here if they are float64
    row_step: int
    column_step: int
    row_starts: Array  # of a CSR matrix; empty for a dense one
    columns: Array


def _read_only(array: Array, dtype: Any) -> Array:
    view = np.require(array, dtype, ["C", "A"]).view()
    view.flags.writeable = False  # Numba would compile twice for writable and read-only input
    return view


_NOTHING = {dtype: _read_only(np.empty(0), dtype) for dtype in (np.float32, np.float64, np.int64, np.int32)}


def dense(values: Any) -> Any:
    return values.toarray() if scipy.sparse.issparse(values) else values


def view_matrix(encoded: Any) -> Matrix:
    """Wrap a dense array or CSR matrix, without a copy if it is contiguous."""
    row_starts, columns = _NOTHING[np.int64], _NOTHING[np.int32]
    if scipy.sparse.issparse(encoded):
        values, steps = encoded.data, (0, 0)
        row_starts, columns = _read_only(encoded.indptr, np.int64), _read_only(encoded.indices, np.int32)
    elif abs(encoded.strides[0]) < abs(encoded.strides[1]):
        values, steps = encoded.ravel("F"), (1, len(encoded))
    else:
        values, steps = encoded.ravel("C"), (encoded.shape[1], 1)
    if values.dtype == np.float32:
        return Matrix(_read_only(values, np.float32), _NOTHING[np.float64], *steps, row_starts, columns)
    return Matrix(_NOTHING[np.float32], _read_only(values, np.float64), *steps, row_starts, columns)


@inline
def value_at(singles: Array, doubles: Array, position: int) -> float:
    return np.float64(singles[np.uint64(position)]) if len(singles) else doubles[np.uint64(position)]
