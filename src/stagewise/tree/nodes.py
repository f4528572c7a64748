"""A tree while it grows. Children are made in pairs, so node `left + 1` is the right child."""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.bitsets import words_for
from stagewise.runtime.jit import Array, kernel

NODE = np.dtype(
    [
        ("sum_gradient", np.int64),  # over the node's rows, in the integer units of `quantization.py`
        ("sum_hessian", np.int64),
        ("n_rows", np.int64),
        ("value", np.float64),
        ("seed", np.int64),  # a hash of the path from the root, for feature sampling
        ("gain", np.float64),  # of its best split; 0 if none is worth making
        ("sum_gradient_left", np.int64),
        ("sum_hessian_left", np.int64),
        ("lower_bound", np.float64),  # monotone constraints bound its value, a ratio of the integer units
        ("upper_bound", np.float64),
        ("middle_bound", np.float64),  # between its children, if its split is on a monotone feature
        ("feature", np.int32),
        ("bin", np.int32),  # bins from 1 to this one go left
        ("parent", np.int32),
        ("left", np.int32),  # 0 in a leaf
        ("depth", np.int32),
        ("slot", np.int32),  # where its histogram is in the pool, or NO_SLOT
        ("sibling_slot", np.int32),  # to subtract from its own, which still holds its parent's; or NO_SLOT
        ("missing_left", np.bool_),
        ("sign", np.int8),  # of its split feature's monotone constraint
    ],
    align=True,
)
NO_SLOT = -1


class Tree(NamedTuple):
    nodes: Array
    right_sets: Array  # [node, word]: at a categorical split, the bins that go right


class NodeRange(NamedTuple):
    start: int
    stop: int


def new_tree(features: Array, room: int) -> Tree:
    set_words = words_for(features["bins"][features["categorical"]].max(initial=0))
    return Tree(np.zeros(room, NODE), np.zeros((room, set_words), np.uint32))


def level_order(nodes: Array) -> Array:
    """The nodes level by level and left to right, whatever batches they were made in."""
    order = np.zeros(len(nodes), np.int64)
    _list_by_level(nodes, order)
    return order


@kernel
def _list_by_level(nodes: Array, order: Array) -> None:
    listed = 1
    for position in range(len(order)):
        left = nodes[order[position]].left
        if left:
            order[listed] = left
            order[listed + 1] = left + 1
            listed += 2


def enlarged(array: Array, size: int, axis: int = 0) -> Array:
    """A copy with room for `size` entries along one axis."""
    larger = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger
