"""Handing a derived column's credit back to the columns that it was worked out from.

Each source first gets its own *pull*: how far its value, in place of a typical one, moves the model
along the derived column. So in `a + b`, a high `a` is credited and a low `b` debited. What the pulls
leave of the credit is divided equally or, for a linear model, by the size of the slopes.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np

from stagewise.explain.paths import BLOCK, Paths, in_blocks
from stagewise.explain.treeshap import credits_of, lone_rules
from stagewise.model.derived import (
    OPERATIONS,
    Arithmetic,
    Derived,
    Lookup,
    Projection,
    centred,
    combination_keys,
    key_count,
)
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team

_POINTS = 2 * BLOCK - 2  # with infinity and a gap, two blocks of rows
Response = Callable[[Array], Array]  # from a column's values to [output, value]


@dataclasses.dataclass(frozen=True)
class Sharing:
    derived: Sequence[Derived]
    responses: dict[int, Response]  # for each derived column that has a split

    @classmethod
    def of(cls, derived: Sequence[Derived], paths: Paths, outputs: int, team: Team) -> Self:
        """`paths` has a place for every column."""
        width, splits = len(paths.columns) - sum(each.width for each in derived), paths.steps["left"] > 0
        columns, thresholds = paths.steps["column"][splits], paths.steps["threshold"][splits]
        used, grid = np.unique(columns[columns >= width]), np.zeros((_POINTS + 2, len(paths.columns)))
        for column in used:
            edges = np.quantile(thresholds[columns == column], np.linspace(0, 1, _POINTS), method="nearest")
            grid[:, column] = *edges, np.inf, np.nan
        alone = credits_of(paths, lone_rules(paths), in_blocks(grid), outputs, team)
        return cls(derived, {column: _steps(grid[:-1, column], alone[column]) for column in used.tolist()})

    def hand_back(self, credits: Array, table: Array) -> None:
        """Move [column, output, row] credits to the caller's columns. `table` has the derived ones too."""
        stop = len(credits)
        for each in reversed(self.derived):  # one may read those before it
            stop -= each.width
            for part in range(each.width):
                rest, response = credits[stop + part], self.responses.get(stop + part)
                if response is not None and len(each.columns) > 1:
                    with np.errstate(all="ignore"):
                        pulls = _pulls(each, part, table, response)
                        for column, pull in zip(each.columns, pulls, strict=False):
                            credits[column] += pull
                            rest -= pull
                is_linear = isinstance(each, Projection)
                sizes = np.abs(each.slopes)[:, part] + 1e-300 if is_linear else np.ones(len(each.columns))  # type: ignore[union-attr]
                for column, share in zip(each.columns, sizes / sizes.sum(), strict=True):
                    credits[column] += share * rest


def _steps(edges: Array, heights: Array) -> Response:
    """The last edge is infinity, and a gap sorts after it."""
    return lambda values: heights.take(edges.searchsorted(values), axis=1)


def _pulls(each: Derived, part: int, table: Array, response: Response) -> Iterable[Array]:
    """For each source, [output, row]: the mean of its moves when it comes first and when it comes last."""
    if isinstance(each, Arithmetic) and each.centres:
        combine, (usual_a, usual_b) = OPERATIONS[each.operation], np.array(each.centres)
        a, b = (table[:, column].astype(float) for column in each.columns)
        lead = (response(combine(a, usual_b)) - response(combine(usual_a, b))) / 2
        return lead, -lead  # the other halves of the moves are equal, as the rest is
    if isinstance(each, Projection):
        inputs = zip(each.columns, each.bounds, each.slopes, strict=True)
        terms = [slopes[part] * centred(table[:, column], bounds) for column, bounds, slopes in inputs]
        whole = sum(terms, np.zeros(len(table)))
        span = response(whole) - response(np.zeros(1))
        return ((span + (response(term) - response(whole - term))) / 2 for term in terms)
    if isinstance(each, Lookup):
        return (_level_pull(each, part, place, table, response) for place in range(len(each.columns)))
    return ()


def _level_pull(lookup: Lookup, part: int, place: int, table: Array, response: Response) -> Array:
    """No combination is typical, so this compares those that share the row's level with them all."""
    counts, own = [key_count(cuts) for cuts in lookup.cuts], slice(place, place + 1)
    levels = np.array(lookup.keys, np.int64) // math.prod(counts[place + 1 :]) % counts[place]
    heights, rows = response(np.array(lookup.statistics[part])), np.array(lookup.statistics[-1])
    moves = (heights - np.average(heights, axis=1, weights=rows)[:, None]) * rows
    sums = [np.bincount(levels, each, counts[place]) for each in moves]
    means = sums / np.maximum(np.bincount(levels, rows, counts[place]), 1)
    return means[:, combination_keys(table, lookup.columns[own], lookup.cuts[own])]
