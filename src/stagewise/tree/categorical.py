"""Ordering a feature's categories, after which it splits like a number.

The best division of categories in two is a split in the order of their mean gradients (Fisher, 1958). A few
are sorted. Of many, each is given one of 255 evenly spaced ranks, which takes linear time.
"""

import math
from typing import NamedTuple

import numpy as np

from stagewise.runtime.bitsets import flip
from stagewise.runtime.block import add_at, block_max, block_range, list_marked, running_sums, sync_threads
from stagewise.runtime.elementary import log
from stagewise.runtime.intrinsics import bits_of, float_of
from stagewise.runtime.jit import Array, Record, inline, span
from stagewise.tree.histogram import cells_of
from stagewise.tree.quantization import gradient_in, hessian_in

SMOOTHING_ROWS = 10.0  # a category's mean is taken as if it had this many more rows at the node's mean
_MAX_SORTED = 64
_MAX_RANKS = 255
_TWO_CATEGORIES = 2 * math.log(2)


class CategoryOrder(NamedTuple):
    """One thread's list of the categories that have rows."""

    bins: Array
    ranks: Array  # from 1; rank 0 is for missing values
    means: Array
    weights: Array


@inline
def order_categories(
    group: Array, nodes: Array, histograms: Array, feature: Record, ordering: CategoryOrder
) -> tuple[int, int]:
    """Order the categories for a group of nodes. Returns the numbers of categories listed and of ranks."""
    words_per_bin = len(histograms)
    bins, ranks, means, _ = ordering
    sync_threads()
    for bin in block_range(0, feature.bins):
        ranks[bin] = 0
    hessian = rows = 0
    for member in range(len(group)):
        node = nodes[group[member]]
        hessian += node.sum_hessian
        rows += node.n_rows
        for channel in range(words_per_bin):
            cells = histograms[channel, node.slot, cells_of(feature)]
            for bin in block_range(0, len(cells)):
                ranks[bin] |= cells[bin] != 0
    count = list_marked(ranks, 1, feature.bins, bins)

    prior_weight = SMOOTHING_ROWS * hessian / rows + 1
    _find_means(group, nodes, histograms, feature, prior_weight, ordering, count)
    if count <= _MAX_SORTED:
        n_ranks = _rank_exactly(means, count, ranks)
    else:
        n_ranks = _rank_evenly(means, count, ranks)
    sync_threads()
    return count, n_ranks + 1


@inline
def _find_means(
    group: Array,
    nodes: Array,
    histograms: Array,
    feature: Record,
    prior_weight: float,
    ordering: CategoryOrder,
    count: int,
) -> None:
    """Each listed category's smoothed mean gradient, above its nodes' means."""
    words_per_bin = len(histograms)
    bins, _, means, weights = ordering
    for category in block_range(0, count):
        means[category] = 0.0
        weights[category] = prior_weight
    for member in range(len(group)):
        node = nodes[group[member]]
        node_mean = node.sum_gradient / max(node.sum_hessian, 1)
        firsts = histograms[0, node.slot, cells_of(feature)]
        lasts = histograms[words_per_bin - 1, node.slot, cells_of(feature)]
        for category in block_range(0, count):
            hessian = float(hessian_in(lasts[bins[category]], words_per_bin))
            means[category] += gradient_in(firsts[bins[category]], words_per_bin) - hessian * node_mean
            weights[category] += hessian
    for category in block_range(0, count):
        means[category] /= weights[category]
    sync_threads()


@inline
def _rank_exactly(means: Array, count: int, ranks: Array) -> int:
    for category in block_range(0, count):
        mean = means[category]
        lower = 0
        for other in span(0, count):
            lower += means[other] < mean
        ranks[category] = 1 + lower
    return count


@inline
def _rank_evenly(means: Array, count: int, ranks: Array) -> int:
    # As bit patterns, which order as positive floats do, and have a vector maximum.
    above_bits = below_bits = 0
    for category in block_range(0, count):
        above_bits = max(above_bits, bits_of(means[category]))
        below_bits = max(below_bits, bits_of(-means[category]))
    lowest = -float_of(block_max(below_bits))
    highest = float_of(block_max(above_bits))
    stretch = (_MAX_RANKS - 0.5) / (highest - lowest) if highest > lowest else 0.0
    for category in block_range(0, count):
        ranks[category] = 1 + np.int32((means[category] - lowest) * stretch)
    return _MAX_RANKS


@inline
def sum_by_rank(cells: Array, ordering: CategoryOrder, n_categories: int, out: Array) -> None:
    """Turn a feature's histogram by category into one by rank."""
    for rank in block_range(0, len(out)):
        out[rank] = 0 if rank else cells[0]
    sync_threads()
    for category in block_range(0, n_categories):
        add_at(out, ordering.ranks[category], cells[ordering.bins[category]])


@inline
def choice_costs(ordering: CategoryOrder, n_categories: int, category_cost: float, out: Array) -> None:
    """What each split must pay for its freedom to choose the categories that go left.

    Among k categories of pure noise, the best m gain about log(k choose m) times the gradients' dispersion.
    This is Stirling's form of that, less its value for two categories, which leave no choice.
    """
    for rank in block_range(0, len(out)):
        out[rank] = 0.0
    sync_threads()
    for category in block_range(0, n_categories):
        add_at(out, ordering.ranks[category], 1.0)
    running_sums(out, out)
    whole = n_categories * log(float(n_categories)) - _TWO_CATEGORIES
    for rank in block_range(0, len(out)):
        left = out[rank]
        right = n_categories - out[rank]
        choices = whole - left * log(max(left, 1.0)) - right * log(max(right, 1.0))
        out[rank] = category_cost * max(0.0, choices)


@inline
def write_right_set(
    words: Array, node: Record, ordering: CategoryOrder, n_categories: int, others_left: bool
) -> None:
    """The bins that go right. `others_left` is for the categories that have no rows in the node."""
    for word in block_range(0, len(words)):
        words[word] = (0 if others_left else 0xFFFFFFFF) ^ (word == 0 and node.missing_left != others_left)
    sync_threads()
    for category in block_range(0, n_categories):
        if (ordering.ranks[category] <= node.bin) != others_left:
            flip(words, ordering.bins[category])
