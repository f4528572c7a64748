"""Numbers inside strings, such as "23.4 kmpl" or "190Nm at 2000 rpm". Each unit gives a feature."""

import collections
import dataclasses
import math
import re
from collections.abc import Sequence

import numpy as np

from stagewise.data.numerals import read_numeral
from stagewise.data.texts import normalized
from stagewise.features.base import Proposal, TextContext, TextTransform, Tier
from stagewise.features.target_encoding import left_out_steps, row_gains, z_score
from stagewise.runtime.jit import Array

ANY_UNIT = ""  # the first number in the cell, whatever its unit
_QUANTITY = re.compile(
    r"""
    (?: (?P<currency> [$€£¥₹] | \b(?:usd|eur|gbp|inr|rs|chf|cad|aud|jpy|cny) ) \.?[ ]? | (?<![a-z0-9.,]) )
    (?P<sign> (?<!\S)[-\u2212] )?
    (?P<number> [0-9]{1,3}(?:[ ][0-9]{3})+(?![0-9]) | \.?[0-9]+(?:[.,][0-9]+)* )
    (?: [ ]? (?P<unit>
        [a-z\u00e0-\u052f]+[23]?(?![a-z0-9])  # a word, or one such as m2
        | [%°$€£¥₹\u3040-\u9fff]              # a sign, or one character of Chinese or Japanese
    ) )?
    """,
    re.VERBOSE,
)
_HASH = re.compile("[0-9][a-f]+[0-9]+[a-f]|[a-f][0-9]+[a-f]+[0-9]")
_DIGIT = re.compile("[0-9]")
# Units that measure the same thing share a feature. Each has its size in the first of its line.
_SIZES = (
    {
        "g": 1,
        "mg": 1e-3,
        "gr": 1,
        "gram": 1,
        "kg": 1e3,
        "kilo": 1e3,
        "kilogram": 1e3,
        "pound": 453.592,
        "ounce": 28.3495,
        "oz": 28.3495,
        "lb": 453.592,
    },
    {"ml": 1, "cl": 10, "dl": 100, "l": 1e3, "litre": 1e3, "liter": 1e3, "cc": 1},
    {
        "m": 1,
        "mm": 1e-3,
        "cm": 1e-2,
        "metre": 1,
        "meter": 1,
        "kilometre": 1e3,
        "kilometer": 1e3,
        "km": 1e3,
        "ft": 0.3048,
        "inch": 0.0254,
        "mi": 1609.34,
        "mile": 1609.34,
    },
    {"mb": 1, "kb": 1e-3, "gb": 1e3, "tb": 1e6},
    {"hour": 1, "h": 1, "hr": 1, "min": 1 / 60, "minute": 1 / 60, "sec": 1 / 3600, "second": 1 / 3600},
    {"day": 1, "week": 7, "month": 30.4375, "year": 365.25, "yr": 365.25},
    {"w": 1, "kw": 1e3, "hp": 745.7, "bhp": 745.7},
    {"hz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9},
)
_CONVERSIONS = {
    spelling: (next(iter(sizes)), size)
    for sizes in _SIZES
    for unit, size in sizes.items()
    for spelling in ([unit, f"{unit}s"] if len(unit) > 1 else [unit])
}
_MULTIPLES = {
    "k": 1e3,
    "thousand": 1e3,
    "m": 1e6,
    "million": 1e6,
    "bn": 1e9,
    "billion": 1e9,
    "lakh": 1e5,
    "crore": 1e7,
}
_MAX_UNITS = 4
_MIN_SHARE = 0.1  # of the rows that have the unit
_SAMPLE_ROWS = 2000
_MIN_SERIAL_DENSITY = 0.5  # the share of the whole numbers in their range that serial numbers take
_BINS = 8
_LARGEST = float(np.finfo(np.float32).max)
_MIN_Z_SCORE = 2.5


@dataclasses.dataclass(frozen=True)
class Quantities(TextTransform):
    units: Sequence[str]  # each output is the cell's first number in that unit

    kind = "quantities"

    @classmethod
    def propose_for(cls, context: TextContext, column: int) -> list[Proposal]:
        """The commonest units, if their numbers tell something of the target."""
        texts = context.texts[column]
        sample = texts.codes[:: math.ceil(len(texts.codes) / _SAMPLE_ROWS)].tolist()
        cells = [normalized(texts.cells[code]) for code in sample if texts.cells[code]]
        counts = collections.Counter(unit for cell in cells for unit in quantities_in(cell))
        if (
            texts.differ_only_in_digits()
            and not context.is_declared
            and _are_serial_numbers(cells, len(texts.cells))
        ):
            return []
        units = [unit for unit, count in counts.most_common(_MAX_UNITS) if count >= _MIN_SHARE * len(cells)]
        if not units:
            return []
        values = cls([column], units).read_rows(texts)
        kept: list[int] = []
        for output in sorted(range(len(units)), key=lambda output: units[output] == ANY_UNIT):
            is_new = not any(np.array_equal(values[output], values[other], equal_nan=True) for other in kept)
            if is_new and (context.is_declared or _predicts_target(context, values[output])):
                kept.append(output)
        if not kept:
            return []
        quantities = cls([column], [units[output] for output in kept])
        return [
            Proposal(len(kept), lambda _, rows: (quantities, values[kept][:, rows]), Tier.TEXT, len(kept))
        ]

    def describe(self, names: Sequence[str]) -> str:
        units = ", ".join(filter(None, self.units))
        description = f"numbers in {names[0]}"
        return f"{description} ({units})" if units else description

    @property
    def n_outputs(self) -> int:
        return len(self.units)

    def is_well_formed(self) -> bool:
        return len(self.columns) == 1 and set(map(type, self.units)) == {str}

    def read(self, cells: Sequence[str]) -> Array:
        rows = [[found.get(unit, np.nan) for unit in self.units] for found in map(quantities_in, cells)]
        return np.array(rows, float).clip(-_LARGEST, _LARGEST).reshape(len(cells), len(self.units)).T


def quantities_in(text: str) -> dict[str, float]:
    """By unit, the first number in a normalized text. 1,234 is over a thousand, and 1,23 a little over 1."""
    found: dict[str, float] = {}
    if not _DIGIT.search(text):  # most prose has no digit, and that is far quicker to see
        return found
    for currency, sign, digits, unit in _QUANTITY.findall(text):
        numeral = read_numeral(digits, ".") or read_numeral(digits, ",")
        if numeral is None:
            continue
        number = -float(numeral.plain) if sign else float(numeral.plain)
        multiple = _MULTIPLES.get(unit, 1)
        found.setdefault(ANY_UNIT, number * multiple)
        unit, size = (currency, multiple) if currency else _CONVERSIONS.get(unit, (unit, 1))
        found.setdefault(unit, number * size)
    return found


def _are_serial_numbers(cells: Sequence[str], n_distinct: int) -> bool:
    """From a sample of cells that differ only in their digits, as "23.4 kmpl" and "order 1234" may."""
    matches = list(filter(None, map(_QUANTITY.search, cells)))
    if 2 * len(matches) < len(cells) or 2 * sum(bool(_HASH.search(cell)) for cell in cells) > len(cells):
        return True
    has_unit = (
        match["currency"] or match["unit"] in _CONVERSIONS or (match["unit"] and match.start() == 0)
        for match in matches
    )
    if 2 * sum(map(bool, has_unit)) > len(matches) or not all(match["number"].isdigit() for match in matches):
        return False
    numbers = {float(match["number"]) for match in matches}
    has_one_length = len({len(match["number"]) for match in matches}) == 1
    return has_one_length or n_distinct > _MIN_SERIAL_DENSITY * (max(numbers) - min(numbers))


def _predicts_target(context: TextContext, values: Array) -> bool:
    """By a target encoding of its bins, among the rows that have a number."""
    rows = context.training_rows[~np.isnan(values[context.training_rows])]
    if not len(rows):
        return False
    bins = np.sort(values[rows]).searchsorted(values[rows]) * _BINS // len(rows)
    gradients = context.gradients.take(rows)
    folds = context.folds[rows]
    binned, unbinned = (
        row_gains(left_out_steps(groups, gradients, folds), gradients) for groups in (bins, 0 * bins)
    )
    return z_score(binned - unbinned) > _MIN_Z_SCORE
