"""Giving a file's text a type: the one that it looks like in training, and the model's afterwards."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.arrow import as_text, as_values, with_nulls
from stagewise.data.cells import MISSING_TEXTS, PLAIN, SPREADSHEET_ERRORS, Notation
from stagewise.data.column import joined_zone
from stagewise.data.dates import ISO
from stagewise.data.encodings import Categories, tidy
from stagewise.data.inference import FEW_LEVELS, WORDS_FOR_MISSING, are_codes, missing_words
from stagewise.data.numerals import SYMBOL
from stagewise.files.dates import DATE_LIKE
from stagewise.files.reading import DataFile, folded, quoted
from stagewise.files.spellings import is_raw_text, read_as, readings_of

_CODE = r"^\s*(0\d+|\d{20,})\s*$"  # as a number, it would lose digits
_SIGNED = r"^[-+\x{2212}(]?[$€£¥]?\s?-?(\d+([.,'\s\x{a0}\x{202f}]\d{3})*([.,]\d+)?|[.,]\d+)([eE][-+]?\d+)?"
_NUMBER_LIKE = _SIGNED + r"\s?[-%$€£)]?$"
_WITH_UNIT = _SIGNED + r"\s\pL{1,6}$|^-?\d+[.,]\d+\pL{1,3}$"
_MAX_COMPARED = 10_000
_OFFSET = r"[\d ](?P<hours>[-+]\d\d):?(?P<minutes>\d\d)?$"  # from UTC
_SAMPLE_ROWS = 2**10
_KINDS = ("number", "boolean", "date", "duration")
_INTERCHANGEABLE = {"number": ("number", "boolean"), "boolean": ("boolean", "number")}


def infer(file: DataFile, name: str) -> Any:
    """Numbers, booleans, dates or times if every cell is one; otherwise text."""
    raw = file.columns[name]
    if not is_raw_text(file, raw):
        return raw
    if len(raw) > _SAMPLE_ROWS and _is_clearly_text(file, raw):
        text, levels = _labels_and_levels(raw)
        _warn_of_lookalikes(file, name, levels)
        return text
    values = as_values(raw)
    is_code = pc.match_substring_regex(raw, _CODE).true_count > 0
    kinds = list(_KINDS)
    if file.reading.options.date_format:  # which may be all digits, as %Y%m%d is
        kinds.insert(0, kinds.pop(2))
    kinds = ["date"] if is_code else kinds
    may_have_type = values.null_count < len(values) or as_text(raw).null_count == len(raw)
    for kind in kinds if may_have_type else ():
        if (parsed := read_as(file, name, values, kind)) is not None:
            _warn_of_spreadsheet_errors(file, name, values)
            return _in_own_zone(parsed, values)
    text = as_labels(file, name)
    # Read as categories, numbers or dates with a typo among them would silently lose their order.
    # Among a few values, such as 0, 1, 2 and "3+", that does no harm.
    is_varied = pc.count_distinct(text).as_py() > FEW_LEVELS
    words = _missing_words(name, values) if is_varied else ()
    # An unfamiliar word among codes, as X is among the chromosomes, is one more code.
    if words and (WORDS_FOR_MISSING.issuperset(words) or not are_codes(_counts(values))):
        values = _without_words(values, words)
        for kind in kinds if pc.count_distinct(values).as_py() > FEW_LEVELS else ():
            if (parsed := read_as(file, name, values, kind)) is not None:
                shown = " and ".join(map(quoted, words))
                file.reading.warn(("words", name), f"Read {shown} in {name!r} as missing.")
                return parsed
        is_varied = pc.count_distinct(values).as_py() > FEW_LEVELS
        values = values if is_varied else as_values(raw)
    numbers = f"{_NUMBER_LIKE}|{_WITH_UNIT}" if is_varied else _NUMBER_LIKE
    for kind, pattern in () if is_code else (("date", DATE_LIKE), ("number", numbers)):
        if (pc.mean(pc.match_substring_regex(values, pattern)).as_py() or 0) >= (0.8 if is_varied else 1):
            remedy = f"If these are codes, pass --categorical {name!r}."
            raise ValueError(f"{_error_message(file, name, values, kind)} {remedy}")
    _warn_of_lookalikes(file, name, text)
    return text


def convert(file: DataFile, name: str, kind: str, notation: Notation = PLAIN) -> Any:
    """Cells that are known to be numbers, booleans, dates or durations."""
    raw = _decoded_text(file, name)
    if not is_raw_text(file, raw):
        return raw
    values = _without_words(as_values(raw), notation.missing_words)
    if notation.symbol and (symbol := _symbol_in(values)) not in ("", notation.symbol):
        raise ValueError(f"Column {name!r} was in {notation.symbol} in training, but is in {symbol} here.")
    trained_spelling = notation.date_format if kind == "date" else notation.decimal_mark
    for candidate in _INTERCHANGEABLE.get(kind, (kind,)):
        if (parsed := read_as(file, name, values, candidate, trained_spelling)) is not None:
            _warn_of_spreadsheet_errors(file, name, values)
            return parsed
    raise ValueError(_error_message(file, name, values, kind))


def as_levels(file: DataFile, name: str, categories: Categories, is_text: bool = False) -> Any:
    """Each text is spelt as the known level that it stands for, even if that is NA.

    In a column that is read as text, new values are to be expected.
    """
    raw = _decoded_text(file, name)
    if categories.source != "text":
        try:
            return convert(file, name, categories.source)
        except ValueError:
            # A word among numeric codes is an unseen level. But then nothing settles what a comma means.
            may_be_codes = categories.source == "number" and not categories.is_exact
            if not may_be_codes or pc.match_substring(raw, ",").true_count:
                raise
    if not is_raw_text(file, raw):
        return raw
    levels = categories.levels
    by_tidy_text = {tidy(level): position for position, level in enumerate(levels)}
    coded = raw.dictionary_encode()
    texts: list[str | None] = []
    for cell in coded.dictionary.to_pylist():
        position = categories.find(cell)
        text = tidy(cell)
        if position is None:  # even where matching is exact, a file's outer spaces mean nothing
            position = by_tidy_text.get(text)
        if position is not None:
            texts.append(levels[position])
        else:
            texts.append(None if text in MISSING_TEXTS else text)
    if not is_text:
        _warn_of_unknown(file, name, texts, levels)
    return pa.array(texts, pa.large_string()).take(coded.indices)


def notation_of(file: DataFile, name: str, typed: Any) -> Notation:
    """How the file writes a column. `typed` is what `infer` gave, or some rows of that."""
    raw = file.columns[name]
    if not is_raw_text(file, raw) or not (pa.types.is_primitive(typed.type) and typed.type != pa.bool_()):
        return PLAIN
    words = _missing_words(name, as_values(raw)) if ("words", name) in file.reading.messages else ()
    if pa.types.is_timestamp(typed.type):
        spelling = file.reading.spellings.get(name, ISO)
        notation = Notation.for_zone(typed.type.tz or "")
        return dataclasses.replace(
            notation, missing_words=words, date_format="" if spelling == ISO else spelling
        )
    mark = file.reading.spellings.get(name, "")
    if mark == "." and not pc.match_substring(raw, ",").true_count:
        mark = ""
    return Notation(mark, _symbol_in(raw), words)


def as_labels(file: DataFile, name: str) -> Any:
    """Text as the file spells it, but for spaces, the form of accents, and missing values."""
    raw = file.columns[name]
    return _labels_and_levels(raw)[0] if is_raw_text(file, raw) else raw


def as_codes(file: DataFile, name: str) -> Any:
    """Only a blank is missing, since NA may be a code."""
    if not is_raw_text(file, raw := file.columns[name]):
        return raw
    codes = _tidied(raw)
    return pc.if_else(pc.equal(codes, ""), None, codes)


def decoded(column: Any) -> Any:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _in_own_zone(parsed: Any, values: Any) -> Any:
    """Dates that were written with an offset from UTC keep it, as they do in a frame."""
    if not getattr(parsed.type, "tz", None):
        return parsed
    endings = pc.unique(pc.utf8_slice_codeunits(values, -len(" +05:30")))
    parts = pc.extract_regex(endings, _OFFSET).drop_null().to_pylist()
    offsets = {f"{part['hours']}:{part['minutes'] or '00'}" for part in parts}
    return parsed.cast(pa.timestamp(parsed.type.unit, joined_zone({"UTC", *offsets} - {"+00:00", "-00:00"})))


def _decoded_text(file: DataFile, name: str) -> Any:
    return decoded(file.columns[name]) if file.is_text else file.columns[name]


def _missing_words(name: str, values: Any) -> tuple[str, ...]:
    """The column's own name is none: it is a header that was repeated when files were joined."""
    words = values.filter(pc.invert(pc.match_substring_regex(values, r"\d")))
    return tuple(word for word in missing_words(_counts(words)) if word != name.casefold())


def _counts(values: Any) -> dict[str, int]:
    return {entry["values"]: entry["counts"] for entry in pc.value_counts(values.drop_null()).to_pylist()}


def _without_words(values: Any, words: Sequence[str]) -> Any:
    if not words:
        return values
    spellings = pc.unique(values.filter(pc.invert(pc.match_substring_regex(values, r"\d")))).to_pylist()
    missing = pa.array([text for text in spellings if text.casefold() in words], values.type)
    return pc.if_else(pc.is_in(values, missing), None, values)


def _symbol_in(values: Any) -> str:
    """A column of numbers has at most one."""
    with_symbol = values.filter(pc.match_substring_regex(values, SYMBOL))
    return re.findall(SYMBOL, with_symbol[0].as_py())[0] if len(with_symbol) else ""


def _is_clearly_text(file: DataFile, raw: Any) -> bool:
    """By rows from all over the column, since to match patterns against every cell is slow."""
    sample = as_values(raw.take(np.linspace(0, len(raw) - 1, _SAMPLE_ROWS, dtype=np.intp))).drop_null()
    if len(sample) < _SAMPLE_ROWS // 8:
        return False
    value_like = pc.match_substring_regex(sample, f"{DATE_LIKE}|{_NUMBER_LIKE}|{_WITH_UNIT}")
    if value_like.true_count > len(sample) // 4:
        return False
    return not any(readings_of(sample, kind, file.reading.options) for kind in _KINDS)


def _labels_and_levels(raw: Any) -> tuple[Any, Any]:
    """The tidy text, and an array that has each of its values at least once, and is short if it can be."""
    first = raw[:_SAMPLE_ROWS]
    if 2 * pc.count_distinct(first).as_py() > len(first):  # such as ids, which are slow to hash
        labels = with_nulls(_tidied(raw))
        return labels, labels
    coded = raw.dictionary_encode()
    tidy_texts = _tidied(coded.dictionary)
    levels = with_nulls(tidy_texts)
    if not tidy_texts.equals(coded.dictionary):
        return levels.take(coded.indices), levels
    if not levels.null_count:
        return raw, levels
    # A struct hands its nulls down to its field without a copy of the text.
    is_missing = levels.is_null().take(coded.indices).fill_null(True)
    [labels] = pa.StructArray.from_arrays([raw], ["text"], mask=is_missing).flatten()
    return labels, levels


def _tidied(raw: Any) -> Any:
    """Only the cells that may change become Python objects."""
    text = raw.cast(pa.large_string())
    has_outer_space = pc.or_(pc.starts_with(text, " "), pc.ends_with(text, " "))
    may_change = pc.or_(has_outer_space, pc.invert(pc.ascii_is_printable(text))).fill_null(False)
    if not may_change.true_count:
        return text
    coded = text.filter(may_change).dictionary_encode()
    tidied = pa.array(map(tidy, coded.dictionary.to_pylist()), pa.large_string())
    return pc.replace_with_mask(text, may_change, tidied.take(coded.indices))


def _normalized(text: str) -> str:
    return folded(text).removesuffix(".")


def _warn_of_lookalikes(file: DataFile, name: str, text: Any) -> None:
    seen: dict[str, str] = {}
    levels = pc.unique(text[: 2 * _MAX_COMPARED])
    if len(levels) <= _MAX_COMPARED:  # ids have enough levels at once, and to hash them all is slow
        levels = pc.unique(text)
    for level in levels.drop_null()[:_MAX_COMPARED].to_pylist():
        if (other := seen.setdefault(_normalized(level), level)) != level:
            message = f"Column {name!r} has both {quoted(other)} and {quoted(level)}"
            return file.reading.warn(("alike", name), f"{message}, which count as different values.")


def _warn_of_unknown(file: DataFile, name: str, texts: list[str | None], levels: Sequence[str]) -> None:
    unknown = sorted(set(filter(None, texts)).difference(levels)) if levels else []
    if unknown and ("alike", name) not in file.reading.messages:
        by_normalized = {_normalized(level): level for level in levels}
        if typo := next((text for text in unknown if _normalized(text) in by_normalized), None):
            message = f"Column {name!r} has {quoted(typo)}, which the model does not know. It knows "
            file.reading.warn(("alike", name), f"{message}{quoted(by_normalized[_normalized(typo)])}.")
        elif len(unknown) > len(texts) / 2:
            message = f"The model does not know most values of {name!r}, such as {quoted(unknown[0])}"
            file.reading.warn(("unknown", name), f"{message}; they count as missing values.")


def _warn_of_spreadsheet_errors(file: DataFile, name: str, values: Any) -> None:
    if not values.null_count:
        return
    missing = decoded(file.columns[name].filter(values.is_null()))
    errors = missing.filter(pc.is_in(missing, pa.array(SPREADSHEET_ERRORS)))
    if len(errors):
        message = f"Read the spreadsheet errors in {name!r}, such as {errors[0].as_py()}, as missing values."
        file.reading.warn(("errors", name), message)


def _error_message(file: DataFile, name: str, values: Any, kind: str) -> str:
    options = file.reading.options
    # The first cell that spoils the column, by bisection.
    low = 0
    high = len(values)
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
