"""The parts of a date that recur, in UTC and counted from 0."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from stagewise.features.base import FeatureTransform, FitContext, Proposal, Tier, compiled, rank_among
from stagewise.runtime.jit import Array, inline, span

PARTS = ("time of day", "day of week", "day of month", "day of year")
_TIME_OF_DAY, _DAY_OF_WEEK = range(2)
_PERIODS_IN_400_YEARS = {"day of month": ("M", 4800), "day of year": ("Y", 400)}
DAYS_IN_400_YEARS = 146_097  # after which the calendar repeats
DAY = 86_400
FARTHEST_DAY = 10**9


@inline
def calendar_part(parameters: Array, columns: Array, table: Array, out: Array, start: int, stop: int) -> None:
    part = int(parameters[0])
    firsts = parameters[2 : 2 + int(parameters[1])]
    for row in span(start, stop):
        seconds = table[columns[0], row]  # since 1970
        days, time = divmod(seconds, float(DAY))
        if not np.isfinite(seconds):
            out[0, row] = np.nan
        elif part == _TIME_OF_DAY:
            out[0, row] = time
        elif part == _DAY_OF_WEEK:
            out[0, row] = (days + 3) % 7  # from Monday
        else:
            day = int(min(max(days, -FARTHEST_DAY), FARTHEST_DAY)) % DAYS_IN_400_YEARS
            out[0, row] = day - firsts[rank_among(firsts, day + 0.5) - 1]


@dataclasses.dataclass(frozen=True)
class Calendar(FeatureTransform):
    part: str

    kind = "calendar"
    order = 0
    evaluator = compiled(calendar_part)

    @classmethod
    def propose(cls, context: FitContext, earlier: Sequence[Proposal]) -> list[Proposal]:
        return [
            cls([column], part).as_proposal(Tier.BASIC) for column in context.date_columns for part in PARTS
        ]

    def describe(self, names: Sequence[str]) -> str:
        return f"{self.part} of {names[0]}"

    def parameters(self) -> Array:
        firsts = self.first_days()
        return np.concatenate([[PARTS.index(self.part), len(firsts)], firsts])

    def first_days(self) -> Array:
        """Of the months, or the years, in the 400 years from 1970."""
        unit, count = _PERIODS_IN_400_YEARS.get(self.part, ("D", 0))
        return np.arange(count).astype(f"M8[{unit}]").astype("M8[D]").astype(float)
