"""Choosing between the ways to read a column, such as day first or month first. Any guess gets a message."""

import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.arrow import as_values, parse
from stagewise.data.arrow_dates import read_clocks
from stagewise.data.dates import ISO
from stagewise.data.numerals import DECIMAL_MARKS, read_numeral
from stagewise.files.dates import read_dates
from stagewise.files.reading import DataFile, Options, quoted

_SMALL_INTEGER = r"^[^\d,]*\d{1,3}\D*$"  # with any sign or symbol


def is_raw_text(file: DataFile, column: Any) -> bool:
    return file.is_text and (pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def readings_of(values: Any, kind: str, options: Options) -> dict[str, Any]:
    """The cells as one kind, by each spelling that fits them all. Where none matters, the key is ''."""
    if kind == "date":
        return read_dates(values, options.date_format)
    if kind != "number":
        parsed = read_clocks(values) if kind == "duration" else parse(values, kind)
        return {} if parsed is None else {"": parsed}
    if not any(pc.match_substring(values, mark).true_count for mark in DECIMAL_MARKS):
        return {} if (parsed := read_numbers(values, ".")) is None else {"": parsed}
    marks = "," if options.decimal_comma else "." if options.decimal_point else DECIMAL_MARKS
    return {mark: parsed for mark in marks if (parsed := read_numbers(values, mark)) is not None}


def read_numbers(values: Any, mark: str) -> Any:
    """The cells as numbers with this decimal mark, or None if any is not one, or their symbols differ."""
    if mark == "." or not pc.match_substring(values, ".").true_count:
        plain = parse(values if mark == "." else pc.replace_substring(values, mark, "."), "number")
        if plain is not None:
            return plain
    if len(values) > 64 and read_numbers(values[:64], mark) is None:  # text fails before it is all hashed
        return None
    coded = values.dictionary_encode()
    numerals = []
    for text in coded.dictionary.to_pylist():
        if (numeral := read_numeral(text, mark)) is None:
            return None
        numerals.append(numeral)
    symbols = {numeral.symbol for numeral in numerals if numeral != ("0", "")}
    if len(symbols - {""}) > 1 or symbols == {"%", ""}:  # beside 12%, a bare 5 may be 5% or 500%
        return None
    numbers = parse(pa.array([numeral.plain for numeral in numerals], pa.large_string()), "number")
    return None if numbers is None else numbers.take(coded.indices)


def read_as(file: DataFile, name: str, values: Any, kind: str, trained_spelling: str = "") -> Any:
    """The cells as one kind, or None if any is not of it."""
    reading = file.reading
    readings = readings_of(values, kind, reading.options)
    if not readings or "" in readings or values.null_count == len(values):
        return next(iter(readings.values()), None)
    if (earlier := reading.spellings.get(name)) is not None:
        if earlier not in readings:
            raise ValueError(
                f"Column {name!r} was read with {earlier!r} up to data row {file.rows_before}, but later "
                f"rows need {min(readings)!r}. Spell it one way, or pass {_flags(kind, [*readings])}."
            )
        _warn_of_century(file, name, values, earlier, readings[earlier])
        return readings[earlier]
    first, *others = readings.values()
    if others and all(first.equals(other) for other in others):
        _warn_of_century(file, name, values, next(iter(readings)), first)
        return first
    spelling = (
        _settle(file, name, values, kind, readings, trained_spelling) if others else next(iter(readings))
    )
    reading.spellings[name] = spelling
    if spelling not in (".", ISO) or (spelling == "." and parse(values, "number") is None):
        # The example is the first cell that is more than digits.
        row = max(0, pc.index(pc.match_substring_regex(values, r"^-?\d+$"), False).as_py())
        message = f"Read {name!r} with {quoted(values[row].as_py())} as {_shown(readings[spelling][row])}"
        reading.inform(("spelling", name), f"{message} ({spelling})." if kind == "date" else f"{message}.")
    _warn_of_century(file, name, values, spelling, readings[spelling])
    return readings[spelling]


def _warn_of_century(file: DataFile, name: str, values: Any, spelling: str, dates: Any) -> None:
    """A year of two digits is ambiguous if it lands in the future, or beside years of the last century."""
    if "%y" not in spelling:
        return
    years = pc.year(dates)
    earliest = pc.min(years).as_py()
    latest = pc.max(years).as_py()
    if latest > datetime.date.today().year or earliest < 2000 <= latest:
        example = values[pc.index(years, latest).as_py()].as_py()
        message = f"Read the years in {name!r} as 1969 to 2068, so {quoted(example)} is in {latest}."
        file.reading.warn(("century", name), f"{message} Write years with four digits if that is wrong.")


def _settle(
    file: DataFile, name: str, values: Any, kind: str, readings: dict[str, Any], trained_spelling: str
) -> str:
    """By the file's other columns, or else by the training file."""
    reading = file.reading
    unambiguous = readings.keys() & {*reading.spellings.values(), *_unambiguous(file, kind)}
    if len(unambiguous) == 1:
        return unambiguous.pop()
    separator = reading.found.get("separator")
    is_same_source = kind == "date" or separator == reading.in_training.get("separator")
    trained = readings.keys() & reading.in_training.get("spellings", ())
    if len(trained) == 1 and is_same_source and not unambiguous:
        return trained.pop()
    # A file with another separator than the training file's may well come from a program that writes 1.234.
    is_other_source = "separator" in reading.in_training and not is_same_source
    if (
        trained_spelling in readings
        and not unambiguous
        and not (is_other_source and parse(values, kind) is not None)
    ):
        return trained_spelling
    # Semicolons suggest a locale where 1.234 is over a thousand. Elsewhere it is what programs write.
    if kind == "number" and separator != ";" and parse(values, kind) is not None:
        return "."
    # Where the comma is the decimal mark, it is not the separator, nor do all fractions have three digits.
    if kind == "number" and separator == "," and pc.match_substring_regex(values, _SMALL_INTEGER).true_count:
        reading.warn(
            ("thousands", name), f"Read the commas in {name!r} as thousands; --decimal-comma overrides."
        )
        return "."
    first, *others = (parsed.to_pylist() for parsed in readings.values())
    row = next(row for row, value in enumerate(first) if any(value != parsed[row] for parsed in others))
    meanings = " or ".join(dict.fromkeys(_shown(parsed[row]) for parsed in readings.values()))
    cell = f"{quoted(values[row].as_py())} in data row {file.rows_before + row + 1}"
    raise ValueError(
        f"Column {name!r} is ambiguous: {cell} may be {meanings}. "
        f"Pass {_flags(kind, [*readings])}, or --categorical {name!r} if these are codes."
    )


def _unambiguous(file: DataFile, kind: str) -> set[str]:
    """The spellings of the columns that can be read in one way only."""
    known = file.reading.unambiguous
    key = (kind, file.rows_before)
    if key not in known:
        columns = (column for column in file.columns.values() if is_raw_text(file, column))
        readings = (readings_of(as_values(column), kind, file.reading.options) for column in columns)
        known[key] = {spelling for found in readings if len(found) == 1 for spelling in found}
    return known[key]


def _flags(kind: str, spellings: list[str]) -> str:
    if kind == "number":
        return "--decimal-point or --decimal-comma"
    return " or ".join(f"--date-format {spelling}" for spelling in spellings)


def _shown(value: Any) -> str:
    return str(value.as_py()).removesuffix(" 00:00:00")
