"""Learning a column's encoding from its training values.

The hard part is text. Amounts and dates would lose their order as categories, while codes spelt in
digits, such as postcodes, have no order and gain from being categories.
"""

import collections
import dataclasses
import re
from collections.abc import Mapping

import numpy as np

from stagewise.data.cells import MISSING, MISSING_AMONG_VALUES, PLAIN, Kind, Notation, read_date
from stagewise.data.column import Column, rows_per_level
from stagewise.data.dates import ISO, likely_formats
from stagewise.data.encodings import Categories, Empty, Encoding, Ordered
from stagewise.data.numerals import DECIMAL_MARKS, PLAIN_NUMBER, SYMBOL, read_numeral
from stagewise.data.texts import ENOUGH_ROWS_PER_LEVEL
from stagewise.runtime.jit import Array

FEW_LEVELS = 12  # so few lose nothing as categories
_MAX_STEPS = 4096
_SAMPLE_SIZE = 200
_MAX_LEVELS_IN_BINS = 255  # so few codes lose little as numbers, as each has a bin
_MIN_CODE_LENGTH = 4
_MAX_OTHER_WORDS = 3
_MIN_ROWS_PER_WORD = 3
_MAX_WORD_LENGTH = 30
WORDS_FOR_MISSING = frozenset(
    {text.casefold() for text in MISSING_AMONG_VALUES}
    | {"unknown", "unk", "missing", "nil", "n.a.", "--", "..", "not available", "not applicable"}
)
_CODE = re.compile(r"0\d+|\d{20,}")  # as a number, it would lose digits
_WHOLE_NUMBER = re.compile(r"-?\d+(\.0)?")
_DATE_LIKE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.+Z-]*)?")


def learn_encoding(
    column: Column, as_category: bool, name: str, repeats: Array | None = None, is_id: bool = False
) -> Encoding:
    """With `repeats`, each value stands for so many rows."""
    if column.is_empty():
        return Empty()
    as_category = as_category or column.categorical
    notation = PLAIN
    if column.kind == "text" and not as_category:
        kind, notation = _kind_of_text(column, name, repeats)
        if kind != "text":
            column, _ = column.parsed(kind, notation)
    zoned = Notation.for_zone(column.zone)
    notation = dataclasses.replace(notation, needs_zone=zoned.needs_zone, zone=zoned.zone)
    if column.kind == "text" or as_category:
        # A level seen once can only be memorised. As missing, it teaches what to do with unseen levels.
        counts = level_counts(column, repeats)
        levels = sorted(level for level, rows in counts.items() if is_id or rows > 1)
        return Categories(tuple(levels), column.kind, notation=notation)
    return Ordered(column.kind, _steps(column, repeats), notation)


def learn_ranks(column: Column) -> Categories:
    """For a column of an ordered categorical type that is to be split by that order."""
    notation = Notation.for_zone(column.zone)
    return Categories(column.order, column.kind, notation=notation, is_ordered=True)


def level_counts(column: Column, repeats: Array | None = None) -> dict[str, int]:
    """The number of rows with each value that occurs, by its text."""
    texts, codes = column.levels()
    rows = rows_per_level(texts, codes, repeats).tolist()
    if not column.typed_cells:
        return {text: count for text, count in zip(texts, rows, strict=True) if count}
    counts: collections.Counter[str] = collections.Counter()
    for text, count in zip(texts, rows, strict=True):  # 3 and "3" are both listed
        counts[text] += count
    return +counts


def missing_words(counts: Mapping[str, int]) -> tuple[str, ...]:
    """Among numbers or dates, the words that stand for a missing value, from the rows with each text.

    An unfamiliar word must recur, and have few rivals. Otherwise it may be a slip, or carry information.
    """
    words: collections.Counter[str] = collections.Counter()
    for text, rows in counts.items():
        if _is_word(text) and text.strip() not in MISSING_AMONG_VALUES:
            words[text.strip().casefold()] += rows
    familiar = words.keys() & WORDS_FOR_MISSING
    others = [word for word in words.keys() - familiar if words[word] >= _MIN_ROWS_PER_WORD]
    return tuple(sorted([*familiar, *(others if len(others) <= _MAX_OTHER_WORDS else [])]))


def _is_word(text: str) -> bool:
    has_digit = any(map(str.isnumeric, text))
    return len(text) <= _MAX_WORD_LENGTH and not has_digit and not PLAIN_NUMBER.fullmatch(text.strip())


def _kind_of_text(column: Column, name: str, repeats: Array | None) -> tuple[Kind, Notation]:
    """What a text column holds. It is an error if that is numbers or dates but for a few cells."""
    counts = level_counts(column, repeats)
    # A fraction or a date that is not text is no code, whatever text is beside it.
    cells = column.typed_cells.values()
    kinds = (cell.kind for cell in cells if cell.kind in ("date", "duration") or not cell.number.is_integer())
    typed_kind = next(kinds, None)
    sample = _sample_of(list(counts))
    date_formats = likely_formats(sample)
    kind = typed_kind or ("date" if date_formats else _kind_of_most(sample))
    if kind == "text":
        return "text", PLAIN
    words = {text: rows for text, rows in counts.items() if _is_word(text)}
    typed_texts = {column.texts[code] for code in column.typed_cells}
    spelt = [text.strip() for text in counts if text not in words and text not in typed_texts]
    level_count = len(counts) - len(words)
    is_varied = level_count > FEW_LEVELS
    notation = Notation(missing_words=missing_words(words) if is_varied or typed_kind else ())
    is_thin = is_varied and _are_thin(level_count, counts)
    has_symbols = False
    if kind == "number":
        has_symbols = any(re.search(SYMBOL, text) for text in spelt)
        if not (typed_kind or has_symbols) and (not is_varied or are_codes(counts)):
            return "text", PLAIN
        notation = _with_mark_and_symbol(notation, spelt, name)
    if kind == "date" and date_formats:
        readings = _readings(column, notation, date_formats)
        if len(readings) > 1 and not is_varied:
            return "text", PLAIN
        _refuse_ambiguous_dates(column, readings, name)
        [date_format] = readings
        notation = dataclasses.replace(notation, date_format="" if date_format == ISO else date_format)
    _, strays = column.parsed(kind, notation)
    if not strays:
        return kind, notation
    are_slips = is_thin and len(strays) < 0.05 * len(counts) and _are_measurements(spelt, strays)
    are_other_units = is_thin and has_symbols and all(PLAIN.read(text, kind) for text in strays)
    if typed_kind or are_slips or are_other_units:
        raise TypeError(
            f"Column {name} mixes {kind}s with values such as {max(strays, key=len)!r}. "
            "Turn those into missing values, or list the column in categorical_features or text_features."
        )
    return "text", PLAIN


def _sample_of(texts: list[str]) -> list[str]:
    """Of the cells that may be values, so that ordinary text is not read any further."""
    return [text.strip() for text in texts[:: max(1, len(texts) // _SAMPLE_SIZE)] if not _is_word(text)]


def _readings(column: Column, notation: Notation, date_formats: list[str]) -> dict[str, Array]:
    """The column by each format that fits the most cells, leaving out any that gives the same dates."""
    parsed = {
        date_format: column.parsed("date", dataclasses.replace(notation, date_format=date_format))
        for date_format in date_formats
    }
    fewest_strays = min(len(strays) for _, strays in parsed.values())
    readings: dict[str, Array] = {}
    for date_format, (dates, strays) in parsed.items():
        is_new = not any(np.array_equal(dates.values, other, equal_nan=True) for other in readings.values())
        if is_new and len(strays) == fewest_strays:
            readings[date_format] = dates.values
    return readings


def _refuse_ambiguous_dates(column: Column, readings: dict[str, Array], name: str) -> None:
    first, *others = readings.values()
    if others:
        example = column.texts[int(column.values[np.argmax(~np.isnan(first) & (first != others[0]))])]
        raise ValueError(
            f"Column {name} is ambiguous: {example!r} may be {' or '.join(readings)}. "
            "Convert the column to dates, or list it in categorical_features."
        )


def _kind_of_most(sample: list[str]) -> Kind:
    dates = sum(bool(read_date(text) or _DATE_LIKE.fullmatch(text)) for text in sample)
    numbers = sum(any(read_numeral(text, mark) for mark in DECIMAL_MARKS) for text in sample)
    if max(dates, numbers) <= 0.4 * len(sample):
        return "text"
    return "date" if dates > numbers else "number"


def _are_thin(level_count: int, counts: Mapping[str, int]) -> bool:
    """Whether so many levels would each have too few rows to be learnt by themselves."""
    return level_count * ENOUGH_ROWS_PER_LEVEL > sum(counts.values())


def are_codes(counts: Mapping[str, int]) -> bool:
    """From the rows with each text, where most spell numbers. The guide's "Numbers in text" has the rules."""
    words = {text: rows for text, rows in counts.items() if _is_word(text)}
    numerals = [text.strip() for text in counts if text not in words]
    if any(map(_CODE.fullmatch, numerals)):
        return True
    if not all(map(_WHOLE_NUMBER.fullmatch, numerals)):
        return False

    rows = [count for text, count in counts.items() if text not in words]
    lengths = set(map(len, numerals))
    has_one_length = len(lengths) == 1 and min(lengths) >= _MIN_CODE_LENGTH  # as postcodes have
    marks = {text.strip().casefold() for text in words} - {""}
    if rows.count(1) > sum(rows) / 2:  # as categories, most rows would be lost, which suits only ids
        return not marks and (has_one_length or max(rows) == 1)
    if not marks or has_one_length:  # with no word among them, someone chose to make them text
        return True
    notation = Notation(missing_words=missing_words(words))
    if any(notation.read(word, "number") is not MISSING for word in words):
        return True
    are_few_amounts = len(numerals) <= _MAX_LEVELS_IN_BINS and marks <= WORDS_FOR_MISSING
    return not (are_few_amounts or _are_thin(len(numerals), counts))


def _are_measurements(spelt: list[str], strays: list[str]) -> bool:
    """False for codes of which most are whole numbers and some have a letter, such as C536379."""
    whole_numbers = sum(bool(_WHOLE_NUMBER.fullmatch(text)) for text in spelt)
    return whole_numbers < 0.6 * len(spelt) or all(map(_is_word, strays))


def _with_mark_and_symbol(notation: Notation, texts: list[str], name: str) -> Notation:
    """The decimal mark that fits the most cells, and the commonest symbol."""
    numerals = [read_numeral(text, ".") for text in texts]
    mark = "." if any("." in text or "," in text for text in texts) else ""
    if mark and not all(map(PLAIN_NUMBER.fullmatch, texts)):
        with_commas = [read_numeral(text, ",") for text in texts]
        if with_commas.count(None) < numerals.count(None):
            mark = ","
            numerals = with_commas
        elif None not in with_commas:
            _refuse_ambiguous_point(texts, name)
    symbols = collections.Counter(numeral.symbol for numeral in numerals if numeral and numeral.symbol)
    symbol = max(sorted(symbols), key=symbols.__getitem__, default="")
    return dataclasses.replace(notation, decimal_mark=mark, symbol=symbol)


def _refuse_ambiguous_point(texts: list[str], name: str) -> None:
    """For texts that fit both marks, as 1.234 and 1,234 do. A comma is then for thousands."""
    with_point = [text for text in texts if "." in text]
    if 0 < len(with_point) < len(texts):  # otherwise both readings put the cells in one order
        raise ValueError(
            f"Column {name} is ambiguous: the point in {min(with_point)!r} may be a decimal point or "
            "separate thousands. Convert the column to numbers, or list it in categorical_features."
        )


def _steps(column: Column, repeats: Array | None) -> tuple[tuple[float, float], ...]:
    """The exact values, or quantiles of them, if doubles would merge any two."""
    if column.remainders is None:
        return ()
    present = ~np.isnan(column.values)
    steps, codes = np.unique(column.exact()[present], return_inverse=True)
    if not (steps.real[1:] == steps.real[:-1]).any():
        return ()
    if len(steps) > _MAX_STEPS:
        stops = np.cumsum(np.bincount(codes, None if repeats is None else repeats[present]))
        ranks = np.linspace(0, stops[-1] - 1, _MAX_STEPS).astype(np.intp)
        steps = np.unique(steps[stops.searchsorted(ranks, "right")])
    return tuple((step.real, step.imag) for step in steps.tolist())
