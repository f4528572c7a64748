"""The lines of a text file, none longer than the limit on a row."""

import itertools
from collections.abc import Iterator
from typing import TextIO

from stagewise.files.reading import MAX_ROW_BYTES, Reading


class RowTooLongError(ValueError):
    """A type of its own, so that a reader can tell it from its library's errors."""


def row_too_long(line: int, reading: Reading, hint: str = "") -> RowTooLongError:
    limit = f"{MAX_ROW_BYTES >> 20} MiB"
    return RowTooLongError(
        f"Line {line} of {reading.name} starts a row of over {limit}, which is the limit.{hint}"
    )


def read_lines(text: TextIO, reading: Reading, hint: str = "") -> Iterator[str]:
    """From the start of the file. A line that is too long is refused before it is all in memory."""
    text.seek(0)
    for number in itertools.count(1):
        line = text.readline(MAX_ROW_BYTES + 1)
        if not line:
            return
        may_be_too_long = 4 * len(line) > MAX_ROW_BYTES  # a character has up to four bytes
        if may_be_too_long and len(line.removesuffix("\n").encode()) > MAX_ROW_BYTES:
            raise row_too_long(number, reading, hint)
        yield line
