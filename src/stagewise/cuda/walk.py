"""Taking each binned row down a finished tree."""

from typing import Any, NamedTuple

import numpy as np

from stagewise.cuda.block import threads_of
from stagewise.cuda.dialect import cuda
from stagewise.cuda.launch import device_kernel
from stagewise.losses.evaluation import Fit, weight_of
from stagewise.runtime.hashing import mix, uniform
from stagewise.runtime.jit import Array, inline
from stagewise.tree.nodes import Tree
from stagewise.tree.partition import goes_right

# A test is one word, so that a step is one load: [left child: 32][byte column: 22][bin: 8][flags: 2].
_IS_PLAIN, _GAPS_RIGHT, _MOST_BYTES = 1, 2, 2**22
SUM_COPIES = 64


class Walk(NamedTuple):
    tree: Tree
    tests: Any
    columns: Any
    binned: Any


@device_kernel(threads=256)
def pack_tests(nodes: Array, columns: Array, tests: Array, count: int) -> None:
    for index in threads_of(count):
        node = nodes[index]
        test = int(node.left) << 32
        if (
            node.left
            and 0 <= columns[node.column].byte < _MOST_BYTES
            and not columns[node.column].categorical
        ):
            test |= columns[node.column].byte << 10 | int(node.bin) << 2 | _IS_PLAIN
            test |= 0 if node.missing_left else _GAPS_RIGHT
        tests[index] = test


@inline
def leaf_of(row: int, walk: Walk) -> int:
    tree, tests, columns, binned = walk
    index, test = 0, tests[0]
    while test:
        if test & _IS_PLAIN:
            byte = (test >> 10) & (_MOST_BYTES - 1)
            bin = (binned.by_row[byte >> 5, row, (byte >> 3) & 3] >> (8 * (byte & 7))) & 0xFF
            is_right = (bin > (test >> 2) & 0xFF) | ((bin == 0) & (test & _GAPS_RIGHT != 0))
        else:
            node = tree.nodes[index]
            is_right = goes_right(row, node, tree.right_sets[index], columns[node.column], binned)
        index = ((test >> 32) & 0x7FFFFFFF) + is_right
        test = tests[index]
    return index


@device_kernel(threads=256)
def add_tree(walk: Walk, scores: Array, output: int) -> None:
    for row in threads_of(scores.shape[1]):
        scores[output, row] += walk.tree.nodes[leaf_of(row, walk)].value


@device_kernel(threads=256)
def sum_curvatures(
    walk: Walk, fit: Fit, sums: Array, output: int, scale: float, share: float, key: int
) -> None:
    """Add the sampled rows' Hessians into [node, copy]. The copies keep threads from queueing for a leaf."""
    for row in threads_of(fit.scores.shape[1]):
        if share >= 1 or uniform(mix(key, row)) < share:
            amount = int(fit.hessians[output, row] * weight_of(fit.weights, row) * scale)
            cuda.atomic.add(sums, (leaf_of(row, walk), np.int64(row) % SUM_COPIES), amount)
