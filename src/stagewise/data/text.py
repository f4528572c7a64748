"""Text that spells numbers, booleans or ISO dates."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# Lists, as making an Arrow array imports pandas.
_GAPS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?", "<NA>", "NaT"]
_GAPS_AMONG_VALUES = ["None", "none", "na", "-", ".", "\\N"]  # among text, these may be levels
_TYPES = {
    "number": [pa.int64(), pa.uint64(), pa.float64()],
    "boolean": [pa.bool_()],
    "date": [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")],
}


def as_text(raw: Any) -> Any:
    """Without outer spaces, and with the usual spellings of a gap as nulls."""
    return _without(pc.utf8_trim_whitespace(raw), _GAPS)


def as_values(raw: Any) -> Any:
    return _without(as_text(raw), _GAPS_AMONG_VALUES)


def _without(text: Any, gaps: list[str]) -> Any:
    return pc.if_else(pc.is_in(text, pa.array(gaps)), None, text)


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
