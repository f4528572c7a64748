"""Telling the header of a CSV file or a sheet from a title above it, and from data."""

import collections
import itertools
import re
from typing import Any

import pyarrow as pa

from stagewise.data.cells import MISSING_TEXTS
from stagewise.data.text import as_values
from stagewise.files.blocks import Row
from stagewise.files.reading import Reading, quoted

_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?\s*", re.I)
_MAX_NUMBER_LENGTH = 400


def find_header(top: list[Row], reading: Reading) -> tuple[list[str], int]:
    """The columns' names, and the line after which the data begins. `top` is the file's first rows."""
    if reading.options.no_header:
        line, cells = top[0]
        return [str(position) for position in range(len(cells))], line - 1
    header = _header_among(top, reading) if reading.options.skip_rows is None else 0
    _warn_of_units(top[header + 1 : header + 3], reading)
    line, cells = top[header]
    names = [str(cell).strip(" \xa0") for cell in cells]
    for name, count in collections.Counter(names).items():
        if name and count > 1:
            raise ValueError(
                f"{reading.name} has {count} columns named {quoted(name)}; names must be unique. "
                f"If the header has two rows, pass --skip-rows {line} to use the second."
            )
    return names, line


def _warn_of_units(first_rows: list[Row], reading: Reading) -> None:
    """Units such as - and $ raise no error: they are read as missing values or as categories."""
    if len(first_rows) < 2:
        return
    (line, cells), (_, below) = first_rows
    texts = [str(cells[position]).strip() for position in _numbers(below[: len(cells)])]
    units = [text for text in texts if text not in MISSING_TEXTS]
    if len(texts) > 1 and units and not re.search(r"\d", "".join(units)):
        reading.doubt(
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
        title = " ".join(str(top[0][1][position]) for position in sorted(filled[0]))
        remark = f"Took line {line} as the header, leaving out what is above ({quoted(title)})"
        reading.doubt("title", f"{remark}; --skip-rows overrides.")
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
