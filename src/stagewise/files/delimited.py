"""CSV and its kin, whole or in batches."""

from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from stagewise.files.blocks import Block
from stagewise.files.grid import find_table
from stagewise.files.plain import PlainColumn
from stagewise.files.reading import DataFile, Reading, folded, named_columns, quoted
from stagewise.files.separators import find_separator
from stagewise.files.splitting import is_blank, read_blocks


def read_delimited(text: TextIO, reading: Reading, cells: int | None) -> Iterator[DataFile]:
    reading.found["separator"] = find_separator(text, reading)
    if cells is None:
        yield _read_whole(text, reading)
        return
    rows_before = 0
    for columns, rows in _read_columns(text, reading):
        size = max(1, cells // len(columns))
        for start in range(0, rows, size):
            batch = {name: _joined([column[start : start + size]]) for name, column in columns.items()}
            yield DataFile(reading, batch, min(size, rows - start), rows_before=rows_before + start)
        rows_before += rows
    if not rows_before:
        yield DataFile(reading, {name: _joined([]) for name in columns}, 0)


def _read_whole(text: TextIO, reading: Reading) -> DataFile:
    """Plain columns get their types block by block, so that their text is never all in memory."""
    plain: dict[str, PlainColumn] = {}
    texts: dict[str, list[Any]] = {}
    total = 0
    for columns, rows in _read_columns(text, reading):
        if not total:
            plain = {name: PlainColumn(reading.options) for name in columns if _may_be_typed(name, reading)}
            texts = {name: [] for name in columns if name not in plain}
        for name, column in columns.items():
            if rows and name in plain and not plain[name].append(column):
                del plain[name]
                if not total:
                    texts[name] = []
            if name in texts:
                texts[name].append(column)
        total += rows
    if not total:
        return DataFile(reading, {name: _joined([]) for name in columns}, 0)
    # Columns that were plain only at first are read again, as text.
    names = list(columns)
    if mixed := [name for name in names if name not in plain and name not in texts]:
        texts |= {name: [] for name in mixed}
        reading.empty_rows = 0
        for columns, _ in _read_columns(text, reading):
            for name in mixed:
                texts[name].append(columns[name])
    reading.spellings |= {name: "." for name, column in plain.items() if column.has_decimal_point}
    whole = {name: plain[name].values() if name in plain else _joined(texts.pop(name)) for name in names}
    return DataFile(reading, whole, total)


def _may_be_typed(name: str, reading: Reading) -> bool:
    as_text = reading.purpose.text_columns
    return as_text is not None and folded(name) not in map(folded, as_text)


def _joined(pieces: list[Any]) -> Any:
    return pa.chunked_array(pieces, pa.string()).cast(pa.large_string()).combine_chunks()


def _read_columns(text: TextIO, reading: Reading) -> Iterator[tuple[dict[str, Any], int]]:
    """For each block of data, its text by the columns' names, and its number of rows."""
    names, blocks = find_table(read_blocks(text, reading.found["separator"], reading), reading)
    for block in _regular(blocks, names, reading):
        lacking = [pa.repeat("", len(block))] * (len(names) - len(block.columns))
        if named := [name for name in names[len(block.columns) :] if name]:
            reading.doubt(
                "short rows",
                f"Rows have fewer cells than the header, so {quoted(named[0])} is read as blank.",
            )
        yield named_columns(names, [*block.columns, *lacking][: len(names)], reading), len(block)


def _regular(blocks: Iterator[Block], names: list[str], reading: Reading) -> Iterator[Block]:
    """A row may have blank cells beyond the header, and may lack last columns that are blank in every row."""
    named_width = max((position + 1 for position, name in enumerate(names) if name), default=0)
    used_width = min(2, named_width)  # a row of one cell suggests a note, or the wrong separator
    shortest = (0, named_width)  # the line and the width of the shortest row so far
    for block in blocks:
        is_overlong = np.zeros(len(block), bool)
        for column in block.columns[len(names) :]:
            is_overlong |= ~is_blank(column)
        for width in range(min(named_width, len(block.columns)), used_width, -1):
            if not is_blank(block.columns[width - 1]).all():
                used_width = width
                break
        if shortest[1] < used_width:
            raise _irregular(*shortest, names, reading)
        widths = np.where(block.is_empty, named_width, block.widths)
        if len(wrong := np.flatnonzero(is_overlong | (widths < used_width))):
            raise _irregular(block.lines[wrong[0]], widths[wrong[0]], names, reading)
        if len(block) and widths.min() < shortest[1]:
            shortest = (block.lines[widths.argmin()], widths.min())
        yield block


def _irregular(line: int, width: int, names: list[str], reading: Reading) -> ValueError:
    return ValueError(
        f"Line {line} of {reading.name} has {width} cell{'s' * int(width > 1)}, but the header has "
        f"{len(names)}. Mend it, or pass --separator, or --skip-rows or --skip-footer for notes above or "
        "below the table."
    )
