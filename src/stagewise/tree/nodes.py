"""A tree while it grows. Children are made in pairs, so node `left + 1` is the right child."""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.jit import Array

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
        ("column", np.int32),
        ("bin", np.int32),  # bins from 1 to this one go left
        ("parent", np.int32),
        ("left", np.int32),  # 0 in a leaf
        ("depth", np.int32),
        ("slot", np.int32),  # where its histogram is, or NO_SLOT
        ("subtract", np.int32),  # a slot to take from its own, which still holds its parent's; or NO_SLOT
        ("missing_left", np.bool_),
    ],
    align=True,
)
NO_SLOT = -1


class Tree(NamedTuple):
    nodes: Array
    right_sets: Array  # [node, word]: at a categorical split, the bins that go right


def enlarged(array: Array, size: int, axis: int = 0) -> Array:
    """A copy with room for `size` entries along one axis."""
    larger = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger
