"""Numbers as people write them: with either decimal mark, grouped, signed in other ways, or with a symbol."""

from typing import Any

import pyarrow.compute as pc

from stagewise.data.text import parse

MARKS = (".", ",")
_SYMBOL = r"[$€£¥₹%]"
_SPACE = r"[ '\x{2019}]"
_RESPELLINGS = (
    (r"\x{2212}", "-"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^([^-+]*\d)-$", r"-\1"),
    (r"^\+", ""),
)


def read_numbers(values: Any, mark: str) -> Any:
    """The cells as numbers with this decimal mark, or None if any is not one."""
    if mark == "." and (plain := parse(values, "number")) is not None:
        return plain
    if len(values) > 64 and read_numbers(values[:64], mark) is None:  # failing is slow on a whole column
        return None
    if _any(values, r"\p{No}"):  # 10² would become 102
        return None
    text = pc.utf8_normalize(values, "NFKC") if pc.string_is_ascii(values).false_count else values
    for pattern, replacement in _RESPELLINGS:
        text = _replaced(text, pattern, replacement)
    symbols = pc.unique(pc.extract_regex(text, f"(?P<symbol>{_SYMBOL})").drop_null().field(0)).to_pylist()
    if len(symbols) > 1 or (symbols == ["%"] and _any(text, "%$|^0$", invert=True)):
        return None
    if symbols:
        text = pc.replace_substring_regex(text, rf"^(-?){_SYMBOL} ?| ?{_SYMBOL}$", r"\1", max_replacements=1)
    group = f"(?:[{MARKS[mark == '.']}]|{_SPACE})"
    grouped = rf"[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"  # also in lakhs
    if _any(text, rf"^-?({grouped}|\d*)([{mark}]\d*)?([eE][-+]?\d+)?$|^-?(?i:inf|infinity)$", invert=True):
        return None
    text = pc.replace_substring(_replaced(text, group, ""), mark, ".")
    return parse(_replaced(text, r"(.)$", r"\1e-2") if symbols == ["%"] else text, "number")


def _any(text: Any, pattern: str, invert: bool = False) -> bool:
    matches = pc.match_substring_regex(text, pattern)
    return bool(matches.false_count if invert else matches.true_count)


def _replaced(text: Any, pattern: str, replacement: str) -> Any:
    return pc.replace_substring_regex(text, pattern, replacement) if _any(text, pattern) else text
