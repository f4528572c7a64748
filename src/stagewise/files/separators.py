"""Choosing a CSV file's separator, by how each candidate splits the first rows."""

import collections
import itertools
from typing import TextIO

from stagewise.files.quoting import Quoting
from stagewise.files.reading import Reading
from stagewise.files.splitting import count_cells
from stagewise.files.text_blocks import skip_lines

_CANDIDATES = "\t;|,"  # the first of equals wins, since a comma may be a decimal mark
_MAX_LINES = 200
_MIN_LINES = 8
_ENOUGH_CHARACTERS = 2**16
_MAX_CHARACTERS = 2**22


def find_separator(text: TextIO, reading: Reading) -> str:
    if given := reading.options.separator:
        return "\t" if given == "tab" else given
    skip_lines(text, reading)
    sample = _first_lines(text)
    has_quotes = not reading.options.no_quotes
    scores = {each: _score(sample, each, has_quotes) for each in _CANDIDATES if each.encode() in sample}
    splitting = [separator for separator, score in scores.items() if score]
    # A wrong separator does not see the quotes, so a quoted cell of several lines gives it more rows.
    before_quotes = [
        separator for separator in splitting if has_quotes and f'{separator}"'.encode() in sample
    ]
    return max(before_quotes or splitting, key=scores.__getitem__, default=",")


def _first_lines(text: TextIO) -> bytes:
    lines: list[str] = []
    length = 0
    while len(lines) < _MAX_LINES and (len(lines) < _MIN_LINES or length < _ENOUGH_CHARACTERS):
        line = text.readline(max(0, _MAX_CHARACTERS - length))
        if not line:
            break
        length += len(line)
        if line.strip():
            lines.append(line.removesuffix("\n") + "\n")
    return "".join(lines).encode()


def _score(sample: bytes, separator: str, has_quotes: bool) -> int:
    """The right separator splits the header and each row below it, and gives most of them one width."""
    is_one_line = sample.count(b"\n") == 1
    if has_quotes:
        rows, _ = Quoting(separator).split(bytearray(sample))
        sample = bytes(rows)
    if not sample:
        return 0
    widths = count_cells(sample, separator, has_quotes)
    if is_one_line:  # a header alone
        return widths[0] - 1
    runs = itertools.groupby(widths, lambda width: width > 1)
    longest_run = max(len(list(run)) if is_split else 0 for is_split, run in runs)
    if longest_run < 2 and widths[0] == 1:  # a lone column, in which some cell has this character
        return 0
    # Rows may differ by blank cells at the end.
    trimmed = b"".join(line.rstrip(separator.encode()) + b"\n" for line in sample.splitlines())
    trimmed_widths = count_cells(trimmed, separator, has_quotes)
    return longest_run + max(_rows_of_one_width(widths), _rows_of_one_width(trimmed_widths))


def _rows_of_one_width(widths: list[int]) -> int:
    return max(collections.Counter(width for width in widths if width > 1).values(), default=0)
