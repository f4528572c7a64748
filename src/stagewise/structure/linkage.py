"""Grouping every row with its near copies, without comparing all pairs.

Each pass rounds a few features to a coarse grid with a random origin, and compares only rows in one cell:
"blocking", in record linkage. Copies that one pass parts are met by another.
"""

import numpy as np

from stagewise.learners.base import random_key
from stagewise.runtime.hashing import row_lots
from stagewise.runtime.jit import Array, inline, kernel
from stagewise.structure.near_copies import CopyRule, distance
from stagewise.structure.sample import chance_of_a_tie, every_nth

_MIN_PASSES = 6
_MAX_PASSES = 40
_MIN_NEW_LINKS = 0.001  # a pass that adds less than this share to the links is the last
_CELL_WIDTH = 8  # in tolerances, so that few copies fall on two sides of a cell's edge
_MAX_TOLERANCE = 0.5  # a feature in which copies differ by more is no use for blocking
_ROWS_TO_COUNT_TIES = 2000
_WINDOW = 6  # a row is compared with so many that follow it in its cell
_MULTIPLIER = 0x2545F4914F6CDD1D  # any large odd number mixes the cells of several features


def link_near_copies(table: Array, target: Array, rule: CopyRule) -> Array:
    """For each row of a standardized table, one row that stands for its group."""
    rows = len(target)
    labels = np.zeros(rows, np.int64)
    if rule.has_equal_targets:
        labels[:] = np.unique(target.reshape(rows, -1)[:, 0], return_inverse=True)[1]
    parents = np.arange(rows)
    sizes = np.ones(rows, np.int64)
    links = 0
    for number in range(_MAX_PASSES):
        cells, order = _blocks(table, labels, rule.tolerances, random_key("blocking", number))
        new_links = _link(table, cells, order, rule, parents, sizes)
        links += new_links
        if number >= _MIN_PASSES and new_links <= _MIN_NEW_LINKS * links:
            break
    while (parents != parents[parents]).any():
        parents = parents[parents]
    return parents


def _blocks(table: Array, labels: Array, tolerances: Array, key: int) -> tuple[Array, Array]:
    """Each row's cell, and an order in which the rows of a cell are together."""
    priorities, origins = row_lots(key, 2 * len(tolerances)).reshape(2, -1)
    features = np.lexsort((priorities, tolerances > _MAX_TOLERANCE))
    usable = max(1, int(np.count_nonzero(tolerances <= _MAX_TOLERANCE)))
    cells = labels.copy()
    rows_per_cell = len(labels) * _chance_of_one_cell(labels)
    for feature in features[:usable]:
        if rows_per_cell < 1:
            break
        width = _CELL_WIDTH * tolerances[feature]
        rounded = np.floor(table[:, feature] / width + origins[feature]).astype(np.int64)
        cells = (cells + rounded) * _MULTIPLIER + rounded
        rows_per_cell *= _chance_of_one_cell(rounded)
    # Correlated features leave some cells crowded. Sorting by another feature keeps copies near each other.
    return cells, np.lexsort((table[:, features[usable - 1]], cells))


def _chance_of_one_cell(cells: Array) -> float:
    return chance_of_a_tie(every_nth(cells, _ROWS_TO_COUNT_TIES))


@kernel
def _link(table: Array, cells: Array, order: Array, rule: CopyRule, parents: Array, sizes: Array) -> int:
    """Union-find. The limit on a group's size stops false links from chaining the whole table together."""
    links = 0
    for place in range(len(order)):
        row = order[place]
        for other in order[place + 1 : place + 1 + _WINDOW]:
            if cells[other] != cells[row]:
                break
            root = _find(parents, row)
            other_root = _find(parents, other)
            if root == other_root or sizes[root] + sizes[other_root] > rule.max_rows:
                continue
            if distance(table[row], table[other], rule.tolerances) <= rule.max_distance:
                parents[other_root] = root
                sizes[root] += sizes[other_root]
                links += 1
    return links


@inline
def _find(parents: Array, row: int) -> int:
    while parents[row] != row:
        row = parents[row]
    return row
