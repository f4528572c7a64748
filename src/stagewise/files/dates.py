"""Dates and times in their common spellings. Python's `strptime` decides; Arrow is faster where it agrees."""

import datetime
import functools
import re
import zoneinfo
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.arrow import parse
from stagewise.files.reading import FIRST_CELLS

ISO = "%Y-%m-%d"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*\.?"
DATE_LIKE = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}($|[ T,])|(19|20)\d\d[-/](0[1-9]|1[0-2])$|\d{4}年\d"
    rf"|(\pL+, )?(\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} (\d{{1,2}},? )?\d{{4}}))"
)
_CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%H.%M.%S"]
_CLOCKS += ["%H:%M:%S UTC", "%H:%M:%S.%f UTC"]
_CLOCK_LIKE = r"^\d\d?(:\d\d|\.\d\d\.\d\d$)"
_MONTH_NAMES = ["%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y", "%b %Y"]
_MONTH_NAMES += ["%a, %d %b %Y", "%a, %b %d, %Y"]
_CERTAIN = [ISO, "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%Y-%m", "%Y/%m", *_MONTH_NAMES]
_ORDERS = ["%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d"]
_AMBIGUOUS = [order.replace("/", mark) for mark in "/-." for order in _ORDERS]
_DAY_AND_CLOCK = r"(?s)^(?P<day>.*?)(?:(?:,?\s+|T)(?P<clock>\d\d?(?::\d|\.\d\d\.\d\d$).*))?$"
_CLOCK_CODES = ("%H", "%I", "%X", "%c")
# C's strptime has these, and Python's lacks them.
_SYNONYMS = {"%T": "%H:%M:%S", "%F": ISO, "%h": "%b", "%-": "%"}
_KNOWN_CODES = re.compile(r"([^%]|%[aAbBcdfGHIjmMpSuUVwWxXyYzZ%])*")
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


def read_dates(values: Any, given: str | None) -> dict[str, Any]:
    """The cells as dates, by each format that fits them all. If one is given, no ambiguous one is tried."""
    if given and (readings := _read_by(values, [_checked(given)])):
        return {given: readings.popitem()[1]}
    if (dates := parse(values, "date")) is not None:
        return {ISO: dates}
    if not pc.all(pc.match_substring_regex(values, DATE_LIKE)).as_py():
        return {}
    return _read_by(values, _CERTAIN if given else _CERTAIN + _AMBIGUOUS)


def read_clocks(values: Any) -> Any:
    """Times of day as the time since midnight, or None if any cell is not one."""
    if pc.match_substring_regex(values, _CLOCK_LIKE).false_count:
        return None
    return _since_midnight(values)


def _since_midnight(values: Any) -> Any:
    dates = strptime(values, _CLOCKS)
    return None if dates is None else pc.subtract(dates, pc.floor_temporal(dates, unit="day"))


def _checked(given: str) -> str:
    for code, synonym in _SYNONYMS.items():
        given = given.replace(code, synonym)
    codes = re.findall("%[^%]", given.replace("%%", ""))
    if not _KNOWN_CODES.fullmatch(given) or len(set(codes)) < len(codes):
        raise ValueError("--date-format must be a strptime format, such as %d/%m/%Y.")
    return given


def _read_by(values: Any, formats: Sequence[str]) -> dict[str, Any]:
    """Days and times of day are read apart, since each has few distinct values where the pairs have many."""
    if len(values) > FIRST_CELLS:
        formats = list(_read_by(values[:FIRST_CELLS], formats))
    if not formats:
        return {}
    if any(code in cell_format for cell_format in formats for code in _CLOCK_CODES):
        days = values
        clocks = None
    else:
        parts = pc.extract_regex(values, _DAY_AND_CLOCK)
        days = pc.struct_field(parts, "day")
        clock_text = pc.struct_field(parts, "clock")
        clocks = _since_midnight(pc.if_else(pc.equal(clock_text, ""), "0:00", clock_text))
        if clocks is None:
            return {}
    readings = {}
    for day_format in formats:
        with_full_names = day_format.replace("%b", "%B").replace("%a", "%A")
        dates = strptime(days, list(dict.fromkeys([day_format, with_full_names])))
        # The year 24, from %Y, is not what was meant.
        if dates is not None and not pc.less(pc.year(dates), 1000).true_count:
            readings[day_format] = dates if clocks is None else pc.add(dates, clocks)
    return readings


def strptime(values: Any, formats: list[str]) -> Any:
    """Each cell by one of the formats, or None if any fits none."""
    if pc.greater(pc.binary_length(values), _MAX_LENGTH).true_count:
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
