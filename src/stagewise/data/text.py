"""Arrow's way to read a whole column of text that is written as programs write it.

It gives the values that `cells.py` would, many times faster, or gives up.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.cells import MISSING_AMONG_VALUES, MISSING_TEXTS

_TYPES = {
    "number": [pa.int64(), pa.uint64(), pa.float64()],
    "boolean": [pa.bool_()],
    "date": [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")],
}


def as_text(raw: Any) -> Any:
    """Without outer spaces, and with the usual spellings of a missing value as nulls."""
    return without_gaps(pc.utf8_trim_whitespace(raw))


def without_gaps(text: Any) -> Any:
    return _without(text, MISSING_TEXTS)


def as_values(raw: Any) -> Any:
    return _without(pc.utf8_trim_whitespace(raw), MISSING_AMONG_VALUES)


def _without(text: Any, missing: tuple[str, ...]) -> Any:
    is_missing = pc.is_in(text, pa.array(missing))
    return pc.if_else(is_missing, None, text) if pc.any(is_missing).as_py() else text


def parse(values: Any, kind: str) -> Any:
    """The result of `as_values` as one kind, or None if any cell is not of it."""
    if kind == "number" and pc.any(pc.starts_with(values, "0x", ignore_case=True)).as_py():
        return None
    values = pc.utf8_lower(values) if kind == "boolean" else values
    for of in _TYPES.get(kind, ()):
        try:
            values[:64].cast(of)  # failing is slow on a whole column
            return values.cast(of)
        except pa.ArrowInvalid:
            continue
    return None
