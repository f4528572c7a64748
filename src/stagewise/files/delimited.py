"""CSV with any separator, whole or in batches."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from stagewise.files.grid import Block, find_table
from stagewise.files.plain import likely_types, with_types
from stagewise.files.reading import DataFile, Reading, folded, named_columns, quoted
from stagewise.files.splitting import count_cells, is_blank, map_in_threads, read_blocks
from stagewise.files.text_blocks import Quoting, skip_lines

_SEPARATORS = "\t;|,"  # the first of equals wins, since a comma may be a decimal mark
_MAX_LINES = 200
_MIN_LINES = 8
_ENOUGH_CHARACTERS = 2**16
_MAX_CHARACTERS = 2**22


def read_delimited(text: TextIO, reading: Reading, cells: int | None) -> Iterator[DataFile]:
    reading.found["separator"] = _find_separator(text, reading)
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
    blocks = _read_columns(text, reading)
    first, rows = next(blocks)
    while not rows and (following := next(blocks, None)):
        first, rows = following
    if not rows:
        return DataFile(reading, {name: _joined([]) for name in first}, 0)
    options = reading.options
    types = likely_types({name: first[name] for name in first if _may_be_typed(name, reading)}, options)
    chunks: dict[str, list[Any]] = {name: [] for name in first}
    filled = itertools.chain([first], (columns for columns, rows in blocks if rows))
    for columns in map_in_threads(with_types, ((block, dict(types), options) for block in filled)):
        for name, column in columns.items():
            chunks[name].append(column)
            if column.type == pa.string():
                types.pop(name, None)
            elif column.type == pa.float64() and name in types:
                types[name] = column.type
    # Columns that were plain only in some blocks are read again, as text.
    untyped = (name for name in chunks if name not in types)
    if mixed := [name for name in untyped if any(chunk.type != pa.string() for chunk in chunks[name])]:
        chunks |= {name: [] for name in mixed}
        reading.empty_rows = 0
        for columns, _ in _read_columns(text, reading):
            for name in mixed:
                chunks[name].append(columns[name])
    reading.spellings |= {name: "." for name in types if types[name] == pa.float64()}
    names = list(chunks)
    joined = map_in_threads(_joined, ((chunks.pop(name), types.get(name)) for name in names))
    whole = dict(zip(names, joined, strict=True))
    return DataFile(reading, whole, max(map(len, whole.values()), default=0))


def _may_be_typed(name: str, reading: Reading) -> bool:
    as_text = reading.purpose.text_columns
    return as_text is not None and folded(name) not in map(folded, as_text)


def _joined(chunks: list[Any], plain_type: Any = None) -> Any:
    if plain_type is None:
        return pa.chunked_array(chunks, pa.string()).cast(pa.large_string()).combine_chunks()
    # Whole numbers from before the first fraction become doubles.
    return pa.chunked_array(
        [chunk if chunk.type == plain_type else chunk.cast(plain_type, safe=False) for chunk in chunks]
    )


def _read_columns(text: TextIO, reading: Reading) -> Iterator[tuple[dict[str, Any], int]]:
    """For each block of data, its text by the columns' names, and its number of rows."""
    names, blocks = find_table(read_blocks(text, reading.found["separator"], reading), reading)
    widest = 0
    for block in _regular(blocks, names, reading):
        widest = max(widest, int(block.widths.max(initial=0)))
        if len(block) and (unreached := [name for name in names[widest:] if name]):
            message = f"Rows have fewer cells than the header, so {quoted(unreached[0])} is read as blank."
            reading.warn("short rows", message)
        lacking = [pa.repeat("", len(block))] * (len(names) - len(block.columns))
        yield named_columns(names, [*block.columns, *lacking][: len(names)], reading), len(block)


def _regular(blocks: Iterator[Block], names: list[str], reading: Reading) -> Iterator[Block]:
    """A row may have blank cells beyond the header, and may lack last columns that are blank in every row."""
    named_width = max((position + 1 for position, name in enumerate(names) if name), default=0)
    used_width = min(2, named_width)  # a row of one cell suggests a note, or the wrong separator
    shortest_line = 0  # of the shortest row so far
    shortest_width = named_width
    for block in blocks:
        is_overlong = np.zeros(len(block), bool)
        for column in block.columns[len(names) :]:
            is_overlong |= ~is_blank(column)
        for width in range(min(named_width, len(block.columns)), used_width, -1):
            if not is_blank(block.columns[width - 1]).all():
                used_width = width
                break
        if shortest_width < used_width:
            raise _irregular(shortest_line, shortest_width, names, reading)
        widths = np.where(block.is_empty, named_width, block.widths)
        if len(wrong := np.flatnonzero(is_overlong | (widths < used_width))):
            raise _irregular(block.lines[wrong[0]], widths[wrong[0]], names, reading)
        if len(block) and widths.min() < shortest_width:
            shortest_line = block.lines[widths.argmin()]
            shortest_width = widths.min()
        yield block


def _irregular(line: int, width: int, names: list[str], reading: Reading) -> ValueError:
    return ValueError(
        f"Line {line} of {reading.name} has {width} cell{'s' * int(width > 1)}, but the header has "
        f"{len(names)}. Mend it, or pass --separator, or --skip-rows or --skip-footer for notes above or "
        "below the table."
    )


def _find_separator(text: TextIO, reading: Reading) -> str:
    if given := reading.options.separator:
        return "\t" if given == "tab" else given
    skip_lines(text, reading)
    sample = _first_lines(text)
    has_quotes = not reading.options.no_quotes
    scores = {
        mark: _separator_score(sample, mark, has_quotes) for mark in _SEPARATORS if mark.encode() in sample
    }
    splitting = [separator for separator, score in scores.items() if score]
    # A wrong separator does not see the quotes, so a quoted cell of several lines gives it more rows.
    before_quotes = [mark for mark in splitting if has_quotes and f'{mark}"'.encode() in sample]
    return max(before_quotes or splitting, key=scores.__getitem__, default=",")


def _first_lines(text: TextIO) -> bytes:
    lines: list[str] = []
    length = 0
    while len(lines) < _MAX_LINES and (len(lines) < _MIN_LINES or length < _ENOUGH_CHARACTERS):
        line = text.readline(max(0, _MAX_CHARACTERS - length))
        if not line:
            break
        length += len(line)
        if line.strip():
            lines.append(line.removesuffix("\n") + "\n")
    return "".join(lines).encode()


def _separator_score(sample: bytes, separator: str, has_quotes: bool) -> int:
    """The right separator splits the header and each row below it, and gives most of them one width."""
    is_one_line = sample.count(b"\n") == 1
    if has_quotes:
        rows, _ = Quoting(separator).split(bytearray(sample))
        sample = bytes(rows)
    if not sample:
        return 0
    widths = count_cells(sample, separator, has_quotes)
    if is_one_line:  # a header alone
        return widths[0] - 1
    runs = itertools.groupby(widths, lambda width: width > 1)
    longest_run = max(len(list(run)) if is_split else 0 for is_split, run in runs)
    if longest_run < 2 and widths[0] == 1:  # a lone column, in which some cell has this character
        return 0
    # Rows may differ by blank cells at the end.
    trimmed = b"".join(line.rstrip(separator.encode()) + b"\n" for line in sample.splitlines())
    trimmed_widths = count_cells(trimmed, separator, has_quotes)
    return longest_run + max(_rows_of_one_width(widths), _rows_of_one_width(trimmed_widths))


def _rows_of_one_width(widths: list[int]) -> int:
    return max(collections.Counter(width for width in widths if width > 1).values(), default=0)
