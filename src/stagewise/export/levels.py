"""Matching categories that are numbers, in an export that sees the numbers and not their text."""

import numpy as np

from stagewise.data.cells import EXACT_IN_FLOAT64
from stagewise.data.encodings import Categories
from stagewise.data.numerals import number_text


def has_huge_integers(encoding: Categories) -> bool:
    """Whether the levels are whole numbers, of which a double cannot hold some."""
    is_whole = all(level.removeprefix("-").isdecimal() for level in encoding.positions)
    return is_whole and any(abs(int(level)) > EXACT_IN_FLOAT64 for level in encoding.positions)


def positions_by_number(encoding: Categories) -> dict[float, int]:
    """A level's text stands for a double, and may for a float32 too."""
    with np.errstate(over="ignore"):
        spellings = [(text, float(kind(text))) for text in encoding.positions for kind in (float, np.float32)]
    return {number: encoding.positions[text] for text, number in spellings if number_text(number) == text}
