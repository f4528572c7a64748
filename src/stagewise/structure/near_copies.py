"""Learning what a near copy looks like in this table, if it has any, and grouping every row with its own.

A row's near copies are its nearest neighbours, with a wide margin between them and the next. Which features
they keep, which vary a little and which change freely is not known in advance. So the distance is learnt, as
in record linkage: the clearest pairs set each feature's tolerance, which makes more pairs clear. The targets
have no say in that, so they are a fair test of the result: copies share theirs, and mere neighbours do not.

Grouping uses blocking, so as not to compare all pairs. Each pass rounds a few features to a coarse grid with
a random origin, and compares only rows in one cell. Copies that one pass parts are met by another.
"""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.hashing import derive_seed, row_uniforms
from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.structure.copies import STRONG_EVIDENCE, Evidence, share_their_targets
from stagewise.structure.neighbours import MAX_DIFFERENCE, MISSING, nearest_neighbours
from stagewise.structure.sample import every_nth, target_distances, tie_probability

_MIN_ROWS = 100
# Most tables fail a quick test. The others get a thorough one.
_TESTS = ((300, Evidence(max_ratio=0.25, min_standard_errors=2.5)), (2000, STRONG_EVIDENCE))
_NEIGHBOURS = 40
_MAX_COPIES = 32
_REFINEMENTS = 2
_FIRST_TOLERANCE = 0.1  # in standard deviations
_MIN_TOLERANCE = 0.02
_BLANKED_FACTOR = 10.0  # a value that only one row has says less than two values that differ
_CLEAREST_SHARE = 0.2
_TOLERANCE_QUANTILE = 0.6
_MIN_MARGIN = 2.0
_WIDE_MARGIN = 1e6  # as from two more features that differ, of those that copies keep
_MOVING_TARGET_RATIO = 0.7
_MIN_EQUAL_TARGETS = 0.95
_MAX_CLASS_SHARE = 0.1
_MIN_CLASS_OVERLAP = 0.2  # the share of the first neighbours beyond the margin that have another class
_GROUP_HEADROOM = 3  # over the largest group seen, so that a false link does not shut out a true one
_SHARES_WITH_COPIES = (1, 1 / 2, 1 / 4, 1 / 8)  # perhaps only some rows were copied
_MIN_WIDE_SHARE = 2 / 3
_MIN_PASSES = 6
_MAX_PASSES = 40
_MIN_NEW_LINKS = 0.001  # a pass that adds less than this share to the links is the last
_CELL_WIDTH = 8  # in tolerances, so that few copies fall on two sides of a cell's edge
_MAX_TOLERANCE = 0.5  # a feature in which copies differ by more is no use for blocking
_ROWS_TO_COUNT_TIES = 2000
_WINDOW = 6  # a row is compared with so many that follow it in its cell
_MULTIPLIER = 0x2545F4914F6CDD1D  # any large odd number mixes the cells of several features


class CopyRule(NamedTuple):
    """When two rows count as near copies."""

    tolerances: Array  # [feature], in standard deviations
    max_distance: float
    max_rows: int  # in one group
    has_equal_targets: bool


class _Ranking(NamedTuple):
    """The neighbours of some rows, the queries."""

    tolerances: Array
    neighbours: Array  # [query, rank]
    distances: Array  # [query, rank]
    copy_counts: Array  # [query]: how many neighbours come before the widest margin
    margins: Array  # [query]: the ratio of the distances on its two sides
    by_margin: Array  # the queries, widest margin first


def learn_copy_rule(table: Array, target: Array, has_classes: bool, pool: ThreadPool) -> CopyRule | None:
    """From a standardized table with no equal rows. None if it has no near copies either."""
    if len(target) < _MIN_ROWS:
        return None
    for query_count, evidence in _TESTS:
        queries = _draw_queries(target, has_classes, query_count)
        ranking = _rank_by_learnt_distance(table, queries, pool)
        nearest = ranking.neighbours[:, 0]
        beyond_margin = ranking.neighbours[np.arange(len(queries)), ranking.copy_counts]
        to_copies, to_neighbours = target_distances(target, has_classes, queries, [nearest, beyond_margin])
        copied = _queries_with_copies(ranking, to_copies, to_neighbours, evidence)
        if len(copied) == 0:
            return None

    counts = ranking.copy_counts[copied]
    inside = ranking.distances[copied, counts - 1]
    outside = ranking.distances[copied, counts]
    if has_classes:
        class_sizes = np.bincount(target)[target[queries[copied]]]
        if np.median((counts + 1) / class_sizes) > _MAX_CLASS_SHARE:
            return None  # these are small, distinct classes
        # Where classes hardly overlap, any nearest neighbour has the same class, so it must be very near.
        is_very_near = ranking.distances[copied, 0] < np.sqrt(outside)
        if to_neighbours[copied].mean() < _MIN_CLASS_OVERLAP and is_very_near.mean() < 0.5:
            return None
    # A missed copy leaks, and a false one does little harm, so the limit is three quarters of the way
    # across the margin, on a log scale. Square roots are exact on every processor, and powers are not.
    max_distance = np.median(np.sqrt(np.sqrt(inside) * np.sqrt(outside)) * np.sqrt(outside))
    has_equal_targets = bool(np.mean(to_copies[copied] == 0) > _MIN_EQUAL_TARGETS)
    if has_equal_targets and not has_classes and np.mean(to_neighbours[copied] > 0) > _MIN_EQUAL_TARGETS:
        max_distance = outside.max()  # mere neighbours hardly ever have the very same target
    max_rows = _GROUP_HEADROOM * (int(counts.max()) + 1)
    return CopyRule(ranking.tolerances, float(max_distance), max_rows, has_equal_targets)


@inline
def _distance(first: Array, second: Array, tolerances: Array) -> float:
    """The inverse of a product of Cauchy densities, whose long tails forgive one large difference."""
    product = 1.0
    for feature in span(0, len(first)):
        difference = min(abs(first[feature] - second[feature]), MAX_DIFFERENCE) / tolerances[feature]
        is_blanked = (first[feature] == MISSING) != (second[feature] == MISSING)
        product *= _BLANKED_FACTOR if is_blanked else 1 + difference * difference
    return product


def _draw_queries(target: Array, has_classes: bool, count: int) -> Array:
    """About as many from each class, since it is the rare ones that people copy."""
    uniforms = row_uniforms(derive_seed("near copies"), len(target))
    if has_classes:
        uniforms *= np.bincount(target)[target]
    last = min(count, len(uniforms)) - 1
    return np.flatnonzero(uniforms <= np.partition(uniforms, last)[last])


def _rank_by_learnt_distance(table: Array, queries: Array, pool: ThreadPool) -> _Ranking:
    candidates = nearest_neighbours(table, queries, _NEIGHBOURS, pool)
    ranking = _rank(table, queries, candidates, np.full(table.shape[1], _FIRST_TOLERANCE))
    for _ in range(_REFINEMENTS):
        clearest = ranking.by_margin[: round(_CLEAREST_SHARE * len(queries))]
        differences = np.abs(table[queries[clearest]] - table[ranking.neighbours[clearest, 0]])
        usual_differences = np.sort(differences, axis=0)[int(_TOLERANCE_QUANTILE * len(clearest))]
        tolerances = np.clip(usual_differences.astype(float), _MIN_TOLERANCE, MAX_DIFFERENCE)
        ranking = _rank(table, queries, candidates, tolerances)
    return ranking


def _rank(table: Array, queries: Array, candidates: Array, tolerances: Array) -> _Ranking:
    distances = np.empty(candidates.shape)
    _fill_distances(table, queries, candidates, tolerances, distances)
    order = distances.argsort(axis=1, kind="stable")
    neighbours = np.take_along_axis(candidates, order, axis=1)
    distances = np.take_along_axis(distances, order, axis=1)
    ratios = distances[:, 1 : _MAX_COPIES + 1] / distances[:, :_MAX_COPIES]
    margins = ratios.max(axis=1)
    by_margin = np.argsort(-margins, kind="stable")
    return _Ranking(tolerances, neighbours, distances, ratios.argmax(axis=1) + 1, margins, by_margin)


@kernel
def _fill_distances(table: Array, queries: Array, candidates: Array, tolerances: Array, out: Array) -> None:
    for query in range(len(queries)):
        for index in range(candidates.shape[1]):
            out[query, index] = _distance(table[queries[query]], table[candidates[query, index]], tolerances)


def _queries_with_copies(
    ranking: _Ranking, to_copies: Array, to_neighbours: Array, evidence: Evidence
) -> Array:
    """All the queries, or those with the widest margins, or none."""
    for share in _SHARES_WITH_COPIES:
        clearest = ranking.by_margin[: int(share * len(to_copies))]
        stand_apart = np.median(ranking.margins[clearest]) >= _MIN_MARGIN
        if stand_apart and share_their_targets(to_copies[clearest], to_neighbours[clearest], evidence):
            return clearest
    # Where the target moves between an entity's rows, the features must tell by themselves.
    wide = np.flatnonzero(ranking.margins > _WIDE_MARGIN)
    has_alike_targets = to_copies[wide].sum() <= _MOVING_TARGET_RATIO * to_neighbours[wide].sum()
    return wide if len(wide) > _MIN_WIDE_SHARE * len(to_copies) and has_alike_targets else wide[:0]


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
        cells, order = _blocks(table, labels, rule.tolerances, derive_seed("blocking", number))
        new_links = _link(table, cells, order, rule, parents, sizes)
        links += new_links
        if number >= _MIN_PASSES and new_links <= _MIN_NEW_LINKS * links:
            break
    while (parents != parents[parents]).any():
        parents = parents[parents]
    return parents


def _blocks(table: Array, labels: Array, tolerances: Array, seed: int) -> tuple[Array, Array]:
    """Each row's cell, and an order in which the rows of a cell are together."""
    priorities, origins = row_uniforms(seed, 2 * len(tolerances)).reshape(2, -1)
    features = np.lexsort((priorities, tolerances > _MAX_TOLERANCE))
    usable = max(1, int(np.count_nonzero(tolerances <= _MAX_TOLERANCE)))
    cells = labels.copy()
    rows_per_cell = len(labels) * tie_probability(every_nth(labels, _ROWS_TO_COUNT_TIES))
    for feature in features[:usable]:
        if rows_per_cell < 1:
            break
        width = _CELL_WIDTH * tolerances[feature]
        rounded = np.floor(table[:, feature] / width + origins[feature]).astype(np.int64)
        cells = (cells + rounded) * _MULTIPLIER + rounded
        rows_per_cell *= tie_probability(every_nth(rounded, _ROWS_TO_COUNT_TIES))
    # Correlated features leave some cells crowded. Sorting by another feature keeps copies near each other.
    return cells, np.lexsort((table[:, features[usable - 1]], cells))


@kernel
def _link(table: Array, cells: Array, order: Array, rule: CopyRule, parents: Array, sizes: Array) -> int:
    """Union-find. The limit on a group's size stops false links from chaining the whole table together."""
    links = 0
    for index in range(len(order)):
        row = order[index]
        for other in order[index + 1 : index + 1 + _WINDOW]:
            if cells[other] != cells[row]:
                break
            root = _find(parents, row)
            other_root = _find(parents, other)
            if root == other_root or sizes[root] + sizes[other_root] > rule.max_rows:
                continue
            if _distance(table[row], table[other], rule.tolerances) <= rule.max_distance:
                parents[other_root] = root
                sizes[root] += sizes[other_root]
                links += 1
    return links


@inline
def _find(parents: Array, row: int) -> int:
    while parents[row] != row:
        row = parents[row]
    return row
