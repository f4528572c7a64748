"""A shortcut past `cells.infer`, for numbers, booleans and ISO dates as programs write them.

It gives the values that `infer` would, or gives up.
"""

import functools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.text import as_values, parse
from stagewise.files.dates import read_dates
from stagewise.files.reading import Options

_FIRST_CELLS = 64
_INTEGER = pa.int64()
_DOUBLE = pa.float64()
_MAX_MAGNITUDE = 1e18
# A point that cannot be a thousands separator, as that of 1.234 can.
_DECIMAL_POINT = r"^[-+]?(0\d*|\d{4,})?\.|\.(\d{0,2}|\d{4,})($|\D)"


class PlainColumn:
    """A column's values, converted a block of text at a time."""

    def __init__(self, options: Options) -> None:
        self.has_decimal_point = False
        self._options = options
        self._type: Any = None
        self._needs_cleaning = False  # it has spaces, or missing values that are not blank
        self._chunks: list[Any] = []

    def append(self, text: Any) -> bool:
        """Returns whether the column is still plain."""
        if self._type is None:
            first = as_values(text[:_FIRST_CELLS]).drop_null()
            self._type = self._type_of(first if len(first) else as_values(text).drop_null()[:_FIRST_CELLS])
        if self._type is None:
            return False
        chunk = None if self._needs_cleaning else self._convert(_without_blanks(text))
        if chunk is None:
            self._needs_cleaning = True
            chunk = self._convert(as_values(text))
        self._chunks.append(chunk)
        return chunk is not None

    def values(self) -> Any:
        """Whole numbers from before the first fraction become doubles."""
        arrow_type = self._type
        chunks = [
            each if each.type == arrow_type else each.cast(arrow_type, safe=False) for each in self._chunks
        ]
        return pa.chunked_array(chunks)

    def _type_of(self, values: Any) -> Any:
        date_format = self._options.date_format
        if not len(values) or (date_format and read_dates(values, date_format)):
            return None
        for kind in ("number", "boolean", "date"):
            if (parsed := parse(values, kind)) is not None:
                return None if parsed.type == pa.uint64() else parsed.type
        return None

    def _convert(self, values: Any) -> Any:
        converted = _cast(values, self._type)
        if converted is None and self._type == _INTEGER and pc.match_substring(values, ".").true_count:
            converted = _cast(values, _DOUBLE)
        if converted is None:
            return None
        if converted.type == _INTEGER:
            return None if _has_leading_zero(values, slice(None)) else converted
        if converted.type == _DOUBLE:
            if _hides_code_or_missing(values, converted) or not self._is_unambiguous(values):
                return None
            self._type = _DOUBLE
        return converted

    def _is_unambiguous(self, values: Any) -> bool:
        if self._options.decimal_comma:
            return False
        if not self.has_decimal_point:
            pieces = (values[:_FIRST_CELLS], values)
            matches = (pc.match_substring_regex(piece, _DECIMAL_POINT) for piece in pieces)
            self.has_decimal_point = any(match.true_count for match in matches)
        return self.has_decimal_point


def _cast(values: Any, arrow_type: Any) -> Any:
    try:
        return pc.call_function("cast", [values], _cast_options(arrow_type))
    except pa.ArrowInvalid:
        return None


@functools.cache
def _cast_options(arrow_type: Any) -> Any:
    return pc.CastOptions.safe(arrow_type)


def _offsets(text: Any) -> Any:
    """Where each cell starts among the array's bytes, and where the last ends."""
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def _without_blanks(text: Any) -> Any:
    """With a null for each blank cell. The text is not copied."""
    offsets = _offsets(text)
    is_filled = offsets[1:] != offsets[:-1]
    if np.count_nonzero(is_filled) == len(text):
        return text
    validity = pa.py_buffer(np.packbits(is_filled, bitorder="little"))
    return pa.StringArray.from_buffers(len(text), pa.py_buffer(offsets), text.buffers()[2], validity)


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


def _hides_code_or_missing(text: Any, doubles: Any) -> bool:
    """A code is a whole number with a leading zero or very many digits. NaN spells a missing value."""
    values = doubles.to_numpy(zero_copy_only=False)
    if np.count_nonzero(np.isnan(values)) > doubles.null_count:
        return True
    [whole_rows] = (values == np.trunc(values)).nonzero()
    if not len(whole_rows):
        return False
    return _has_leading_zero(text, whole_rows) or np.abs(values[whole_rows]).max() >= _MAX_MAGNITUDE
