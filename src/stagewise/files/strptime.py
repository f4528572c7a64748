"""Reading a column by `strptime` formats. Python's rules decide; Arrow is faster where it agrees."""

import datetime
import functools
import re
import zoneinfo
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_MAX_LENGTH = 100
_FIRST_WEEKDAYS = {"%W": "1", "%U": "0"}
_OFFSET_IN_HOURS = re.compile(r"(:\d\d(?:\.\d+)? ?(?:[AP]M ?)?[-+]\d\d)(?![\d:])")
_ZONE_NAME = re.compile(r"[A-Z][A-Za-z]+(?:/[\w+-]+)*")
_ARROW_FORMAT = re.compile(r"([^%]|%[YymbBdHIpMS])*")
_ENDINGS = {
    "%z": r"^(?P<start>.*)(?P<ending>Z|[-+](?:[01]\d|2[0-3])(?::?[0-5]\d)?)$",
    ".%f": r"^(?P<start>.*)\.(?P<ending>\d{1,6})$",
}
_MONTHS_AFTER_SHORT_ONES = [3, 5, 7, 10, 12]


def strptime(values: Any, formats: list[str]) -> Any:
    """Each cell by one of the formats, or None if any fits none."""
    if pc.greater(pc.binary_length(values), _MAX_LENGTH).true_count:
        return None
    coded = values.dictionary_encode()
    cells = coded.dictionary
    first_format = next((each for each in formats if _by_python(cells[:1], [each]) is not None), None)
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
                dates.append(_parsed(cell, cell_format))
            except ValueError:
                continue
            formats.insert(0, formats.pop(position))  # the next cell is likely to be written alike
            break
        else:
            return None
    zone = "UTC" if dates and dates[0].tzinfo else None
    return pa.array(dates, pa.timestamp("us", zone))


def _parsed(cell: str, cell_format: str) -> datetime.datetime:
    for code, weekday in _FIRST_WEEKDAYS.items():  # Python would ignore a week that has no day
        if code in cell_format and not re.search("%[aAuwdj]", cell_format):
            return _parsed(f"{cell} {weekday}", f"{cell_format} %w")
    if "%z" in cell_format:  # Python needs the minutes, which PostgreSQL leaves out
        cell = _OFFSET_IN_HOURS.sub(r"\g<1>00", cell)
    elif "%Z" in cell_format:  # Python knows only UTC and the machine's own zone, and applies neither
        name = _zone_name(cell)
        local_time = datetime.datetime.strptime(cell, cell_format.replace("%Z", name))
        return local_time.replace(tzinfo=zoneinfo.ZoneInfo(name))
    return datetime.datetime.strptime(cell, cell_format)


def _zone_name(cell: str) -> str:
    for word in _ZONE_NAME.findall(cell):
        if word in _known_zones():
            return word
    raise ValueError("The cell names no time zone.")


@functools.cache
def _known_zones() -> set[str]:
    return zoneinfo.available_timezones()
