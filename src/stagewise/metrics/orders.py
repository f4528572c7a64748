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


# While one query's DCG is added up: the latest run of its rows that tie, and the total before those.
_QUERY = np.dtype(
    [
        ("rows", np.int64),
        ("tied_rows", np.int64),
        ("tied_key", float),
        ("tied_gain", float),
        ("earlier", float),
        ("dcg", float),
    ]
)


@kernel
def _add_up_dcg(
    falling: Array, keys: Array, gains: Array, queries: Array, discount_sums: Array, sums: Array
) -> None:
    """With each query's rows in the order of their keys. Rows that tie share their gains."""
    for row in falling:
        query = sums[queries[row]]
        if keys[row] != query.tied_key:
            query.earlier = query.dcg
            query.tied_key = keys[row]
            query.tied_rows = 0
            query.tied_gain = 0.0
        query.rows += 1
        query.tied_rows += 1
        query.tied_gain += gains[row]
        discounts = discount_sums[query.rows] - discount_sums[query.rows - query.tied_rows]
        query.dcg = query.earlier + query.tied_gain * discounts / query.tied_rows


def dcg(relevance: Array, keys: Array, queries: Array, k: float) -> Array:
    """Each query's, with its rows in the order of the keys. Some of the queries' codes may be unused."""
    if not 0 <= relevance.min() <= relevance.max() <= 1000:
        raise ValueError("NDCG needs grades of relevance from 0 to 1,000.")
    queries = queries.astype(np.int64, copy=False)
    keys = np.ascontiguousarray(keys, float)
    sizes = np.bincount(queries)
    ranks = np.arange(sizes.max())
    discount_sums = np.append(0, np.cumsum((ranks < k) / np.log2(ranks + 2)))
    sums = np.zeros(len(sizes), _QUERY)
    _add_up_dcg(np.argsort(-keys), keys, np.exp2(relevance, dtype=float) - 1, queries, discount_sums, sums)
    return sums["dcg"][sizes > 0]


def ndcg(
    relevance: Array,
    scores: Array,
    queries: Array,
    weights: Array | None,
    k: float,
    ideal: Array | None = None,
) -> float:
    """A caller that scores the same rows again and again may keep the `ideal` DCG."""
    ideal = dcg(relevance, relevance, queries, k) if ideal is None else ideal
    return _mean_by_query(dcg(relevance, scores, queries, k), ideal, queries, weights)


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


def concordance(times: Array, events: Array, risks: Array, weights: Array | None) -> float:
    """Harrell's C: of the pairs where one is known to fail first, the share where its risk is higher."""
    order = np.lexsort((events, -times))
    ranks = np.unique(risks, return_inverse=True)[1]
    weights = np.ones(len(times)) if weights is None else weights.astype(float)
    tree = np.zeros(len(times) + 1)
    concordant, comparable = _count_pairs(
        events[order].astype(bool), times[order].astype(float), ranks[order], weights[order], tree
    )
    return concordant / comparable if comparable else 0.5
