"""The nearest neighbours of a few rows, among all the rows."""

from typing import Any, NamedTuple

import numpy as np

from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.thread_pool import ThreadPool, parallel_for
from stagewise.structure.sample import RowSample, every_nth, feature_values

MAX_DIFFERENCE = 2.0  # in standard deviations; two categories differ by at least this
MISSING = -1e9
_MAX_DEVIATIONS = 1e7
_ROWS_FOR_DEVIATIONS = 1000
_TAIL = 0.01
_STEPS_PER_DEVIATION = 32.5  # not a power of two, or categories would share a few bytes
_MAX_STEPS = 16  # one feature that differs much must not hide a row that agrees in all the rest
_ROWS_AT_ONCE = 8192
_BLOCK_ROWS = 512
_BLOCK_QUERIES = 50  # these share one reading of each block of rows from memory


def standardized(table: Any, features: Array, sample: RowSample) -> Array:
    """[row, feature] in standard deviations, for the sample's features, which the table has at `features`."""
    some_rows = every_nth(sample.values, _ROWS_FOR_DEVIATIONS)
    centres, deviations = np.array([_centre_and_deviation(column) for column in some_rows.T]).T.copy()
    deviations[sample.is_categorical] = 1 / MAX_DIFFERENCE
    scores = np.empty((table.shape[0], len(features)), np.float32)
    for start in range(0, len(scores), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        values = np.ascontiguousarray(feature_values(table[rows], features))
        _standardize(values, centres, deviations, scores[rows])
    return scores


def _centre_and_deviation(column: Array) -> tuple[float, float]:
    """Outliers count towards neither."""
    rising = np.sort(column[np.isfinite(column)])
    if len(rising) == 0:
        return 0.0, 1.0
    tail = int(_TAIL * len(rising))
    trimmed = rising[tail : len(rising) - tail]
    values = trimmed if trimmed[0] < trimmed[-1] else rising
    size = max(-values[0], values[-1]) or 1.0  # the squares of huge numbers would overflow
    return rising[len(rising) // 2], (values / size).std() * size or 1.0


@kernel
def _standardize(values: Array, centres: Array, deviations: Array, scores: Array) -> None:
    for row in span(0, len(values)):
        for feature in span(0, len(centres)):
            score = (values[row, feature] - centres[feature]) / deviations[feature]
            bounded = min(max(score, -_MAX_DEVIATIONS), _MAX_DEVIATIONS)
            scores[row, feature] = bounded if score == score else MISSING


class _Search(NamedTuple):
    blocks: Array  # [block, feature, row in the block]: the table, as bytes
    rows: int
    queries: Array
    neighbours: Array  # [query, rank]: the nearest so far
    distances: Array  # [query, rank]
    scratch: Array  # [thread, row in the block]


def nearest_neighbours(table: Array, queries: Array, count: int, pool: ThreadPool) -> Array:
    """[query, count]: other rows of a standardized table, nearest first.

    Values are compared as bytes, many at a time. They wrap round, so now and then far values seem near.
    """
    blocks = np.zeros((-(-len(table) // _BLOCK_ROWS), table.shape[1], _BLOCK_ROWS), np.uint8)
    _fill_blocks(table, blocks)
    neighbours = np.zeros((len(queries), count), np.int64)
    distances = np.full((len(queries), count), np.iinfo(np.int16).max, np.int16)
    scratch = np.empty((pool.threads, _BLOCK_ROWS), np.int16)
    search = _Search(blocks, len(table), queries.astype(np.int64), neighbours, distances, scratch)
    _run(pool.job_queue, search)
    return neighbours


@kernel
def _fill_blocks(table: Array, blocks: Array) -> None:
    for row in range(len(table)):
        for feature in range(table.shape[1]):
            steps = np.int64(table[row, feature] * _STEPS_PER_DEVIATION)
            blocks[row // _BLOCK_ROWS, feature, row % _BLOCK_ROWS] = steps & 255


@kernel
def _run(job_queue: Array, search: _Search) -> None:
    parallel_for(job_queue, -(-len(search.queries) // _BLOCK_QUERIES), _search_for_some, (search,))


@inline
def _search_for_some(task: int, thread: int, search: _Search) -> None:
    blocks = search.blocks
    sums = search.scratch[thread]
    for block in range(len(blocks)):
        start = block * _BLOCK_ROWS
        for index in range(task * _BLOCK_QUERIES, min((task + 1) * _BLOCK_QUERIES, len(search.queries))):
            query = search.queries[index]
            nearest = search.distances[index]
            query_bytes = blocks[query // _BLOCK_ROWS, :, query % _BLOCK_ROWS]
            if _sum_differences(blocks[block], query_bytes, sums) >= nearest[-1]:
                continue
            for position in range(min(_BLOCK_ROWS, search.rows - start)):
                if sums[position] < nearest[-1] and start + position != query:
                    _insert(search.neighbours[index], nearest, start + position, sums[position])


@inline
def _sum_differences(block: Array, query: Array, sums: Array) -> Any:
    """Fill in each row's distance from the query, and return the least."""
    for row in span(0, _BLOCK_ROWS):
        sums[row] = 0
    for feature in range(len(block)):
        column = block[feature]
        value = query[feature]
        for row in span(0, _BLOCK_ROWS):
            difference = min(np.uint8(column[row] - value), np.uint8(value - column[row]))
            sums[row] += min(difference, np.uint8(_MAX_STEPS))
    least = sums[0]
    for row in span(0, _BLOCK_ROWS):
        least = min(least, sums[row])
    return least


@inline
def _insert(neighbours: Array, distances: Array, row: int, distance: int) -> None:
    """Into a sorted list, whose last entry drops out."""
    position = len(neighbours) - 1
    while position > 0 and distances[position - 1] > distance:
        neighbours[position] = neighbours[position - 1]
        distances[position] = distances[position - 1]
        position -= 1
    neighbours[position] = row
    distances[position] = distance
