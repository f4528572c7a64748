"""The columns that a model was trained on, and the encoding of a table by them."""

import abc
import dataclasses
import difflib
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from stagewise.data.cells import EXACT_IN_FLOAT64, MISSING_TEXTS, Notation
from stagewise.data.column import Column, float_type_for
from stagewise.data.encodings import (
    NUMBER,
    Categories,
    Coded,
    Encoding,
    Ordered,
    encoding_from_json,
    encoding_to_json,
)
from stagewise.data.inference import learn_encoding, learn_ranks, level_counts
from stagewise.data.matrix import ShardedMatrix, dense, issparse, to_device_of, to_host
from stagewise.data.table import Table
from stagewise.data.texts import Texts
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded

NEAR_ZERO = float(np.float32(1e-35))  # LightGBM takes anything up to this for zero
_MIN_UNKNOWN_ROWS = 10  # fewer may well all be new


class ImportQuirks(NamedTuple):
    """Where the maker of an imported or older model read a table otherwise than we do."""

    absent_is_missing: bool = False  # in a sparse matrix
    zero_is_missing: bool = False  # in a column of plain numbers
    underscores: bool = False  # in the names, in place of the table's spaces
    categories_as_codes: bool = False  # even in a column that the model takes for numbers
    raw_pandas_types: bool = False  # a period is its ordinal, and an interval is "0 to 3"


_QUIRKS_IN_FILE = ("absent_is_gap", "zero_is_gap", "underscores", "categories_as_codes", "raw_pandas_types")


@dataclasses.dataclass(frozen=True)
class Schema:
    width: int
    names: list[str] | None
    encodings: dict[int, Encoding]  # by position; plain numbers are left out, as there may be millions
    quirks: ImportQuirks = dataclasses.field(default=ImportQuirks())

    @classmethod
    def learn(
        cls,
        table: Table,
        categorical_features: Sequence[Any] | None,
        ids: Collection[int] = (),
        monotone: Collection[int] = (),
        texts: Collection[int] = (),
    ) -> tuple[Self, Any]:
        """The schema of a training table, and the table encoded by it.

        The columns at `ids` are categorical, and keep even the levels that have one row.
        Those at `monotone` that have an ordered categorical type are split by that order.
        Those at `texts` are categorical, whatever their cells spell.
        """
        declared = declared_positions(table, categorical_features, "categorical_features") | {*ids, *texts}
        if isinstance(table, ShardedTable):
            schema = cls(table.width, table.names, table.learn_encodings(declared, monotone))
            return schema, schema.encode(table)
        encodings = {}
        encoded = {}
        for position in unusual_positions(table, declared):
            column = table.column(position)
            name = table.describe(position)
            encoding: Encoding
            if column.order and position in monotone:
                encoding = learn_ranks(column)
            else:
                encoding = learn_encoding(column, position in declared, name, is_id=position in ids)
            encoded[position] = encoding.encode(column, name)
            if encoding != NUMBER:
                encodings[position] = encoding
        return cls(table.width, table.names, encodings), _assemble(table, encoded)

    def encode(
        self,
        table: Table,
        argument: str = "X",
        owner: str = "the model",
        on_unknown: Callable[[int, str], None] | None = None,
    ) -> Any:
        """The table as a 2-D array or CSR matrix of floats, with NaN for missing values.

        `on_unknown` gets the position and a value of each category that has many values and no known one.
        """
        sources = self._find_columns(table, argument, owner)
        if isinstance(table, ShardedTable):
            return table.encoded_by(self)
        if self.quirks.absent_is_missing and issparse(matrix := table.numbers):
            table = dataclasses.replace(table, source=lambda index: self.dense(matrix[:, [index]])[:, 0])
        encoded = {}
        for position in range(self.width) if table.numbers is None else self.encodings:
            encoding = self.encodings.get(position, NUMBER)
            column = table.column(sources[position], self.quirks.raw_pandas_types)
            name = table.describe(sources[position])
            if self.quirks.categories_as_codes and column.categorical and encoding == NUMBER:
                raise TypeError(
                    f"Column {name} is categorical, but the model's file does not settle the names of its "
                    "categories. Pass the numbers or the integer codes that it was trained on."
                )
            if isinstance(encoding, Coded) and table.numbers is not None:
                encoded[position] = encoding.by_code(column.values)
            else:
                encoded[position] = encoding.encode(column, name)
            if on_unknown and isinstance(encoding, Categories) and np.isnan(encoded[position]).all():
                counts = {text: n for text, n in level_counts(column).items() if text not in MISSING_TEXTS}
                if sum(counts.values()) >= _MIN_UNKNOWN_ROWS:
                    on_unknown(position, next(iter(counts)))
        assembled = _assemble(table, encoded, self.absent)
        return self.without_zeros(assembled) if self.quirks.zero_is_missing else assembled

    def read_texts(self, table: Table, positions: Iterable[int]) -> dict[int, Texts]:
        """The cells of some columns of a table that has been encoded."""
        sources = self._find_columns(table, "X", "the model")
        return {position: read_text(table, sources[position]) for position in positions}

    def unknown_levels(self, table: Table) -> dict[int, list[str]]:
        """By position, the levels that a fit to this table would keep, and that the schema can add."""
        sources = self._find_columns(table, "X", "the model")
        categories = {
            position: encoding
            for position, encoding in self.encodings.items()
            if isinstance(encoding, Categories) and not (encoding.is_ordered or isinstance(encoding, Coded))
        }
        columns = [sources[position] for position in categories]
        if isinstance(table, ShardedTable):
            counted = table.value_counts(columns)
        else:
            counted = ((table.column(source, self.quirks.raw_pandas_types), None) for source in columns)
        unknown = {}
        for (position, encoding), (column, repeats) in zip(categories.items(), counted, strict=True):
            counts = level_counts(encoding.as_in_training(column), repeats)
            levels = [level for level, rows in counts.items() if rows > 1 and encoding.find(level) is None]
            if levels:
                unknown[position] = sorted(levels)
        return unknown

    def with_notations(self, notations: Mapping[str, Notation]) -> Self:
        """For a model whose columns of these names were turned into numbers or dates by a file's reader."""
        encodings = dict(self.encodings)
        for position, name in enumerate(self.names or ()):
            encoding = encodings.get(position, NUMBER)
            if name in notations and isinstance(encoding, Ordered):
                encodings[position] = dataclasses.replace(encoding, notation=notations[name])
        return dataclasses.replace(self, encodings=encodings)

    @property
    def absent(self) -> float:
        """The value of an entry that a sparse matrix does not store."""
        return np.nan if self.quirks.absent_is_missing or self.quirks.zero_is_missing else 0.0

    def dense(self, encoded: Any) -> Array:
        """A matrix as an array, with `absent` for the entries that it does not store."""
        return dense(encoded, self.absent)

    def without_zeros(self, encoded: Any) -> Any:
        encoded = to_host(encoded).copy()
        is_plain = self.category_counts() < 0
        values = _stored(encoded)
        is_plain = is_plain[encoded.indices] if issparse(encoded) else is_plain
        values[is_plain & (np.abs(values) <= NEAR_ZERO)] = np.nan
        return encoded

    def name_of(self, position: int) -> str:
        return self.names[position] if self.names else f"x{position}"

    def position_of(self, column: str | int) -> int:
        """From a name, or else a position."""
        names = self.names or []
        if str(column) in names:
            return names.index(str(column))
        if column not in range(self.width):
            raise ValueError(f"{column!r} is not a column of the model.{suggestion(str(column), names)}")
        return int(column)

    def date_columns(self) -> list[int]:
        return [position for position, encoding in self.encodings.items() if encoding.kind == "date"]

    def category_counts(self) -> Array:
        """The number of levels of each column, or -1 where it is split by thresholds."""
        counts = np.full(self.width, -1)
        for position, encoding in self.encodings.items():
            if isinstance(encoding, Categories) and not encoding.is_ordered:
                counts[position] = len(encoding.levels)
        return counts

    def names_among(self, given: Collection[str]) -> list[str]:
        """The columns' names, spelt as a table with the `given` ones has them."""
        spaced = {name.replace(" ", "_"): name for name in given} if self.quirks.underscores else {}
        return [name if name in given else spaced.get(name, name) for name in self.names or ()]

    def _find_columns(self, table: Table, argument: str, owner: str) -> Sequence[int]:
        if self.names is None or table.labels is None:
            if table.width != self.width:
                raise ValueError(
                    f"{argument} has {table.width} features, but {owner} is expecting {self.width} features "
                    "as input. Without names on both sides, columns are matched by position."
                )
            return range(self.width)
        given = {str(label): position for position, label in enumerate(table.labels)}
        names = self.names_among(given)
        if missing := [name for name in names if name not in given]:
            listed = ", ".join(map(repr, missing[:5]))
            if len(missing) > 5:
                listed += f" and {len(missing) - 5} more"
            hint = suggestion(missing[0], sorted(given.keys() - names))
            raise ValueError(f"{argument} is missing columns that the model was trained on: {listed}.{hint}")
        return [given[name] for name in names]

    def to_json(self) -> dict[str, Any]:
        encodings = {str(key): encoding_to_json(encoding) for key, encoding in self.encodings.items()}
        quirks = [name for name, is_set in zip(_QUIRKS_IN_FILE, self.quirks, strict=True) if is_set]
        return {"width": self.width, "names": self.names, "encodings": encodings, "habits": quirks}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        encodings = {int(key): encoding_from_json(value) for key, value in fields["encodings"].items()}
        width = int(fields["width"])
        names = fields["names"]
        if not all(0 <= position < width for position in encodings) or (names and len(names) != width):
            raise ValueError("the schema does not match its own width")
        quirks = set(fields.get("habits", ()))
        if not quirks.issubset(_QUIRKS_IN_FILE):
            raise ValueError("the schema has an unknown habit")
        return cls(width, names, encodings, ImportQuirks(*(name in quirks for name in _QUIRKS_IN_FILE)))


class ShardedTable(Table, Sharded, abc.ABC):
    """A table whose rows are in shards. It has no whole columns, so it does these things itself."""

    @abc.abstractmethod
    def learn_encodings(self, declared: set[int], monotone: Collection[int]) -> dict[int, Encoding]: ...

    @abc.abstractmethod
    def value_counts(self, positions: Sequence[int]) -> Iterable[tuple[Column, Array | None]]:
        """Each of these columns' distinct values, read as categories, and how many rows have each."""

    @abc.abstractmethod
    def texts(self, position: int) -> Texts:
        """A column's distinct cells come to this process, and its codes stay in the shards."""

    @abc.abstractmethod
    def encoded_by(self, schema: Schema) -> ShardedMatrix: ...


def read_text(table: Table, position: int) -> Texts:
    return table.texts(position) if isinstance(table, ShardedTable) else Texts.of(table.column(position))


def names_of(schema: Schema) -> list[str]:
    return [schema.name_of(position) for position in range(schema.width)]


def suggestion(wrong: str, choices: Sequence[str]) -> str:
    """A sentence that names the closest choice, or nothing."""
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(wrong.casefold(), folded, n=1)
    return f" Did you mean {folded[close[0]]!r}?" if close else ""


def declared_positions(table: Table, features: Sequence[Any] | None, parameter: str) -> set[int]:
    features = [] if features is None else list(features)
    if features and all(isinstance(feature, bool | np.bool_) for feature in features):
        if len(features) != table.width:
            raise ValueError(f"{parameter} is a mask of {len(features)}, but X has {table.width} columns.")
        return set(np.flatnonzero(features).tolist())
    by_label = {label: position for position, label in enumerate(table.labels or ())}
    positions = set()
    for feature in features:
        if feature in by_label:
            positions.add(by_label[feature])
        elif isinstance(feature, numbers.Integral) and 0 <= int(feature) < table.width:
            positions.add(int(feature))
        else:
            hint = suggestion(str(feature), table.names or [])
            raise ValueError(f"{parameter} lists {feature!r}, which is not a column of X.{hint}")
    return positions


def unusual_positions(table: Table, declared: set[int]) -> Sequence[int]:
    """The columns that may need an encoding."""
    return range(table.width) if table.numbers is None else sorted(declared | _too_large(table.numbers))


def _too_large(matrix: Any) -> set[int]:
    """The columns of an integer matrix that doubles cannot hold exactly."""
    if matrix.dtype.kind == "f" or float_type_for(_stored(matrix)):
        return set()
    return set(((matrix > EXACT_IN_FLOAT64) + (matrix < -EXACT_IN_FLOAT64)).nonzero()[1].tolist())


def _stored(matrix: Any) -> Array:
    return matrix.data if issparse(matrix) else matrix


def _assemble(table: Table, encoded: dict[int, Array], absent: float = 0.0) -> Any:
    """The table's own numbers, if it has any, with the encoded columns in their places."""
    matrix = table.numbers
    if matrix is None:
        return np.stack(list(encoded.values())).T
    if matrix.dtype.kind == "f":
        float_type: Any = np.float32 if matrix.dtype.itemsize <= 4 else np.float64
    else:
        float_type = float_type_for(_stored(matrix)) or np.float64
    matrix = matrix.astype(float_type, copy=bool(encoded))
    if not encoded:
        return matrix
    replacements = np.stack(list(encoded.values())).T
    if not issparse(matrix):
        matrix[:, list(encoded)] = to_device_of(matrix, replacements)
        return matrix
    order = np.arange(table.width)
    order[list(encoded)] = table.width + np.arange(len(encoded))
    stored = np.nonzero(replacements != absent)
    added = scipy.sparse.csr_array((replacements[stored], stored), replacements.shape)
    return scipy.sparse.hstack([matrix, added], format="csr")[:, order]
