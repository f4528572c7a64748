"""Writing predictions batch by batch."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet

from stagewise.files.cells import decoded

_FORMULA = re.compile(r"\s*([=@]|[-+](?!\d*[.,]?\d*([eE][-+]?\d+)?$))|[\t\n]")


def write_parquet(tables: Iterator[Any], stream: BinaryIO) -> int:
    """Returns the number of rows."""
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        writer.write_table(first)
        rows = first.num_rows
        for table in tables:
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
            writer.writerow(map(_inert, table.column_names))
        writer.writerows(zip(*map(_cells, table.columns), strict=True))
        stream.write(text.getvalue().encode())
        rows += table.num_rows
    return rows


def _cells(column: Any) -> list[Any]:
    column = decoded(column.combine_chunks())
    if pa.types.is_floating(column.type) and not column.null_count:
        return column.to_numpy().tolist()
    return [_inert(cell) if isinstance(cell, str) else cell for cell in column.to_pylist()]


def _inert(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    text = text.replace("\r", "\n")  # some Pythons write a lone return unquoted, which would start a row
    return f"'{text}" if _FORMULA.match(text) else text
