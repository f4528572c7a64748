"""Choosing what to derive from the caller's columns."""

import itertools
from typing import NamedTuple

import numpy as np

from stagewise.auto.leans import Leans
from stagewise.auto.statistics import Cuts, Grouping, assess, choose_combinations
from stagewise.boosting.problem import Task
from stagewise.model.derived import CALENDAR_PARTS, OPERATIONS, Arithmetic, Calendar, Derived
from stagewise.runtime.jit import Array

_FEW_LEVELS, _MOST_CATEGORIES = 4, 64  # a category with so few levels needs no statistics
_PAIRED_NUMBERS, _MOST_ARITHMETIC, _MOST_PROJECTED = 6, 10, 256
_COMBINED_COLUMNS, _MOST_KEY_VALUES, _COARSE_BINS = 9, 40, 20
_MOST_COMBINATIONS, _ROWS_PER_COMBINATION, _FEWEST_COMBINATIONS = 64, 300, 12
_NUMBERS_AS_CODES, _ROWS_PER_CODE, _STANDARD_ERRORS = 12, 8, 2.0


class Choice(NamedTuple):
    fixed: list[Derived]  # these need no fitting
    keyed: list[Cuts]  # the columns, or combinations, to take statistics by
    projected: list[int] | None  # the numbers for a linear model, if there may be one


def choose(
    task: Task,
    table: Array,
    ranked: list[int],
    leans: Leans,
    residuals: Leans,
    folds: Array | None,
    may_combine: bool,
) -> Choice:
    """From a sample of the rows, and the columns that vary, most useful first.

    A monotone column is left out, since nothing derived from it could be held monotone.
    """
    encodings, counts = task.schema.encodings, task.schema.level_counts()
    ranked = [column for column in ranked if column not in task.constraints.signs]
    categories = [column for column in ranked if counts[column] >= 0]
    numbers = [
        column for column in ranked if counts[column] < 0 and not getattr(encodings.get(column), "steps", ())
    ]
    dates = [column for column in numbers if getattr(encodings.get(column), "kind", None) == "date"]
    fixed: list[Derived] = [Calendar([column], part) for column in dates for part in CALENDAR_PARTS]
    cuts: Cuts = {column: int(counts[column]) for column in categories}
    keyed = [{column: cuts[column]} for column in categories if counts[column] > _FEW_LEVELS]
    keyed = keyed[:_MOST_CATEGORIES]
    keyed += _choose_codes(table, numbers[: _NUMBERS_AS_CODES // len(leans.pulls)], residuals, folds)
    if not may_combine:
        return Choice(fixed, keyed, None)

    fixed += _choose_arithmetic(table, numbers[:_PAIRED_NUMBERS], residuals)
    wanted = min(_MOST_COMBINATIONS, len(table) // _ROWS_PER_COMBINATION) // len(leans.pulls)
    if wanted >= _FEWEST_COMBINATIONS:
        coarse = set()
        for column in numbers[:_COMBINED_COLUMNS]:
            values = np.sort(table[np.isfinite(table[:, column]), column]).astype(float)
            if len(edges := np.unique(values)) > _MOST_KEY_VALUES:
                edges = np.unique(values[np.arange(1, _COARSE_BINS + 1) * len(values) // _COARSE_BINS - 1])
                coarse.add(column)
            cuts[column] = edges[:-1].tolist()
        combined = [column for column in ranked if column in cuts][:_COMBINED_COLUMNS]
        keyed += choose_combinations(table, combined, cuts, coarse, leans, folds, wanted)
    return Choice(fixed, keyed, sorted(numbers[:_MOST_PROJECTED]))


def _choose_codes(table: Array, columns: list[int], residuals: Leans, folds: Array | None) -> list[Cuts]:
    """The numbers whose exact values recur and tell something, as those of prices and limits do."""
    chosen = []
    for column in columns:
        values = np.unique(table[np.isfinite(table[:, column]), column]).astype(float)
        if _MOST_KEY_VALUES < len(values) < len(table) / _ROWS_PER_CODE:
            cuts = {column: values[:-1].tolist()}
            if assess(Grouping.of(table, cuts).groups, residuals, folds)[1] > _STANDARD_ERRORS:
                chosen.append(cuts)
    return chosen


def _choose_arithmetic(table: Array, columns: list[int], residuals: Leans) -> list[Derived]:
    """The sums, differences, products and ratios along which the residuals still lean most."""
    finite = {column: table[np.isfinite(table[:, column]), column] for column in columns}
    medians = {
        column: float(np.sort(own)[len(own) // 2]) if len(own) else 0.0 for column, own in finite.items()
    }
    trying = [
        Arithmetic(list(pair), operation, [medians[column] for column in pair])
        for pair in itertools.combinations(columns, 2)
        for operation in OPERATIONS
    ]
    worth = []
    with np.errstate(all="ignore"):
        for each in trying:
            values = each.values(table)[0]
            groups = np.searchsorted(
                np.sort(values[:: -(-len(values) // 2048)])[:: max(1, min(len(values), 2048) // 24)], values
            )
            sums = [[np.bincount(groups, own) for own in part] for part in residuals]
            worth.append(float((np.square(sums[0]) / np.add(sums[1], 1)).sum()))
    return [trying[index] for index in np.argsort(np.negative(worth), kind="stable")[:_MOST_ARITHMETIC]]
