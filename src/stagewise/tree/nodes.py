"""A tree while it grows. Children are made in pairs, so node `left + 1` is the right child."""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.bitsets import words_for
from stagewise.runtime.jit import Array, kernel

NODE = np.dtype(
    [
        ("gradient", np.int64),  # sums over the node's rows, in the tree's integer units
        ("hessian", np.int64),
        ("rows", np.int64),
        ("value", np.float64),
        ("key", np.int64),  # a hash of the path from the root, for column sampling
        ("gain", np.float64),  # of its best split; 0 if none is worth making
        ("left_gradient", np.int64),
        ("left_hessian", np.int64),
        ("lower", np.float64),  # monotone constraints bound its value, a ratio of the integer units
        ("upper", np.float64),
        ("pivot", np.float64),  # the bound between its children, if its split is on a monotone column
        ("column", np.int32),
        ("bin", np.int32),  # bins from 1 to this one go left
        ("parent", np.int32),
        ("left", np.int32),  # 0 in a leaf
        ("depth", np.int32),
        ("slot", np.int32),  # where its histogram is, or NO_SLOT
        ("subtract", np.int32),  # a slot to take from its own, which still holds its parent's; or NO_SLOT
        ("missing_left", np.bool_),
        ("sign", np.int8),  # of its split column's constraint
    ],
    align=True,
)
NO_SLOT = -1


class Tree(NamedTuple):
    nodes: Array
    right_sets: Array  # [node, word]: at a categorical split, the bins that go right


def new_tree(columns: Array, room: int) -> Tree:
    set_words = words_for(columns["bins"][columns["categorical"]].max(initial=0))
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
            order[listed], order[listed + 1], listed = left, left + 1, listed + 2


def enlarged(array: Array, size: int, axis: int = 0) -> Array:
    """A copy with room for `size` entries along one axis."""
    larger = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger
