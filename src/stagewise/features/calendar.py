"""The parts of a date that recur, in its own time zone and counted from 0."""

import bisect
import dataclasses
import datetime
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from stagewise.data.dates import time_zone
from stagewise.features.base import FeatureTransform, FitContext, Proposal, Tier, compiled, rank_among
from stagewise.runtime.jit import Array, inline, span

PARTS = ("time of day", "day of week", "day of month", "day of year")
_TIME_OF_DAY, _DAY_OF_WEEK = range(2)
_PERIODS_IN_400_YEARS = {"day of month": ("M", 4800), "day of year": ("Y", 400)}
DAYS_IN_400_YEARS = 146_097  # after which the calendar repeats
DAY = 86_400
FARTHEST_DAY = 10**9
_WEEKS_WITH_OFFSETS = range(0, 130 * 365 * DAY, 7 * DAY)  # from 1970; before and after, the nearest holds


@inline
def calendar_part(parameters: Array, columns: Array, table: Array, out: Array, start: int, stop: int) -> None:
    part = int(parameters[0])
    firsts = parameters[3 : 3 + int(parameters[1])]
    changes = parameters[3 + len(firsts) : 3 + len(firsts) + int(parameters[2])]
    offsets = parameters[3 + len(firsts) + len(changes) :]
    for row in span(start, stop):
        seconds = table[columns[0], row]  # since 1970
        days, time = divmod(seconds + offsets[rank_among(changes, np.floor(seconds) + 0.5)], float(DAY))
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
    # The zone is kept as its offsets from UTC, so that a model does not change with the system's database.
    changes: Sequence[float] = ()  # rising: the seconds at which a new offset begins
    offsets: Sequence[float] = (0.0,)  # before the first change, and after each

    kind = "calendar"
    order = 0
    evaluator = compiled(calendar_part)

    @classmethod
    def propose(cls, context: FitContext, earlier: Sequence[Proposal]) -> list[Proposal]:
        return [
            cls([column], part, *_offsets_of(zone)).as_proposal(Tier.BASIC)
            for column, zone in context.date_columns.items()
            for part in PARTS
        ]

    def describe(self, names: Sequence[str]) -> str:
        return f"{self.part} of {names[0]}"

    def parameters(self) -> Array:
        firsts = self.first_days()
        sizes = [PARTS.index(self.part), len(firsts), len(self.changes)]
        return np.concatenate([sizes, firsts, self.changes, self.offsets], dtype=float)

    def is_well_formed(self) -> bool:
        return len(self.columns) == 1 and len(self.offsets) == len(self.changes) + 1

    def first_days(self) -> Array:
        """Of the months, or the years, in the 400 years from 1970."""
        unit, count = _PERIODS_IN_400_YEARS.get(self.part, ("D", 0))
        return np.arange(count).astype(f"M8[{unit}]").astype("M8[D]").astype(float)


@functools.cache
def _offsets_of(zone_name: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """When the zone's offset changes, and its offsets. Python gives only the offset at a time."""
    zone = time_zone(zone_name or "+00:00")

    def offset_at(second: int) -> float:
        offset = datetime.datetime.fromtimestamp(second, zone).utcoffset()
        return offset.total_seconds() if offset else 0.0

    is_fixed = zone.utcoffset(None) is not None
    weeks = () if is_fixed else _WEEKS_WITH_OFFSETS
    changes = []
    offsets = [offset_at(0)]
    for start, stop in itertools.pairwise(weeks):
        if offset_at(stop) != offsets[-1]:
            week = range(start, stop)
            unchanged_seconds = bisect.bisect(week, False, key=lambda time: offset_at(time) != offsets[-1])
            changes.append(start + unchanged_seconds)
            offsets.append(offset_at(stop))
    return tuple(changes), tuple(offsets)
