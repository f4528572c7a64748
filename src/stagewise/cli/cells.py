"""Giving a CSV's text a type: the one that it looks like in training, and the model's afterwards."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.text import as_text, as_values, parse

_CODE = r"^0\d+$"
_SIGNED = r"^[-+\x{2212}(]?[$€£¥]?\s?-?(\d+([.,'\s\x{a0}\x{202f}]\d{3})*([.,]\d+)?|[.,]\d+)([eE][-+]?\d+)?"
_NUMBER_LIKE = _SIGNED + r"\s?[-%$€£)]?$"
_WITH_UNIT = _SIGNED + r"\s\pL{1,6}$|^-?\d+[.,]\d+\pL{1,3}$"
_FEW_VALUES = 12
_INTERCHANGEABLE = {"number": ("number", "boolean"), "boolean": ("boolean", "number")}
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*\.?"
_DATE_LIKE = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|(19|20)\d\d[-/](0[1-9]|1[0-2])$"
    rf"|\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}})"
)


@dataclasses.dataclass(frozen=True)
class Spelling:
    """How a file writes numbers and dates."""

    decimal_comma: bool = False
    date_format: str | None = None

    def infer(self, raw: Any, name: str) -> Any:
        """Numbers, booleans or dates if every cell is one; otherwise text."""
        text = as_text(raw)
        if pc.any(pc.match_substring_regex(text, _CODE)).as_py() and self._parse(text, "date") is None:
            return text
        for kind in ("number", "boolean", "date", "duration"):
            if (parsed := self._parse(text, kind)) is not None:
                return parsed
        # Read as categories, numbers or dates with a slip among them would silently lose their order.
        # Among a few values, such as 0, 1, 2 and "3+", that does no harm.
        is_varied = pc.count_distinct(text).as_py() > _FEW_VALUES
        numbers = f"{_NUMBER_LIKE}|{_WITH_UNIT}" if is_varied else _NUMBER_LIKE
        for kind, pattern in (("date", _DATE_LIKE), ("number", numbers)):
            if pc.mean(pc.match_substring_regex(text, pattern)).as_py() >= (0.8 if is_varied else 1):
                remedy = f"If these are codes, pass --categorical {name!r}."
                raise ValueError(f"{self._complaint(text, kind, name)} {remedy}")
        return text

    def convert(self, raw: Any, kind: str, name: str, levels: Sequence[str] = ()) -> Any:
        """Cells of a known kind. Text that is exactly a known level is left alone."""
        if kind == "text":
            return pc.if_else(pc.is_in(raw, pa.array(levels, raw.type)), raw, as_text(raw))
        text = as_text(raw)
        for each in _INTERCHANGEABLE.get(kind, (kind,)):
            if (parsed := self._parse(text, each)) is not None:
                return parsed
        raise ValueError(self._complaint(text, kind, name))

    def _parse(self, text: Any, kind: str) -> Any:
        """The cells as one kind, or None if any is not of it."""
        text = as_values(text)
        if kind == "number" and self.decimal_comma:  # a point is then not a decimal point
            text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
        if kind == "duration":
            since_midnight = pc.replace_substring_regex(text, r"^(\d\d:\d\d)", r"1970-01-01 \1")
            times = parse(since_midnight, "date")
            is_time = times is not None and pc.all(pc.not_equal(since_midnight, text), min_count=0).as_py()
            return times.view(pa.duration(times.type.unit)) if is_time else None
        if kind == "date" and self.date_format:
            dates = pc.strptime(text, self.date_format, "s", error_is_null=True)
            if dates.null_count == text.null_count:
                return dates
        return parse(text, kind)

    def _complaint(self, text: Any, kind: str, name: str) -> str:
        low, high = 0, len(text)  # the first cell that spoils the column, by bisection
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._parse(text[:middle], kind) is None else (middle, high)
        remedy = {
            "number": " With --decimal-comma, write numbers as 1234,5."
            if self.decimal_comma
            else " Write numbers as 1234.5, or pass --decimal-comma for 1234,5.",
            "duration": " Write it as 13:45:00, or use Parquet.",
            "date": " Write dates as 2024-12-31, or pass --date-format, such as %d/%m/%Y.",
        }
        fault = f"Column {name!r} holds {kind}s, but data row {low + 1} has {text[low].as_py()!r}."
        return fault + remedy.get(kind, "")
