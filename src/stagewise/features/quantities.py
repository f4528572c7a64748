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
from stagewise.features.target_encoding import left_out_steps, row_gains, standard_errors
from stagewise.runtime.jit import Array

ANY_UNIT = ""  # the first number in the cell, as it is written
_CURRENCIES = set("$€£¥₹")
_QUANTITY = re.compile(
    r"(?P<currency>[$€£¥₹] ?)?(?<![a-z0-9.,])(?P<number>(?:(?<!\S)-)?[0-9]+(?:[.,][0-9]+)*)"
    r"(?: ?(?P<unit>[a-z\u00e0-\u052f]+[23]?(?![a-z0-9])|[%°$€£¥₹\u3040-\u9fff]))?"
)
# Units that measure the same thing share a feature. Each has its size in the first of its line.
_SIZES = (
    {"g": 1, "mg": 1e-3, "gr": 1, "gram": 1, "kg": 1e3, "oz": 28.3495, "lb": 453.592},
    {"ml": 1, "cl": 10, "dl": 100, "l": 1e3, "litre": 1e3, "liter": 1e3, "cc": 1},
    {"m": 1, "mm": 1e-3, "cm": 1e-2, "km": 1e3, "ft": 0.3048, "inch": 0.0254, "mi": 1609.34, "mile": 1609.34},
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
_MULTIPLES = {"k": 1e3, "m": 1e6, "million": 1e6, "bn": 1e9, "billion": 1e9, "lakh": 1e5, "crore": 1e7}
_MAX_UNITS = 4
_MIN_SHARE = 0.1  # of the rows that have the unit
_SAMPLE_ROWS = 2000
_BINS = 8
_LARGEST = float(np.finfo(np.float32).max)
_MIN_STANDARD_ERRORS = 2.5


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
        if texts.are_ids() and not context.is_declared:
            # "12 kmpl" and "Weight: 12 kg" are amounts, but "order 12 of 2024" and "C12" are not.
            are_amounts = 2 * sum(bool(_QUANTITY.match(cell)) for cell in cells) > len(cells)
            for unit in list(counts):
                if unit == ANY_UNIT or not (are_amounts or unit in _CONVERSIONS or unit in _CURRENCIES):
                    del counts[unit]
        units = [unit for unit, count in counts.most_common(_MAX_UNITS) if count >= _MIN_SHARE * len(cells)]
        if not units:
            return []
        values = cls([column], units).read(list(map(normalized, texts.cells)))[:, texts.codes]
        kept: list[int] = []
        for output in sorted(range(len(units)), key=lambda output: units[output] == ANY_UNIT):
            is_new = not any(np.array_equal(values[output], values[other], equal_nan=True) for other in kept)
            if is_new and (context.is_declared or _is_telling(context, values[output])):
                kept.append(output)
        if not kept:
            return []
        quantities = cls([column], [units[output] for output in kept])
        return [
            Proposal(len(kept), lambda _, rows: (quantities, values[kept][:, rows]), Tier.TEXT, len(kept))
        ]

    def describe(self, names: Sequence[str]) -> str:
        units = ", ".join(filter(None, self.units))
        return f"numbers in {names[0]}" + f" ({units})" * bool(units)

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
    for currency, digits, unit in _QUANTITY.findall(text):
        numeral = read_numeral(digits, ".") or read_numeral(digits, ",")
        if numeral is None:
            continue
        number = float(numeral.plain)
        found.setdefault(ANY_UNIT, number)
        unit, size = (currency[0], _MULTIPLES.get(unit, 1)) if currency else _CONVERSIONS.get(unit, (unit, 1))
        found.setdefault(unit, number * size)
    return found


def _is_telling(context: TextContext, values: Array) -> bool:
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
    return standard_errors(binned - unbinned) > _MIN_STANDARD_ERRORS
