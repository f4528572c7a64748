"""Finding each node's best split from its histogram: the best, over the features, of `scan.best_split`.

The search takes *groups* of nodes that must share one split: a single node, or in a symmetric tree a whole
level. A split's worth to a group is the sum of its gains at the nodes where it is allowed. The CPU and the
GPU run these same functions; `runtime/block.py` says how.
"""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.block import block_max, block_range
from stagewise.runtime.intrinsics import bits_of
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.thread_pool import parallel_for, pool_size
from stagewise.tree.categorical import write_right_set
from stagewise.tree.feature_sampling import SampleSizes, allow_features, sample_sizes
from stagewise.tree.gain import SplitParams, leaf_value, min_gain, node_gain
from stagewise.tree.histogram import cells_of, subtract_sibling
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
from stagewise.tree.screen import can_screen, gain_bound, screen_for
from stagewise.tree.split_queue import SYMMETRIC, SplitQueue

CELLS_PER_TASK = 2**13
_MIN_CELLS_TO_DIVIDE = 2**11
_SCREEN, _SCAN, _RECORD = range(3)
# A `Split`, and its feature.
CANDIDATE = np.dtype(
    [("gain", "f8"), ("cost", "f8"), ("feature", "i8"), ("rank", "i4"), ("missing_left", "?")], align=True
)


class Splitter(NamedTuple):
    features: Array
    signs: Array  # [feature]: of its monotone constraint
    interaction_sets: Array  # [set, feature]: those that may interact
    sample_sizes: SampleSizes
    allowed: Array  # [group, feature]; empty if every feature always is
    bounds: Array  # [group, feature]: no split of it gains more. 0 if it is not allowed; inf if unknown.
    candidates: Array  # [block of features, group]: the best split in it
    scanners: Scanner


class Groups(NamedTuple):
    leaves: Array
    size: int


def new_splitter(
    features: Array, params: TreeParams, queue: SplitQueue, blocks: int, threads: int
) -> Splitter:
    groups = 1 if queue.order == SYMMETRIC else min(2 * queue.batch, len(queue.free_slots))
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
        bounds=np.empty((groups, len(features))),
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

    # There are three steps: screen, scan and record. A step that is divided into blocks of features must end
    # before the next begins. Once a task has all of a group's features, it takes the remaining steps itself.
    cells = histograms.shape[2] * groups.size
    is_divided = cells > (CELLS_PER_TASK if count >= pool_size(job_queue) else _MIN_CELLS_TO_DIVIDE)
    has_categories = tree.right_sets.size > 0
    are_all_screened = can_screen(groups.size, len(histograms), split_params) and not has_categories
    screen_blocks = len(splitter.candidates) if is_divided else 1
    scan_blocks = 1 if are_all_screened else screen_blocks  # few features pass a screen
    arguments = (groups, tree, histograms, splitter, split_params)
    for step in range(_RECORD + 1):  # one call, since each would compile all the steps again
        blocks = screen_blocks if step == _SCREEN else scan_blocks
        is_whole = blocks == 1 or step == _RECORD
        tasks = count if is_whole else blocks * count
        parallel_for(job_queue, tasks, _take_steps, (step, _RECORD if is_whole else step, blocks, *arguments))
        if is_whole:
            break


@inline
def _take_steps(
    task: int,
    thread: int,
    first_step: int,
    last_step: int,
    blocks: int,
    groups: Groups,
    tree: Tree,
    histograms: Array,
    splitter: Splitter,
    split_params: SplitParams,
) -> None:
    if first_step == _SCREEN:
        _screen_block(task, thread, blocks, groups, tree.nodes, histograms, splitter, split_params)
    if first_step <= _SCAN <= last_step:
        search_features(task, thread, blocks, groups, tree.nodes, histograms, splitter, split_params)
    if last_step == _RECORD:  # there is then one task for each group
        record_best_split(task, thread, blocks, groups, tree, histograms, splitter, split_params)


find_splits_kernel = kernel(find_splits)


@inline
def searched_groups(queue: SplitQueue) -> tuple[Groups, int]:
    """The groups, and their number."""
    searching = queue.counts[0].searching
    size = max(1, searching) if queue.order == SYMMETRIC else 1
    return Groups(queue.searching[:searching], size), searching // size


@inline
def members_of(groups: Groups, index: int) -> slice:
    return slice(index * groups.size, (index + 1) * groups.size)


@inline
def sample_features(index: int, _: int, groups: Groups, nodes: Array, splitter: Splitter) -> None:
    group = groups.leaves[members_of(groups, index)]
    allow_features(splitter.allowed[index], splitter.sample_sizes, splitter.interaction_sets, group, nodes)


@inline
def features_of_task(task: int, blocks: int, groups: Groups, n_features: int) -> tuple[int, int, int, int]:
    """A task's group and block, and the block's first feature and stop."""
    n_groups = len(groups.leaves) // groups.size
    block = task // n_groups
    return task % n_groups, block, n_features * block // blocks, n_features * (block + 1) // blocks


@inline
def prepare_feature(
    index: int,
    position: int,
    group: Array,
    nodes: Array,
    histograms: Array,
    splitter: Splitter,
    split_params: SplitParams,
) -> bool:
    """Complete a group's histograms of one feature, and say whether it could be split on.

    A feature outside the tree's sample may not have been built. It is not allowed, whatever its cells say.
    """
    first = nodes[group[0]]
    is_small = first.sum_hessian < 2 * split_params.min_hessian or first.n_rows < max(
        split_params.min_samples_split, 2 * split_params.min_rows
    )
    if is_small and len(group) == 1:
        return False
    feature = splitter.features[position]
    could_split = False
    for member in range(len(group)):
        subtract_sibling(histograms, nodes[group[member]], feature)
        could_split |= _has_nonzero_rows(nodes[group[member]], histograms, feature, split_params)
    return could_split and (len(splitter.allowed) == 0 or splitter.allowed[index, position] != 0)


@inline
def _screen_block(
    task: int,
    thread: int,
    blocks: int,
    groups: Groups,
    nodes: Array,
    histograms: Array,
    splitter: Splitter,
    split_params: SplitParams,
) -> None:
    """Bound one group's gain from each of a block of features, just after the subtraction has cached it."""
    index, _, start, stop = features_of_task(task, blocks, groups, len(splitter.features))
    group = groups.leaves[members_of(groups, index)]
    is_screened = can_screen(len(group), len(histograms), split_params)
    screen = screen_for(nodes[group[0]], split_params)
    sums = splitter.scanners.sums[thread, 0]
    histogram = histograms[0, nodes[group[0]].slot]
    for position in span(start, stop):
        feature = splitter.features[position]
        bound = 0.0
        if prepare_feature(index, position, group, nodes, histograms, splitter, split_params):
            has_bound = is_screened and not feature.categorical
            bound = gain_bound(histogram[cells_of(feature)], screen, sums) if has_bound else np.inf
        splitter.bounds[index, position] = bound


@inline
def search_features(
    task: int,
    thread: int,
    blocks: int,
    groups: Groups,
    nodes: Array,
    histograms: Array,
    splitter: Splitter,
    split_params: SplitParams,
) -> None:
    """Find one group's best split in one block of features. Of equal gains, the first feature's wins."""
    index, block, start, stop = features_of_task(task, blocks, groups, len(splitter.features))
    group = groups.leaves[members_of(groups, index)]
    scanner = scanner_of(splitter.scanners, thread)
    bounds = splitter.bounds[index]
    best = Split(0.0, 0.0, 0, False)
    best_feature = 0

    # The feature with the highest bound goes first, since its gain rules out most of the others.
    favourite = start
    for position in range(start, stop):
        favourite = position if bounds[position] > bounds[favourite] else favourite
    for turn in range(start, stop):
        position = turn
        if turn == start:
            position = favourite
        elif turn == favourite:  # the two change places
            position = start
        if bounds[position] > best.gain:
            feature = splitter.features[position]
            split = best_split(
                group, nodes, histograms, feature, splitter.signs[position], split_params, scanner
            )
            if split.gain > best.gain or (split.gain == best.gain and position < best_feature):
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
    blocks: int,
    groups: Groups,
    tree: Tree,
    histograms: Array,
    splitter: Splitter,
    split_params: SplitParams,
) -> None:
    """Write the best of the blocks' splits into the group's nodes."""
    group = groups.leaves[members_of(groups, index)]
    nodes = tree.nodes
    best = splitter.candidates[_best_block(splitter.candidates, blocks, index), index]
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
def _best_block(candidates: Array, blocks: int, index: int) -> int:
    """The first with the group's highest gain. Gains are never negative, so their bits order as they do."""
    highest = 0
    for block in block_range(0, blocks):
        highest = max(highest, bits_of(candidates[block, index].gain))
    highest = block_max(highest)
    from_end = 0
    for block in block_range(0, blocks):
        if bits_of(candidates[block, index].gain) == highest:
            from_end = max(from_end, int(blocks - np.int64(block)))
    return blocks - block_max(from_end)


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
    if split_params.is_bounded:
        left = leaf_value(gradient_left, hessian_left, node, split_params)
        right = leaf_value(
            node.sum_gradient - gradient_left, node.sum_hessian - hessian_left, node, split_params
        )
        node.middle_bound = (left + right) / 2
    node.sum_gradient_left = gradient_left
    node.sum_hessian_left = hessian_left
    node.feature = best.feature
    node.sign = sign
