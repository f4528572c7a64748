"""Taking rows down finished trees: binned ones in training, and a CuPy array's in prediction."""

from typing import NamedTuple

import numpy as np

from stagewise.backends.cuda.binned import DeviceBinned
from stagewise.backends.cuda.block import blocks_of, threads_of
from stagewise.backends.cuda.dialect import cuda
from stagewise.backends.cuda.launch import device_kernel
from stagewise.backends.cuda.memory import DeviceArray, fetch, matrix_on_device, to_device
from stagewise.losses.evaluation import GradientBuffers, row_weight
from stagewise.model.fast.layout import category_code
from stagewise.model.forest import Forest
from stagewise.runtime.bitsets import contains
from stagewise.runtime.hashing import splitmix, uniform
from stagewise.runtime.jit import Array, inline
from stagewise.tree.leaves import MIXED_ROWS, mix_block
from stagewise.tree.nodes import Tree
from stagewise.tree.partition import goes_right

# A split is one word, so that a step is one load: [left child: 32][dense feature: 22][bin: 8][flags: 2].
_HAS_THRESHOLD = 1  # on a dense, numeric feature
_MISSING_RIGHT = 2
_MAX_BYTES = 2**22
SUM_COPIES = 64


class Walk(NamedTuple):
    """What takes a binned row down a tree."""

    tree: Tree
    splits: DeviceArray  # [node]; 0 in a leaf
    features: DeviceArray
    binned: DeviceBinned


@device_kernel(threads=256)
def pack_splits(walk: Walk, n_nodes: int) -> None:
    for index in threads_of(n_nodes):
        node = walk.tree.nodes[index]
        split = int(node.left) << 32
        if node.left:
            feature = walk.features[node.feature]
            if 0 <= feature.dense_position < _MAX_BYTES and not feature.categorical:
                split |= feature.dense_position << 10 | int(node.bin) << 2 | _HAS_THRESHOLD
                split |= 0 if node.missing_left else _MISSING_RIGHT
        walk.splits[index] = split


@inline
def leaf_of(row: int, walk: Walk) -> int:
    tree, splits, features, binned = walk
    index = 0
    split = splits[0]
    while split:
        if split & _HAS_THRESHOLD:
            byte = (split >> 10) & (_MAX_BYTES - 1)
            bin = (binned.by_row[byte >> 5, row, (byte >> 3) & 3] >> (8 * (byte & 7))) & 0xFF
            is_right = (bin > (split >> 2) & 0xFF) | ((bin == 0) & (split & _MISSING_RIGHT != 0))
        else:
            node = tree.nodes[index]
            is_right = goes_right(row, node, tree.right_sets[index], features[node.feature], binned)  # type: ignore[arg-type]
        index = ((split >> 32) & 0x7FFFFFFF) + is_right
        split = splits[index]
    return index


@device_kernel(threads=256)
def add_tree(walk: Walk, scores: Array, output: int) -> None:
    for row in threads_of(scores.shape[1]):
        scores[output, row] += walk.tree.nodes[leaf_of(row, walk)].value


@device_kernel(threads=256)
def sum_leaf_hessians(
    walk: Walk, buffers: GradientBuffers, sums: Array, output: int, scale: float, subsample: float, seed: int
) -> None:
    """Add the sampled rows' Hessians into [node, copy]. The copies keep threads from queueing for a leaf."""
    for row in threads_of(buffers.raw_scores.shape[1]):
        if subsample >= 1 or uniform(splitmix(seed, row)) < subsample:
            amount = int(buffers.hessians[output, row] * row_weight(buffers.weights, row) * scale)
            cuda.atomic.add(sums, (leaf_of(row, walk), np.int64(row) % SUM_COPIES), amount)


@device_kernel(threads=256)
def mix_outputs(buffers: GradientBuffers, mixture: Array) -> None:
    """The derivatives have one more row than the scores, for the result."""
    for block in blocks_of((buffers.raw_scores.shape[1] + MIXED_ROWS - 1) // MIXED_ROWS):
        mix_block(block, 0, buffers, mixture, buffers.gradients[len(mixture)], buffers.hessians[len(mixture)])


@device_kernel(threads=256)
def sum_outputs(walk: Walk, buffers: GradientBuffers, sums: Array, scale: float) -> None:
    """Into [node, output, gradient or Hessian]."""
    for row in threads_of(buffers.raw_scores.shape[1]):
        leaf = leaf_of(row, walk)
        weight = row_weight(buffers.weights, row) * scale
        for output in range(len(buffers.raw_scores)):
            cuda.atomic.add(sums, (leaf, output, 0), int(np.float64(buffers.gradients[output, row]) * weight))
            cuda.atomic.add(sums, (leaf, output, 1), int(np.float64(buffers.hessians[output, row]) * weight))


@device_kernel(threads=256)
def add_vectors(walk: Walk, vectors: Array, scores: Array) -> None:
    for row in threads_of(scores.shape[1]):
        leaf = leaf_of(row, walk)
        for output in range(len(scores)):
            scores[output, row] += vectors[leaf, output]


class _PackedForest(NamedTuple):
    splits: Array  # [left child: 32][feature: 30][flags: 2]; 0 in a leaf
    numbers: Array  # one of `Forest.leaf_numbers`, a threshold, or where a set of categories starts
    right_sets: Array
    starts: Array
    outputs: Array
    vectors: Array


def sum_trees(forest: Forest, category_counts: Array, X: Array, n_outputs: int) -> Array:
    """[row, output]. Each row adds the trees in order, as on the CPU."""
    nodes = forest.nodes
    set_starts = forest.set_starts(category_counts)
    left = nodes["left"].astype(np.int64)
    flags = ~nodes["missing_left"] * _MISSING_RIGHT | (set_starts < 0) * _HAS_THRESHOLD
    splits = (left > 0) * (left << 32 | nodes["column"].astype(np.int64) << 2 | flags)
    numbers = np.select([left == 0, set_starts >= 0], [forest.leaf_numbers(), set_starts], nodes["threshold"])
    trees = (splits, numbers, forest.right_sets, forest.tree_starts, forest.tree_outputs, forest.vectors)
    sums = to_device(np.zeros((len(X), n_outputs)))
    _add_trees.over(len(X), matrix_on_device(X), to_device(_PackedForest(*trees)), sums)()
    return fetch(sums)


@device_kernel(threads=256)
def _add_trees(X: Array, trees: _PackedForest, sums: Array) -> None:
    for row in threads_of(len(X)):
        for tree in range(len(trees.outputs)):
            start = np.uint64(trees.starts[tree])
            index = start
            split = trees.splits[start]
            while split:
                value = X[row, (split >> 2) & 0x3FFFFFFF]
                number = trees.numbers[index]
                if split & _HAS_THRESHOLD:
                    is_right = (value > number) | ((value != value) & (split & _MISSING_RIGHT != 0))
                else:
                    is_right = contains(trees.right_sets, int(number), category_code(value)) != 0
                index = start + np.uint64((split >> 32) + is_right)
                split = trees.splits[index]
            if trees.outputs[tree] >= 0:
                sums[row, trees.outputs[tree]] += trees.numbers[index]
            else:
                for output in range(sums.shape[1]):
                    sums[row, output] += trees.vectors[int(trees.numbers[index]) * sums.shape[1] + output]
