"""Cells that come as Python objects, from a sheet or from JSON, as one Arrow column."""

import contextlib
import datetime
import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from stagewise.data.cells import EXACT_IN_DOUBLE


def column_of(cells: Sequence[Any]) -> Any:
    """Typed if the cells are of one kind. Otherwise text, to be read as a CSV's cells are."""
    cells = [None if cell == "" else cell for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}
    with contextlib.suppress(pa.ArrowException, OverflowError):  # whole numbers beyond 64 bits
        if kinds == {bool} or kinds == {int}:
            return pa.array(cells)
        if kinds <= {int, float}:
            are_whole = all(cell is None or is_whole(cell) for cell in cells)  # a sheet has only doubles
            return pa.array(cells, pa.float64()).cast(pa.int64() if are_whole else pa.float64())
    if kinds <= {datetime.date, datetime.datetime}:
        return pa.array([cell and cell.isoformat() for cell in cells]).cast(pa.timestamp("us"))
    if kinds <= {datetime.time, datetime.timedelta}:
        return pa.array(map(_as_duration, cells), pa.duration("us"))
    return pa.array(cells if kinds == {str} else map(_as_text, cells), pa.large_string())


def is_whole(number: float) -> bool:
    return abs(number) < EXACT_IN_DOUBLE and number == int(number)


def _as_duration(cell: Any) -> datetime.timedelta | None:
    if isinstance(cell, datetime.time):
        return datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    return cell


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    if isinstance(cell, float) and is_whole(cell):
        return str(int(cell))
    return None if cell is None else str(cell)
