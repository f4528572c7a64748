"""Histograms, partitioning and the split search, each on a table small enough to work out by hand.

The last test holds the tuned grower to the trees of the reference one.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stagewise.backends.base import Gradients, bin_dataset
from stagewise.backends.cpu import CpuBackend
from stagewise.data.binning import BinParams
from stagewise.dataset import Dataset
from stagewise.learners.tree import TreeLearner
from stagewise.losses import SquaredError
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.tree.params import TreeParams
from stagewise.tree.reference import build_histogram, grow_reference_tree

#             size  colour
X = np.array([[1.0, 0.0],
              [2.0, 1.0],
              [3.0, 0.0],
              [3.0, 1.0],
              [4.0, 0.0],
              [np.nan, 1.0]])  # fmt: skip
GRADIENTS = np.array([-4.0, -2.0, 1.0, 2.0, 3.0, -3.0])


def grow(params, X=X, gradients=GRADIENTS, hessians=1.0):
    """The training state and the fitted tree, for rows with these derivatives."""
    backend = CpuBackend(ThreadPool(1))
    dataset = bin_dataset(Dataset(np.zeros(len(X)), X=X), np.full(X.shape[1], -1), BinParams(255), backend)
    state = backend.new_state(dataset, np.zeros(1))
    state.compute_gradients(SquaredError())
    state.buffers.gradients[0] = gradients
    state.buffers.hessians[0] = hessians
    return state, TreeLearner(dataset, params).fit(Gradients(state, 0, 0, 1.0, 0))


def histogram_in(state, fitted, slot):
    """[cell, gradient or Hessian], unpacked from the integer words."""
    gradients, hessians = np.divmod(state._memory.histograms[0, slot], 2**32)
    scales = fitted.quantization
    return np.column_stack([gradients / scales.gradient_scale, hessians / scales.hessian_scale]).tolist()


def test_a_histogram_sums_gradients_and_hessians_by_bin():
    state, fitted = grow(TreeParams(max_depth=1))
    size = [[-3, 1], [-4, 1], [-2, 1], [3, 2], [3, 1]]  # missing, 1, 2, 3 and 4
    colour = [[0, 0], [0, 3], [-3, 3]]  # missing, 0 and 1
    assert histogram_in(state, fitted, 0) == size + colour
    assert build_histogram(state.dataset.binned.by_feature[0], GRADIENTS, np.ones(6)).tolist() == size


def test_subtraction_gives_the_histogram_that_building_would():
    state, fitted = grow(TreeParams(max_depth=2))
    # The root's slot passes to the right child, rows 2 to 4, which is never built from its rows.
    size = [[0, 0], [0, 0], [0, 0], [3, 2], [3, 1]]
    colour = [[0, 0], [4, 2], [2, 1]]
    assert histogram_in(state, fitted, 0) == size + colour


def test_a_split_divides_its_rows_and_keeps_their_order():
    state, _ = grow(TreeParams(max_depth=1))
    partition = state._partition
    left, right = (partition.row_order[slice(*partition.node_ranges[0, node])].tolist() for node in (1, 2))
    assert (left, right) == ([0, 1, 5], [2, 3, 4])


def test_the_best_split_has_xgboosts_gain_and_leaf_values():
    _, fitted = grow(TreeParams(max_depth=1, reg_lambda=1))
    root, left, right = fitted.terms()[0].nodes
    assert (root["column"], root["missing_left"]) == (0, True)
    assert root["threshold"] == pytest.approx(2.5)
    assert root["gain"] == pytest.approx(9**2 / (3 + 1) + 6**2 / (3 + 1) - 3**2 / (6 + 1))
    assert (left["value"], right["value"]) == (9 / (3 + 1), -6 / (3 + 1))


@pytest.mark.parametrize("limit", [{"gamma": 40.0}, {"min_child_weight": 3.5}])
def test_a_split_that_gains_too_little_or_leaves_too_little_is_not_made(limit):
    assert len(grow(TreeParams(**limit))[1].tree.nodes) == 1


def leaf_indices(node):
    return [leaf for child in node.children for leaf in leaf_indices(child)] if node.children else [node]


@given(
    seed=st.integers(0, 10**6),
    growth=st.sampled_from(["depthwise", "leafwise"]),
    max_leaves=st.sampled_from([None, 5, 11]),
    penalty=st.sampled_from([0.0, 2.0]),
)
def test_the_tuned_grower_grows_the_reference_tree(seed, growth, max_leaves, penalty):
    rng = np.random.default_rng(seed)
    table = rng.integers(0, 12, (300, 4)).astype(float)
    # Multiples of 1/1024 are quantized exactly, so only ties could tell the two apart.
    gradients = rng.integers(-2000, 2000, 300) / 1024 + (table[:, 0] > 5) * (table[:, 1] > 3)
    hessians = rng.integers(500, 1500, 300) / 1024
    table[rng.random(table.shape) < 0.1] = np.nan
    penalties = dict.fromkeys(["reg_lambda", "reg_alpha", "gamma"], penalty)
    params = TreeParams(growth=growth, max_depth=4, max_leaves=max_leaves, min_child_weight=5, **penalties)

    state, fitted = grow(params, table, gradients, hessians)
    expected = np.empty(300)
    for leaf in leaf_indices(
        grow_reference_tree(state.dataset.binned.by_feature.T, gradients, hessians, params)
    ):
        expected[leaf.rows] = leaf.value
    np.testing.assert_allclose(fitted.training_predictions(), expected, rtol=1e-12)
