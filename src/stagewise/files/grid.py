"""Finding the table in the rows of a CSV file or a sheet: below any title, and without empty rows."""

import collections
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from stagewise.data.text import as_values
from stagewise.files.reading import DataFile, Reading, named_columns

Row = tuple[int, list[Any]]  # its line in the file, and its cells
_GLANCE = 200
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?\s*", re.I)
_TOTAL = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt|合計|総計):?\s*", re.I)


def batches_of(
    rows: Iterator[Row],
    reading: Reading,
    cells: int | None,
    to_columns: Callable[[list[list[Any]], int], Sequence[Any]],
    fewest_rows: int = 1,
) -> Iterator[DataFile]:
    """At least one batch, each of about so many cells. `rows` begin after those that the user skips."""
    top = list(itertools.islice(itertools.dropwhile(lambda row: not _filled(row[1]), rows), _GLANCE))
    if not top:
        raise ValueError(f"{reading.name} is empty.")
    if reading.options.no_header:
        names, first = [str(position) for position in range(len(top[0][1]))], 0
    else:
        header = _header_among(top, reading) if reading.options.skip_rows is None else 0
        names, first = [str(cell).strip(" \xa0") for cell in top[header][1]], header + 1
    body = _regular(_above_footer(itertools.chain(top[first:], rows), reading), names, reading)
    size, before = cells and max(fewest_rows, cells // len(names)), 0
    while (batch := list(itertools.islice(body, size))) or not before:
        columns = named_columns(names, to_columns(batch, len(names)), reading)
        yield DataFile(reading, columns, len(batch), rows_before=before)
        before += len(batch) or 1


def _filled(cells: list[Any]) -> set[int]:
    return {position for position, cell in enumerate(cells) if str(cell).strip()}


def _numbers(cells: list[Any]) -> dict[int, float]:
    return {
        position: float(str(cell).replace(",", "."))
        for position, cell in enumerate(cells)
        if _NUMBER.fullmatch(str(cell))
    }


def _header_among(top: list[Row], reading: Reading) -> int:
    """The first row that names every column in common use. The leftmost may be an index with no name."""
    filled = [_filled(cells) for _, cells in top]
    counts = sorted(len(each) for each in filled if each)
    usual = counts[(len(counts) - 1) * 3 // 4]
    # One name above an index and a column is a header, where a title would be in the first cell.
    wide = [row for row, each in enumerate(filled) if 2 * len(each) > usual or (each, usual) == ({1}, 2)]
    uses = collections.Counter(position for row in wide for position in filled[row])
    common = sorted(position for position, count in uses.items() if 2 * count >= len(wide))
    header = next((row for row in wide if filled[row].issuperset(common[1:])), wide[0])
    if _numbers(top[header][1]):  # data, under a header that leaves a column unnamed
        header = wide[0]
    elif header - 1 in wide and len(top[header - 1][1]) >= len(top[header][1]):
        line = top[header][0]
        raise ValueError(
            f"The header of {reading.name} may be on line {line - 1} or on line {line}. "
            f"Pass --skip-rows {line - 2} or --skip-rows {line - 1}."
        )
    line, cells = top[header]
    below = next((top[row][1] for row in range(header + 1, len(top)) if filled[row]), [])
    if _looks_like_data(cells, below):
        raise ValueError(
            f"Line {line} of {reading.name} holds numbers, so it may be data and not a header. "
            f"Pass --no-header if it is data, or --skip-rows {line - 1} if it is the header."
        )
    if header:
        title = " ".join(str(top[0][1][position]) for position in sorted(filled[0]))[:40]
        text = (
            f"Took line {line} as the header, leaving out what is above ({title!r}); --skip-rows overrides."
        )
        reading.doubt("title", text)
    return header


def _looks_like_data(cells: list[Any], below: list[Any]) -> bool:
    """Numbers wherever the next row has them. As names, they would be positions, years or the like."""
    own = _numbers(cells)
    values = list(own.values())
    words = [str(cells[position]) for position in _numbers(below[: len(cells)]).keys() - own]
    if not own or len(as_values(pa.array(words, pa.string())).drop_null()):
        return False
    if values == list(range(max(len(values), min(2, len(cells))))):
        return False
    is_series = len(values) > 1 and all(a < b for a, b in itertools.pairwise(values))
    are_years = all(value.is_integer() and 1800 <= value <= 2200 for value in values)
    return not (is_series and (are_years or len(values) > 8))


def _above_footer(rows: Iterator[Row], reading: Reading) -> Iterator[Row]:
    """Without empty rows, which are counted, or the last rows that the user skips."""
    held: collections.deque[Row] = collections.deque()
    recent: collections.deque[Row] = collections.deque(maxlen=_GLANCE)
    footer, empty, pending = reading.options.skip_footer, 0, []
    for row in rows:
        cells = row[1]
        if not (cells and (str(cells[0]).strip() or "".join(map(str, cells)).strip())):
            empty += 1
            if len(cells) == 1 and recent and len(recent[-1][1]) == 1:  # in a lone column, this is a gap
                pending.append(row)
            continue
        if pending:
            held.extend(pending)
            empty, pending = empty - len(pending), []
        held.append(row)
        recent.append(row)
        while len(held) > (footer or 0):
            yield held.popleft()
    if empty:
        reading.remark("empty", f"Left out {empty:,} empty row{'s' * (empty > 1)}.")
    if footer is None and recent:
        _refuse_total(recent.pop(), recent, reading)


def _refuse_total(last: Row, others: Sequence[Row], reading: Reading) -> None:
    line, cells = last
    for position, cell in enumerate(cells):
        if (
            _TOTAL.fullmatch(str(cell))
            and others
            and all(each[position:][:1] != [cell] for _, each in others)
        ):
            raise ValueError(
                f"Line {line} of {reading.name} looks like a total, not data: it has {cell!r}. "
                "Pass --skip-footer 1 to leave it out, or --skip-footer 0 to keep it."
            )


def _regular(rows: Iterator[Row], names: list[str], reading: Reading) -> Iterator[list[Any]]:
    """Rows as long as the header. They may differ from it by blank or unnamed cells at the end only."""
    width = len(names)
    for line, cells in rows:
        if len(cells) == width:
            yield cells
        elif _filled(cells[width:]) or any(names[len(cells) :]):
            raise ValueError(
                f"Line {line} of {reading.name} has {len(cells)} cell{'s' * (len(cells) > 1)}, but the "
                f"header has {width}. Mend it, or pass --separator, or --skip-rows or --skip-footer for "
                "notes above or below the table."
            )
        else:
            yield (cells + [""] * width)[:width]
