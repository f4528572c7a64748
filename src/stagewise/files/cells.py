"""Giving a file's text a type: the one that it looks like in training, and the model's afterwards."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.text import as_text
from stagewise.files.dates import DATE_LIKE
from stagewise.files.reading import DataFile, folded
from stagewise.files.spellings import SPREADSHEET_ERROR, is_spelt, read_as, readings_of, values_of

_CODE = r"^\s*(0\d+|\d{20,})\s*$"  # as a number, it would lose digits
_SIGNED = r"^[-+\x{2212}(]?[$€£¥]?\s?-?(\d+([.,'\s\x{a0}\x{202f}]\d{3})*([.,]\d+)?|[.,]\d+)([eE][-+]?\d+)?"
_NUMBER_LIKE = _SIGNED + r"\s?[-%$€£)]?$"
_WITH_UNIT = _SIGNED + r"\s\pL{1,6}$|^-?\d+[.,]\d+\pL{1,3}$"
_FEW_VALUES, _MOST_COMPARED = 12, 10_000
_INTERCHANGEABLE = {"number": ("number", "boolean"), "boolean": ("boolean", "number")}


def infer(file: DataFile, name: str) -> Any:
    """Numbers, booleans, dates or times if every cell is one; otherwise text."""
    raw = file.columns[name]
    if not is_spelt(file, raw):
        return raw
    values = values_of(raw)
    is_code = pc.match_substring_regex(raw, _CODE).true_count > 0
    kinds = ["number", "boolean", "date", "duration"]
    if file.reading.options.date_format:  # which may be all digits, as %Y%m%d is
        kinds.insert(0, kinds.pop(2))
    for kind in ["date"] if is_code else kinds:
        if (values.null_count < len(values) or as_text(raw).null_count == len(raw)) and (
            parsed := read_as(file, name, values, kind)
        ) is not None:
            _count_errors(file, name, values)
            return parsed
    text = as_labels(file, name)
    # Read as categories, numbers or dates with a slip among them would silently lose their order.
    # Among a few values, such as 0, 1, 2 and "3+", that does no harm.
    is_varied = pc.count_distinct(text).as_py() > _FEW_VALUES
    numbers = f"{_NUMBER_LIKE}|{_WITH_UNIT}" if is_varied else _NUMBER_LIKE
    for kind, pattern in () if is_code else (("date", DATE_LIKE), ("number", numbers)):
        if (pc.mean(pc.match_substring_regex(values, pattern)).as_py() or 0) >= (0.8 if is_varied else 1):
            remedy = f"If these are codes, pass --categorical {name!r}."
            raise ValueError(f"{_complaint(file, name, values, kind)} {remedy}")
    _note_lookalikes(file, name, text)
    return text


def convert(file: DataFile, name: str, kind: str, levels: Sequence[str] = ()) -> Any:
    """Cells of a known kind. Text is spelt as the known level that it matches, even if that is NA."""
    raw = decoded(file.columns[name]) if file.is_text else file.columns[name]
    if not is_spelt(file, raw):
        return raw
    if kind == "text":
        known = {_tidy(level): level for level in levels} | {level: level for level in levels}
        coded = raw.dictionary_encode()
        cells = zip(coded.dictionary.to_pylist(), as_text(coded.dictionary).to_pylist(), strict=True)
        texts = [known.get(cell, known.get(_tidy(cell), kept and _tidy(kept))) for cell, kept in cells]
        _note_unknown(file, name, texts, levels)
        return pa.array(texts, pa.large_string()).take(coded.indices)
    values = values_of(raw)
    for each in _INTERCHANGEABLE.get(kind, (kind,)):
        if (parsed := read_as(file, name, values, each)) is not None:
            _count_errors(file, name, values)
            return parsed
    raise ValueError(_complaint(file, name, values, kind))


def as_labels(file: DataFile, name: str) -> Any:
    """Text as the file spells it, but for spaces, the form of accents, and gaps."""
    raw = file.columns[name]
    return as_text(_tidied(raw)) if is_spelt(file, raw) else raw


def as_codes(file: DataFile, name: str) -> Any:
    """Only a blank is a gap, since NA may be a code."""
    if not is_spelt(file, raw := file.columns[name]):
        return raw
    codes = _tidied(raw)
    return pc.if_else(pc.equal(codes, ""), None, codes)


def decoded(column: Any) -> Any:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _tidy(cell: str) -> str:
    """Without the differences that cannot be seen."""
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ").replace("\r\n", "\n").strip().rstrip("\0")


def _tidied(raw: Any) -> Any:
    coded = raw.dictionary_encode()
    return pa.array(map(_tidy, coded.dictionary.to_pylist()), pa.large_string()).take(coded.indices)


def _gist(text: str) -> str:
    return folded(text).removesuffix(".")


def _note_lookalikes(file: DataFile, name: str, text: Any) -> None:
    seen: dict[str, str] = {}
    for level in pc.unique(text).drop_null()[:_MOST_COMPARED].to_pylist():
        if (other := seen.setdefault(_gist(level), level)) != level:
            remark = f"Column {name!r} has both {other!r} and {level!r}, which count as different values."
            return file.reading.doubt(("alike", name), remark)


def _note_unknown(file: DataFile, name: str, texts: list[str | None], levels: Sequence[str]) -> None:
    unknown = sorted(set(filter(None, texts)).difference(levels)) if levels else []
    if unknown and ("alike", name) not in file.reading.remarks:
        by_gist = {_gist(level): level for level in levels}
        if slip := next((text for text in unknown if _gist(text) in by_gist), None):
            remark = f"Column {name!r} has {slip!r}, which the model does not know. It knows "
            file.reading.doubt(("alike", name), f"{remark}{by_gist[_gist(slip)]!r}.")
        elif len(unknown) > len(texts) / 2:
            remark = f"The model does not know most values of {name!r}, such as {unknown[0]!r}"
            file.reading.doubt(("unknown", name), f"{remark}; they count as gaps.")


def _count_errors(file: DataFile, name: str, values: Any) -> None:
    gaps = file.columns[name].filter(values.is_null()) if values.null_count else None
    if gaps is not None and len(
        errors := gaps.filter(pc.match_substring_regex(decoded(gaps), SPREADSHEET_ERROR))
    ):
        remark = f"Read the spreadsheet errors in {name!r}, such as {errors[0].as_py()}, as gaps."
        file.reading.doubt(("errors", name), remark)


def _complaint(file: DataFile, name: str, values: Any, kind: str) -> str:
    options = file.reading.options
    low, high = 0, len(values)  # the first cell that spoils the column, by bisection
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if readings_of(values[:middle], kind, options) else (low, middle)
    row = file.rows_before + low + 1
    remedy = {
        "number": f" Write them all in one way, such as {'1234,5' if options.decimal_comma else '1234.5'}.",
        "duration": " Write it as 13:45:00, or use Parquet.",
        "date": " Write them all in one way, or pass --date-format, such as %d/%m/%Y.",
    }.get(kind, "")
    if row <= 3 and len(values) > 10 and readings_of(values[low + 1 :], kind, options):
        remedy = " If that is a row of units, remove it; if it is the header, pass --skip-rows."
    return f"Column {name!r} holds {kind}s, but data row {row} has {values[low].as_py()!r}.{remedy}"
