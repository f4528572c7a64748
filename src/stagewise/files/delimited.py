"""CSV and its kin. CleverCSV finds the separator, and Python's reader, which is strict, splits the rows."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any, TextIO

import clevercsv
import numpy as np
import pyarrow as pa

from stagewise.files.grid import Row, batches_of
from stagewise.files.reading import DataFile, Reading

_SEPARATORS = ",;\t|"
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 60, 2**15
_LONG_TEXT = re.compile(r'([^,;\t|"\n]{40})[^,;\t|"\n]+')  # the detector takes quadratic time over it
_LONGEST_CELL = 2**24
_CELLS_AS_OBJECTS = 2**16  # few enough to stay in cache on their way into Arrow
_FEWEST_ROWS = 256  # since each batch costs something for each column


def read_delimited(text: TextIO, reading: Reading, cells: int | None) -> Iterator[DataFile]:
    rows = _rows(text, reading)
    if cells:
        yield from batches_of(rows, reading, cells, _to_columns)
        return
    parts = list(batches_of(rows, reading, _CELLS_AS_OBJECTS, _to_columns, _FEWEST_ROWS))
    columns = {
        name: pa.concat_arrays([each.columns.pop(name) for each in parts]) for name in [*parts[0].columns]
    }
    yield dataclasses.replace(parts[0], columns=columns, rows=sum(each.rows for each in parts))


def _rows(text: TextIO, reading: Reading) -> Iterator[Row]:
    options = reading.options
    skipped = options.skip_rows or 0
    top = list(itertools.islice(text, skipped, skipped + _SAMPLE_LINES))
    separator = "\t" if options.separator == "tab" else options.separator or _separator_of(top)
    reading.found["separator"] = separator
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    reader = csv.reader(
        itertools.chain(top, text),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if options.no_quotes else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    line = skipped + 1
    try:
        for cells in reader:
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Line {line} of {reading.name} has a quote that does not close at the end of its cell "
            f"({error}). Mend it, or pass --no-quotes if quotes are ordinary characters in this file."
        ) from error


def _separator_of(top: list[str]) -> str:
    lines = [
        _LONG_TEXT.sub(r"\1", line.replace("\0", ""))[:_SAMPLE_CHARACTERS] for line in top if line.strip()
    ]
    candidates = [each for each in _SEPARATORS if all(each in line for line in lines)] or list(_SEPARATORS)
    if len(candidates) == 1 or not lines:
        return candidates[0]
    count = max(8, _SAMPLE_CHARACTERS // max(map(len, lines)))
    dialect = clevercsv.Detector().detect("".join(lines[:count]), delimiters=candidates)
    return (dialect and dialect.delimiter) or candidates[0]


def _to_columns(rows: list[list[str]], width: int) -> list[Any]:
    cells = pa.array(list(itertools.chain.from_iterable(rows)), pa.large_string())
    by_column = cells.take(np.arange(len(cells)).reshape(-1, width).T.ravel())
    return [by_column.slice(position * len(rows), len(rows)) for position in range(width)]
