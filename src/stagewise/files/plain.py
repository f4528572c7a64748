"""A shortcut past `cells.infer`, for numbers, booleans and ISO dates as programs write them.

It gives the values that `infer` would, or gives up. In a block of a wide table, a call costs more than
a column's cells, so columns of one type are converted in groups.
"""

import collections
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.arrow import as_values, parse
from stagewise.data.arrow_dates import FIRST_CELLS
from stagewise.data.cells import SPREADSHEET_ERRORS
from stagewise.files.dates import read_dates
from stagewise.files.reading import Options

_INTEGER = pa.int64()
_DOUBLE = pa.float64()
_GROUP_CELLS = 2**17
_MAX_MAGNITUDE = 1e18
# A point that cannot be a thousands separator, as that of 1.234 can.
_DECIMAL_POINT = r"^[-+]?(\.\d|(0\d*|\d{4,})\.|\d+\.(\d{0,2}|\d{4,})($|[eE]))"


def likely_types(columns: dict[str, Any], options: Options) -> dict[str, Any]:
    """For the columns that start plain. A column of doubles has shown that its point is the decimal mark."""
    if not columns:
        return {}
    starts = pa.concat_arrays([text[:FIRST_CELLS] for text in columns.values()])
    has_point = pc.match_substring_regex(starts, _DECIMAL_POINT).to_numpy(zero_copy_only=False)
    are_doubles = has_point.reshape(len(columns), -1).any(axis=1)
    are_doubles &= not (options.date_format or options.decimal_comma)
    types = {
        name: _DOUBLE if is_double else _likely_type(text, options)
        for (name, text), is_double in zip(columns.items(), are_doubles, strict=True)
    }
    return {name: arrow_type for name, arrow_type in types.items() if arrow_type is not None}


def with_types(columns: dict[str, Any], types: dict[str, Any], options: Options) -> dict[str, Any]:
    """A column that is not plain after all stays text. Integers may turn out to be doubles."""
    groups = collections.defaultdict(list)
    for position, (name, arrow_type) in enumerate(types.items()):
        groups[arrow_type, position * len(columns[name]) // _GROUP_CELLS].append(name)
    typed = dict(columns)
    for (arrow_type, _), names in groups.items():
        texts = [columns[name] for name in names]
        rows = len(texts[0])
        together = _convert(pa.concat_arrays(texts), arrow_type) if len(texts) > 1 else None
        for position, name in enumerate(names):
            if together is None:
                typed[name] = _convert_alone(columns[name], arrow_type, options)
            else:
                typed[name] = together.slice(position * rows, rows)
    return typed


def _likely_type(text: Any, options: Options) -> Any:
    values = as_values(text[:FIRST_CELLS]).drop_null()
    if not len(values):
        values = as_values(text).drop_null()[:FIRST_CELLS]
    if not len(values) or (options.date_format and read_dates(values, options.date_format)):
        return None
    for kind in ("number", "boolean", "date"):
        if (parsed := parse(values, kind)) is not None:
            is_ambiguous = parsed.type == _DOUBLE and not _has_decimal_point(text, options)
            return None if is_ambiguous or parsed.type == pa.uint64() else parsed.type
    return None


def _has_decimal_point(text: Any, options: Options) -> bool:
    matches = pc.match_substring_regex(pc.utf8_trim_whitespace(text), _DECIMAL_POINT)
    return matches.true_count > 0 and not options.decimal_comma


def _convert_alone(text: Any, arrow_type: Any, options: Options) -> Any:
    values = _convert(text, arrow_type)
    if values is None and arrow_type == _INTEGER and _has_decimal_point(text, options):
        values = _convert(text, _DOUBLE)
    return text if values is None else values


def _convert(text: Any, arrow_type: Any) -> Any:
    """To look for spaces and for words such as NA is slow, so it is done only where it is needed."""
    for clean in (_without_blanks, as_values):
        cells = clean(text)
        try:
            cells[:FIRST_CELLS].cast(arrow_type)  # failing is slow on a whole column
            values = cells.cast(arrow_type)
        except pa.ArrowInvalid:
            continue
        if clean is as_values and pc.is_in(text, pa.array(SPREADSHEET_ERRORS)).true_count:
            return None  # so that `infer` warns of them
        if not _hides_code_or_missing(cells, values):
            return values
    return None


def _offsets(text: Any) -> Any:
    """Where each cell starts among the array's bytes, and where the last ends."""
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def _without_blanks(text: Any) -> Any:
    """With a null for each blank cell. The text is not copied."""
    offsets = _offsets(text)
    is_filled = offsets[1:] != offsets[:-1]
    if is_filled.all():
        return text
    validity = pa.py_buffer(np.packbits(is_filled, bitorder="little"))
    return pa.StringArray.from_buffers(len(text), pa.py_buffer(offsets), text.buffers()[2], validity)


def _hides_code_or_missing(text: Any, values: Any) -> bool:
    """A code is a whole number with a leading zero or very many digits. NaN spells a missing value."""
    if values.type == _INTEGER:
        return _has_leading_zero(text, slice(None))
    if values.type != _DOUBLE:
        return False
    float64s = np.frombuffer(values.buffers()[1], np.float64, len(values))  # with 0 for a null
    is_moderate = float64s.min() > -_MAX_MAGNITUDE and float64s.max() < _MAX_MAGNITUDE  # which NaN is not
    return not is_moderate or _has_leading_zero(text, np.flatnonzero(float64s == np.trunc(float64s)))


def _has_leading_zero(numbers: Any, rows: Any) -> bool:
    """As 007 has, which is a code, and 0x1F, which Arrow takes for a number; but not 0 or 0.0."""
    offsets = _offsets(numbers)
    starts = offsets[:-1][rows]
    if offsets[0] == offsets[-1]:
        return False
    characters = np.frombuffer(numbers.buffers()[2], np.uint8)
    is_suspect = characters.take(starts, mode="clip") == ord("0")
    is_suspect &= offsets[1:][rows] - starts > 1
    return bool(np.count_nonzero(characters[starts[is_suspect] + 1] != ord(".")))
