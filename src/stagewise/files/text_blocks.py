"""Cutting CSV text into blocks of whole rows, each of which Arrow can parse by itself."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, TextIO

import numpy as np

from stagewise.files.lines import read_lines, row_too_long
from stagewise.files.quoting import Quoting
from stagewise.files.reading import MAX_ROW_BYTES, Reading
from stagewise.files.utf8 import Utf8Reader

_BLOCK_LENGTH = 2**21  # characters: longer ones are hardly faster, and take more memory
_MIN_LINES = 2**10  # each block costs something for each column, so a wide table gets longer ones
_MAX_BLOCK_LENGTH = MAX_ROW_BYTES // 2
_CHARACTERS_PER_CELL = 8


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
