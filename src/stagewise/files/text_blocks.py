"""Cutting CSV text into blocks of whole rows in UTF-8, each of which Arrow can parse by itself."""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.files.reading import MAX_ROW_BYTES, Reading
from stagewise.files.source import read_lines, row_too_long

_BLOCK_LENGTH = 2**21  # characters: longer ones are hardly faster, and take more memory
_MIN_LINES = 2**10  # each block costs something for each column, so a wide table gets longer ones
_MAX_BLOCK_LENGTH = MAX_ROW_BYTES // 2
_CHARACTERS_PER_CELL = 8
_OPENED = r'"(?:[^"]|"")*'


class TextBlock(NamedTuple):
    rows: bytearray  # in UTF-8, each with a newline at its end
    first_line: int
    lines: int


def read_text_blocks(text: TextIO, separator: str, reading: Reading) -> Iterator[TextBlock]:
    """The rows after those that the user skips."""
    quoting = None if reading.options.no_quotes else Quoting(separator)
    line = skip_lines(text, reading) + 1
    length = max(_BLOCK_LENGTH, _CHARACTERS_PER_CELL * (reading.purpose.batch_cells or 0))
    reader = Utf8Reader(text)
    rest = bytearray()
    while True:
        # A long row is read in growing steps, but not far enough for it to end beyond the limit.
        step = min(max(length, len(rest)), _MAX_BLOCK_LENGTH, MAX_ROW_BYTES + 1 - len(rest))
        more = reader.read(step)
        if not more and not rest:
            return
        content = rest + (more or b"\n")
        if quoting:
            rows, rest = quoting.split(content)
        else:
            rows, newline, rest = content.rpartition(b"\n")
            rows += newline
        if rows:
            lines = int(np.count_nonzero(np.frombuffer(rows, np.uint8) == ord("\n")))
            yield TextBlock(rows, line, lines)
            line += lines
            length = max(length, _MIN_LINES * len(rows) // lines)
        if quoting and b'"' in rest and not (more and quoting.can_be_finished(rest)):
            raise ValueError(
                f"Line {line} of {reading.name} has a quote that does not close at the end of its cell. "
                "Mend it, or pass --no-quotes if quotes are ordinary characters in this file."
            )
        if len(rest) > MAX_ROW_BYTES:
            hint = " If a quote was left open there, close it or pass --no-quotes." * (b"\n" in rest)
            raise row_too_long(line, reading, hint)


def skip_lines(text: TextIO, reading: Reading) -> int:
    """Go to the first line that the user does not skip. Returns the number of those before it."""
    text.seek(0)
    count = reading.options.skip_rows or 0
    for _ in itertools.islice(read_lines(text, reading), count):
        pass
    return count


class Quoting:
    """Checks the quotes, since Arrow takes a stray one in silence, and with it the rows after it.

    The rules are RFC 4180's, but an unquoted cell may hold quotes, and spaces may come before a quoted one.
    """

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
            unmatched = pc.replace_substring_regex(_as_one_cell(content), pattern, "")
            end = len(content) - unmatched[0].as_buffer().size
        rest = content[end:]
        del content[end:]
        if self._is_space or (not is_strict and self._has_padded_quote(content)):
            return self._without_padding(content), rest
        return content, rest

    def can_be_finished(self, row: bytearray) -> bool:
        """Whether the start of a row is without fault so far."""
        start = rf"\A{self._leading_cells} *(?:{self._cell}|{_OPENED})\z"
        return pc.match_substring_regex(_as_one_cell(row), start)[0].as_py()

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
        return bytearray(pc.replace_substring_regex(_as_one_cell(rows), cell_and_end, r"\1")[0].as_buffer())


class Utf8Reader:
    """As `text.read(size).encode()`. To decode UTF-8 and encode it again takes as long as to parse it."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        # Once it has given a line, `text` has taken bytes beyond it from its buffer.
        self._reads_bytes = text.encoding == "utf-8-sig" and text.buffer.tell() == 0
        self._held = text.buffer.read(3).removeprefix(codecs.BOM_UTF8) if self._reads_bytes else b""

    def read(self, size: int) -> bytes:
        if not self._reads_bytes:
            return self._text.read(size).encode()
        content = b""
        while not content:
            more = self._text.buffer.read(size)
            content = self._held + more
            end = _end_of_certain_characters(content) if more else len(content)
            self._held = content[end:]
            content = content[:end]
            if not more:
                break
        if not content.isascii():
            try:
                _as_one_cell(content).validate(full=True)
            except pa.ArrowInvalid as error:
                raise UnicodeError from error
        return _with_newlines(content)


def _as_one_cell(content: bytes | bytearray) -> Any:
    """An Arrow array of text, without a copy."""
    offsets = np.array([0, len(content)], np.int32)
    return pa.StringArray.from_buffers(1, pa.py_buffer(offsets), pa.py_buffer(content))


def _end_of_certain_characters(content: bytes) -> int:
    """Before half a character, or half a Windows line ending."""
    tail = content[-3:]
    _, whole_bytes = codecs.utf_8_decode(tail, "ignore", False)
    return len(content) - (len(tail) - whole_bytes) - content.endswith(b"\r")


def _with_newlines(content: bytes) -> bytes:
    """For each kind of line ending. To replace one byte is ten times as fast as to replace two."""
    if b"\r" not in content:
        return content
    characters = np.frombuffer(content, np.uint8)
    has_lone_return = ((characters[:-1] == ord("\r")) & (characters[1:] != ord("\n"))).any()
    if has_lone_return or content.endswith(b"\r"):
        return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.replace(b"\r", b"")
