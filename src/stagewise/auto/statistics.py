"""Target statistics: for each level of a category, or combination of levels, how the target leans there.

The lean is a shrunk Newton step from the constant model, which suits any loss, weights and offset. A
training row never sees its own target: its statistics come from the other inner folds.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.auto.leans import Leans
from stagewise.model.derived import Lookup, combination_keys, key_count
from stagewise.runtime.jit import Array

_PRIORS = (1.0, 4.0, 16.0, 64.0, 256.0)  # in rows
_MOST_KEY_COLUMNS = 3
Cuts = dict[int, Any]  # by column, as a `Lookup` has them


class Grouping(NamedTuple):
    """The rows, grouped by their values in some columns."""

    cuts: Cuts
    keys: Array
    groups: Array  # [row]: a place in `keys`
    prior: float = _PRIORS[0]

    @classmethod
    def of(cls, table: Array, cuts: Cuts) -> "Grouping":
        keys = combination_keys(table, list(cuts), list(cuts.values()))
        return cls(cuts, *np.unique(keys, return_inverse=True))


def left_out_sums(groups: Array, values: Array, folds: Array | None) -> Array:
    """For each row, the sum over its group, without the row itself or, given folds, without its fold."""
    if folds is None:
        return np.bincount(groups, values)[groups] - values
    cells = groups * (int(folds.max()) + 1) + folds
    return np.bincount(groups, values)[groups] - np.bincount(cells, values)[cells]


def left_out_steps(groups: Array, leans: Leans, folds: Array | None, prior: float) -> Array:
    """Each row's step, from the other rows of its group."""
    return np.array(
        [
            left_out_sums(groups, pulls, folds) / (left_out_sums(groups, masses, folds) + prior)
            for pulls, masses in zip(*leans, strict=True)
        ]
    )


def assess(groups: Array, leans: Leans, folds: Array | None) -> tuple[float, float]:
    """The best prior, and what its steps gain on rows left out, in standard errors."""
    sums = [[left_out_sums(groups, each, folds) for each in part] for part in leans]
    best = (0.0, _PRIORS[-1], 0.0)
    for prior in _PRIORS:
        steps = np.divide(sums[0], np.add(sums[1], prior))
        gains = (steps * (2 * leans.pulls - steps * leans.masses)).sum(axis=0)
        best = max(best, (gains.sum(), prior, gains.sum() / np.sqrt(np.square(gains).sum() + 1e-300)))
    return best[1:]


def choose_combinations(
    table: Array,
    columns: Sequence[int],
    cuts: Cuts,
    coarse: set[int],
    leans: Leans,
    folds: Array | None,
    most: int,
) -> list[Cuts]:
    """The pairs and triples that explain most of what the columns, each alone, leave.

    One `coarse` number may join a category; trees combine numbers well enough by themselves.
    """

    def cuts_of(combination: tuple[int, ...]) -> Cuts:
        return {column: cuts[column] for column in combination}

    for column in columns:
        groups = Grouping.of(table, cuts_of((column,))).groups
        steps = left_out_steps(groups, leans, folds, assess(groups, leans, folds)[0])
        leans = leans._replace(pulls=leans.pulls - leans.masses * steps)
    worth: dict[tuple[int, ...], float] = {}
    trying: set[tuple[int, ...]] = set(itertools.combinations(sorted(columns), 2))
    for _ in range(_MOST_KEY_COLUMNS - 1):
        trying = {
            each for each in trying if sum(column in coarse for column in each) <= _has_category(each, cuts)
        }
        worth |= {
            each: assess(Grouping.of(table, cuts_of(each)).groups, leans, folds)[1] for each in sorted(trying)
        }
        best = sorted(worth, key=lambda each: -worth[each])[:most]
        trying = {tuple(sorted({*each, column})) for each in best[:3] for column in columns} - worth.keys()
        trying = {
            each for each in trying if np.prod([float(key_count(cuts[column])) for column in each]) < 2**62
        }
    return [cuts_of(each) for each in best]


def _has_category(columns: tuple[int, ...], cuts: Cuts) -> bool:
    return any(isinstance(cuts[column], int) for column in columns)


def cross_fit(
    grouping: Grouping, leans: Leans, train: Array, folds: Array, leaves_out_folds: bool
) -> tuple[Lookup, Array]:
    """The lookup from the training rows, and their own [statistic, row] from the other folds' rows.

    The last statistic is the number of rows.
    """
    groups, size = grouping.groups[train], len(grouping.keys)
    tables = []
    for pulls, masses in zip(*leans.take(train), strict=True):
        tables.append(np.bincount(groups, pulls, size) / (np.bincount(groups, masses, size) + grouping.prior))
    rows = np.bincount(groups, minlength=size)
    statistics = np.array([*tables, rows], np.float32)[:, rows > 0]
    lookup = Lookup(
        list(grouping.cuts),
        list(grouping.cuts.values()),
        grouping.keys[rows > 0].tolist(),
        statistics.tolist(),
    )
    steps = left_out_steps(groups, leans.take(train), folds, grouping.prior)
    counts = left_out_sums(groups, np.ones(len(groups)), folds if leaves_out_folds else None)
    return lookup, np.array([*steps, counts])
