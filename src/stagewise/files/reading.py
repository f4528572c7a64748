"""The options for reading a file, the state of one pass over it, and the rows that come out."""

import collections
import dataclasses
import reprlib
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stagewise.data.schema import suggestion
from stagewise.data.table import Table
from stagewise.runtime.jit import Array

FORMATS = ("csv", "parquet", "excel", "jsonl", "arff", "libsvm")
MAX_ROW_BYTES = 2**24  # of CSV, in UTF-8
_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxstring = 60


@dataclasses.dataclass(frozen=True)
class Options:
    """Whatever is None is found from the file. The command's flags have the same names."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    no_quotes: bool = False
    sheet: str | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    no_header: bool = False
    decimal_comma: bool = False
    decimal_point: bool = False
    date_format: str | None = None
    first_index: int | None = None

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"--format must be one of {', '.join(FORMATS)}.")
        if self.separator not in (None, "tab") and len(self.separator or "") != 1:
            raise ValueError("--separator must be one character, or the word tab.")
        if min(self.skip_rows or 0, self.skip_footer or 0) < 0:
            raise ValueError("--skip-rows and --skip-footer cannot be negative.")
        if self.decimal_comma and self.decimal_point:
            raise ValueError("Pass only one of --decimal-comma and --decimal-point.")
        if self.first_index not in (None, 0, 1):
            raise ValueError("--first-index must be 0 or 1.")


@dataclasses.dataclass(frozen=True)
class Purpose:
    """What the caller needs of the rows, whatever the file."""

    batch_cells: int | None = None  # about how many to a batch; with None, there is one batch
    keeps_missing_rows: bool = False  # predictions must line up with the file, so each row gets one
    # If these are given, other columns may arrive with their types, which takes less memory than text.
    text_columns: Collection[str] | None = None


@dataclasses.dataclass
class Reading:
    """One pass over one file. It outlives each batch of rows, so that all of them are read alike."""

    name: str
    options: Options
    in_training: Mapping[str, Any]  # the `conventions` of the file that a model was trained on
    purpose: Purpose = Purpose()
    found: dict[str, Any] = dataclasses.field(default_factory=dict)  # encoding, separator, first_index
    spellings: dict[str, str] = dataclasses.field(default_factory=dict)  # decimal marks and date formats
    unambiguous: dict[Any, set[str]] = dataclasses.field(default_factory=dict)  # of unambiguous columns
    messages: dict[Any, str] = dataclasses.field(default_factory=dict)  # by subject, so each is made once
    warning_subjects: set[Any] = dataclasses.field(default_factory=set)
    empty_rows: int = 0  # left out so far
    _n_printed: int = 0

    def new_messages(self) -> list[str]:
        new = list(self.messages.values())[self._n_printed :]
        self._n_printed = len(self.messages)
        return new

    def inform(self, subject: Any, text: str) -> None:
        """A message for the command to print. `read_table` does not show it."""
        self.messages[subject] = text

    def warn(self, subject: Any, text: str) -> None:
        """A message about a guess, or about something left out. `read_table` gives it as a warning."""
        self.messages.setdefault(subject, text)
        self.warning_subjects.add(subject)

    def conventions(self) -> dict[str, Any]:
        """What a model keeps, to settle a later file that is too short to show its own conventions."""
        return self.found | {"spellings": sorted(set(self.spellings.values()))}


@dataclasses.dataclass(frozen=True)
class DataFile:
    """All of a file's rows, or a batch of them, as Arrow arrays."""

    reading: Reading
    columns: dict[str, Any]
    rows: int
    is_text: bool = True  # its text may spell numbers and dates, which `cells` finds
    rows_before: int = 0
    matrix: Any = None  # LIBSVM's features, with each index in the column of that number
    index: Collection[str] = ()  # the columns that pandas stored as row labels, which are no features
    partitions: Any = None  # from `scan_parquet`, if the rows are not in memory and `columns` has only names

    @property
    def path(self) -> str:
        return self.reading.name

    def without_index(self, wanted: Collection[str]) -> list[str]:
        """The names of the columns, but for a stored index that the user has not asked for."""
        unwanted = [name for name in self.index if name not in wanted]
        for name in unwanted:
            self.reading.warn(
                ("index", name),
                f"Left out {name!r}, which is stored as the table's index; reset_index() would keep it.",
            )
        return [name for name in self.columns if name not in unwanted]

    def find(self, name: str) -> str:
        """The name under which the file has a column, perhaps in another case or spacing."""
        if name in self.columns:
            return name
        alike = [column for column in self.columns if folded(column) == folded(name)]
        if len(alike) == 1:
            return alike[0]
        shown = ", ".join(map(quoted, list(self.columns)[:8])) + ", ..." * (len(self.columns) > 8)
        hint = suggestion(name, list(self.columns)) or f" It has {shown}."
        if "separator" in self.reading.found and "mean" not in hint:
            hint += " If that is not its header, pass --skip-rows or --separator."
        raise ValueError(f"{self.path} has no column named {name!r}.{hint}")


def quoted(cell: Any) -> str:
    """A cell for a message, with the middle of a long one left out."""
    return _SHORT_REPR.repr(cell)


def folded(text: str) -> str:
    """The same for two texts that a person would take for one."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def check_unique(names: Sequence[str], reading: Reading, hint: str = "") -> None:
    for name, count in collections.Counter(names).items():
        if name and count > 1:
            raise ValueError(
                f"{reading.name} has {count} columns named {quoted(name)}; names must be unique.{hint}"
            )


def named_columns(names: Sequence[str], columns: Sequence[Any], reading: Reading) -> dict[str, Any]:
    check_unique(names, reading)
    for position, (name, column) in enumerate(zip(names, columns, strict=True), start=1):
        if not name and any(str(cell).strip() for cell in column.drop_null().unique()[:2].to_pylist()):
            reading.warn(position, f"Left out column {position}, which has no name.")
    return {name: column for name, column in zip(names, columns, strict=True) if name}


class LabelledRows(NamedTuple):
    """A file's rows as `fit` takes them."""

    features: Any
    target: Any
    metadata: dict[str, Any]  # weights, offsets and so on, by the names that `fit` gives them
    positions: Array  # among the file's rows

    def take(self, mask: Array) -> "LabelledRows":
        metadata = {name: values[mask] for name, values in self.metadata.items()}
        return LabelledRows(
            filter_rows(self.features, mask), self.target[mask], metadata, self.positions[mask]
        )


def filter_rows(features: Any, mask: Array) -> Any:
    if isinstance(features, Table):
        return features.take(np.flatnonzero(mask))
    return features.filter(mask) if isinstance(features, pa.Table) else features[mask]


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))


def abridged(names: Sequence[str], most: int, separator: str = ", ") -> str:
    return separator.join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
