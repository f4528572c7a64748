"""Checking a CSV file's quotes, since Arrow takes a stray one in silence, and with it the rows after it."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_OPENED = r'"(?:[^"]|"")*'


class Quoting:
    """RFC 4180, but a cell that does not start with a quote may hold some, and spaces may come before one."""

    def __init__(self, separator: str) -> None:
        self._separator = rf"\x{{{ord(separator):x}}}"
        self._is_space = separator == " "
        others = rf"{self._separator}\n"
        self._cell = rf'(?:{_OPENED}"|[^ "{others}][^{others}]*|)'
        self._leading_cells = f"(?: *{self._cell}{self._separator})*"
        self._padded = re.compile(rb'(?:%b|\n) +"' % re.escape(separator.encode()))

    def end_of_rows(self, content: bytes) -> int:
        """Where the first row starts that is cut short or has a stray quote."""
        if b'"' not in content:
            return content.rfind(b"\n") + 1
        rows = rf"\A(?:{self._leading_cells} *{self._cell}\n)*"
        rest = pc.replace_substring_regex(_as_array(content), rows, "")
        return len(content) - pc.binary_length(rest)[0].as_py()

    def can_be_finished(self, row: bytes) -> bool:
        """Whether the start of a row is without fault so far."""
        start = rf"\A{self._leading_cells} *(?:{self._cell}|{_OPENED})\z"
        return pc.match_substring_regex(_as_array(row), start)[0].as_py()

    def without_padding(self, rows: bytes) -> bytes:
        """Arrow sees no quote after a space, and as a separator it counts each space of a run."""
        if not (self._is_space or self._has_padded_quote(rows)):
            return rows
        cell_and_end = rf" *({self._cell}[{self._separator}\n])"
        return pc.replace_substring_regex(_as_array(rows), cell_and_end, r"\1")[0].as_buffer().to_pybytes()

    def _has_padded_quote(self, rows: bytes) -> bool:
        if b'"' not in rows:
            return False
        characters = np.frombuffer(rows, np.uint8)
        follows_space = (characters[:-1] == ord(" ")) & (characters[1:] == ord('"'))  # faster than a search
        return bool(follows_space.any()) and self._padded.search(b"\n" + rows) is not None


def _as_array(content: bytes) -> Any:
    """One cell of text, without a copy."""
    offsets = np.array([0, len(content)], np.int32)
    return pa.StringArray.from_buffers(1, pa.py_buffer(offsets), pa.py_buffer(content))
