"""Dates and times of day in their common spellings."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc

from stagewise.data.text import parse
from stagewise.files.reading import FIRST_CELLS
from stagewise.files.strptime import strptime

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
_RIVALS = [order.replace("/", mark) for mark in "/-." for order in _ORDERS]
_DAY_AND_CLOCK = r"(?s)^(?P<day>.*?)(?:(?:,?\s+|T)(?P<clock>\d\d?(?::\d|\.\d\d\.\d\d$).*))?$"
_CLOCK_CODES = ("%H", "%I", "%X", "%c")
_SYNONYMS = {
    "%T": "%H:%M:%S",
    "%F": ISO,
    "%h": "%b",
    "%-": "%",
}  # C's strptime has these, and Python's lacks them
_KNOWN_CODES = re.compile(r"([^%]|%[aAbBcdfGHIjmMpSuUVwWxXyYzZ%])*")


def read_dates(values: Any, given: str | None) -> dict[str, Any]:
    """The cells as dates, by each format that fits them all. A format that is given has no rivals."""
    if given and (readings := _read_by(values, [_checked(given)])):
        return {given: readings.popitem()[1]}
    if (dates := parse(values, "date")) is not None:
        return {ISO: dates}
    if not pc.all(pc.match_substring_regex(values, DATE_LIKE)).as_py():
        return {}
    return _read_by(values, _CERTAIN if given else _CERTAIN + _RIVALS)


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
    if any(code in each for each in formats for code in _CLOCK_CODES):
        days, clocks = values, None
    else:
        parts = pc.extract_regex(values, _DAY_AND_CLOCK)
        days, clock_text = pc.struct_field(parts, "day"), pc.struct_field(parts, "clock")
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
