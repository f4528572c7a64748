"""Dates and times of day in their common spellings, through DuckDB's `strptime`, which is strict."""

import functools
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.text import parse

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


def read_dates(values: Any, given: str | None) -> dict[str, Any]:
    """The cells as dates, by each format that fits them all. A format that is given has no rivals."""
    if given and (dates := _strptime(values, _with_clocks(given))) is not None and _is_modern(dates):
        return {given: dates}
    if (dates := parse(values, "date")) is not None:
        return {ISO: dates}
    if not pc.all(pc.match_substring_regex(values, DATE_LIKE)).as_py():
        return {}
    first = values.drop_null()[:1]
    formats = _fitting(first, _CERTAIN if given else _CERTAIN + _RIVALS)
    readings = {each: _strptime(values, _with_clocks(each)) for each in formats}
    return {each: dates for each, dates in readings.items() if dates is not None and _is_modern(dates)}


def read_clocks(values: Any) -> Any:
    """Times of day as the time since midnight, or None if any cell is not one."""
    if pc.match_substring_regex(values, _CLOCK_LIKE).false_count:
        return None
    dates = _strptime(values, _CLOCKS)
    return None if dates is None else pc.subtract(dates, pc.floor_temporal(dates, unit="day"))


def _is_modern(dates: Any) -> bool:
    """%Y would take 24 for the year 24."""
    return not pc.less(pc.year(dates), 1000).true_count


def _with_clocks(day: str) -> list[str]:
    days = dict.fromkeys([day, day.replace("%b", "%B").replace("%a", "%A")])
    has_clock = any(code in day for code in ("%H", "%I", "%T", "%X", "%c"))
    clocks = [] if has_clock else [gap + clock for gap in (" ", ", ", "T") for clock in _CLOCKS]
    return [each + clock for clock in ["", *clocks] for each in days]


def _fitting(first: Any, formats: list[str]) -> list[str]:
    """One query for all the formats, on one cell."""
    tests = ", ".join(f"try_strptime(text, ${place}) IS NOT NULL" for place in range(1, len(formats) + 1))
    fits = _query(tests, first, [_with_clocks(each) for each in formats])
    return [each for each, column in zip(formats, fits.columns, strict=True) if column[0].as_py()]


def _strptime(values: Any, formats: list[str]) -> Any:
    if pc.match_substring_regex(values[:64], r"\d").false_count:  # such as "epoch", which DuckDB knows
        return None
    coded = values.dictionary_encode()
    dates = _query("try_strptime(text, $1)", coded.dictionary, [formats]).column(0).combine_chunks()
    return None if dates.null_count else dates.take(coded.indices)


def _query(expressions: str, text: Any, parameters: Sequence[Any]) -> Any:
    """Cells and formats are passed as data. They are never part of the query."""
    import duckdb  # only dates that are not ISO's wait for it

    with _database().cursor() as cursor:
        cursor.register("cells", pa.table({"text": text}))
        try:
            return cursor.sql(f"SELECT {expressions} FROM cells", params=parameters).to_arrow_table()
        except duckdb.InvalidInputException as error:
            raise ValueError(f"--date-format must be a strptime format, such as %d/%m/%Y. {error}") from error


@functools.cache
def _database() -> Any:
    import duckdb

    return duckdb.connect(config={"threads": 1, "enable_external_access": False})
