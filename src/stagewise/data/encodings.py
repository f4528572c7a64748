"""How a column that is not plain numbers becomes numbers, the same way in training and prediction."""

import dataclasses
import functools
import re
import unicodedata
from typing import Any

import numpy as np

from stagewise.data.cells import MISSING_TEXTS, PLAIN, Kind, Notation
from stagewise.data.column import Column, are_alike
from stagewise.data.numerals import number_text
from stagewise.runtime.jit import Array

_NUMERAL = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)\s*", re.ASCII)
_BOOLEAN_TEXTS = ("false", "true")
# A leading zero makes another code, and so may a letter, as in 1E5.
_DECIMAL = r"-?(?:0|[1-9]\d*)(?:\.\d+)?"
_IS_DECIMAL = re.compile(_DECIMAL, re.ASCII)
_INTERVAL = re.compile(rf"([(\[])\s*({_DECIMAL}|-inf),\s*({_DECIMAL}|inf)([)\]])", re.ASCII)


@dataclasses.dataclass(frozen=True)
class Ordered:
    """Numbers, booleans, dates or durations."""

    kind: Kind = "number"
    # Where doubles would merge distinct values, a value is encoded as its rank among these exact ones.
    steps: tuple[tuple[float, float], ...] = ()
    notation: Notation = PLAIN

    def encode(self, column: Column, name: str) -> Array:
        if column.kind == "text":
            column, strays = column.parsed(self.kind, self.notation)
            if strays:
                raise TypeError(
                    f"Column {name} held {self.kind}s in training, but has text values such as {strays[0]!r}."
                )
        if not are_alike(column.kind, self.kind) and not column.is_empty():
            raise TypeError(f"Column {name} held {self.kind}s in training, but has {column.kind} values.")
        _check_zone(column, self.notation, name)
        if not self.steps:
            return column.values
        ranks = np.searchsorted(np.array(self.steps).view(np.complex128)[:, 0], column.exact())
        return np.where(np.isnan(column.values), np.nan, ranks).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Categories:
    """Each level is encoded as its position. Any other value is missing."""

    levels: tuple[str, ...]
    source: Kind  # what the column held in training
    _: dataclasses.KW_ONLY
    notation: Notation = PLAIN
    is_exact: bool = False  # text must be spelt just as its level is
    is_ordered: bool = False  # the positions are split by thresholds, as numbers are
    kind = "category"

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        return {level: position for position, level in enumerate(self.levels)}

    def find(self, text: str) -> int | None:
        """The position of the level that the text stands for. Numbers must be spelt by `number_text`."""
        position = self.positions.get(text)
        if position is None and self.source == "text" and self.levels and not self.is_exact:
            # It may differ from one level only in case, outer spaces or a number's last zeros.
            text = tidy(text)
            position = self._by_tidy_text.get(text)
            if position is None and text not in MISSING_TEXTS:  # NA is not sodium
                return self._by_folded_text.get(_folded(text))
        return position

    def encode(self, column: Column, name: str) -> Array:
        column = self.as_in_training(column)
        _check_zone(column, self.notation, name)
        texts, codes = column.levels()
        if self.source == "text" and not column.is_empty():
            texts = self._with_booleans_as_words(column, texts)
            self._refuse_other_kind(column, texts, name)
        positions = np.array([*map(self.find, texts), None], np.float32)
        return positions[codes]

    def as_in_training(self, column: Column) -> Column:
        """Text as the numbers or dates that the column held in training. Other text is an unseen level."""
        if self.source != "text" and column.kind == "text":
            return column.parsed(self.source, self.notation)[0]
        return column

    @functools.cached_property
    def _by_tidy_text(self) -> dict[str, int]:
        positions: dict[str, int] = {}
        for position, level in enumerate(self.levels):
            text = tidy(level)
            if text == level or text not in positions:  # the tidy spelling wins a tie
                positions[text] = position
        return positions

    @functools.cached_property
    def _by_folded_text(self) -> dict[str, int | None]:
        """None where several levels fold to one text."""
        positions: dict[str, int | None] = {}
        for text, position in self._by_tidy_text.items():
            folded = _folded(text)
            positions[folded] = None if folded in positions else position
        return positions

    @functools.cached_property
    def _has_booleans(self) -> bool:
        return not self.is_exact and any(self.find(text) is not None for text in _BOOLEAN_TEXTS)

    @functools.cached_property
    def _numerals(self) -> list[str]:
        return list(filter(_NUMERAL.fullmatch, self.positions))

    @functools.cached_property
    def _respelt_levels(self) -> dict[str, str]:
        """The levels that would not be found again if they came as numbers, by those numbers' text."""
        respelt = {}
        for level in self._numerals:
            number = PLAIN.read(level, "number")
            assert number is not None
            text = number_text(number.number, number.remainder)
            if self.find(text) != self.positions[level]:
                respelt[text] = level
        return respelt

    def _with_booleans_as_words(self, column: Column, texts: list[str]) -> list[str]:
        """Readers such as pandas' turn the text true and false into booleans."""
        if column.kind == "boolean":
            codes = list(range(len(texts)))
        else:
            codes = [code for code, cell in column.typed_cells.items() if cell.kind == "boolean"]
        if not codes or not self._has_booleans:
            return texts
        words = {code: _BOOLEAN_TEXTS[int(texts[code])] for code in codes}
        return [words.get(code, text) for code, text in enumerate(texts)]

    def _refuse_other_kind(self, column: Column, texts: list[str], name: str) -> None:
        """For a column that was text. A code such as 007, read as a number, would count as unseen."""
        if column.kind == "text":
            numbers = [texts[code] for code in column.typed_cells if self.find(texts[code]) is None]
        elif column.kind == "boolean" and self._has_booleans:
            return
        else:
            numbers = texts
        examples = [self._respelt_levels[text] for text in numbers if text in self._respelt_levels]
        if column.kind != "text" and not (are_alike(column.kind, "number") and self._numerals):
            examples = list(self.levels[:1])
        if examples:
            raise TypeError(
                f"Column {name} held text such as {examples[0]!r} in training, but has "
                f"{'number' if column.kind == 'text' else column.kind} values. Pass it as text."
            )


@dataclasses.dataclass(frozen=True)
class Coded(Categories):
    """An imported model's categories, which its maker knew by codes. The last level is for any other code."""

    codes: tuple[int, ...] = ()  # of the levels before the last, rising
    is_named: bool = False  # or else the levels only spell the codes
    is_exact: bool = dataclasses.field(default=True, kw_only=True)  # as the maker's matching is
    kind = "coded"

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        return {level: position for position, level in enumerate(self.levels[:-1])}

    def encode(self, column: Column, name: str) -> Array:
        if self.is_named:
            return super().encode(column, name)
        if column.categorical or column.kind == "text":
            raise TypeError(
                f"The model's file has codes for column {name}, but not their names. "
                "Pass the integer codes that it was trained on."
            )
        return self.by_code(column.values)

    def by_code(self, values: Array) -> Array:
        known = np.array([*self.codes, np.inf])
        codes = np.trunc(values)
        nearest = np.minimum(known.searchsorted(codes), len(self.codes))
        positions = np.where(known[nearest] == codes, nearest, len(self.codes))
        return np.where(np.isnan(values), np.nan, positions).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Empty:
    """A column with no values in training. It may hold anything later."""

    kind = "empty"

    def encode(self, column: Column, name: str) -> Array:
        return np.full(len(column.values), np.nan, np.float32)


Encoding = Ordered | Categories | Empty
NUMBER = Ordered()


def _check_zone(column: Column, notation: Notation, name: str) -> None:
    """A date with no zone is in UTC, unless training's were not: then it may as well be in theirs."""
    if notation.needs_zone and column.zone in ("", "mixed") and not column.is_empty():
        raise ValueError(
            f"Column {name} has dates with no time zone, where training had dates in a zone other than UTC. "
            "Give every date its zone, for instance with tz_localize."
        )


def encoding_to_json(encoding: Encoding) -> dict[str, Any]:
    return {"kind": encoding.kind, **dataclasses.asdict(encoding)}


def encoding_from_json(fields: dict[str, Any]) -> Encoding:
    notation = Notation(**fields.get("notation", {}))
    notation = dataclasses.replace(notation, missing_words=tuple(notation.missing_words))
    if notation.decimal_mark not in ("", ".", ","):
        raise ValueError("a column has an unknown decimal mark")
    if fields["kind"] == Categories.kind:
        return Categories(
            tuple(fields["levels"]),
            fields["source"],
            notation=notation,
            is_exact=bool(fields.get("is_exact", True)),
            is_ordered=bool(fields.get("is_ordered")),
        )
    if fields["kind"] == Coded.kind:
        if len(fields["codes"]) + 1 != len(fields["levels"]):
            raise ValueError("a column's codes do not match its levels")
        codes = tuple(map(int, fields["codes"]))
        levels = tuple(fields["levels"])
        is_ordered = bool(fields.get("is_ordered"))
        is_named = bool(fields["is_named"])
        return Coded(levels, fields["source"], codes, is_named, notation=notation, is_ordered=is_ordered)
    if fields["kind"] == Empty.kind:
        return Empty()
    steps = tuple((float(value), float(remainder)) for value, remainder in fields["steps"])
    return Ordered(fields["kind"], steps, notation)


def tidy(text: str) -> str:
    """Without the differences that cannot be seen."""
    text = unicodedata.normalize("NFC", text)
    return text.replace("\xa0", " ").replace("\r\n", "\n").strip().rstrip("\0")


def _folded(text: str) -> str:
    text = text.casefold()
    if _IS_DECIMAL.fullmatch(text):
        return _without_last_zeros(text)  # as it would be, had a reader made a number of it
    if interval := _INTERVAL.fullmatch(text):
        opening, low, high, closing = interval.groups()
        return f"{opening}{_without_last_zeros(low)}, {_without_last_zeros(high)}{closing}"
    return text


def _without_last_zeros(number: str) -> str:
    return number.rstrip("0").removesuffix(".") if "." in number else number
