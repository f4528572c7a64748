"""The best split of one feature, by a scan of its histogram's running sums.

Each bin has a *rank*: a number's bins in their own order, and a category's as `categorical.py` orders them.
Rank 0 holds the missing values. A split sends the other ranks up to a given one to the left. Missing values
are tried on each side, as in XGBoost's sparsity-aware search (Chen and Guestrin, 2016, algorithm 3).
"""

from typing import NamedTuple

import numpy as np

from stagewise.runtime import simd
from stagewise.runtime.block import block_max, block_range, running_sums, sync_threads
from stagewise.runtime.hashing import splitmix, uniform
from stagewise.runtime.intrinsics import bits_of, float_of
from stagewise.runtime.jit import Array, Record, inline
from stagewise.tree.categorical import CategoryOrder, choice_costs, order_categories, sum_by_rank
from stagewise.tree.gain import (
    SplitParams,
    bounded_gain,
    child_limits,
    leaf_score,
    min_gain,
    node_gain,
    split_gain,
)
from stagewise.tree.histogram import cells_of
from stagewise.tree.quantization import gradient_in, hessian_in

_FEW_RANKS = 3  # missing values and two others leave nothing to choose at random


class Split(NamedTuple):
    gain: float  # after its cost
    cost: float  # of a categorical split's freedom to choose
    rank: int
    missing_left: bool


class Scanner(NamedTuple):
    """Working space. A CPU thread, or a GPU block, takes its own row of each array."""

    sums: Array  # [word, rank]: running sums of a node's histogram
    gains: Array  # [missing values right or left, rank]
    costs: Array  # [rank]
    ordering: CategoryOrder


def new_scanners(features: Array, threads: int) -> Scanner:
    shape = (threads, features["bins"][features["categorical"]].max(initial=0) + 64)
    ranks = max(256, features["bins"][~features["categorical"]].max(initial=0)) + simd.WIDTH
    return Scanner(
        sums=np.empty((threads, 2, ranks), np.int64),
        gains=np.zeros((threads, 2, ranks)),
        costs=np.zeros((threads, ranks)),
        ordering=CategoryOrder(np.empty(shape, np.uint32), np.empty(shape, np.uint8), *np.empty((2, *shape))),
    )


@inline
def scanner_of(scanners: Scanner, thread: int) -> Scanner:
    bins, ranks, means, weights = scanners.ordering
    ordering = CategoryOrder(bins[thread], ranks[thread], means[thread], weights[thread])
    return Scanner(scanners.sums[thread], scanners.gains[thread], scanners.costs[thread], ordering)


@inline
def best_split(
    group: Array,
    nodes: Array,
    histograms: Array,
    feature: Record,
    sign: int,
    split_params: SplitParams,
    scanner: Scanner,
) -> Split:
    """Gains are summed over the group's nodes and, for AdaBoost's trees, over the classes."""
    words = split_params.words_per_bin
    categories, ranks = rank_bins(group, nodes, histograms[:words], feature, scanner.ordering)
    if split_params.extra_trees and not feature.categorical and ranks > _FEW_RANKS:
        accumulate(histograms, nodes[group[0]].slot, feature, categories, ranks, scanner)
        return _random_split(nodes[group[0]], scanner.sums, feature, sign, split_params)

    has_cost = categories > 2
    if has_cost:
        choice_costs(scanner.ordering, categories, split_params.category_cost, scanner.costs[:ranks])
        for rank in block_range(0, ranks):
            scanner.gains[0, rank] = scanner.gains[1, rank] = -scanner.costs[rank]
    has_missing = False
    for member in range(len(group)):
        for channel in range(len(histograms)):
            has_missing |= histograms[channel, nodes[group[member]].slot, feature.first_cell] != 0

    best = Split(0.0, 0.0, 0, False)
    for member in range(len(group)):
        node = nodes[group[member]]
        for channel in range(0, len(histograms), words):
            is_first = member == 0 and channel == 0 and not has_cost
            is_last = member == len(group) - 1 and channel + words == len(histograms)
            accumulate(histograms[channel : channel + words], node.slot, feature, categories, ranks, scanner)
            for side in range(1 + has_missing):
                gains = scanner.gains[side, :ranks]
                gain, best_rank = _add_gains(
                    node, scanner.sums, side == 1, sign, split_params, is_first, gains
                )
                if is_last and gain > best.gain:
                    best = Split(gain, scanner.costs[best_rank] if has_cost else 0.0, best_rank, side == 1)
    return best


@inline
def rank_bins(
    group: Array, nodes: Array, histograms: Array, feature: Record, ordering: CategoryOrder
) -> tuple[int, int]:
    """The numbers of categories that have rows (none, for a number) and of ranks."""
    if feature.categorical:
        return order_categories(group, nodes, histograms, feature, ordering)
    return 0, feature.bins


@inline
def accumulate(
    histograms: Array, slot: int, feature: Record, categories: int, ranks: int, scanner: Scanner
) -> None:
    sync_threads()
    for word in range(len(histograms)):
        cells = histograms[word, slot, cells_of(feature)]
        sums = scanner.sums[word, :ranks]
        if feature.categorical:
            sum_by_rank(cells, scanner.ordering, categories, sums)
            cells = sums
        running_sums(cells, sums)


@inline
def left_sums(firsts: Array, lasts: Array, rank: int, missing_left: bool, words: int) -> tuple[int, int]:
    """The gradient and Hessian left of a split, from the running sums of the first and last words."""
    missing_right = 0 if missing_left else 1
    first = firsts[rank] - missing_right * firsts[0]
    last = lasts[rank] - missing_right * lasts[0]
    return gradient_in(first, words), hessian_in(last, words)


@inline
def _add_gains(
    node: Record,
    sums: Array,
    missing_left: bool,
    sign: int,
    split_params: SplitParams,
    is_first: bool,
    gains: Array,
) -> tuple[float, int]:
    """Add the node's gain at each rank to `gains`. Returns the best total and its rank.

    The rank takes over the total's last bits, so that one integer maximum, which vectorises, finds both.
    """
    words = split_params.words_per_bin
    firsts = sums[0]
    lasts = sums[words - 1]
    gradient = gradient_in(firsts[len(gains) - 1], words)
    hessian = node.sum_hessian
    parent_score = leaf_score(gradient, node, split_params)
    threshold = min_gain(gradient, node, split_params)
    limits = child_limits(node, split_params)
    last_bits = 0xFF if len(gains) <= 256 else 0xFFFF
    best = 0
    if split_params.is_bounded:
        for rank in block_range(0, len(gains)):
            gradient_left, hessian_left = left_sums(firsts, lasts, rank, missing_left, words)
            # No threshold sends every value right, and here that split has no twin that sends them left.
            gain = (
                bounded_gain(gradient_left, hessian_left, node, sign, parent_score, limits, split_params)
                if rank
                else 0.0
            )
            gains[rank] = total = (gain if gain > threshold else 0.0) + (0.0 if is_first else gains[rank])
            best = max(best, (bits_of(total) | last_bits) - rank)
    else:
        for rank in block_range(0, len(gains)):
            gradient_left, hessian_left = left_sums(firsts, lasts, rank, missing_left, words)
            gain = split_gain(
                gradient_left, hessian_left, gradient, hessian, parent_score, limits, split_params
            )
            gains[rank] = total = (gain if gain > threshold else 0.0) + (0.0 if is_first else gains[rank])
            best = max(best, (bits_of(total) | last_bits) - rank)
    best = block_max(best)
    return float_of(best & ~last_bits), last_bits - (best & last_bits)


@inline
def _random_split(node: Record, sums: Array, feature: Record, sign: int, split_params: SplitParams) -> Split:
    """For extra-trees: the threshold is at a random quantile of the node's values, weighted by Hessian."""
    words = split_params.words_per_bin
    firsts = sums[0]
    lasts = sums[words - 1]
    missing = hessian_in(lasts[0], words)
    wanted = missing + uniform(splitmix(node.seed, feature.column + 3)) * (node.sum_hessian - missing)
    rank = 1
    high = feature.bins - 1
    while rank < high:
        middle = (rank + high) >> 1
        rank, high = (middle + 1, high) if hessian_in(lasts[middle], words) <= wanted else (rank, middle)
    # The split goes to the nearer end of the bin that has that quantile.
    if rank > 1 and hessian_in(lasts[rank], words) - wanted >= wanted - hessian_in(lasts[rank - 1], words):
        rank -= 1

    best = Split(0.0, 0.0, 0, False)
    for side in range(1 + (missing > 0)):
        gradient_left, hessian_left = left_sums(firsts, lasts, rank, side == 1, words)
        gain = node_gain(gradient_left, hessian_left, node, sign, split_params)
        if gain > max(min_gain(node.sum_gradient, node, split_params), best.gain):
            best = Split(gain, 0.0, rank, side == 1)
    return best
