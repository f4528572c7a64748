"""The nearest neighbours of a few rows, among all the rows."""

import numpy as np

from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.team import Team, spread

MAX_DIFFERENCE = 2.0  # in standard deviations; two categories, or a value and a missing one, differ by this
_MISSING = -1e6
_MAX_DEVIATIONS = 1e5
_TAIL = 0.01
_STEPS_PER_DEVIATION = 32.5  # not a power of two, or categories would share a few bytes
_MAX_STEPS = 16  # one feature that differs much must not hide a row that agrees in all the rest
_BLOCK_ROWS = 1024


def standardized(values: Array, is_categorical: Array) -> Array:
    """[feature, row], in standard deviations. Outliers do not count towards those."""
    table = np.empty(values.shape[::-1], np.float32)
    for feature, column in enumerate(values.T):
        if is_categorical[feature]:
            scores = column * MAX_DIFFERENCE
        else:
            with np.errstate(all="ignore"):
                scores = np.clip(_standard_scores(column), -_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        table[feature] = np.where(np.isnan(scores), _MISSING, scores)
    return table


def _standard_scores(column: Array) -> Array:
    some = column[:: -(-len(column) // _BLOCK_ROWS)]
    rising = np.sort(some[np.isfinite(some)])
    if len(rising) == 0:
        return column
    tail = int(_TAIL * len(rising))
    size = max(-rising[0], rising[-1]) or 1.0  # the squares of huge numbers would overflow
    trimmed = rising[tail : len(rising) - tail] / size
    deviation = (trimmed if trimmed[0] < trimmed[-1] else rising / size).std() or 1.0
    return (column - rising[len(rising) // 2]) / (deviation * size)


def nearest_neighbours(table: Array, queries: Array, count: int, team: Team) -> Array:
    """[query, count]: other rows of a standardized table, nearest first.

    Values are compared as bytes, many at a time. They wrap round, so now and then far values seem near.
    """
    steps = (table * np.float32(_STEPS_PER_DEVIATION)).astype(np.int64).astype(np.int8)
    neighbours = np.zeros((len(queries), count), np.int64)
    distances = np.full((len(queries), count), np.iinfo(np.int16).max, np.int16)
    scratch = np.empty((team.threads, _BLOCK_ROWS), np.int16)
    _search(team.board, np.ascontiguousarray(steps), queries.astype(np.int64), neighbours, distances, scratch)
    return neighbours


@kernel
def _search(
    board: Array, steps: Array, queries: Array, neighbours: Array, distances: Array, scratch: Array
) -> None:
    spread(board, len(queries), _search_one, (steps, queries, neighbours, distances, scratch))


@inline
def _search_one(
    index: int, thread: int, steps: Array, queries: Array, neighbours: Array, distances: Array, scratch: Array
) -> None:
    query = queries[index]
    sums = scratch[thread]
    nearest = distances[index]
    for start in range(0, steps.shape[1], _BLOCK_ROWS):
        rows = min(_BLOCK_ROWS, steps.shape[1] - start)
        for row in span(0, rows):
            sums[row] = 0
        for feature in range(len(steps)):
            _add_differences(steps[feature, start : start + rows], steps[feature, query], sums)
        worst = nearest[-1]
        for place in range(rows):
            if sums[place] < worst and start + place != query:
                _insert(neighbours[index], nearest, start + place, sums[place])
                worst = nearest[-1]


@inline
def _add_differences(column: Array, value: int, sums: Array) -> None:
    for row in span(0, len(column)):
        difference = min(np.uint8(column[row] - value), np.uint8(value - column[row]))
        sums[row] += min(difference, np.uint8(_MAX_STEPS))


@inline
def _insert(neighbours: Array, distances: Array, row: int, distance: int) -> None:
    """Into a sorted list, whose last entry drops out."""
    place = len(neighbours) - 1
    while place > 0 and distances[place - 1] > distance:
        neighbours[place] = neighbours[place - 1]
        distances[place] = distances[place - 1]
        place -= 1
    neighbours[place] = row
    distances[place] = distance
