"""Giving a CSV's text a type: the one that it looks like in training, and the model's afterwards."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_GAPS = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?", "<NA>", "NaT"])
_GAPS_AMONG_VALUES = pa.array(["None", "none", "na", "-", ".", "\\N"])  # among text, these may be levels
_CODE = r"^0\d+$"
_SIGNED = r"^[-+\x{2212}(]?[$€£¥]?\s?-?(\d+([.,'\s\x{a0}\x{202f}]\d{3})*([.,]\d+)?|[.,]\d+)([eE][-+]?\d+)?"
_NUMBER_LIKE = _SIGNED + r"\s?[-%$€£)]?$"
_WITH_UNIT = _SIGNED + r"\s\pL{1,6}$|^-?\d+[.,]\d+\pL{1,3}$"
_FEW_VALUES = 12
_DATE_LIKE = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{1,2}[- ]\pL{3,9}\.?[- ]\d{2,4}|\pL{3,9}\.? \d{1,2},? \d{4})\b"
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
        for each in (
            (kind, "boolean") if kind == "number" else (kind, "number") if kind == "boolean" else (kind,)
        ):
            if (parsed := self._parse(text, each)) is not None:
                return parsed
        raise ValueError(self._complaint(text, kind, name))

    def _parse(self, text: Any, kind: str) -> Any:
        """The cells as one kind, or None if any is not of it."""
        text = _without(text, _GAPS_AMONG_VALUES)
        if kind == "boolean":
            return _first_cast(pc.utf8_lower(text), pa.bool_())
        if kind == "number":
            if self.decimal_comma:  # a point is then not a decimal point
                text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
            if pc.any(pc.starts_with(text, "0x", ignore_case=True)).as_py():
                return None
            return _first_cast(text, pa.int64(), pa.uint64(), pa.float64())
        if kind == "duration":
            since_midnight = pc.replace_substring_regex(text, r"^(\d\d:\d\d)", r"1970-01-01 \1")
            times = _first_cast(since_midnight, pa.timestamp("us"))
            is_time = times is not None and pc.all(pc.not_equal(since_midnight, text), min_count=0).as_py()
            return times.view(pa.duration("us")) if is_time else None
        if self.date_format:
            dates = pc.strptime(text, self.date_format, "s", error_is_null=True)
            if dates.null_count == text.null_count:
                return dates
        return _first_cast(
            text, *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC"))
        )

    def _complaint(self, text: Any, kind: str, name: str) -> str:
        low, high = 0, len(text)  # the first cell that spoils the column, by bisection
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._parse(text[:middle], kind) is None else (middle, high)
        remedy = {
            "number": " Write numbers as 1234.5, or pass --decimal-comma for 1234,5.",
            "date": " Write dates as 2024-12-31, or pass --date-format, such as %d/%m/%Y.",
        }
        fault = f"Column {name!r} holds {kind}s, but data row {low + 1} has {text[low].as_py()!r}."
        return fault + remedy.get(kind, "")


def as_text(raw: Any) -> Any:
    return _without(pc.utf8_trim_whitespace(raw), _GAPS)


def _without(text: Any, gaps: Any) -> Any:
    return pc.if_else(pc.is_in(text, gaps), None, text)


def _first_cast(text: Any, *types: Any) -> Any:
    for of in types:
        try:
            text[:64].cast(of)  # failing is slow on a whole column
            return text.cast(of)
        except pa.ArrowInvalid:
            continue
    return None
