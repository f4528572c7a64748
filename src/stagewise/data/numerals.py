"""Numbers as people write them: with either decimal mark, in groups of digits, or with a symbol."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np

DECIMAL_MARKS = (".", ",")
PLAIN_NUMBER = re.compile(
    r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.ASCII | re.IGNORECASE
)
SYMBOL = "[$€£¥₹%]"
_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}"
_WITH_SYMBOL = re.compile(rf"(-?)(?:({SYMBOL}) ?(.*)|(.*?) ?({SYMBOL}))")


def _grouped_number(decimal_mark: str, group_mark: str) -> re.Pattern[str]:
    separator = f"[{group_mark}{_SPACES}]"
    thousands = rf"[1-9]\d{{0,2}}({separator}\d{{3}})+"
    lakhs = rf"[1-9]\d?({separator}\d\d)+{separator}\d{{3}}"
    whole_part = rf"({thousands}|{lakhs}|\d*)"
    return re.compile(rf"-?(?=[.,]?\d){whole_part}([{decimal_mark}]\d*)?([eE][-+]?\d+)?", re.ASCII)


_GROUPED_NUMBER = {".": _grouped_number(".", ","), ",": _grouped_number(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}


class Numeral(NamedTuple):
    plain: str  # as a program would write the number, so 12% is 12e-2
    symbol: str = ""


def read_numeral(text: str, decimal_mark: str) -> Numeral | None:
    """None if the text, which has no outer spaces, is not a number with this decimal mark."""
    if PLAIN_NUMBER.fullmatch(text) and (decimal_mark == "." or "." not in text):
        return Numeral(text.removeprefix("+"))
    if not text.isascii():
        if any(unicodedata.category(character) == "No" for character in text):
            return None  # 10² would become 102
        text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    if text.startswith("(") and text.endswith(")"):  # as accountants write a loss
        text = "-" + text[1:-1]
    elif text.endswith("-") and text[-2:-1].isdigit():
        text = "-" + text[:-1]
    text = text.removeprefix("+")
    symbol = ""
    if parts := _WITH_SYMBOL.fullmatch(text):
        sign, prefix, after_prefix, before_suffix, suffix = parts.groups("")
        symbol = prefix or suffix
        text = sign + after_prefix + before_suffix
        if prefix == "%" or (suffix == "%" and "e" in text.lower()):
            return None
    if not _GROUPED_NUMBER[decimal_mark].fullmatch(text):
        return None
    plain = text.translate(_TO_PLAIN[decimal_mark])
    return Numeral(plain + "e-2" if symbol == "%" else plain, symbol)


def number_text(value: float, remainder: float = 0.0) -> str:
    """One spelling for each number, so that 3 and 3.0 are the same category."""
    if value.is_integer():
        return str(int(value) + int(remainder))
    # A float32 is spelt as briefly as its own precision allows, so 0.1 is 0.1 at either width.
    is_float32 = abs(value) < 1e38 and float(np.float32(value)) == value
    return repr(float(str(np.float32(value))) if is_float32 else value)
