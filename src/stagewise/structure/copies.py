"""Telling copies of a row from rows that are equal by chance."""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.structure.neighbours import nearest_neighbours, standardized
from stagewise.structure.sample import RowSample, are_equal, every_nth, target_distances, tie_probability

_MIN_COPIED_ROWS = 5
_MIN_SHARE = 0.01  # of the rows; fewer copies cannot sway a fit
_MAX_QUERIES = 256
_MIN_EXCESS = 2  # over what chance would give
_NEAR_MISSES = 5  # a row has about so many neighbours as near as its nearest
_NEGLIGIBLE = 1e-6
_MAX_PROBABILITY = 0.005


class Evidence(NamedTuple):
    """How much nearer a row's target must be to its copy's than to another neighbour's."""

    max_ratio: float
    min_standard_errors: float


STRONG_EVIDENCE = Evidence(max_ratio=0.07, min_standard_errors=4.5)


def has_exact_copies(sample: RowSample, pool: ThreadPool) -> bool:
    """Whether equal rows are more than chance explains.

    In a table of a few discrete features, equal rows are common, and so are rows that are all but equal.
    Copies stand apart from their nearest neighbours: in their features, or else in their targets.
    """
    _, firsts, codes, counts = np.unique(
        sample.hashes, return_index=True, return_inverse=True, return_counts=True
    )
    repeated = np.flatnonzero(counts > 1)
    # A copy is seen only if the sample also has its original.
    share_of_copies = (1 - len(firsts) / len(codes)) / sample.share
    if len(repeated) < _MIN_COPIED_ROWS or share_of_copies < _MIN_SHARE:
        return False
    observed_pairs = (counts * (counts - 1)).sum() / 2
    expected_pairs = len(codes) * expected_equal_rows(sample) / 2
    if observed_pairs < _MIN_EXCESS * expected_pairs + _MIN_COPIED_ROWS:
        return False

    queries = every_nth(repeated, _MAX_QUERIES)
    table = standardized(sample.values[firsts], np.arange(len(sample.features)), sample)
    originals = firsts[queries]
    neighbours = firsts[nearest_neighbours(table, queries, 1, pool)[:, 0]]

    # The probability that the neighbour would have been equal in the features in which it differs.
    differs = ~are_equal(sample.values[originals], sample.values[neighbours])
    probabilities = np.ones(len(queries))
    for feature, column in enumerate(sample.values.T):
        _, value_codes, value_counts = np.unique(column, return_inverse=True, return_counts=True)
        shares = value_counts[value_codes[originals]] / len(column)
        probabilities *= np.where(differs[:, feature], shares, 1.0)
    probability = np.median(probabilities)
    # One rare category is not enough: the rows of a small one are often equal.
    if probability < _MAX_PROBABILITY * sample.share and np.median(differs.sum(axis=1)) > 1:
        return True
    if sample.has_every_feature and len(repeated) < _NEAR_MISSES * probability * len(firsts):
        return False

    lasts = len(codes) - 1 - np.unique(codes[::-1], return_index=True)[1]
    partners = [lasts[queries], neighbours]
    to_copies, to_neighbours = target_distances(sample.target, sample.has_classes, originals, partners)
    return share_their_targets(to_copies, to_neighbours, STRONG_EVIDENCE)


def expected_equal_rows(sample: RowSample) -> float:
    """How many rows of the sample would equal a given one by chance, were the features independent."""
    if not sample.has_every_feature:
        return 0.0
    expected = float(len(sample.rows))
    for column in sample.values.T:
        expected *= tie_probability(column)
        if expected < _NEGLIGIBLE:
            break
    return expected


def share_their_targets(to_copies: Array, to_neighbours: Array, evidence: Evidence) -> bool:
    """From how far rows' targets are from those of their supposed copies, and of other neighbours."""
    gains = to_neighbours - to_copies
    is_significant = gains.sum() > evidence.min_standard_errors * np.sqrt(np.square(gains).sum())
    return bool(is_significant and to_copies.sum() <= evidence.max_ratio * to_neighbours.sum())
