"""Finding the table in the rows of a CSV file or a sheet: its header, and its data without any footer."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stagewise.data.arrow import as_values
from stagewise.data.cells import MISSING_TEXTS
from stagewise.files.reading import Reading, check_unique, quoted

_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 2**16
_MIN_SAMPLE_ROWS = 20
_TOTAL = re.compile(r"\s*+((grand )?totals?|sum|summe|gesamt|合計|総計):?\s*", re.I)
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?\s*", re.I)
_MAX_NUMBER_LENGTH = 400


class Row(NamedTuple):
    line: int  # in the file
    cells: list[Any]


@dataclasses.dataclass(frozen=True)
class Block:
    """Some rows, as Arrow or NumPy columns. A short row has "" in the columns that it lacks.

    A block is the unit of parsing. A batch (`DataFile`) is what a caller gets.
    """

    columns: list[Any]
    lines: NDArray[np.int64]  # where each row starts in the file, from 1
    widths: NDArray[np.int64]  # each row's number of cells; a blank line has none
    is_empty: NDArray[np.bool_]  # the row has nothing but spaces

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "Block":
        columns = [column[rows] for column in self.columns]
        return Block(columns, self.lines[rows], self.widths[rows], self.is_empty[rows])

    def take(self, rows: NDArray[np.intp]) -> "Block":
        columns = [column.take(rows) for column in self.columns]
        return Block(columns, self.lines[rows], self.widths[rows], self.is_empty[rows])

    def rows(self) -> list[Row]:
        """As Python objects, which is slow: it is for the few rows at either end of a table."""
        by_row = zip(*(np.asarray(column).tolist() for column in self.columns), strict=True)
        numbered = zip(self.lines.tolist(), self.widths.tolist(), by_row, strict=True)
        return [Row(line, list(cells[:width])) for line, width, cells in numbered]


def find_table(blocks: Iterator[Block], reading: Reading) -> tuple[list[str], Iterator[Block]]:
    """The columns' names, and at least one block of data. `blocks` begin after the rows to be skipped."""
    seen: list[Block] = []
    top: list[Row] = []
    for block in blocks:
        if not top and block.is_empty.all():
            continue
        seen.append(block if top else block[int(block.is_empty.argmin()) :])
        top += seen[-1][: _sample_rows(block) - len(top)].rows()
        if len(top) >= _sample_rows(block):
            break
    if not top:
        raise ValueError(f"{reading.name} is empty.")
    names, header_line = _find_header(top, reading)
    below = [block[int(block.lines.searchsorted(header_line, "right")) :] for block in seen]
    body = _above_footer(itertools.chain(iter(below), blocks), reading)
    return names, _without_empty_rows(body, len(names), reading)


def _sample_rows(block: Block) -> int:
    """How many rows are looked at, at either end. Each cell of them becomes a Python object."""
    return min(_SAMPLE_ROWS, max(_MIN_SAMPLE_ROWS, _SAMPLE_CELLS // len(block.columns)))


def _filled_rows(block: Block) -> int:
    return len(block) - int(block.is_empty.sum())


def _above_footer(blocks: Iterator[Block], reading: Reading) -> Iterator[Block]:
    """Without the last rows that the user skips, or the empty rows at the end."""
    footer = reading.options.skip_footer or 0
    held: collections.deque[Block] = collections.deque()
    filled = 0
    for block in blocks:
        held.append(block)
        filled += _filled_rows(block)
        while filled - _filled_rows(held[0]) > footer + _sample_rows(block):
            filled -= _filled_rows(held[0])
            yield held.popleft()
    filled_lines = np.concatenate([block.lines[~block.is_empty] for block in held])
    last_line = filled_lines[-footer - 1] if filled > footer else 0
    if reading.options.skip_footer is None and filled:
        _refuse_total([block for block in held if _filled_rows(block)], reading)
    for block in held:
        end = int(block.lines.searchsorted(last_line, "right"))
        _count_empty_rows(int(block.is_empty[end:].sum()), reading)
        yield block[:end]


def _without_empty_rows(blocks: Iterator[Block], width: int, reading: Reading) -> Iterator[Block]:
    """An empty row that has cells, between others, is how a row of missing values is written."""
    for block in blocks:
        if not block.is_empty.any():
            yield block
            continue
        is_missing = block.is_empty & (block.widths >= min(width, 2))
        if reading.purpose.keeps_missing_rows:
            is_kept = ~block.is_empty | is_missing | (width == 1)
        elif width == 1:
            is_kept = ~block.is_empty | is_missing
        else:
            is_kept = ~block.is_empty
            if is_missing.any():
                line = block.lines[is_missing][0]
                reading.warn("missing", f"Left out rows whose cells are all blank, the first on line {line}.")
        _count_empty_rows(int((~is_kept).sum()), reading)
        yield block.take(np.flatnonzero(is_kept))


def _count_empty_rows(count: int, reading: Reading) -> None:
    if count:
        reading.empty_rows += count
        total = reading.empty_rows
        reading.inform("empty", f"Left out {total:,} empty row{'s' * (total > 1)}.")


def _last_rows(block: Block, count: int) -> list[Row]:
    return block.take(np.flatnonzero(~block.is_empty)[-count:]).rows()


def _refuse_total(blocks: Sequence[Block], reading: Reading) -> None:
    [(line, cells)] = _last_rows(blocks[-1], 1)
    for position, cell in enumerate(cells):
        if not _TOTAL.fullmatch(str(cell)):
            continue
        *others, _ = (row for block in blocks for _, row in _last_rows(block, _sample_rows(block)))
        if others and all(row[position:][:1] != [cell] for row in others):
            raise ValueError(
                f"Line {line} of {reading.name} looks like a total, not data: it has {quoted(cell)}. "
                "Pass --skip-footer 1 to leave it out, or --skip-footer 0 to keep it."
            )


def _find_header(top: list[Row], reading: Reading) -> tuple[list[str], int]:
    """The columns' names, and the line after which the data begins. `top` is the file's first rows."""
    if reading.options.no_header:
        line, cells = top[0]
        return [str(position) for position in range(len(cells))], line - 1
    header = _header_among(top, reading) if reading.options.skip_rows is None else 0
    _warn_of_units(top[header + 1 : header + 3], reading)
    line, cells = top[header]
    names = [str(cell).strip(" \xa0") for cell in cells]
    check_unique(names, reading, f" If the header has two rows, pass --skip-rows {line} to use the second.")
    return names, line


def _warn_of_units(first_rows: list[Row], reading: Reading) -> None:
    """Units such as - and $ raise no error: they are read as missing values or as categories."""
    if len(first_rows) < 2:
        return
    (line, cells), (_, below) = first_rows
    texts = [str(cells[position]).strip() for position in _numbers(below[: len(cells)])]
    units = [text for text in texts if text not in MISSING_TEXTS]
    if len(texts) > 1 and units and not re.search(r"\d", "".join(units)):
        reading.warn(
            "units",
            f"Line {line} has no numbers where the next has them, but cells such as {quoted(units[0])}. "
            "It is read as data; if it is a row of units, remove it.",
        )


def _filled(cells: list[Any]) -> set[int]:
    return {position for position, cell in enumerate(cells) if str(cell).strip()}


def _numbers(cells: list[Any]) -> dict[int, float]:
    return {
        position: float(str(cell).replace(",", "."))
        for position, cell in enumerate(cells)
        if len(str(cell)) <= _MAX_NUMBER_LENGTH and _NUMBER.fullmatch(str(cell))
    }


def _header_among(top: list[Row], reading: Reading) -> int:
    """The first row that names every column in common use. The leftmost may be an index with no name."""
    filled = [_filled(cells) for _, cells in top]
    counts = sorted(len(used) for used in filled if used)
    usual = counts[(len(counts) - 1) * 3 // 4]
    # One name above an index and a column is a header, where a title would be in the first cell.
    wide = [row for row, used in enumerate(filled) if 2 * len(used) > usual or (used, usual) == ({1}, 2)]
    uses = collections.Counter(position for row in wide for position in filled[row])
    common = sorted(position for position, count in uses.items() if 2 * count >= len(wide))
    header = next((row for row in wide if filled[row].issuperset(common[1:])), wide[0])
    if _numbers(top[header].cells):  # data, under a header that leaves a column unnamed
        header = wide[0]
    elif header - 1 in wide and len(top[header - 1].cells) >= len(top[header].cells):
        line = top[header].line
        raise ValueError(
            f"The header of {reading.name} may be on line {line - 1} or on line {line}. "
            f"Pass --skip-rows {line - 2} or --skip-rows {line - 1}."
        )
    line, cells = top[header]
    below = next((top[row].cells for row in range(header + 1, len(top)) if filled[row]), [])
    if _looks_like_data(cells, below):
        raise ValueError(
            f"Line {line} of {reading.name} holds numbers, so it may be data and not a header. "
            f"Pass --no-header if it is data, or --skip-rows {line - 1} if it is the header."
        )
    if header:
        title = " ".join(str(top[0].cells[position]) for position in sorted(filled[0]))
        message = f"Took line {line} as the header, leaving out what is above ({quoted(title)})"
        reading.warn("title", f"{message}; --skip-rows overrides.")
    return header


def _looks_like_data(cells: list[Any], below: list[Any]) -> bool:
    """Numbers wherever the next row has them. As names, they would be positions, years or the like."""
    numbers = _numbers(cells)
    values = list(numbers.values())
    words = [str(cells[position]) for position in _numbers(below[: len(cells)]).keys() - numbers]
    if not numbers or len(as_values(pa.array(words, pa.string())).drop_null()):
        return False
    if values == list(range(max(len(values), min(2, len(cells))))):
        return False
    is_series = len(values) > 1 and all(a < b for a, b in itertools.pairwise(values))
    are_years = all(value.is_integer() and 1800 <= value <= 2200 for value in values)
    return not (is_series and (are_years or len(values) > 8))
