"""Dates and times in their common spellings, one cell at a time. `arrow_dates.py` reads whole columns."""

import datetime
import functools
import re
import zoneinfo
from collections.abc import Sequence

ISO = "%Y-%m-%d"
CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%H.%M.%S"]
CLOCKS += ["%H:%M:%S UTC", "%H:%M:%S.%f UTC"]
_MONTH_NAMES = ["%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y", "%b %Y"]
_MONTH_NAMES += ["%a, %d %b %Y", "%a, %b %d, %Y"]
CERTAIN_FORMATS = [ISO, "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%Y-%m", "%Y/%m", *_MONTH_NAMES]
_ORDERS = ["%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d"]
AMBIGUOUS_FORMATS = [order.replace("/", mark) for mark in "/-." for order in _ORDERS]
DAY_AND_CLOCK = r"(?s)^(?P<day>.*?)(?:(?:,?\s+|T)(?P<clock>\d\d?(?::\d|\.\d\d\.\d\d$).*))?$"
MAX_LENGTH = 100
FIRST_YEAR = 1000  # the year 24, from %Y, is not what was meant
_CELLS_TO_TRY = 3
_OTHER_THAN_ISO = re.compile(
    r"\d{4}[/年]\d|\d\d?[-/]\d\d?[-/]\d"
    # Only the names of months, or every format would be tried on labels such as "store 12".
    r"|(\w+, )?(\d\d?[- ])?(?i:(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)[- ]\d"
    r"|\d{4}\.\d\d?\.\d|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"  # but not a version, such as 3.9.28
    r"|\d{4}-\d\d?-\d\d?.*[CM]$|\d{4}-(\d-|\d\d-\d\b)"
)
_CLOCK_CODES = ("%H", "%I", "%X", "%c")
_FIRST_WEEKDAYS = {"%W": "1", "%U": "0"}
_OFFSET_IN_HOURS = re.compile(r"(:\d\d(?:\.\d+)? ?(?:[AP]M ?)?[-+]\d\d)(?![\d:])")
_ZONE_NAME = re.compile(r"[A-Z][A-Za-z]+(?:/[\w+-]+)*")


def has_clock(date_format: str) -> bool:
    return any(code in date_format for code in _CLOCK_CODES)


def with_full_names(date_format: str) -> list[str]:
    """A format with short names of months and weekdays stands for that with the full ones too."""
    return list(dict.fromkeys([date_format, date_format.replace("%b", "%B").replace("%a", "%A")]))


def read_by_format(cell: str, date_format: str) -> datetime.datetime | None:
    """A format with no time of day takes any of the usual ones after it."""
    if len(cell) > MAX_LENGTH:
        return None
    parts = None if has_clock(date_format) else re.match(DAY_AND_CLOCK, cell)
    day = _by_any(parts["day"] if parts else cell, with_full_names(date_format))
    if day is None or day.year < FIRST_YEAR:
        return None
    if not (parts and parts["clock"]):
        return day
    clock = _by_any(parts["clock"], CLOCKS)
    return clock and datetime.datetime.combine(day, clock.time(), day.tzinfo)


def likely_formats(sample: Sequence[str]) -> list[str]:
    """Those besides ISO 8601 that fit the most cells, if that is most of them."""
    cells = list(filter(_OTHER_THAN_ISO.match, sample))
    if 2 * len(cells) <= len(sample):
        return []
    counts = {
        date_format: sum(read_by_format(cell, date_format) is not None for cell in cells)
        for date_format in (*CERTAIN_FORMATS, *AMBIGUOUS_FORMATS)
        if any(read_by_format(cell, date_format) for cell in cells[:_CELLS_TO_TRY])
    }
    most = max(counts.values(), default=0)
    return [date_format for date_format, count in counts.items() if count == most > len(sample) / 2]


def _by_any(cell: str, formats: Sequence[str]) -> datetime.datetime | None:
    for cell_format in formats:
        try:
            return parsed(cell, cell_format)
        except ValueError:
            continue
    return None


def time_zone(name: str) -> datetime.tzinfo:
    """From its name in the IANA database, or an offset such as +05:30. Any other name counts as UTC."""
    if name.startswith(("+", "-")):
        return datetime.timezone(datetime.datetime.strptime(name, "%z").utcoffset() or datetime.timedelta())
    return zoneinfo.ZoneInfo(name) if name in _known_zones() else datetime.UTC


def parsed(cell: str, cell_format: str) -> datetime.datetime:
    for code, weekday in _FIRST_WEEKDAYS.items():  # Python would ignore a week that has no day
        if code in cell_format and not re.search("%[aAuwdj]", cell_format):
            return parsed(f"{cell} {weekday}", f"{cell_format} %w")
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
