"""How a column that is not plain numbers becomes numbers, the same way in training and prediction."""

import dataclasses
import functools
import re
from typing import Any

import numpy as np

from stagewise.data.column import MIXED, Column, Kind, number_text, rows_per_level
from stagewise.runtime.jit import Array

_MOST_STEPS = 4096
_FEW_LEVELS, _GLANCE = 12, 200
_ISO_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d([T ][\d:.+Z-]*)?\s*")
_FRACTION = re.compile(r"\s*[-+]?\d*\.\d+([eE][-+]?\d+)?\s*")


@dataclasses.dataclass(frozen=True)
class Ordered:
    """Numbers, booleans, dates or durations."""

    kind: Kind = "number"
    # Where doubles would merge distinct values, a value is encoded as its rank among these exact ones.
    steps: tuple[tuple[float, float], ...] = ()

    def encode(self, column: Column, name: str) -> Array:
        if column.kind == "text":
            column = column.parsed(self.kind) or column
        both_numeric = {self.kind, column.kind} == {"number", "boolean"}
        if column.kind != self.kind and not both_numeric and not column.is_empty():
            example = f" such as {column.texts[0]!r}" if column.texts else ""
            raise TypeError(
                f"Column {name} held {self.kind}s in training, but has {column.kind} values{example}."
            )
        if not self.steps:
            return column.values
        ranks = np.searchsorted(np.array(self.steps).view(np.complex128)[:, 0], column.exact())
        return np.where(np.isnan(column.values), np.nan, ranks).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Categories:
    """Each level is encoded as its position. Any other value is missing."""

    levels: tuple[str, ...]
    source: Kind  # what the column held in training
    kind = "category"

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        return {level: position for position, level in enumerate(self.levels)}

    def encode(self, column: Column, name: str) -> Array:
        if self.source == "text" and column.kind != "text" and not column.is_empty():
            self._refuse_unless_numbers_match(column, name)
        texts, codes = self.as_in_training(column).levels()
        positions = [self.positions.get(text, np.nan) for text in texts]
        return np.array([*positions, np.nan], np.float32)[codes]

    def as_in_training(self, column: Column) -> Column:
        """Text as the numbers or dates that the column held in training, if it spells those."""
        if self.source != "text" and column.kind == "text":
            return column.parsed(self.source) or column
        return column

    def _refuse_unless_numbers_match(self, column: Column, name: str) -> None:
        """A code such as 007, read as a number, would silently count as an unseen category."""
        numeric = [level for level in self.levels if level.lstrip("+-").replace(".", "", 1).isdecimal()]
        respelt = [level for level in numeric if level != _as_number_text(level)]
        if respelt or (self.levels and not numeric):
            raise TypeError(
                f"Column {name} held text such as {(respelt or self.levels)[0]!r} in training, "
                f"but has {column.kind} values. Pass it as text."
            )


@dataclasses.dataclass(frozen=True)
class Coded(Categories):
    """An imported model's categories, which its maker knew by codes. The last level is for any other code."""

    codes: tuple[int, ...] = ()  # of the levels before the last, rising
    is_named: bool = False  # or else the levels only spell the codes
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
        known, codes = np.array([*self.codes, np.inf]), np.trunc(values)
        places = np.minimum(known.searchsorted(codes), len(self.codes))
        positions = np.where(known[places] == codes, places, len(self.codes))
        return np.where(np.isnan(values), np.nan, positions).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Empty:
    """A column with no values in training. It may hold anything later."""

    kind = "empty"

    def encode(self, column: Column, name: str) -> Array:
        return np.full(len(column.values), np.nan, np.float32)


Encoding = Ordered | Categories | Empty
NUMBER = Ordered()


def _as_number_text(text: str) -> str:
    return str(int(text)) if text.removeprefix("-").isdecimal() else number_text(float(text.lstrip("+-")))


def _as_ordered(column: Column, name: str, repeats: Array | None) -> Column | None:
    """Text that is really dates or measurements, whose order would be lost among categories.

    Text that spells whole numbers, or only a few fractions, is more often codes.
    """
    texts, codes = column.levels()
    counts = rows_per_level(texts, codes, repeats)
    used = [texts[code] for code in np.flatnonzero(counts)]
    if any(map(_ISO_DATE.match, used[:_GLANCE])) and (dates := column.parsed("date")):
        return dates
    if len(used) <= max(_FEW_LEVELS, int(counts.sum()) // 20):
        return None
    glance = used[:: max(1, len(used) // _GLANCE)]
    for kind, pattern in (("numbers", _FRACTION), ("dates", _ISO_DATE)):
        if sum(bool(pattern.fullmatch(text)) for text in glance) > 0.4 * len(glance):
            if numbers := column.parsed("number"):
                return numbers
            strays = [text for text in used if not (pattern.fullmatch(text) or text.isdecimal())]
            if len(strays) < 0.05 * len(used):
                stray = max(strays or used, key=len)  # the longest is unlikely to be a spelling of a gap
                raise TypeError(MIXED.format(name, kind, stray))
    return None


def learn_encoding(
    column: Column, as_category: bool, name: str, repeats: Array | None = None, is_id: bool = False
) -> Encoding:
    """With `repeats`, each value stands for so many rows."""
    if column.is_empty():
        return Empty()
    as_category = as_category or column.categorical
    if column.kind == "text" and not as_category:
        column = _as_ordered(column, name, repeats) or column
    if column.kind == "text" or as_category:
        texts, codes = column.levels()
        counts = rows_per_level(texts, codes, repeats)
        # A level seen once can only be memorised. As missing, it teaches what to do with unseen levels.
        kept = np.flatnonzero(counts > (0 if is_id else 1))
        return Categories(tuple(sorted(texts[code] for code in kept)), column.kind)
    if column.remainders is not None:
        present = ~np.isnan(column.values)
        steps, codes = np.unique(column.exact()[present], return_inverse=True)
        if (steps.real[1:] == steps.real[:-1]).any():
            if len(steps) > _MOST_STEPS:
                stops = np.cumsum(np.bincount(codes, None if repeats is None else repeats[present]))
                ranks = np.linspace(0, stops[-1] - 1, _MOST_STEPS).astype(np.intp)
                steps = np.unique(steps[stops.searchsorted(ranks, "right")])
            return Ordered(column.kind, tuple((step.real, step.imag) for step in steps.tolist()))
    return Ordered(column.kind)


def encoding_to_json(encoding: Encoding) -> dict[str, Any]:
    return {"kind": encoding.kind, **dataclasses.asdict(encoding)}


def encoding_from_json(fields: dict[str, Any]) -> Encoding:
    if fields["kind"] == Categories.kind:
        return Categories(tuple(fields["levels"]), fields["source"])
    if fields["kind"] == Coded.kind:
        if len(fields["codes"]) + 1 != len(fields["levels"]):
            raise ValueError("a column's codes do not match its levels")
        codes = tuple(map(int, fields["codes"]))
        return Coded(tuple(fields["levels"]), fields["source"], codes, bool(fields["is_named"]))
    if fields["kind"] == Empty.kind:
        return Empty()
    return Ordered(fields["kind"], tuple((float(value), float(rest)) for value, rest in fields["steps"]))
