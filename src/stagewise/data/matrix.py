"""An encoded table: a dense array, a sparse matrix, a CuPy array or shards. `Matrix` is how kernels see it.

CuPy arrays stay on their GPU. Only samples and single columns are copied to the host.
"""

import abc
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy

from stagewise.runtime.jit import Array, inline
from stagewise.runtime.shards import Sharded


class EncodedTable(Protocol):
    """A table as floats, with NaN for missing values: an array, a sparse matrix or a `ShardedMatrix`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Array | slice | tuple[slice, Array], /) -> "EncodedTable": ...


class ShardedMatrix(Sharded, abc.ABC):
    """An encoded table whose rows are in shards."""

    @abc.abstractmethod
    def sampled(self, seed: int, share: float) -> Array:
        """The rows whose `uniforms_for` are under the share, in this process."""

    @abc.abstractmethod
    def mapped(self, function: Callable[..., Array], *arguments: object) -> Any:
        """The result of a function of an encoded table that treats each row by itself."""

    @abc.abstractmethod
    def distinct_values(self, columns: list[int]) -> list[tuple[Array, Array]]:
        """Each column's values, rising, and how many rows have each."""

    @abc.abstractmethod
    def plus(self, add: Callable[[Array, Array], None], sums: Array) -> Any:
        """A copy of sharded [row, output] sums, after `add(table, sums)`."""


class Matrix(NamedTuple):
    """One type for every float width and memory order, so that a kernel is compiled once."""

    float32s: Array  # the values are here if they are float32,
    float64s: Array  # and here if they are float64
    row_step: int
    column_step: int
    row_starts: Array  # of a CSR matrix; empty for a dense one
    columns: Array


def _read_only(array: Array, dtype: Any) -> Array:
    view = np.require(array, dtype, ["C", "A"]).view()
    view.flags.writeable = False  # Numba would compile twice for writable and read-only input
    return view


_NOTHING = {dtype: _read_only(np.empty(0), dtype) for dtype in (np.float32, np.float64, np.int64, np.int32)}


def issparse(values: Any) -> bool:
    """Without importing `scipy.sparse`, which is slow. SciPy does that when it is first used."""
    return "scipy.sparse" in sys.modules and scipy.sparse.issparse(values)


def dense(values: Any, absent: float = 0.0) -> Any:
    """With `absent` for the entries that a sparse matrix does not store."""
    if not issparse(values):
        return values
    if absent == 0:
        return values.toarray()
    entries = values.tocoo()
    array = np.full(values.shape, absent, np.result_type(values.dtype, np.float32))
    array[entries.row, entries.col] = entries.data
    return array


def by_column(X: Any) -> Any:
    return X.tocsc() if issparse(X) else X


def by_row(X: Any) -> Any:
    return X.tocsr() if issparse(X) else X


def stored_column(encoded: Any, column: int) -> tuple[Array, int]:
    """The values that a dense array or CSC matrix stores for a column, and the number of zeros left out."""
    if not issparse(encoded):
        return encoded[:, column], 0
    values = encoded.data[encoded.indptr[column] : encoded.indptr[column + 1]]
    return values, encoded.shape[0] - len(values)


def view_matrix(encoded: Any) -> Matrix:
    """Wrap a dense array or CSR matrix, without a copy if it is contiguous."""
    row_starts = _NOTHING[np.int64]
    columns = _NOTHING[np.int32]
    if issparse(encoded):
        values = encoded.data
        steps = (0, 0)
        row_starts = _read_only(encoded.indptr, np.int64)
        columns = _read_only(encoded.indices, np.int32)
    elif abs(encoded.strides[0]) < abs(encoded.strides[1]):
        values = encoded.ravel("F")
        steps = (1, len(encoded))
    else:
        values = encoded.ravel("C")
        steps = (encoded.shape[1], 1)
    if values.dtype == np.float32:
        return Matrix(_read_only(values, np.float32), _NOTHING[np.float64], *steps, row_starts, columns)
    return Matrix(_NOTHING[np.float32], _read_only(values, np.float64), *steps, row_starts, columns)


@inline
def value_at(float32s: Array, float64s: Array, position: int) -> float:
    return np.float64(float32s[np.uint64(position)]) if len(float32s) else float64s[np.uint64(position)]


def is_on_gpu(array: Any) -> bool:
    return "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray)


def to_host(array: Any) -> Any:
    return array.get() if is_on_gpu(array) else array


def to_device_of(matrix: Any, array: Array) -> Any:
    """A host array, put where the matrix is."""
    return sys.modules["cupy"].asarray(array) if is_on_gpu(matrix) else array
