"""Splitting CSV text into cells with Arrow's parser, several blocks of rows at a time."""

import collections
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stagewise.files.grid import Block
from stagewise.files.reading import Reading
from stagewise.files.text_blocks import TextBlock, read_text_blocks

MAX_COLUMNS = 2**20
_MAX_PADDED_CELLS = 2**26
_STAND_IN = "\x1f"  # for a separator beyond ASCII, which Arrow does not take
_MAX_THREADS = 8  # each holds a block, and more would only wait for the one thread that reads the file


def read_blocks(text: TextIO, separator: str, reading: Reading) -> Iterator[Block]:
    """The rows after those that the user skips."""
    width = 0  # of most rows in the latest block

    def calls() -> Iterator[tuple[Any, ...]]:
        for text_block in read_text_blocks(text, separator, reading):
            yield text_block, separator, width or _likely_width(text_block, separator), reading

    for block in map_in_threads(_block_of, calls()):
        width = max(1, int(np.bincount(block.widths).argmax()))
        yield block


def count_cells(rows: bytes, separator: str, has_quotes: bool) -> list[int]:
    """The number of cells in each row. A blank line counts as one."""
    columns, others = _parse(rows, separator, has_quotes, 1)
    counts = [1] * (len(columns[0]) + len(others))
    for row in others:
        counts[row.number - 1] = row.actual_columns
    return counts


def _likely_width(text_block: TextBlock, separator: str) -> int:
    """Only speed depends on it. The last line is no title."""
    last_line = text_block.rows[text_block.rows.rfind(b"\n", 0, -1) + 1 :]
    width = re.sub(rb'"[^"]*"', b"", last_line).count(separator.encode()) + 1
    return width if width * text_block.lines <= _MAX_PADDED_CELLS and width <= MAX_COLUMNS else 1


def _parse(
    rows: bytes | bytearray, separator: str, has_quotes: bool, width: int
) -> tuple[list[Any], list[Any]]:
    """The columns of the rows that have this width or are blank lines, and Arrow's record of each other."""
    others = []

    def set_aside(row: Any) -> str:
        others.append(row)
        return "skip"

    delimiter = separator if separator.isascii() else _STAND_IN
    content = rows if delimiter == separator else rows.replace(separator.encode(), delimiter.encode())
    names = [str(position) for position in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        # With threads, Arrow does not number the rows that it sets aside.
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            quote_char='"' if has_quotes else False,
            newlines_in_values=has_quotes,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[],
            true_values=[],
            false_values=[],
        ),
    )
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
    if delimiter != separator:
        columns = [pc.replace_substring(column, delimiter, separator) for column in columns]
    return columns, others


def _block_of(text_block: TextBlock, separator: str, width: int, reading: Reading) -> Block:
    has_quotes = not reading.options.no_quotes and b'"' in text_block.rows
    columns, others = _parse(text_block.rows, separator, has_quotes, width)
    count = len(columns[0]) + len(others)
    widths = np.full(count, width)
    if others:
        widths[[row.number - 1 for row in others]] = [row.actual_columns for row in others]
        _check_widths(widths, text_block.first_line, reading)
        columns = _with_other_rows(columns, others, widths, separator, has_quotes)
    offsets = np.arange(count)
    if text_block.lines > count:  # some cells have line breaks
        breaks = sum(pc.count_substring(column, "\n").to_numpy() for column in columns)
        offsets += np.cumsum(breaks) - breaks
    is_empty = _empty_rows(columns)
    if is_empty.any():  # Arrow gives a blank line the same cells as a row of separators
        lines = text_block.rows.split(b"\n")
        widths[[row for row in np.flatnonzero(is_empty) if not lines[offsets[row]]]] = 0
    return Block(columns, text_block.first_line + offsets, widths, is_empty)


def _check_widths(widths: Any, line: int, reading: Reading) -> None:
    widest = int(widths.max())
    if widest > MAX_COLUMNS or widest * len(widths) > _MAX_PADDED_CELLS:
        reason = (
            f"the limit is {MAX_COLUMNS:,}" if widest > MAX_COLUMNS else "the rows near it have far fewer"
        )
        raise ValueError(
            f"A row of {reading.name} at or after line {line + widths.argmax()} has {widest:,} cells, "
            f"but {reason}."
        )


def _with_other_rows(
    columns: list[Any], others: list[Any], widths: Any, separator: str, has_quotes: bool
) -> list[Any]:
    """Arrow takes one width at a time, so the rows of each are parsed together, and put back in order."""
    texts = collections.defaultdict(list)
    for row in others:
        texts[row.actual_columns].append(row.text + "\n")
    groups = {len(columns): columns}
    for width, rows in texts.items():
        groups[width], _ = _parse("".join(rows).encode(), separator, has_quotes, width)
    order = np.argsort(np.concatenate([np.flatnonzero(widths == width) for width in groups]))
    blanks = {width: pa.repeat("", len(group[0])) for width, group in groups.items()}
    merged = []
    for position in range(max(groups)):
        pieces = [group[position] if position < width else blanks[width] for width, group in groups.items()]
        merged.append(pa.concat_arrays(pieces).take(order))
    return merged


def is_blank(column: Any) -> Any:
    """For each cell, whether it has nothing but spaces."""
    has_spaces = pc.utf8_is_space(column).to_numpy(zero_copy_only=False)
    return has_spaces | (pc.binary_length(column).to_numpy() == 0)


def _empty_rows(columns: list[Any]) -> Any:
    candidates = np.flatnonzero(is_blank(columns[0]))
    for column in columns[1:]:
        if not len(candidates):
            break
        candidates = candidates[is_blank(column.take(candidates))]
    is_empty = np.zeros(len(columns[0]), bool)
    is_empty[candidates] = True
    return is_empty


def map_in_threads(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """As `itertools.starmap`, a few calls ahead: Arrow releases the GIL. Results and errors come in order."""
    threads = min(pa.cpu_count(), _MAX_THREADS)
    pool = ThreadPoolExecutor(threads, "stagewise")
    pending: collections.deque[Future[Any]] = collections.deque()
    try:
        for future in _submitted(pool, function, calls):
            pending.append(future)
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # After an error the garbage collector may run this on any thread, where to wait could deadlock.
        pool.shutdown(wait=False, cancel_futures=True)


def _submitted(
    pool: ThreadPoolExecutor, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]
) -> Iterator[Future[Any]]:
    try:
        for arguments in calls:
            yield pool.submit(function, *arguments)
    except Exception as error:
        failure: Future[Any] = Future()
        failure.set_exception(error)
        yield failure
