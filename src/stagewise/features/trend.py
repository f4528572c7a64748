"""A linear model with a trend: a curve over time, and one for each shop, product or other group.

Trees predict a constant beyond the last date that they saw. The curves go on, since `trend_fitting.py`
forecasts them.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stagewise.features.base import FeatureTransform, Response, compiled, rank_among
from stagewise.features.ridge import RidgeFeature, effects_of_terms, linear_sums
from stagewise.runtime.jit import Array, inline, span


@inline
def _add_curves(
    parameters: Array, latest: float, times: Array, groups: Array, out: Array, start: int, stop: int
) -> int:
    """Returns the number of parameters that it read."""
    n_knots = int(parameters[0])
    n_groups = int(parameters[1])
    knots = parameters[2 : 2 + n_knots]
    keys = parameters[2 + n_knots : 2 + n_knots + n_groups]
    heights = parameters[2 + n_knots + n_groups :]
    for row in span(start, stop):
        group = rank_among(keys, groups[row])
        if n_groups and not (group < n_groups and keys[group] == groups[row]):
            continue
        time = times[row] if times[row] == times[row] else latest
        knot = min(max(rank_among(knots, time), 1), n_knots - 1)
        share = min(max((time - knots[knot - 1]) / (knots[knot] - knots[knot - 1]), 0.0), 1.0)
        for output in range(len(out)):
            curve = heights[(group * len(out) + output) * n_knots :]
            out[output, row] += curve[knot - 1] + share * (curve[knot] - curve[knot - 1])
    return 2 + n_knots + n_groups + max(n_groups, 1) * len(out) * n_knots


@inline
def trend_sums(parameters: Array, columns: Array, table: Array, out: Array, start: int, stop: int) -> None:
    n_curves = int(parameters[0])
    latest = parameters[1]
    linear_sums(parameters[2:], columns[n_curves:], table, out, start, stop)
    position = 2 + (len(columns) - n_curves) * (3 + len(out))
    for column in columns[:n_curves]:
        position += _add_curves(
            parameters[position:], latest, table[columns[0]], table[column], out, start, stop
        )


class Curves(NamedTuple):
    """Broken lines over time, which are level beyond their ends."""

    knots: Sequence[float]  # rising
    groups: Sequence[float]  # the rising values of their column; none for the one curve of all the rows
    heights: Sequence[Sequence[Sequence[float]]]  # [group, output, knot]


@dataclasses.dataclass(frozen=True)
class Trend(FeatureTransform):
    """Its columns are the time, those of the groups, and then those of a `RidgeFeature`."""

    curves: Sequence[Sequence]  # of `Curves`, for the time and for each column of groups
    latest: float  # the time at which training ended, which a missing one counts as
    bounds: Sequence[Sequence[float]]
    slopes: Sequence[Sequence[float]]

    kind = "trend"
    remembers_targets = True
    evaluator = compiled(trend_sums)

    def describe(self, names: Sequence[str]) -> str:
        groups = " and ".join(names[1 : len(self.curves)])
        description = f"a linear model with a trend in {names[0]}"
        return f"{description}, for each {groups}" if groups else description

    @property
    def n_outputs(self) -> int:
        return len(Curves(*self.curves[0]).heights[0])

    def parameters(self) -> Array:
        parts = [
            np.concatenate([[len(knots), len(groups)], knots, groups, np.ravel(heights)], dtype=float)
            for knots, groups, heights in self.curves
        ]
        return np.concatenate([[len(parts), self.latest], self.linear_part().parameters(), *parts])

    def is_well_formed(self) -> bool:
        for knots, groups, heights in self.curves:
            if np.shape(heights) != (max(len(groups), 1), self.n_outputs, len(knots)) or len(knots) < 2:
                return False
        n_linear = len(self.columns) - len(self.curves)
        if n_linear <= 0:
            return n_linear == len(self.bounds) == len(self.slopes) == 0
        return self.linear_part().is_well_formed() and self.linear_part().n_outputs == self.n_outputs

    def linear_part(self) -> RidgeFeature:
        return RidgeFeature(self.columns[len(self.curves) :], self.bounds, self.slopes)

    def largest_forecast_move(self) -> float:
        """How far any row's value can move after training's last time."""
        forecasts = [
            np.array(heights)[..., np.searchsorted(knots, self.latest) - 1 :]
            for knots, _, heights in self.curves
        ]
        return sum(float(np.ptp(forecast, axis=2).max()) for forecast in forecasts)

    def column_shares(self) -> Array:
        ranges = [np.ptp(heights, axis=(0, 2)) for _, _, heights in self.curves]
        sizes = np.abs(np.vstack([*ranges, *self.slopes])) + 1e-300
        return sizes / sizes.sum(axis=0)

    def column_effects(self, output: int, X: Array, response: Response) -> Iterable[Array]:
        """A group's own curve counts for its column, and not for the time."""
        terms = []
        for column, curves in zip(self.columns, self.curves, strict=False):
            level = Curves([0, 1], [], np.zeros((1, self.n_outputs, 2)).tolist())
            alone = Trend([self.columns[0], column], [level, curves], self.latest, [], [])
            terms.append(alone.transform(X)[output])
        return effects_of_terms([*terms, *self.linear_part().terms(output, X)], response)
