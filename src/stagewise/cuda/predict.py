"""Prediction for a matrix that is on the GPU. Each row adds the trees in order, as on the CPU."""

from typing import Any, NamedTuple

import numpy as np

from stagewise.cuda.block import threads_of
from stagewise.cuda.launch import device_kernel
from stagewise.cuda.memory import fetch, matrix_on_device, to_device
from stagewise.model.forest import Forest
from stagewise.runtime.bitsets import contains
from stagewise.runtime.jit import Array

_IS_SET, _GAPS_RIGHT = 1, 2


class _Trees(NamedTuple):
    links: Array  # [left child: 32][column: 30][flags: 2]; 0 in a leaf
    numbers: Array  # a leaf's number, a threshold, or where a set starts
    right_sets: Array
    starts: Array
    outputs: Array
    vectors: Array


def add_trees(forest: Forest, level_counts: Array, matrix: Any, sums: Array) -> None:
    nodes, words = forest.nodes, forest.set_words(level_counts)
    left, column = nodes["left"].astype(np.int64), nodes["column"].astype(np.int64)
    links = (left > 0) * (
        left << 32 | column << 2 | ~nodes["missing_left"] * _GAPS_RIGHT | (words > 0) * _IS_SET
    )
    numbers = np.select(
        [left == 0, words > 0], [forest.leaf_numbers(), np.cumsum(words) - words], nodes["threshold"]
    )
    trees = _Trees(links, numbers, forest.right_sets, forest.tree_starts, forest.tree_outputs, forest.vectors)
    totals = to_device(sums)
    _add_trees.over(len(sums), matrix_on_device(matrix), to_device(trees), totals)()
    sums[:] = fetch(totals)


@device_kernel(threads=256)
def _add_trees(matrix: Array, trees: _Trees, sums: Array) -> None:
    for row in threads_of(len(matrix)):
        for tree in range(len(trees.outputs)):
            start = np.uint64(trees.starts[tree])
            index, link = start, trees.links[start]
            while link:
                value, number = matrix[row, (link >> 2) & 0x3FFFFFFF], trees.numbers[index]
                if link & _IS_SET:
                    is_right = (
                        contains(trees.right_sets, int(number), int(value) + 1 if value == value else 0) != 0
                    )
                else:
                    is_right = (value > number) | ((value != value) & (link & _GAPS_RIGHT != 0))
                index = start + np.uint64((link >> 32) + is_right)
                link = trees.links[index]
            if trees.outputs[tree] >= 0:
                sums[row, trees.outputs[tree]] += trees.numbers[index]
            else:
                for output in range(sums.shape[1]):
                    sums[row, output] += trees.vectors[int(trees.numbers[index]) * sums.shape[1] + output]
