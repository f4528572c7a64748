"""A whole column of dates or times. Python's `strptime` decides; Arrow is faster where it agrees."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.dates import (
    CLOCKS,
    DAY_AND_CLOCK,
    FIRST_YEAR,
    MAX_LENGTH,
    has_clock,
    parsed,
    with_full_names,
)

FIRST_CELLS = 64  # of a column: a type or a format is tried on these first, since most fail at once
_CLOCK_LIKE = r"^\d\d?(:\d\d|\.\d\d\.\d\d$)"
_ARROW_FORMAT = re.compile(r"([^%]|%[YymbBdHIpMS])*")
_ENDINGS = {
    "%z": r"^(?P<start>.*)(?P<ending>Z|[-+](?:[01]\d|2[0-3])(?::?[0-5]\d)?)$",
    ".%f": r"^(?P<start>.*)\.(?P<ending>\d{1,6})$",
}
_MONTHS_AFTER_SHORT_ONES = [3, 5, 7, 10, 12]


def read_clocks(values: Any) -> Any:
    """Times of day as the time since midnight, or None if any cell is not one."""
    if pc.match_substring_regex(values, _CLOCK_LIKE).false_count:
        return None
    return _since_midnight(values)


def _since_midnight(values: Any) -> Any:
    dates = strptime(values, CLOCKS)
    return None if dates is None else pc.subtract(dates, pc.floor_temporal(dates, unit="day"))


def read_by_formats(values: Any, formats: Sequence[str]) -> dict[str, Any]:
    """Days and times of day are read apart, since each has few distinct values where the pairs have many."""
    if len(values) > FIRST_CELLS:
        formats = list(read_by_formats(values[:FIRST_CELLS], formats))
    if not formats:
        return {}
    if any(map(has_clock, formats)):
        days = values
        clocks = None
    else:
        parts = pc.extract_regex(values, DAY_AND_CLOCK)
        days = pc.struct_field(parts, "day")
        clock_text = pc.struct_field(parts, "clock")
        clocks = _since_midnight(pc.if_else(pc.equal(clock_text, ""), "0:00", clock_text))
        if clocks is None:
            return {}
    readings = {}
    for day_format in formats:
        dates = strptime(days, with_full_names(day_format))
        if dates is not None and not pc.less(pc.year(dates), FIRST_YEAR).true_count:
            readings[day_format] = dates if clocks is None else pc.add(dates, clocks)
    return readings


def strptime(values: Any, formats: list[str]) -> Any:
    """Each cell by one of the formats, or None if any fits none."""
    if pc.greater(pc.binary_length(values), MAX_LENGTH).true_count:
        return None
    coded = values.dictionary_encode()
    cells = coded.dictionary
    first_format = next(
        (candidate for candidate in formats if _by_python(cells[:1], [candidate]) is not None), None
    )
    if first_format is None:
        return None
    dates = _by_arrow(cells, first_format)
    if dates is None:
        dates = _by_python(cells, formats)
    return None if dates is None else dates.take(coded.indices)


def _by_arrow(cells: Any, cell_format: str) -> Any:
    """None unless the format fits every cell, and Arrow can be trusted with it."""
    if cell_format.endswith(("%z", ".%f")):
        return _with_ending(cells, cell_format)
    if not _ARROW_FORMAT.fullmatch(cell_format):
        return None
    dates = pc.strptime(cells, cell_format, "us", error_is_null=True)
    if dates.null_count:
        return None
    # Arrow 20 takes 31 February for a day in March, and second 60 for the next minute, so Python checks.
    is_early_in_month = pc.less_equal(pc.day(dates), 3)
    follows_short_month = pc.is_in(pc.month(dates), pa.array(_MONTHS_AFTER_SHORT_ONES))
    has_sixty = pc.or_(pc.match_substring(cells, "60"), pc.match_substring(cells, "61"))
    is_suspect = pc.or_(
        pc.and_(is_early_in_month, follows_short_month), pc.and_(has_sixty, pc.less(pc.second(dates), 2))
    )
    return None if _by_python(cells.filter(is_suspect), [cell_format]) is None else dates


def _with_ending(cells: Any, cell_format: str) -> Any:
    """Arrow has no %f, and its %z would hide 31 February, so an ending of either is read apart."""
    code = "%z" if cell_format.endswith("%z") else ".%f"
    parts = pc.extract_regex(cells, _ENDINGS[code])
    if parts.null_count:
        return None
    dates = _by_arrow(parts.field("start"), cell_format.removesuffix(code))
    if dates is None:
        return None
    if code == ".%f":
        microseconds = pc.utf8_rpad(parts.field("ending"), 6, "0").cast(pa.int64())
        return pc.add(dates, microseconds.cast(pa.duration("us")))
    offsets = parts.field("ending").dictionary_encode()
    midnights = [f"1970 00:00{offset}" for offset in offsets.dictionary.to_pylist()]
    in_utc = _by_python(pa.array(midnights, pa.string()), ["%Y %H:%M%z"])
    shifts = in_utc.cast(pa.int64()).cast(pa.duration("us")).take(offsets.indices)
    return pc.add(dates, shifts).cast(pa.timestamp("us", "UTC"))


def _by_python(cells: Any, formats: list[str]) -> Any:
    formats = list(formats)
    dates = []
    for cell in cells.to_pylist():
        for position, cell_format in enumerate(formats):
            try:
                dates.append(parsed(cell, cell_format))
            except ValueError:
                continue
            formats.insert(0, formats.pop(position))  # the next cell is likely to be written alike
            break
        else:
            return None
    zone = "UTC" if dates and dates[0].tzinfo else None
    return pa.array(dates, pa.timestamp("us", zone))
