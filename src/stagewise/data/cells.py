"""What one cell means, whether it is a Python object or text. No cell's meaning depends on another's.

Frames, files and single rows all read cells by these rules. `arrow.py` has shortcuts for whole columns.
"""

import dataclasses
import datetime
import decimal
import math
import numbers
import re
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from stagewise.data.dates import ISO, read_by_format
from stagewise.data.numerals import DECIMAL_MARKS, PLAIN_NUMBER, Numeral, read_numeral

Kind = Literal["number", "boolean", "date", "duration", "text"]
# The time zone that dates came with: a name, such as "UTC" or "Asia/Tokyo", or an offset, such as "+09:00".
# It is "" for none, and "mixed" if some had none and some had one other than UTC.
Zone = str
EXACT_IN_FLOAT32 = 2**24
EXACT_IN_FLOAT64 = 2**53
MISSING_TEXTS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?", "<NA>", "NaT")
SPREADSHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
# Among text these may be categories, so they are missing only among numbers and dates.
MISSING_AMONG_VALUES = (*MISSING_TEXTS, *SPREADSHEET_ERRORS, "None", "none", "na", "-", ".", "\\N")
_MISSING_AMONG_VALUES = frozenset(MISSING_AMONG_VALUES)
_BOOLEANS = {"false": 0.0, "true": 1.0}
_MAX_EXACT_DIGITS = 32  # a double and its remainder hold no more
_ISO_DATE = re.compile(
    r"\d{4}-\d\d(?P<day>-\d\d"
    r"(?:[T ](?:[01]\d|2[0-3])(?::\d\d(?::\d\d(?:\.(?P<fraction>\d{1,9}))?)?)?"
    r"(?:Z| ?[-+]\d\d(?::?[0-5]\d)?)?)?)?",
    re.ASCII,
)
_EPOCH = datetime.datetime(1970, 1, 1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=datetime.UTC)


class Value(NamedTuple):
    """A cell that is not text. Dates are seconds since 1970 in UTC, and durations are seconds."""

    kind: Kind
    number: float
    remainder: float = 0.0  # what a double cannot hold of the value
    zone: Zone = ""


MISSING = Value("number", math.nan)


@dataclasses.dataclass(frozen=True)
class Notation:
    """How a column's values were written in training. It settles what a later cell cannot settle alone."""

    decimal_mark: str = ""  # none, if the column did not show one
    symbol: str = ""  # a currency, or %
    missing_words: tuple[str, ...] = ()  # beyond the usual ones, in lower case
    needs_zone: bool = False  # its dates were in a time zone other than UTC
    zone: Zone = ""  # that zone, for their calendar
    date_format: str = ""  # for `strptime`; ISO 8601 is always read too

    @classmethod
    def for_zone(cls, zone: Zone) -> Self:
        needs_zone = zone not in ("", "UTC")
        return cls(needs_zone=needs_zone, zone=zone if needs_zone and zone != "mixed" else "")

    def read(self, text: str, kind: Kind) -> Value | None:
        """The value that the text spells, MISSING, or None if it is not of this kind."""
        text = text.strip()
        if text in _MISSING_AMONG_VALUES or text.casefold() in self.missing_words:
            return MISSING
        if kind == "date":
            return self._date(text)
        if kind == "duration":
            return None
        if (truth := _BOOLEANS.get(text.lower())) is not None:
            return Value("boolean", truth)
        numeral = self._numeral(text)
        if numeral is None or (self.symbol and numeral.symbol not in ("", self.symbol)):
            return None
        if self.symbol == "%" and not numeral.symbol and float(numeral.plain):  # 5 may be 5% or 500%
            return None
        is_whole = numeral.plain.removeprefix("-").isdecimal() and len(numeral.plain) <= _MAX_EXACT_DIGITS
        return _number(int(numeral.plain) if is_whole else float(numeral.plain))

    def _date(self, text: str) -> Value | None:
        if not self.date_format and (date := read_date(text)):
            return date
        moment = read_by_format(text, self.date_format or ISO)
        return _instant(moment, 0) if moment else read_date(text)

    def _numeral(self, text: str) -> Numeral | None:
        if self.decimal_mark or PLAIN_NUMBER.fullmatch(text):
            return read_numeral(text, self.decimal_mark or ".")
        numerals = {read_numeral(text, mark) for mark in DECIMAL_MARKS} - {None}
        return numerals.pop() if len(numerals) == 1 else None  # 1,234 has two meanings


PLAIN = Notation()


def is_missing(cell: Any) -> bool:
    """True for None, and for NaN, NaT, a masked entry and pandas' NA, which do not equal themselves."""
    if isinstance(cell, np.ndarray):
        return cell is np.ma.masked
    same = cell == cell
    return cell is None or not (isinstance(same, bool | np.bool_) and same)


def is_period(cell: Any) -> bool:
    return hasattr(cell, "start_time") and hasattr(cell, "ordinal")


def read_object(cell: Any) -> Value | str | None:
    """For a cell that is not missing. It is None for a list or the like, which no column may hold."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, bool | np.bool_):
        return Value("boolean", float(cell))
    if isinstance(cell, datetime.datetime):
        return _instant(cell, getattr(cell, "nanosecond", 0))  # pandas' timestamps have those
    if isinstance(cell, datetime.date):
        return _seconds("date", cell - _EPOCH.date())
    if isinstance(cell, datetime.timedelta):
        return _seconds("duration", cell, getattr(cell, "nanoseconds", 0))
    if isinstance(cell, datetime.time):
        return _seconds("duration", datetime.datetime.combine(_EPOCH, cell, None) - _EPOCH)
    if isinstance(cell, np.datetime64):
        return _numpy_seconds("date", np.subtract(cell, np.datetime64(0, "s")))
    if isinstance(cell, np.timedelta64):  # before the numbers, since NumPy counts it as an integer
        return _numpy_seconds("duration", cell)
    if isinstance(cell, numbers.Real | decimal.Decimal):
        return _number(cell)
    if isinstance(cell, list | dict | set | np.ndarray | complex):
        return None
    return read_object(cell.start_time) if is_period(cell) else str(cell)


def read_date(text: str) -> Value | None:
    """ISO 8601, down to the nanosecond. A month stands for its first day."""
    parts = _ISO_DATE.fullmatch(text)
    if parts is None:
        return None
    try:
        moment = datetime.datetime.fromisoformat(
            text.replace(" +", "+").replace(" -", "-") if parts["day"] else f"{text}-01"
        )
    except ValueError:  # such as 30 February
        return None
    nanoseconds = int(parts["fraction"].ljust(9, "0")[6:]) if parts["fraction"] else 0
    return _instant(moment, nanoseconds)


def _number(cell: Any) -> Value:
    try:
        number = float(cell)
    except OverflowError:  # an integer that no float can hold
        number = math.inf if cell > 0 else -math.inf
    is_large = EXACT_IN_FLOAT64 <= abs(number) < math.inf
    return Value("number", number, float(int(cell) - int(number)) if is_large else 0.0)


def _instant(moment: datetime.datetime, nanoseconds: int) -> Value:
    offset = moment.utcoffset()
    if offset is None:
        return _seconds("date", datetime.datetime.__sub__(moment, _EPOCH), nanoseconds)
    # zoneinfo and pytz each have an attribute for the name.
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    zone = "UTC" if is_utc(str(moment.tzinfo)) else name or _offset_text(offset)
    return _seconds("date", datetime.datetime.__sub__(moment, _EPOCH_IN_UTC), nanoseconds, zone)


def _offset_text(offset: datetime.timedelta) -> str:
    hours, minutes = divmod(abs(offset) // datetime.timedelta(minutes=1), 60)
    return f"{'-' if offset.days < 0 else '+'}{hours:02}:{minutes:02}"


def is_utc(zone_name: str) -> bool:
    return zone_name.removeprefix("Etc/") in ("UTC", "utc", "GMT", "Z", "+00:00", "tzutc()")


def _seconds(kind: Kind, span: datetime.timedelta, nanoseconds: int = 0, zone: Zone = "") -> Value:
    whole = span.days * 86_400 + span.seconds
    fraction = (span.microseconds * 1000 + nanoseconds) / 10**9
    total = whole + fraction
    return Value(kind, total, (whole - total) + fraction, zone)


def _numpy_seconds(kind: Kind, span: np.timedelta64) -> Value:
    whole, rest = divmod(span, np.timedelta64(1, "s"))
    return _seconds(kind, datetime.timedelta(seconds=int(whole)), int(rest // np.timedelta64(1, "ns")))
