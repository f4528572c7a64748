"""One row, encoded without the cost of a table.

A row means what `as_table` of it means. The shortcuts here take only cells whose meaning is plain, and
leave the rest, and every error, to `Schema.encode`.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import narwhals as nw
import numpy as np

from stagewise.data.cells import EXACT_IN_FLOAT64, MISSING, PLAIN, Value, is_missing, read_object
from stagewise.data.column import are_alike
from stagewise.data.encodings import Categories, Coded, Empty, Encoding, Ordered
from stagewise.data.numerals import number_text
from stagewise.data.schema import Schema
from stagewise.data.texts import normalized
from stagewise.runtime.jit import Array

_NUMBERS = frozenset(
    {bool, int, float, *(np.dtype(code).type for code in "?fd" + np.typecodes["AllInteger"])}
)
_PLAIN = _NUMBERS | {type(None)}  # NumPy stores None as NaN
# The types whose cells lose nothing as Python values. A time, for instance, would lose its nanoseconds.
_PLAIN_POLARS_TYPES = {"Boolean", "Float32", "Float64", "String", "Categorical", "Enum"} | {
    f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)
}
_UNUSUAL = object()  # what a reader gives for a cell that it leaves to `Schema.encode`
Reader = Callable[[Any], Any]


def as_table(row: Any) -> Any:
    """The `X` that has just this row."""
    if isinstance(row := _by_name(row), Mapping):
        return [row]
    if isinstance(row, list | tuple):
        if any(isinstance(cell, Mapping | list | tuple) or np.ndim(cell) for cell in row):
            raise ValueError(
                "The row holds rows or lists, where it needs single values. For a table, use predict."
            )
        return [row]
    if not isinstance(row, np.ndarray):
        raise TypeError(
            f"A row must be a dict, a list, a 1-D array or a pandas series, not {type(row).__name__}. "
            "For a table, use predict."
        )
    if row.ndim != 1:
        raise ValueError(f"A row must be 1-D, but this has shape {row.shape}. For a table, use predict.")
    return row[None]


def only_row(X: Any, schema: Schema) -> Any:
    """The row of a table that has just one, if its cells say all that the table does. Otherwise None."""
    if type(X) is np.ndarray:
        return X[0] if X.ndim == 2 and len(X) == 1 and X.dtype.kind in "fiub" else None
    if nw.dependencies.is_pandas_dataframe(X) and len(X) == 1:
        cells = (X.iloc[0] if schema.encodings else X.values[0]).tolist()  # each is quickest for its kind
        row = dict(zip(X.columns.tolist(), cells, strict=True))
        return row if len(row) == len(cells) else None  # a name may be given twice
    if nw.dependencies.is_polars_dataframe(X) and len(X) == 1:
        is_plain = all(type(dtype).__name__ in _PLAIN_POLARS_TYPES for dtype in X.dtypes)
        return X.row(0, named=True) if is_plain else None
    return None


def _by_name(row: Any) -> Any:
    if isinstance(row, np.void) and row.dtype.names:
        return {name: row[name] for name in row.dtype.names}
    if not nw.dependencies.is_pandas_series(row):
        return row
    if not row.index.is_unique:
        raise ValueError(f"The row has several values named {row.index[row.index.duplicated()][0]!r}.")
    return dict(zip(row.index.tolist(), row.tolist(), strict=True))


class RowEncoder:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._width = schema.width
        # With a name given twice, the getter returns a tuple even for a schema of one column.
        self._pick = schema.names and operator.itemgetter(*schema.names, schema.names[0])
        encodings = schema.encodings
        readers = {position: _reader_for(encoding) for position, encoding in encodings.items()}
        self._readers = [(position, reader) for position, reader in readers.items() if reader]
        # In an array of numbers, an imported model's categories are its codes.
        self._readers_of_numbers = [
            (position, _by_code(encoding) if isinstance(encoding := encodings[position], Coded) else reader)
            for position, reader in self._readers
        ]

    def encode(self, row: Any, room: int) -> Array | None:
        """The first values of an array of `room` doubles, or None if the row is unusual or wrong."""
        kind = type(row)
        readers = self._readers
        if kind is np.ndarray:
            if row.shape != (self._width,) or row.dtype.kind not in "fiubOU":
                return None
            if row.dtype.kind in "OU":
                cells = self._read(row.tolist(), readers)
            else:
                cells = self._read(row.tolist(), self._readers_of_numbers) if readers else row
        elif kind is dict:
            try:
                cells = self._read([*self._pick(row)[:-1]] if self._pick else [*row.values()], readers)
            except KeyError:
                return None
        elif isinstance(row, list | tuple):
            cells = self._read([*row], readers)
        else:
            return self.encode(dict(row), room) if isinstance(row := _by_name(row), Mapping) else None
        if cells is None:
            return None
        values = np.empty(room)
        try:
            values[: self._width] = cells
        except OverflowError:
            return None
        if self._schema.quirks.zero_is_missing:
            values[: self._width] = self._schema.without_zeros(values[: self._width])
        return values

    def texts(self, row: Any, positions: Iterable[int]) -> dict[int, str]:
        """Some normalized cells of a row that `encode` has taken, so each is text or missing."""
        if type(row) is not dict:
            row = _by_name(row)
        if isinstance(row, Mapping):
            row = self._pick(row) if self._pick else [*row.values()]
        texts = {}
        for position in positions:
            cell = row[position]
            texts[position] = normalized(cell) if isinstance(cell, str) else ""
        return texts

    def _read(self, cells: list[Any], readers: list[tuple[int, Reader]]) -> list[Any] | None:
        if len(cells) != self._width:
            return None
        try:
            for position, reader in readers:
                cells[position] = reader(cells[position])
        except (OverflowError, TypeError, ValueError):  # such as a list, or the 30th of February
            return None
        return cells if _PLAIN.issuperset(map(type, cells)) else None


class _Positions(dict[Any, Any]):
    """Each level's position. A cell that is not among them is asked about, but never remembered."""

    def __init__(self, known: Mapping[Any, int], otherwise: Reader) -> None:
        super().__init__(known)
        self._otherwise = otherwise

    def __missing__(self, cell: Any) -> Any:
        return None if is_missing(cell) else self._otherwise(cell)


def _reader_for(encoding: Encoding) -> Reader | None:
    """None for a column that takes numbers as they are."""
    match encoding:
        case Coded(is_named=False):
            return _by_code(encoding)
        case Categories(source="text"):
            return _Positions(
                encoding.positions, lambda cell: encoding.find(cell) if type(cell) is str else _UNUSUAL
            ).__getitem__
        case Categories(source="number" | "boolean"):
            return _by_number(lambda number: encoding.positions.get(number_text(number)))
        case Empty():
            return lambda cell: None if type(cell) in _PLAIN or type(cell) is str else _UNUSUAL
        case Ordered(kind="number" | "boolean", steps=()) if encoding.notation == PLAIN:
            return None
        case Ordered(steps=()):
            return _by_notation(encoding)
    return _missing_or_unusual


def _missing_or_unusual(cell: Any) -> Any:
    return None if is_missing(cell) else _UNUSUAL


def _by_number(find: Callable[[float], int | None]) -> Reader:
    """A reader of the numbers that a double holds exactly."""

    def read(cell: Any) -> Any:
        is_exact = type(cell) in _NUMBERS and -EXACT_IN_FLOAT64 < float(cell) < EXACT_IN_FLOAT64
        return find(float(cell)) if is_exact else _missing_or_unusual(cell)

    return read


def _by_code(encoding: Coded) -> Reader:
    positions = {code: position for position, code in enumerate(encoding.codes)}
    return _by_number(lambda number: positions.get(math.trunc(number), len(positions)))


def _by_notation(encoding: Ordered) -> Reader:
    kind = encoding.kind
    notation = encoding.notation

    def read(cell: Any) -> Any:
        if is_missing(cell):
            return None
        value = notation.read(cell, kind) if type(cell) is str else read_object(cell)
        if value is MISSING:
            return None
        if not isinstance(value, Value) or not are_alike(value.kind, kind):
            return _UNUSUAL
        return _UNUSUAL if notation.needs_zone and not value.zone else value.number

    return read
