"""Finding a text among the levels of a category, when it may be spelt a little differently."""

import re
import unicodedata
from collections.abc import Sequence

from stagewise.data.cells import MISSING_TEXTS

# A leading zero makes another code, and so may a letter, as in 1E5.
_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?"
_IS_NUMBER = re.compile(_NUMBER, re.ASCII)
_INTERVAL = re.compile(rf"([(\[])\s*({_NUMBER}|-inf),\s*({_NUMBER}|inf)([)\]])", re.ASCII)


class LevelFinder:
    """For a text that is not itself a level."""

    def __init__(self, levels: Sequence[str]) -> None:
        self._by_tidy_text: dict[str, int] = {}
        for position, level in enumerate(levels):
            text = tidy(level)
            if text == level or text not in self._by_tidy_text:  # the tidy spelling wins a tie
                self._by_tidy_text[text] = position
        self._by_key: dict[str, int | None] = {}
        for text, position in self._by_tidy_text.items():
            key = _key(text)
            self._by_key[key] = None if key in self._by_key else position

    def find(self, text: str) -> int | None:
        """The position of the one level that differs only in case, outer spaces or a number's last zeros."""
        text = tidy(text)
        position = self._by_tidy_text.get(text)
        if position is not None or text in MISSING_TEXTS:  # NA is not sodium
            return position
        return self._by_key.get(_key(text))


def tidy(text: str) -> str:
    """Without the differences that cannot be seen."""
    text = unicodedata.normalize("NFC", text)
    return text.replace("\xa0", " ").replace("\r\n", "\n").strip().rstrip("\0")


def _key(text: str) -> str:
    text = text.casefold()
    if _IS_NUMBER.fullmatch(text):
        return _without_last_zeros(text)  # as it would be, had a reader made a number of it
    if interval := _INTERVAL.fullmatch(text):
        opening, low, high, closing = interval.groups()
        return f"{opening}{_without_last_zeros(low)}, {_without_last_zeros(high)}{closing}"
    return text


def _without_last_zeros(number: str) -> str:
    return number.rstrip("0").removesuffix(".") if "." in number else number
