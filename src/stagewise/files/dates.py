"""The spellings in which a file's column may be dates."""

import re
from typing import Any

import pyarrow.compute as pc

from stagewise.data.arrow import parse
from stagewise.data.arrow_dates import FIRST_CELLS, read_by_formats
from stagewise.data.dates import AMBIGUOUS_FORMATS, CERTAIN_FORMATS, ISO

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*\.?"
DATE_LIKE = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}($|[ T,])|(19|20)\d\d[-/](0[1-9]|1[0-2])$|\d{4}年\d"
    rf"|(\pL+, )?(\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} (\d{{1,2}},? )?\d{{4}}))"
)
_SPACED_OFFSET = r" ([-+]\d\d:?\d\d)$"
# C's strptime has these, and Python's lacks them.
_SYNONYMS = {"%T": "%H:%M:%S", "%F": ISO, "%h": "%b", "%-": "%"}
_KNOWN_CODES = re.compile(r"([^%]|%[aAbBcdfGHIjmMpSuUVwWxXyYzZ%])*")


def read_dates(values: Any, given: str | None) -> dict[str, Any]:
    """The cells as dates, by each format that fits them all. If one is given, no ambiguous one is tried."""
    if given and (readings := read_by_formats(values, [_checked(given)])):
        return {given: readings.popitem()[1]}
    if (dates := parse(values, "date")) is not None:
        return {ISO: dates}
    if pc.match_substring_regex(values[:FIRST_CELLS], _SPACED_OFFSET).true_count:
        dates = parse(pc.replace_substring_regex(values, _SPACED_OFFSET, r"\1"), "date")
        if dates is not None:
            return {ISO: dates}
    if not pc.all(pc.match_substring_regex(values, DATE_LIKE)).as_py():
        return {}
    return read_by_formats(values, CERTAIN_FORMATS if given else CERTAIN_FORMATS + AMBIGUOUS_FORMATS)


def _checked(given: str) -> str:
    for code, synonym in _SYNONYMS.items():
        given = given.replace(code, synonym)
    codes = re.findall("%[^%]", given.replace("%%", ""))
    if not _KNOWN_CODES.fullmatch(given) or len(set(codes)) < len(codes):
        raise ValueError("--date-format must be a strptime format, such as %d/%m/%Y.")
    return given
