"""Giving a file's text a type: the one that it looks like in training, and the model's afterwards."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.text import as_text
from stagewise.files.dates import DATE_LIKE
from stagewise.files.reading import DataFile, folded, quoted
from stagewise.files.spellings import SPREADSHEET_ERROR, is_spelt, read_as, readings_of, values_of

_CODE = r"^\s*(0\d+|\d{20,})\s*$"  # as a number, it would lose digits
_SIGNED = r"^[-+\x{2212}(]?[$€£¥]?\s?-?(\d+([.,'\s\x{a0}\x{202f}]\d{3})*([.,]\d+)?|[.,]\d+)([eE][-+]?\d+)?"
_NUMBER_LIKE = _SIGNED + r"\s?[-%$€£)]?$"
_WITH_UNIT = _SIGNED + r"\s\pL{1,6}$|^-?\d+[.,]\d+\pL{1,3}$"
_FEW_VALUES, _MOST_COMPARED = 12, 10_000
_UNTIDY = r"^ | $|[^ -~]"  # all but printable ASCII without outer spaces
_SAMPLE_ROWS = 2**10
_INTERCHANGEABLE = {"number": ("number", "boolean"), "boolean": ("boolean", "number")}


def infer(file: DataFile, name: str) -> Any:
    """Numbers, booleans, dates or times if every cell is one; otherwise text."""
    raw = file.columns[name]
    if not is_spelt(file, raw):
        return raw
    if len(raw) > _SAMPLE_ROWS and _is_clearly_text(file, raw):
        text = as_labels(file, name)
        _note_lookalikes(file, name, text)
        return text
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
    if not is_spelt(file, raw):
        return raw
    first = raw[:_SAMPLE_ROWS]
    if 2 * pc.count_distinct(first).as_py() > len(first):  # such as ids, which are slow to hash
        return as_text(_tidied(raw))
    coded = raw.dictionary_encode()
    levels = as_text(_tidied(coded.dictionary))
    return raw if levels.equals(coded.dictionary) else levels.take(coded.indices)


def as_codes(file: DataFile, name: str) -> Any:
    """Only a blank is a gap, since NA may be a code."""
    if not is_spelt(file, raw := file.columns[name]):
        return raw
    codes = _tidied(raw)
    return pc.if_else(pc.equal(codes, ""), None, codes)


def decoded(column: Any) -> Any:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _is_clearly_text(file: DataFile, raw: Any) -> bool:
    """By rows from all over the column, since to match patterns against every cell is slow."""
    sample = values_of(raw.take(np.linspace(0, len(raw) - 1, _SAMPLE_ROWS, dtype=np.intp))).drop_null()
    if len(sample) < _SAMPLE_ROWS // 8:
        return False
    value_like = pc.match_substring_regex(sample, f"{DATE_LIKE}|{_NUMBER_LIKE}|{_WITH_UNIT}")
    if value_like.true_count > len(sample) // 4:
        return False
    kinds = ("number", "boolean", "date", "duration")
    return not any(readings_of(sample, kind, file.reading.options) for kind in kinds)


def _tidy(cell: str) -> str:
    """Without the differences that cannot be seen."""
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ").replace("\r\n", "\n").strip().rstrip("\0")


def _tidied(raw: Any) -> Any:
    """Only the cells that may change become Python objects."""
    text = raw.cast(pa.large_string())
    may_change = pc.match_substring_regex(text, _UNTIDY).fill_null(False)
    if not may_change.true_count:
        return text
    coded = text.filter(may_change).dictionary_encode()
    tidied = pa.array(map(_tidy, coded.dictionary.to_pylist()), pa.large_string())
    return pc.replace_with_mask(text, may_change, tidied.take(coded.indices))


def _gist(text: str) -> str:
    return folded(text).removesuffix(".")


def _note_lookalikes(file: DataFile, name: str, text: Any) -> None:
    seen: dict[str, str] = {}
    levels = pc.unique(text[: 2 * _MOST_COMPARED])
    if len(levels) <= _MOST_COMPARED:  # ids have enough levels at once, and to hash them all is slow
        levels = pc.unique(text)
    for level in levels.drop_null()[:_MOST_COMPARED].to_pylist():
        if (other := seen.setdefault(_gist(level), level)) != level:
            remark = f"Column {name!r} has both {quoted(other)} and {quoted(level)}"
            return file.reading.doubt(("alike", name), f"{remark}, which count as different values.")


def _note_unknown(file: DataFile, name: str, texts: list[str | None], levels: Sequence[str]) -> None:
    unknown = sorted(set(filter(None, texts)).difference(levels)) if levels else []
    if unknown and ("alike", name) not in file.reading.remarks:
        by_gist = {_gist(level): level for level in levels}
        if slip := next((text for text in unknown if _gist(text) in by_gist), None):
            remark = f"Column {name!r} has {quoted(slip)}, which the model does not know. It knows "
            file.reading.doubt(("alike", name), f"{remark}{quoted(by_gist[_gist(slip)])}.")
        elif len(unknown) > len(texts) / 2:
            remark = f"The model does not know most values of {name!r}, such as {quoted(unknown[0])}"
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
    return f"Column {name!r} holds {kind}s, but data row {row} has {quoted(values[low].as_py())}.{remedy}"
