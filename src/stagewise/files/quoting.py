"""Checking a CSV file's quotes, since Arrow takes a stray one in silence, and with it the rows after it."""

import re

import numpy as np
import pyarrow.compute as pc

from stagewise.files.utf8 import as_one_cell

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
        self._may_touch_quotes = np.isin(np.arange(256), list(f'{separator}"\n'.encode("ascii", "ignore")))

    def split(self, content: bytearray) -> tuple[bytearray, bytearray]:
        """The rows, and the rest from the first that is cut short or has a stray quote. Uses up `content`."""
        end = self._end_of_strict_rows(content)
        is_strict = end is not None
        if end is None:
            pattern = rf"\A(?:{self._leading_cells} *{self._cell}\n)*"
            end = (
                len(content)
                - pc.replace_substring_regex(as_one_cell(content), pattern, "")[0].as_buffer().size
            )
        rest = content[end:]
        del content[end:]
        if self._is_space or (not is_strict and self._has_padded_quote(content)):
            return self._without_padding(content), rest
        return content, rest

    def can_be_finished(self, row: bytearray) -> bool:
        """Whether the start of a row is without fault so far."""
        start = rf"\A{self._leading_cells} *(?:{self._cell}|{_OPENED})\z"
        return pc.match_substring_regex(as_one_cell(row), start)[0].as_py()

    def _end_of_strict_rows(self, content: bytearray) -> int | None:
        """None unless all quotes enclose whole cells. To count them is faster than to match the pattern."""
        newline = content.rfind(b"\n")
        if b'"' not in content:
            return newline + 1
        characters = np.frombuffer(content, np.uint8)
        quotes = np.flatnonzero(characters == ord('"'))
        for neighbours in (quotes[0::2] - 1, quotes[1::2] + 1):
            if not self._may_touch_quotes.take(characters.take(neighbours, mode="clip")).all():
                return None
        while (quotes_before := quotes.searchsorted(newline)) % 2:
            newline = content.rfind(b"\n", 0, quotes[quotes_before - 1])
        return newline + 1

    def _has_padded_quote(self, rows: bytearray) -> bool:
        return b' "' in rows and self._padded.search(b"\n" + rows) is not None

    def _without_padding(self, rows: bytearray) -> bytearray:
        """Arrow sees no quote after a space, and as a separator it counts each space of a run."""
        cell_and_end = rf" *({self._cell}[{self._separator}\n])"
        return bytearray(pc.replace_substring_regex(as_one_cell(rows), cell_and_end, r"\1")[0].as_buffer())
