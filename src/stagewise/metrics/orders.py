"""Measures of how well scores order rows: by class, within queries, and by time to an event.

NDCG is from Järvelin and Kekäläinen (2002), and the concordance index from Harrell et al. (1982).
"""

import numpy as np

from stagewise.runtime.jit import Array, kernel


def _sorted_scores(scores: Array, weights: Array | None, is_chosen: Array) -> tuple[Array, Array]:
    """The chosen rows' scores, rising; and the weight of the rows before each, then of all."""
    scores = np.compress(is_chosen, scores)
    if weights is None:
        return np.sort(scores), np.arange(len(scores) + 1.0)
    order = scores.argsort()
    return scores[order], np.append(0.0, np.cumsum(np.compress(is_chosen, weights)[order], dtype=float))


def roc_auc(is_positive: Array, scores: Array, weights: Array | None) -> float:
    """The share of pairs in which the positive row has the higher score. Ties count half."""
    positives, positive_sums = _sorted_scores(scores, weights, is_positive)
    negatives, negative_sums = _sorted_scores(scores, weights, ~is_positive)
    below = negative_sums[negatives.searchsorted(positives, "left")]
    not_above = negative_sums[negatives.searchsorted(positives, "right")]
    pairs = positive_sums[-1] * negative_sums[-1]
    return float((np.diff(positive_sums) * (below + not_above)).sum() / (2 * pairs)) if pairs else 0.5


def average_precision(is_positive: Array, scores: Array, weights: Array | None) -> float:
    """The mean, over the positive rows, of the precision among the rows that score as high."""
    positives, positive_sums = _sorted_scores(-scores, weights, is_positive)
    negatives, negative_sums = _sorted_scores(-scores, weights, ~is_positive)
    hits = positive_sums[positives.searchsorted(positives, "right")]
    misses = negative_sums[negatives.searchsorted(positives, "right")]
    precisions = np.divide(hits, hits + misses, np.zeros(len(hits)), where=hits > 0)
    return float((np.diff(positive_sums) * precisions).sum() / (positive_sums[-1] or 1))


def _ranked(relevance: Array, scores: Array, queries: Array) -> tuple[Array, Array, Array]:
    """The rows by query and falling score, with their query and rank from 0. Ties put the worse first."""
    order = np.lexsort((relevance, -scores, queries))
    queries = np.unique(queries[order], return_inverse=True)[1]
    return order, queries, np.arange(len(order)) - queries.searchsorted(queries)


def _mean_by_query(found: Array, possible: Array, queries: Array, weights: Array | None) -> float:
    """A query with nothing relevant to find counts as perfect."""
    query_weights = None if weights is None else weights[np.unique(queries, return_index=True)[1]]
    ratios = np.divide(found, possible, np.ones(len(found)), where=possible > 0)
    return float(np.average(ratios, weights=query_weights))


def ndcg(relevance: Array, scores: Array, queries: Array, weights: Array | None, k: float) -> float:
    def discounted_gains(key: Array) -> Array:
        order, query, rank = _ranked(relevance, key, queries)
        tie = np.cumsum((rank == 0) | (key[order] != np.roll(key[order], 1))) - 1  # these share their gains
        gains = (np.bincount(tie, np.exp2(relevance[order]) - 1) / np.bincount(tie))[tie]
        return np.bincount(query, gains / np.log2(rank + 2) * (rank < k))

    if not 0 <= relevance.min() <= relevance.max() <= 1000:
        raise ValueError("NDCG needs grades of relevance from 0 to 1,000.")
    return _mean_by_query(discounted_gains(scores), discounted_gains(relevance), queries, weights)


def mean_average_precision(
    relevance: Array, scores: Array, queries: Array, weights: Array | None, k: float = np.inf
) -> float:
    order, query, rank = _ranked(relevance, scores, queries)
    is_hit = relevance[order] > 0
    hits = np.append(0, np.cumsum(is_hit))
    precision = (hits[1:] - hits[np.arange(len(rank)) - rank]) / (rank + 1)
    found = np.bincount(query, precision * is_hit * (rank < k))
    return _mean_by_query(found, np.minimum(np.bincount(query, is_hit), k), queries, weights)


@kernel
def _count_pairs(
    is_event: Array, times: Array, ranks: Array, weights: Array, tree: Array
) -> tuple[float, float]:
    """Rows come by falling time, censored ones first. `tree` is a Fenwick tree of weights by rank."""
    concordant = comparable = later_weight = 0.0
    counted = 0
    for row in range(len(times)):
        while is_event[row] and counted < row and not (is_event[counted] and times[counted] == times[row]):
            node = ranks[counted] + 1
            while node < len(tree):
                tree[node] += weights[counted]
                node += node & -node
            later_weight += weights[counted]
            counted += 1
        for last in range(ranks[row], ranks[row] + 2 * is_event[row]):  # so that equal risks count half
            node = last
            while node:
                concordant += weights[row] * tree[node] / 2
                node &= node - 1
        comparable += weights[row] * later_weight * is_event[row]
    return concordant, comparable


def concordance(times: Array, events: Array, risks: Array, weights: Array | None = None) -> float:
    """Harrell's C: of the pairs where one is known to fail first, the share where its risk is higher."""
    order = np.lexsort((events, -times))
    ranks = np.unique(risks, return_inverse=True)[1]
    weights = np.ones(len(times)) if weights is None else weights.astype(float)
    tree = np.zeros(len(times) + 1)
    concordant, comparable = _count_pairs(
        events[order].astype(bool), times[order].astype(float), ranks[order], weights[order], tree
    )
    return concordant / comparable if comparable else 0.5
