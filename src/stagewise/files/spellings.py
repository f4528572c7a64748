"""Choosing between the ways to read a column, such as day first or month first. It never guesses."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.text import as_values, parse
from stagewise.files.dates import ISO, read_clocks, read_dates
from stagewise.files.numbers import MARKS, read_numbers
from stagewise.files.reading import DataFile, Options

SPREADSHEET_ERROR = r"^#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!)$"
_WITNESS_ROWS = 2**12


def is_spelt(file: DataFile, column: Any) -> bool:
    return file.is_text and (pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def values_of(raw: Any) -> Any:
    """With a null for each spelling of a gap."""
    values = as_values(raw)
    if pc.starts_with(values, "#").true_count:
        return pc.if_else(pc.match_substring_regex(values, SPREADSHEET_ERROR), None, values)
    return values


def readings_of(values: Any, kind: str, options: Options) -> dict[str, Any]:
    """The cells as one kind, by each spelling that fits them all. Where none matters, the key is ''."""
    if kind == "date":
        return read_dates(values, options.date_format)
    if kind != "number":
        parsed = read_clocks(values) if kind == "duration" else parse(values, kind)
        return {} if parsed is None else {"": parsed}
    if not any(pc.match_substring(values, mark).true_count for mark in MARKS):
        return {} if (parsed := read_numbers(values, ".")) is None else {"": parsed}
    marks = "," if options.decimal_comma else "." if options.decimal_point else MARKS
    return {mark: parsed for mark in marks if (parsed := read_numbers(values, mark)) is not None}


def read_as(file: DataFile, name: str, values: Any, kind: str) -> Any:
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
        return readings[earlier]
    first, *others = readings.values()
    if others and all(first.equals(each) for each in others):
        return first
    spelling = _settle(file, name, values, kind, readings) if others else next(iter(readings))
    reading.spellings[name] = spelling
    if spelling not in (".", ISO) or (spelling == "." and parse(values, "number") is None):
        row = _telling_row(values)
        reading.remark(
            ("spelling", name),
            f"Read {name!r} with {values[row].as_py()!r} as {_shown(readings[spelling][row])}"
            + (f" ({spelling})." if kind == "date" else "."),
        )
    return readings[spelling]


def _settle(file: DataFile, name: str, values: Any, kind: str, readings: dict[str, Any]) -> str:
    """By the file's other columns, or else by the training file."""
    reading = file.reading
    witnessed = set(reading.spellings.values()) & readings.keys() or _witnessed(file, kind) & readings.keys()
    if len(witnessed) == 1:
        return witnessed.pop()
    separator = reading.found.get("separator")
    is_same_source = kind == "date" or separator == reading.in_training.get("separator")
    habitual = readings.keys() & reading.in_training.get("spellings", ())
    if len(habitual) == 1 and is_same_source and not witnessed:
        return habitual.pop()
    # Semicolons suggest a land where 1.234 is over a thousand. Elsewhere it is what programs write.
    if kind == "number" and separator != ";" and parse(values, kind) is not None:
        return "."
    first, *others = (each.to_pylist() for each in readings.values())
    row = next(row for row, value in enumerate(first) if any(value != each[row] for each in others))
    meanings = " or ".join(dict.fromkeys(_shown(each[row]) for each in readings.values()))
    raise ValueError(
        f"Column {name!r} is ambiguous: {values[row].as_py()!r} in data row {file.rows_before + row + 1} may "
        f"be {meanings}. Pass {_flags(kind, [*readings])}, or --categorical {name!r} if these are codes."
    )


def _witnessed(file: DataFile, kind: str) -> set[str]:
    """The spellings of the columns that can be read in one way only."""
    columns = (each[:_WITNESS_ROWS] for each in file.columns.values() if is_spelt(file, each))
    readings = (readings_of(values_of(each), kind, file.reading.options) for each in columns)
    return {spelling for each in readings if len(each) == 1 for spelling in each}


def _flags(kind: str, spellings: list[str]) -> str:
    if kind == "number":
        return "--decimal-point or --decimal-comma"
    return " or ".join(f"--date-format {each}" for each in spellings)


def _telling_row(values: Any) -> int:
    """The first cell that is more than digits."""
    return max(0, pc.index(pc.match_substring_regex(values, r"^-?\d+$"), False).as_py())


def _shown(value: Any) -> str:
    return str(value.as_py()).removesuffix(" 00:00:00")
