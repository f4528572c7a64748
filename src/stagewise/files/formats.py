"""Opening a file of any format, whole or in batches; or several files as one table."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from stagewise.backends.distributed.access import joined
from stagewise.backends.distributed.parquet import scan_parquet
from stagewise.files.delimited import read_delimited
from stagewise.files.libsvm import read_libsvm
from stagewise.files.reading import DataFile, Options, Purpose, Reading, abridged
from stagewise.files.records import read_arff, read_json, read_parquet
from stagewise.files.sheets import read_sheet
from stagewise.files.source import STANDARD_INPUT, first_bytes, open_bytes, open_text
from stagewise.runtime.locations import expand, is_folder, without_secrets

_BINARY = {"parquet": read_parquet, "excel": read_sheet}
_TEXT = {"csv": read_delimited, "jsonl": read_json, "arff": read_arff, "libsvm": read_libsvm}
_MAGIC = {b"PAR1": "parquet", b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel"}
SUFFIXES = {
    **{f".{name}": name for name in ("csv", "parquet", "jsonl", "arff", "libsvm")},
    **{".tsv": "csv", ".xlsx": "excel", ".json": "jsonl", ".ndjson": "jsonl", ".svm": "libsvm"},
}
_FIRST_LINES = {
    "jsonl": r"\s*(\[\s*)?\{\s*[\"}]",
    "arff": r"(?i)(\s*%.*\n)*\s*@relation\s",
    "libsvm": r"(\s*(#.*|[-+.\d]+ *)\n)*\s*[-+.\de]+([ \t]+(qid|\d+):[-+.\deE]+)+[ \t]*(#|\n|$)",
}
_OPTIONS_OF = {
    "excel": {"sheet", "skip_rows", "skip_footer", "no_header"},
    "csv": {"separator", "no_quotes", "skip_rows", "skip_footer", "no_header"},
    "libsvm": {"first_index"},
}


def read_batches(
    path: str | os.PathLike[str],
    options: Options,
    purpose: Purpose,
    in_training: Mapping[str, Any] | None = None,
) -> Iterator[DataFile]:
    """At least one batch. `path` may be a URI, or `-` for standard input."""
    name = os.fspath(path)
    shown = "standard input" if name == STANDARD_INPUT else without_secrets(name)
    reading = Reading(shown, options, in_training or {}, purpose)
    cells = purpose.batch_cells
    suffixes = [suffix for suffix in Path(shown.lower()).suffixes if suffix not in (".gz", ".bz2", ".xz")]
    with open_bytes(name, reading) as stream:
        kind = options.format or _MAGIC.get(first_bytes(stream, 4)) or SUFFIXES.get("".join(suffixes[-1:]))
        if kind in _BINARY:
            _check_options(kind, reading)
            yield from _BINARY[kind](stream, reading, cells)
            return
        with open_text(stream, reading) as text:
            kind = kind or _format_by_first_lines(text)
            _check_options(kind, reading)
            yield from _TEXT[kind](text, reading, cells)


def _format_by_first_lines(text: TextIO) -> str:
    start = text.read(2**16)
    text.seek(0)
    start = start.rpartition(" ")[0] if len(start) == 2**16 else start  # not half an entry
    return next((kind for kind, pattern in _FIRST_LINES.items() if re.match(pattern, start)), "csv")


def _check_options(kind: str, reading: Reading) -> None:
    """An option about layout that is ignored would leave the user believing in rows that were not read."""
    for name in sorted(set().union(*_OPTIONS_OF.values()) - _OPTIONS_OF.get(kind, set())):
        if getattr(reading.options, name) is not getattr(Options(), name):
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{flag} does not apply to {reading.name}, which is read as {kind}.")


def matching(patterns: Sequence[str]) -> list[str]:
    """Each path or URI, or the files that its wildcards match."""
    locations = []
    for pattern in patterns:
        if not (found := expand(pattern)):
            raise ValueError(f"No file matches {without_secrets(pattern)}.")
        locations += found
    return locations


def described(paths: Sequence[str]) -> str:
    return abridged([without_secrets(paths[0]), *paths[1:]], 1)


def read_several(
    paths: Sequence[str], options: Options, purpose: Purpose, in_training: Mapping[str, Any] | None
) -> Iterator[DataFile]:
    """As `read_batches`. With no limit on the cells, all the files make one batch."""
    batches = _all_batches(paths, options, purpose, in_training)
    return batches if purpose.batch_cells else iter([_joined(list(batches), described(paths))])


def _all_batches(
    paths: Sequence[str], options: Options, purpose: Purpose, in_training: Mapping[str, Any] | None
) -> Iterator[DataFile]:
    earlier: Reading | None = None
    for path in paths:
        batches = (
            _read_folder(path, options)
            if is_folder(path)
            else read_batches(path, options, purpose, in_training)
        )
        for file in batches:
            if earlier is not None and earlier is not file.reading:  # the last one keeps all the messages
                for message in earlier.new_messages():
                    file.reading.inform(message, message)
            earlier = file.reading
            yield file


def _read_folder(folder: str, options: Options) -> Iterator[DataFile]:
    reading = Reading(without_secrets(folder), options, {})
    before = 0
    for batch in scan_parquet(folder).batches():
        table = joined([batch])
        yield DataFile(reading, _columns_of(table), batch.rows, is_text=False, rows_before=before)
        before += batch.rows


def _joined(files: list[DataFile], name: str) -> DataFile:
    """Text is joined as it is, so that a column gets its type once, from all of it."""
    first = files[0]
    last = files[-1]
    if len(files) == 1:
        return first
    for file in files:
        if file.matrix is not None:
            raise ValueError(f"{file.path} is in LIBSVM format, which is read one file at a time. Join them.")
        if odd := file.columns.keys() ^ first.columns.keys():
            raise ValueError(f"Only one of {first.path} and {file.path} has the column {min(odd)!r}.")
        if file.is_text != first.is_text:
            raise ValueError(f"{first.path} and {file.path} are in different formats.")
    try:
        table = pa.concat_tables([pa.table(file.columns) for file in files], promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"{name} disagree on a column's type: {error}") from error
    last.reading.name = name
    return dataclasses.replace(last, columns=_columns_of(table), rows=len(table), rows_before=0)


def _columns_of(table: Any) -> dict[str, Any]:
    return {name: table[name].combine_chunks() for name in table.column_names}
