"""Finding each node's best split from its histogram: the best, over the features, of `scan.best_split`.

The search takes *groups* of nodes that must share one split: a single node, or in a symmetric tree a whole
level. A split's worth to a group is the sum of its gains at the nodes where it is allowed. The CPU and the
GPU run these same functions; `runtime/block.py` says how.
"""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.block import block_range
from stagewise.runtime.jit import Array, Record, inline, kernel
from stagewise.runtime.thread_pool import parallel_for
from stagewise.tree.categorical import write_right_set
from stagewise.tree.feature_sampling import SampleSizes, allow_features, sample_sizes
from stagewise.tree.gain import SplitParams, leaf_value, min_gain, node_gain
from stagewise.tree.histogram import subtract_sibling
from stagewise.tree.nodes import NO_SLOT, Tree
from stagewise.tree.params import TreeParams
from stagewise.tree.quantization import hessian_in
from stagewise.tree.scan import (
    Scanner,
    Split,
    accumulate,
    best_split,
    left_sums,
    new_scanners,
    rank_bins,
    scanner_of,
)
from stagewise.tree.split_queue import SYMMETRIC, SplitQueue

CANDIDATE = np.dtype(  # a `Split`, and its feature
    [("gain", "f8"), ("cost", "f8"), ("feature", "i8"), ("rank", "i4"), ("missing_left", "?")], align=True
)


class Splitter(NamedTuple):
    features: Array
    signs: Array  # [feature]: of its monotone constraint
    interaction_sets: Array  # [set, feature]: those that may interact
    sample_sizes: SampleSizes
    allowed: Array  # [group, feature]; empty if every feature always is
    candidates: Array  # [block of features, group]: the best split in it
    scanners: Scanner


class Groups(NamedTuple):
    leaves: Array
    size: int


def new_splitter(
    features: Array, params: TreeParams, queue: SplitQueue, blocks: int, threads: int
) -> Splitter:
    groups = 1 if queue.order == SYMMETRIC else len(queue.free_slots)
    sizes = sample_sizes(len(features), params)
    signs = np.zeros(len(features), np.int8)
    for column, sign in params.constraints.signs.items():
        signs[features["column"] == column] = sign
    interactions = params.constraints.interactions
    listed = [] if interactions is None else interactions or [[]]
    sets = np.array([np.isin(features["column"], columns) for columns in listed], np.uint8)
    is_restricted = sizes.node < len(features) or len(listed) > 0
    return Splitter(
        features=features,
        signs=signs,
        interaction_sets=sets.reshape(len(listed), len(features)),
        sample_sizes=sizes,
        allowed=np.empty((groups if is_restricted and len(features) else 0, len(features)), np.uint8),
        candidates=np.zeros((max(1, min(blocks, len(features))), groups), CANDIDATE),
        scanners=new_scanners(features, threads),
    )


@inline
def find_splits(
    job_queue: Array,
    queue: SplitQueue,
    tree: Tree,
    histograms: Array,
    splitter: Splitter,
    split_params: SplitParams,
) -> None:
    """Give each leaf that is being searched its best split and gain."""
    groups, count = searched_groups(queue)
    if count == 0:
        return
    if len(splitter.allowed):
        parallel_for(job_queue, count, sample_features, (groups, tree.nodes, splitter))
    tasks = len(splitter.candidates) * count
    parallel_for(job_queue, tasks, search_features, (groups, tree.nodes, histograms, splitter, split_params))
    parallel_for(job_queue, count, record_best_split, (groups, tree, histograms, splitter, split_params))


find_splits_kernel = kernel(find_splits)


@inline
def searched_groups(queue: SplitQueue) -> tuple[Groups, int]:
    """The groups, and their number."""
    searching = queue.counts[0].searching
    size = max(1, searching) if queue.order == SYMMETRIC else 1
    return Groups(queue.searching[:searching], size), searching // size


@inline
def _members(groups: Groups, index: int) -> slice:
    return slice(index * groups.size, (index + 1) * groups.size)


@inline
def sample_features(index: int, _: int, groups: Groups, nodes: Array, splitter: Splitter) -> None:
    group = groups.leaves[_members(groups, index)]
    allow_features(splitter.allowed[index], splitter.sample_sizes, splitter.interaction_sets, group, nodes)


@inline
def search_features(
    task: int,
    thread: int,
    groups: Groups,
    nodes: Array,
    histograms: Array,
    splitter: Splitter,
    split_params: SplitParams,
) -> None:
    """Find one group's best split in one block of features."""
    features = splitter.features
    blocks = len(splitter.candidates)
    n_groups = len(groups.leaves) // groups.size
    block = task // n_groups
    index = task % n_groups
    group = groups.leaves[_members(groups, index)]
    scanner = scanner_of(splitter.scanners, thread)
    best = Split(0.0, 0.0, 0, False)
    best_feature = 0

    first = nodes[group[0]]
    is_large = (
        first.sum_hessian >= 2 * split_params.min_hessian and first.n_rows >= split_params.min_samples_split
    )
    if is_large or len(group) > 1:
        for position in range(len(features) * block // blocks, len(features) * (block + 1) // blocks):
            feature = features[position]
            could_split = False
            for member in range(len(group)):
                subtract_sibling(histograms, nodes[group[member]], feature)
                could_split |= _has_nonzero_rows(nodes[group[member]], histograms, feature, split_params)
            if could_split and (len(splitter.allowed) == 0 or splitter.allowed[index, position] != 0):
                split = best_split(
                    group, nodes, histograms, feature, splitter.signs[position], split_params, scanner
                )
                if split.gain > best.gain:
                    best = split
                    best_feature = position

    candidate = splitter.candidates[block, index]
    candidate.gain, candidate.cost, candidate.rank, candidate.missing_left = best
    candidate.feature = best_feature


@inline
def _has_nonzero_rows(node: Record, histograms: Array, feature: Record, split_params: SplitParams) -> bool:
    """Enough to make a child. In a sparse table, most features have too few."""
    at_zero = histograms[split_params.words_per_bin - 1, node.slot, feature.first_cell + feature.zero_bin]
    return node.sum_hessian - hessian_in(at_zero, split_params.words_per_bin) >= split_params.min_hessian


@inline
def record_best_split(
    index: int,
    thread: int,
    groups: Groups,
    tree: Tree,
    histograms: Array,
    splitter: Splitter,
    split_params: SplitParams,
) -> None:
    """Write the best of the blocks' splits into the group's nodes."""
    group = groups.leaves[_members(groups, index)]
    nodes = tree.nodes
    best_block = 0
    for block in range(len(splitter.candidates)):
        if splitter.candidates[block, index].gain > splitter.candidates[best_block, index].gain:
            best_block = block
    best = splitter.candidates[best_block, index]
    for member in block_range(0, len(group)):
        nodes[group[member]].gain = 0.0
        nodes[group[member]].sibling_slot = NO_SLOT
    if best.gain == 0:
        return

    words = split_params.words_per_bin
    feature = splitter.features[best.feature]
    scanner = scanner_of(splitter.scanners, thread)
    categories, ranks = rank_bins(group, nodes, histograms[:words], feature, scanner.ordering)
    firsts = scanner.sums[0]
    lasts = scanner.sums[words - 1]
    has_missing = has_values_right = False
    excess_left = 0
    for member in range(len(group)):
        node = nodes[group[member]]
        accumulate(histograms[:words], node.slot, feature, categories, ranks, scanner)
        gradient_left, hessian_left = left_sums(firsts, lasts, best.rank, best.missing_left, words)
        _record_sums(
            node, gradient_left, hessian_left, best, splitter.signs[best.feature], len(group), split_params
        )
        has_missing |= (firsts[0] | lasts[0]) != 0
        has_values_right |= (firsts[best.rank] != firsts[ranks - 1]) | (lasts[best.rank] != lasts[ranks - 1])
        excess_left += hessian_left - (node.sum_hessian - hessian_left)

    for member in range(len(group)):
        node = nodes[group[member]]
        # A split of the missing values from the rest sends every value left, however large.
        node.bin = best.rank if has_values_right else ranks - 1
        # Missing values and categories that the node never saw follow the heavier child.
        node.missing_left = best.missing_left if has_missing else excess_left >= 0
        if feature.categorical:
            write_right_set(
                tree.right_sets[group[member]], node, scanner.ordering, categories, excess_left >= 0
            )


@inline
def _record_sums(
    node: Record,
    gradient_left: int,
    hessian_left: int,
    best: Record,
    sign: int,
    group_size: int,
    split_params: SplitParams,
) -> None:
    gain = node_gain(gradient_left, hessian_left, node, sign, split_params)
    if group_size == 1:  # its gain may be over several classes
        node.gain = best.gain
    elif gain > min_gain(node.sum_gradient, node, split_params):
        node.gain = gain * (best.gain / (best.gain + best.cost))
    if split_params.is_monotone:
        left = leaf_value(gradient_left, hessian_left, node, split_params)
        right = leaf_value(
            node.sum_gradient - gradient_left, node.sum_hessian - hessian_left, node, split_params
        )
        node.middle_bound = (left + right) / 2
    node.sum_gradient_left = gradient_left
    node.sum_hessian_left = hessian_left
    node.feature = best.feature
    node.sign = sign
