"""Measures of how well scores order rows: within queries, and by time to an event."""

import numpy as np

from stagewise.runtime.jit import Array, kernel


def _ranked(relevance: Array, scores: Array, queries: Array) -> tuple[Array, Array, Array]:
    """The rows by query and falling score, with their query and rank from 0. Ties put the worse first."""
    order = np.lexsort((relevance, -scores, queries))
    queries = np.unique(queries[order], return_inverse=True)[1]
    return order, queries, np.arange(len(order)) - queries.searchsorted(queries)


def _mean_by_query(found: Array, possible: Array, queries: Array, weights: Array | None) -> float:
    """A query with nothing relevant to find counts as perfect."""
    own = None if weights is None else weights[np.unique(queries, return_index=True)[1]]
    return float(np.average(np.divide(found, possible, np.ones(len(found)), where=possible > 0), weights=own))


def ndcg(relevance: Array, scores: Array, queries: Array, weights: Array | None, k: float) -> float:
    def discounted_gains(by: Array) -> Array:
        order, query, rank = _ranked(relevance, by, queries)
        tie = np.cumsum((rank == 0) | (by[order] != np.roll(by[order], 1))) - 1  # these share their gains
        gains = (np.bincount(tie, np.exp2(relevance[order]) - 1) / np.bincount(tie))[tie]
        return np.bincount(query, gains / np.log2(rank + 2) * (rank < k))

    if not 0 <= relevance.min() <= relevance.max() <= 1000:
        raise ValueError("NDCG needs grades of relevance from 0 to 1,000.")
    return _mean_by_query(discounted_gains(scores), discounted_gains(relevance), queries, weights)


def mean_average_precision(relevance: Array, scores: Array, queries: Array, weights: Array | None) -> float:
    order, query, rank = _ranked(relevance, scores, queries)
    is_hit = relevance[order] > 0
    hits = np.append(0, np.cumsum(is_hit))
    precision = (hits[1:] - hits[np.arange(len(rank)) - rank]) / (rank + 1)
    return _mean_by_query(
        np.bincount(query, precision * is_hit), np.bincount(query, is_hit), queries, weights
    )


@kernel
def _count_pairs(
    is_event: Array, times: Array, ranks: Array, weights: Array, tree: Array
) -> tuple[float, float]:
    """Rows come by falling time, censored ones first. `tree` is a Fenwick tree of weights by rank."""
    right = comparable = later = 0.0
    counted = 0
    for row in range(len(times)):
        while is_event[row] and counted < row and not (is_event[counted] and times[counted] == times[row]):
            place = ranks[counted] + 1
            while place < len(tree):
                tree[place] += weights[counted]
                place += place & -place
            later, counted = later + weights[counted], counted + 1
        for last in range(ranks[row], ranks[row] + 2 * is_event[row]):  # so that equal risks count half
            place = last
            while place:
                right, place = right + weights[row] * tree[place] / 2, place & (place - 1)
        comparable += weights[row] * later * is_event[row]
    return right, comparable


def concordance(times: Array, events: Array, risks: Array, weights: Array | None = None) -> float:
    """Harrell's C: of the pairs where one is known to fail first, the share where its risk is higher."""
    order, ranks = np.lexsort((events, -times)), np.unique(risks, return_inverse=True)[1]
    weights = np.ones(len(times)) if weights is None else weights.astype(float)
    right, comparable = _count_pairs(
        events[order].astype(bool),
        times[order].astype(float),
        ranks[order],
        weights[order],
        np.zeros(len(times) + 1),
    )
    return right / comparable if comparable else 0.5
