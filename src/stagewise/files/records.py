"""The formats that name their own columns: Parquet, JSON Lines and ARFF."""

import contextlib
import datetime
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, TextIO

import arff
import pyarrow as pa
import pyarrow.parquet

from stagewise.backends.distributed.parquet import index_columns
from stagewise.data.cells import EXACT_IN_FLOAT64
from stagewise.files.reading import DataFile, Reading, named_columns
from stagewise.files.source import RowTooLongError, read_lines

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_ATTRIBUTE = r"""(?i)^(\s*@attribute)\s+("[^"]*"|'[^']*'|[^\s{]+)\s*"""
_ONE_OBJECT_FOR_EACH_ROW = "Write an object for each row, as pandas does with orient='records'."


def in_batches(items: Iterable[Any], size: int | None) -> Iterator[tuple[int, list[Any]]]:
    """At least one list, each with the number of items before it."""
    items = iter(items)
    batch = list(itertools.islice(items, size))
    yield 0, batch
    before = len(batch)
    while batch := list(itertools.islice(items, size)):
        yield before, batch
        before += len(batch)


def read_parquet(stream: BinaryIO, reading: Reading, cells: int | None) -> Iterator[DataFile]:
    try:
        file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False, buffer_size=2**16)
        before = 0
        names = ["" if _UNNAMED_INDEX.fullmatch(name) else name for name in file.schema_arrow.names]
        index = [name for name in index_columns(file.schema_arrow) if name in names]
        is_whole = not (cells and file.metadata.num_rows)
        for table in [file.read()] if is_whole else file.iter_batches(1 + (cells or 0) // len(names)):
            columns = [column.combine_chunks() if is_whole else column for column in table.columns]
            named = named_columns(names, columns, reading)
            yield DataFile(reading, named, table.num_rows, is_text=False, rows_before=before, index=index)
            before += table.num_rows
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{reading.name} is not a readable Parquet file: {error}") from error


def read_json(text: TextIO, reading: Reading, cells: int | None) -> Iterator[DataFile]:
    _refuse_other_layouts(text, reading)
    names: dict[str, None] = {}
    if cells:  # a key may first appear in a later batch
        names = dict.fromkeys(name for record in _json_records(text, reading) for name in record)
    for before, batch in in_batches(_json_records(text, reading), cells and 1 + cells // (len(names) or 1)):
        names = names or dict.fromkeys(name for record in batch for name in record)
        if not names:
            raise ValueError(f"{reading.name} is empty.")
        columns = {name: column_of([record.get(name) for record in batch]) for name in names}
        yield DataFile(reading, columns, len(batch), rows_before=before)


def _refuse_other_layouts(text: TextIO, reading: Reading) -> None:
    """A whole table in one object, by columns or by index, would pass for a single row with nested keys."""
    if reading.name.lower().endswith((".jsonl", ".ndjson")):  # these promise one row to a line
        return
    if _first_character(text) != "{":
        return
    lines = read_lines(text, reading, f" If it is a whole table: {_ONE_OBJECT_FOR_EACH_ROW}")
    if len(list(itertools.islice(filter(str.strip, lines), 2))) != 1:
        return
    [record] = _json_objects(text, reading)
    if not record or not all(isinstance(value, dict | list) for value in record.values()):
        return
    has_list = any(isinstance(value, list) for value in record.values())
    if has_list or len({frozenset(value) for value in record.values()}) == 1:
        raise ValueError(
            f"{reading.name} is one object that seems to hold a whole table. {_ONE_OBJECT_FOR_EACH_ROW} "
            "If it is a single row, put it in an array."
        )


def _json_records(text: TextIO, reading: Reading) -> Iterator[dict[str, Any]]:
    for record in _json_objects(text, reading):
        yield dict(_flattened(record, "")) if dict in map(type, record.values()) else record


def _json_objects(text: TextIO, reading: Reading) -> Iterator[dict[str, Any]]:
    """One object to a line, or one array of objects."""
    is_array = _first_character(text) == "["
    # An array is often on one line, however many rows it has, so the limit on a line cannot apply.
    documents = [text.read()] if is_array else read_lines(text, reading)
    for number, document in enumerate(documents, start=1):
        if document.isspace():
            continue
        try:
            records = json.loads(document) if is_array else [json.loads(document)]
        except json.JSONDecodeError as error:
            line = number + (error.lineno - 1) * is_array
            raise ValueError(
                f"Line {line} of {reading.name} is not JSON with one object to a line: {error.msg}."
            ) from error
        for record in records:
            if not isinstance(record, dict):
                raise ValueError(f"Line {number} of {reading.name} holds {record!r:.40}, not an object.")
            yield record


def _first_character(text: TextIO) -> str:
    text.seek(0)
    start = text.read(2**16)
    text.seek(0)
    return start.lstrip()[:1]


def _flattened(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def read_arff(text: TextIO, reading: Reading, cells: int | None) -> Iterator[DataFile]:
    dates: set[str] = set()
    lines = enumerate(read_lines(text, reading), start=1)
    number = 0

    def adapted() -> Iterator[str]:
        """The library has no dates, and truncates an `integer`, which to Weka is any number."""
        nonlocal number
        for number, line in lines:  # noqa: B007
            if match := re.match(_ATTRIBUTE, line):
                kind = line[match.end() :].strip()
                if kind.lower().startswith("date"):
                    dates.add(match[2].strip("'\""))
                    kind = "string"
                line = f"@attribute {match[2]} {'real' if kind.lower() == 'integer' else kind}"
            yield line.strip().replace("\t", " ", 1) if line.lstrip().startswith("@") else line

    try:
        content = arff.load(adapted(), return_type=arff.DENSE_GEN)
        attributes = content["attributes"]
        for before, rows in in_batches(content["data"], cells and 1 + cells // len(attributes)):
            columns = {}
            for position, (name, kind) in enumerate(attributes):
                is_number = kind in ("REAL", "NUMERIC")
                column = pa.array([row[position] for row in rows], pa.float64() if is_number else pa.string())
                columns[name] = column if is_number or name in dates else column.dictionary_encode()
            yield DataFile(reading, columns, len(rows), rows_before=before)
    except (UnicodeError, RowTooLongError):
        raise
    except (arff.ArffException, pa.ArrowException, ValueError) as error:
        cause = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__).lower()
        raise ValueError(f"Line {number} of {reading.name} is not ARFF that can be read: {cause}.") from error


def column_of(cells: Sequence[Any]) -> Any:
    """Cells from a sheet or JSON: typed if they are of one kind, or else text, to be read as a CSV's is."""
    cells = [None if cell == "" else cell for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}
    with contextlib.suppress(pa.ArrowException, OverflowError):  # whole numbers beyond 64 bits
        if kinds == {bool} or kinds == {int}:
            return pa.array(cells)
        if kinds <= {int, float}:
            are_whole = all(cell is None or is_whole(cell) for cell in cells)  # a sheet has only doubles
            return pa.array(cells, pa.float64()).cast(pa.int64() if are_whole else pa.float64())
    if kinds <= {datetime.date, datetime.datetime}:
        return pa.array([cell and cell.isoformat() for cell in cells]).cast(pa.timestamp("us"))
    if kinds <= {datetime.time, datetime.timedelta}:
        return pa.array(map(_as_duration, cells), pa.duration("us"))
    return pa.array(cells if kinds == {str} else map(_as_text, cells), pa.large_string())


def is_whole(number: float) -> bool:
    return abs(number) < EXACT_IN_FLOAT64 and number == int(number)


def _as_duration(cell: Any) -> datetime.timedelta | None:
    if isinstance(cell, datetime.time):
        return datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    return cell


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    if isinstance(cell, float) and is_whole(cell):
        return str(int(cell))
    return None if cell is None else str(cell)
