"""Writing the command's tables, as CSV or Parquet."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet

from stagewise.files.cells import decoded
from stagewise.runtime.files import replacing

_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".arff", ".gz", ".zip")
_FORMULA = re.compile(r"\s*([=@]|[-+](?!\d*[.,]?\d*([eE][-+]?\d+)?$))|[\t\n]")


def check_table_name(output: Path) -> None:
    if (suffix := output.suffix.lower()) in _NOT_WRITTEN:
        raise ValueError(f"Tables are written as .csv, .tsv or .parquet, not as {suffix}.")


def write_tables(tables: Iterator[Any], output: Path) -> int:
    """One after another, in the format of the file's name. Returns the number of rows."""
    suffix = output.suffix.lower()
    with replacing(output) as stream:
        if suffix == ".parquet":
            return _write_parquet(tables, stream)
        return write_csv(tables, stream, "\t" if suffix == ".tsv" else ",")


def _write_parquet(tables: Iterator[Any], stream: BinaryIO) -> int:
    """Returns the number of rows."""
    first = next(tables)
    rows = 0
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
            rows += table.num_rows
    return rows


def write_csv(tables: Iterator[Any], stream: BinaryIO, separator: str = ",") -> int:
    """Returns the number of rows."""
    rows = 0
    for number, table in enumerate(tables):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        if number == 0:
            writer.writerow(map(_escaped, table.column_names))
        writer.writerows(zip(*map(_cells, table.columns), strict=True))
        stream.write(text.getvalue().encode())
        rows += table.num_rows
    return rows


def _cells(column: Any) -> list[Any]:
    column = decoded(column.combine_chunks())
    if pa.types.is_floating(column.type) and not column.null_count:
        return column.to_numpy().tolist()
    return [_escaped(cell) if isinstance(cell, str) else cell for cell in column.to_pylist()]


def _escaped(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    text = text.replace("\r", "\n")  # some Pythons write a lone return unquoted, which would start a row
    return f"'{text}" if _FORMULA.match(text) else text
