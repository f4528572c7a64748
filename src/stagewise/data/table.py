"""The caller's tables, of any library: `X` behind one small interface, and the labels of the others."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import narwhals as nw
import numpy as np
import scipy

from stagewise.data.column import Column, read_column
from stagewise.data.matrix import is_on_gpu, issparse, to_host
from stagewise.runtime.jit import Array
from stagewise.runtime.warning import warn_caller


@dataclasses.dataclass(frozen=True)
class Table:
    shape: tuple[int, ...]
    source: Callable[[int], Any]  # a column as its library holds it; asked for only when needed
    labels: Sequence[Any] | None = None
    numbers: Any = None  # the whole table, if it is an array or sparse matrix of numbers
    kept: Array | None = None  # the rows to read, if not all
    sparse_type: Any = None  # what another library's estimator should get, if the table is sparse

    def with_labels(self, labels: Sequence[Any] | None) -> Self:
        return dataclasses.replace(self, labels=labels)

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    @property
    def names(self) -> list[str] | None:
        return None if self.labels is None else [str(label) for label in self.labels]

    def describe(self, position: int) -> str:
        return str(position) if self.labels is None else repr(str(self.labels[position]))

    def column(self, position: int, raw_pandas_types: bool = False) -> Column:
        column = read_column(self.source(position), self.describe(position), raw_pandas_types)
        return column if self.kept is None else column.take(self.kept)

    def take(self, kept: Array) -> Self:
        numbers = None if self.numbers is None else self.numbers[kept]
        in_source = kept if self.kept is None else self.kept[kept]
        return dataclasses.replace(self, shape=(len(kept), self.width), numbers=numbers, kept=in_source)


def open_table(X: Any, argument: str = "X") -> Table:
    if isinstance(X, Table):
        return X
    if issparse(X):
        table = _from_sparse(X, argument)
    elif is_on_gpu(X):
        _check_matrix(X, type(X), argument)
        table = Table(X.shape, lambda position: to_host(X[:, position]), numbers=X)
    elif hasattr(X, "__cuda_array_interface__"):
        raise TypeError(f"{argument} is on a GPU but is not a CuPy array. Pass cupy.asarray({argument}).")
    elif nw.dependencies.is_pandas_dataframe(X):
        columns = functools.cache(lambda: [series for _, series in X.items()])  # in half the time of `iloc`
        table = Table(X.shape, lambda position: columns()[position], labels=X.columns.tolist())
    elif isinstance(X, Mapping):
        table = _from_mapping(X, argument)
    elif isinstance(X, list) and X and all(isinstance(row, Mapping) for row in X):
        names = dict.fromkeys(name for row in X for name in row)
        table = _from_mapping({name: [row.get(name) for row in X] for name in names}, argument)
    elif isinstance(X, np.ndarray) and X.dtype.names:
        table = _from_mapping({name: X[name] for name in X.dtype.names}, argument)
    elif isinstance(frame := _as_frame(X), nw.DataFrame):
        labels = frame.columns
        table = Table(frame.shape, lambda position: _as_arrow(frame.get_column(labels[position])), labels)
    elif isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy table. Collect it into memory first.")
    else:
        table = _from_array(X, argument)
    if table.width == 0:
        raise ValueError(
            f"{argument} has no columns: 0 feature(s) (shape={table.shape}) while a minimum of 1 is required."
        )
    for name, count in collections.Counter(table.names).items():
        if count > 1:
            raise ValueError(f"{argument} has {count} columns named {name!r}; column names must be unique.")
    return table


def _as_frame(X: Any) -> Any:
    if isinstance(X, np.ndarray):
        return None
    if type(X).__name__ == "RecordBatch":
        return nw.from_arrow(X, backend="pyarrow")
    return nw.from_native(X, pass_through=True)


def _as_arrow(series: Any) -> Any:
    if series.dtype in (nw.Int128, nw.UInt128, nw.Object):  # Arrow has no such type
        return np.fromiter(series.to_list(), object, len(series))
    return series.to_arrow()


def _from_mapping(columns: Mapping[Any, Any], argument: str) -> Table:
    vectors = [_as_array(values) for values in columns.values()]
    for label, vector in zip(columns, vectors, strict=True):
        if vector.ndim != 1 or len(vector) != len(vectors[0]):
            raise ValueError(
                f"The columns of {argument} must be vectors of one length, and {label!r} is not."
                + " To predict one row, use predict_one." * (vector.ndim == 0)
            )
    return Table((len(vectors[0]) if vectors else 0, len(vectors)), vectors.__getitem__, labels=list(columns))


def _as_array(values: Any) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        return values
    # A list may mix text and numbers, which NumPy would turn all into text.
    return np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)


def _from_array(X: Any, argument: str) -> Table:
    array = _as_array(X)
    _check_matrix(array, type(X), argument)
    is_plain = array.dtype.kind in "fiub" and not isinstance(array, np.ma.MaskedArray)
    return Table(array.shape, lambda position: array[:, position], numbers=array if is_plain else None)


def _from_sparse(X: Any, argument: str) -> Table:
    _check_matrix(X, type(X), argument)
    matrix = scipy.sparse.csr_array(X)
    matrix.check_format(full_check=True)  # kernels trust the indices
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    # As in scikit-learn, CSC stays and all else becomes CSR. A matrix stays one too, since `*` differs.
    layout = "csc" if X.format == "csc" else "csr"
    sparse_type = getattr(
        scipy.sparse, f"{layout}_{'array' if isinstance(X, scipy.sparse.sparray) else 'matrix'}"
    )
    return Table(
        matrix.shape,
        lambda position: matrix[:, [position]].toarray()[:, 0],
        numbers=matrix,
        sparse_type=sparse_type,
    )


def _check_matrix(matrix: Any, given: type, argument: str) -> None:
    if matrix.ndim == 0:
        raise TypeError(f"{argument} must be a table or a 2-D array, not {given.__name__}.")
    if matrix.ndim != 2:
        raise ValueError(
            f"{argument} must be 2-D, with rows of equal length, but has shape {matrix.shape}. Reshape your "
            "data with reshape(-1, 1) if it is one column, or reshape(1, -1) if it is one row."
        )
    if matrix.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {argument} holds complex numbers.")


def column_names(values: Any) -> list[str] | None:
    """Of a table of several columns, in memory or not."""
    if len(getattr(values, "shape", (0, 0))) != 2:
        return None
    labels = getattr(values, "column_names", None) or getattr(values, "columns", ())
    return [str(label) for label in labels] if len(labels) > 1 else None


def in_column_order(values: Any, names: Sequence[str] | None, argument: str) -> Any:
    """A table with its columns in the order of `names`. With no names on either side, positions count."""
    given = column_names(values)
    if names is None or given is None:
        return values
    if all(name == wanted or name not in names for name, wanted in zip(given, names, strict=False)):
        return values  # no name is in another's place
    if sorted(given) != sorted(names):
        raise ValueError(f"{argument} has the columns {given}, but the targets are {list(names)}.")
    if hasattr(values, "iloc"):
        return values.iloc[:, [given.index(name) for name in names]]
    return values.select(list(names))


def warn_of_other_row_order(X: Any, arguments: Mapping[str, Any]) -> None:
    """pandas would pair the rows by their index, and scikit-learn by position, so either could be meant."""
    if not nw.dependencies.is_pandas_dataframe(X):
        return
    for name, values in arguments.items():
        if not (nw.dependencies.is_pandas_series(values) or nw.dependencies.is_pandas_dataframe(values)):
            continue
        if len(values) == len(X) and not values.index.equals(X.index) and values.index.isin(X.index).all():
            warn_caller(
                f"{name} has the index of X in another order. Their rows were paired by position, not by "
                f"index. To pair them by index, pass {name}.loc[X.index]. "
                f"To pair them by position, pass {name}.to_numpy()."
            )
