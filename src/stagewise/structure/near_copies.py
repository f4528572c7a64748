"""Learning what a near copy looks like in this table, if it has any.

A row's near copies are its nearest neighbours, with a wide margin between them and the next. Which features
they keep, which wobble and which change freely is not known in advance. So the distance is learnt, as in
record linkage: the clearest pairs set each feature's tolerance, which makes more pairs clear.
"""

from typing import NamedTuple

import numpy as np

from stagewise.learners.base import random_key
from stagewise.runtime.hashing import row_lots
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team
from stagewise.structure.copies import share_their_targets
from stagewise.structure.neighbours import MAX_DIFFERENCE, nearest_neighbours
from stagewise.structure.sample import target_distances

_MIN_ROWS = 100
_QUERIES = 400
_NEIGHBOURS = 40
_MAX_COPIES = 32
_ITERATIONS = 3
_FIRST_TOLERANCE = 0.1  # in standard deviations
_MIN_TOLERANCE = 0.02
_CLEAREST_SHARE = 0.2
_TOLERANCE_QUANTILE = 0.6
_WIDE_MARGIN = 1e6  # as from two more features that differ, of those that copies keep
_MAX_DISTANCE_RATIO = 0.7


class CopyRule(NamedTuple):
    """When two rows count as near copies."""

    tolerances: Array  # [feature], in standard deviations
    max_distance: float
    max_rows: int  # in one group
    has_equal_targets: bool


def learn_copy_rule(table: Array, target: Array, has_classes: bool, team: Team) -> CopyRule | None:
    """From a standardized table with no equal rows. None if it has no near copies either."""
    if len(target) < _MIN_ROWS:
        return None
    queries = _draw_queries(target, has_classes)
    candidates = nearest_neighbours(table, queries, _NEIGHBOURS, team)
    differences = np.minimum(np.abs(table[:, candidates] - table[:, queries, None]), MAX_DIFFERENCE)
    tolerances = np.full(len(table), _FIRST_TOLERANCE)
    ranking = _rank(differences, tolerances)
    for _ in range(_ITERATIONS - 1):
        clearest = ranking.by_margin[: round(_CLEAREST_SHARE * len(queries))]
        nearest_differences = differences[:, clearest, ranking.order[clearest, 0]]
        tolerances = np.quantile(nearest_differences, _TOLERANCE_QUANTILE, axis=1, method="higher")
        tolerances = np.maximum(tolerances.astype(float), _MIN_TOLERANCE)
        ranking = _rank(differences, tolerances)

    # The targets had no say so far, so they are a fair test.
    neighbours = np.take_along_axis(candidates, ranking.order, axis=1)
    beyond_margin = neighbours[np.arange(len(queries)), ranking.copy_counts]
    pairs = np.array([np.column_stack([queries, others]) for others in (neighbours[:, 0], beyond_margin)])
    to_copies, to_neighbours = target_distances(target, has_classes, pairs)
    copied = _confirmed(ranking, to_copies, to_neighbours)
    if len(copied) == 0:
        return None
    counts = ranking.copy_counts[copied]
    inside = ranking.distances[copied, counts - 1]
    outside = ranking.distances[copied, counts]
    # A missed copy leaks, and a false one does little harm, so the limit is on the far side of the margin.
    limits = np.sqrt(np.sqrt(inside) * np.sqrt(outside)) * np.sqrt(outside)
    return CopyRule(
        tolerances,
        max_distance=float(np.median(limits)),
        max_rows=3 * (int(counts.max()) + 1),
        has_equal_targets=bool(np.mean(to_copies[copied] == 0) > 0.95),
    )


def _draw_queries(target: Array, has_classes: bool) -> Array:
    """About as many from each class, since it is the rare ones that people copy."""
    lots = row_lots(random_key("near copies"), len(target))
    if has_classes:
        lots *= np.bincount(target)[target]
    last = min(_QUERIES, len(lots)) - 1
    return np.flatnonzero(lots <= np.partition(lots, last)[last])


class _Ranking(NamedTuple):
    order: Array  # [query, rank]: the candidate
    distances: Array  # [query, rank]
    copy_counts: Array  # [query]: how many neighbours come before the widest margin
    margins: Array  # [query]: the ratio of the distances on its two sides
    by_margin: Array  # the queries, widest margin first


def _rank(differences: Array, tolerances: Array) -> _Ranking:
    """`differences` is [feature, query, candidate]."""
    distances = np.ones(differences.shape[1:])
    for feature_differences, tolerance in zip(differences, tolerances, strict=True):
        # The inverse of a Cauchy density, whose long tail forgives one feature that differs much.
        distances *= 1 + np.square(feature_differences / tolerance)
    order = distances.argsort(axis=1, kind="stable")
    distances = np.take_along_axis(distances, order, axis=1)
    ratios = distances[:, 1 : _MAX_COPIES + 1] / distances[:, :_MAX_COPIES]
    margins = ratios.max(axis=1)
    return _Ranking(order, distances, ratios.argmax(axis=1) + 1, margins, np.argsort(-margins, kind="stable"))


def _confirmed(ranking: _Ranking, to_copies: Array, to_neighbours: Array) -> Array:
    """The queries whose nearest neighbours are copies: all of them, or those with the widest margins."""
    for divisor in (1, 2, 4, 8):
        clearest = ranking.by_margin[: len(to_copies) // divisor]
        if share_their_targets(to_copies[clearest], to_neighbours[clearest]):
            return clearest
    # Where the target moves between an entity's rows, the features must tell by themselves.
    wide = np.flatnonzero(ranking.margins > _WIDE_MARGIN)
    has_alike_targets = to_copies[wide].sum() <= _MAX_DISTANCE_RATIO * to_neighbours[wide].sum()
    return wide if 3 * len(wide) > 2 * len(to_copies) and has_alike_targets else wide[:0]
