"""The shortcuts that make training fast, each against the plain computation that it stands for."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stagewise as sw
from stagewise.backends.base import Gradients
from stagewise.backends.cpu import CpuBackend
from stagewise.learners.tree import TreeLearner
from stagewise.losses import SquaredError
from stagewise.runtime.elementary import exp, exp32, log, log1p32
from stagewise.runtime.intrinsics import to_float
from stagewise.runtime.jit import uncached_kernel
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.tree.gain import SplitParams
from stagewise.tree.nodes import NODE
from stagewise.tree.params import Constraints, TreeParams
from stagewise.tree.quantization import FIELDS, Derivatives, quantize
from stagewise.tree.reference import build_histogram
from stagewise.tree.screen import gain_bound, screen_for
from test_grower_parts import grow, histogram_in


def each(function, values, dtype=None):
    @uncached_kernel
    def apply(values, out):
        for index in range(len(values)):
            out[index] = function(values[index])

    out = np.empty_like(values, dtype)
    apply(values, out)
    return out


@pytest.mark.parametrize(
    ("ours", "exact", "values", "error"),
    [
        (exp, np.exp, np.linspace(-700, 700, 10**5), 1e-12),
        (log, np.log, np.geomspace(1e-300, 1e300, 10**5), 1e-12),
        (exp32, np.exp, np.linspace(-87, 0, 10**5, dtype=np.float32), 3e-7),
        (log1p32, np.log1p, np.geomspace(1e-37, 1, 10**5, dtype=np.float32), 3e-7),
    ],
)
def test_elementary_functions_have_the_stated_error(ours, exact, values, error):
    np.testing.assert_allclose(each(ours, values), exact(values.astype(float)), rtol=error)


def test_integers_become_the_nearest_floats():
    rng = np.random.default_rng(0)
    integers = rng.integers(-(2**63), 2**63, 10**5) >> rng.integers(0, 64, 10**5)
    integers[:4] = (-(2**63), 2**63 - 1, 2**53 + 1, -(2**53) - 3)
    np.testing.assert_array_equal(each(to_float, integers, float), integers.astype(float))


@uncached_kernel
def bound_of(cells, nodes, split_params, sums):
    return gain_bound(cells, screen_for(nodes[0], split_params), sums)


@given(
    seed=st.integers(0, 10**6),
    bins=st.sampled_from([2, 3, 8, 9, 10, 17, 256]),
    unit=st.sampled_from([3, 1000, 2**22]),
    mean=st.sampled_from([0, 0.9]),
    has_missing=st.booleans(),
    penalties=st.tuples(st.sampled_from([0, 1, 1e9]), st.sampled_from([0, 0.3]), st.sampled_from([0, 0.7])),
)
def test_the_screen_bounds_the_exact_gain_closely(seed, bins, unit, mean, has_missing, penalties):
    rng = np.random.default_rng(seed)
    gradients = (unit * (mean + (1 - mean) * rng.uniform(-1, 1, bins))).astype(int)
    hessians = rng.integers(1, unit, bins)
    gradients[0] *= has_missing
    hessians[0] *= has_missing
    reg_lambda, reg_alpha, min_hessian = (float(unit * penalty) for penalty in penalties)
    min_hessian = max(min_hessian, 1.0)
    total = np.array([gradients.sum(), hessians.sum()])

    def score(gradient, hessian):
        return max(abs(int(gradient)) - Fraction(reg_alpha), 0) ** 2 / (int(hessian) + Fraction(reg_lambda))

    sums = np.cumsum(np.c_[gradients, hessians], axis=0)
    lefts = [left for left in [*sums, *(sums - sums[0])] if min(left[1], total[1] - left[1]) >= min_hessian]
    best = max((score(*left) + score(*(total - left)) for left in lefts), default=0)

    nodes = np.zeros(1, NODE)
    nodes["sum_gradient"], nodes["sum_hessian"] = total
    split_params = SplitParams(reg_lambda, reg_alpha, 0.0, min_hessian, 0.0, 1, 2, False, False, False)
    bound = bound_of((gradients << 32) + hessians, nodes, split_params, np.full(300, -7))
    assert max(bound, 0) >= best - score(*total)
    if reg_alpha == 0 and reg_lambda < 2**48:
        assert bound <= best * (1 + 1e-5) - score(*total)


def test_of_features_that_gain_alike_the_first_wins():
    """The later one can set a few rows apart, against its sign. That raises its bound, so it goes first."""
    rows = np.arange(2000)
    X = np.c_[rows >= 1000, np.where(rows < 1990, rows >= 1000, 2)].astype(float)
    gradients = np.where(rows < 1000, 2.0, np.where(rows < 1990, -2.0, 64.0))
    state, fitted = grow(TreeParams(max_depth=1, constraints=Constraints({1: 1})), X, gradients)
    first_bound, second_bound = state._memory.splitter.bounds[0]
    assert second_bound > first_bound
    assert (len(fitted.tree.nodes), fitted.tree.nodes["feature"][0]) == (3, 0)


def test_a_fold_that_lacks_a_columns_only_missing_value_builds_right_histograms():
    X = np.random.default_rng(0).integers(0, [1, 1, 4, 6], (2000, 4)).astype(float)
    X[0, :2] = np.nan
    whole = grow(TreeParams(max_depth=1), X, X[:, 2])[0]
    fold = whole.dataset._replace(binned=whole.dataset.binned.take(np.arange(1, 2000)), target=-X[1:, 2])
    state = CpuBackend(ThreadPool(1)).new_state(fold, np.zeros(1))
    state._builder.tile_sums.fill(12345)
    state.compute_gradients(SquaredError())
    fitted = TreeLearner(fold, TreeParams(max_depth=1)).fit(Gradients(state, 0, 0, 1.0, 0))
    expected = [build_histogram(bins, X[1:, 2], np.ones(1999)).tolist() for bins in fold.binned.by_feature]
    assert histogram_in(state, fitted, 0) == [cell for cells in expected for cell in cells]


@pytest.mark.parametrize("levels", [3, 64, 65, 300])
def test_categories_are_divided_by_their_means_whether_or_not_they_are_sorted(levels):
    codes = np.arange(40 * levels) % levels
    y = np.random.default_rng(0).permutation(levels)[codes] % 2 * 1.0
    stump = sw.BoostRegressor(
        n_estimators=1, max_depth=1, learning_rate=1, reg_lambda=0, categorical_features=[0]
    )
    np.testing.assert_allclose(stump.fit(codes[:, None], y).predict(codes[:, None]), y, atol=1e-4)


@given(
    seed=st.integers(0, 10**6),
    width=st.sampled_from([1, 3, 10, 19, 33, 70]),
    levels=st.sampled_from([(2,), (2, 3, 16), (4, 60, 200), (200,)]),
    missing=st.sampled_from([0, 0.1]),
)
def test_tiles_give_each_features_own_histogram(seed, width, levels, missing):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, rng.choice(levels, width), (1500, width)).astype(float)
    X[(rng.random(X.shape) < missing) & (rng.random(width) < 0.5)] = np.nan
    gradients = rng.integers(-99, 99, 1500) + 99.0 * (X[:, 0] > 0)
    state, fitted = grow(TreeParams(max_depth=2), X, gradients)
    assert len(levels) == 1 or width < 10 or state._tiles.digits["place"].max() > 1

    # The larger child's histogram is the root's less the smaller's, so the two check all three.
    in_left = fitted.tree.nodes["parent"][fitted.leaves] == 1
    in_left |= fitted.leaves == 1
    packed = state._builder.packed_gradients[0]
    expected = []
    for rows in (in_left, ~in_left):
        bins = (
            state.dataset.binned.by_feature[:, rows] + state.dataset.binning.features["first_cell"][:, None]
        )
        expected.append(np.zeros(state.dataset.binning.cells, np.int64))
        np.add.at(expected[-1], bins, np.broadcast_to(packed[rows], bins.shape))
    assert sorted(state._memory.histograms[0, :2].tolist()) == sorted(np.array(expected).tolist())


@pytest.mark.parametrize("levels", [(200,), (2, 3, 16, 200)])
@pytest.mark.parametrize("share", [0.1, 0.6])
def test_a_tree_on_sampled_features_is_the_tree_of_those_features(levels, share):
    rng = np.random.default_rng(0)
    X = rng.integers(0, rng.choice(levels, 50), (6000, 50)).astype(float)
    y = (X / X.std(axis=0)).sum(axis=1) + rng.normal(size=6000)
    settings = {"n_estimators": 1, "max_depth": 5}
    for seed in range(4):
        model = sw.BoostRegressor(**settings, colsample_bytree=share, random_state=seed).fit(X, y)
        used = np.flatnonzero(model.feature_importances_)
        assert 1 < len(used) <= 50 * share
        alone = sw.BoostRegressor(**settings).fit(X[:, used], y)
        np.testing.assert_array_equal(model.predict(X), alone.predict(X[:, used]))


@pytest.mark.parametrize("period", [1, 2, 7, 256, 987])
def test_dithering_is_unbiased_in_any_periodic_set_of_rows(period):
    rows = 2**20
    gradients, hessians = np.full((2, rows), [[-0.3], [0.7]], np.float32)
    packed = np.empty((1, rows), np.int64)
    derivatives = Derivatives(gradients, hessians, np.empty(0, np.float32), np.array([0, rows]))
    *scales, _, _ = quantize(
        ThreadPool(1).job_queue, derivatives, 12345, packed, np.empty((1, FIELDS), np.int64)
    )
    for whole, value, scale in zip(np.divmod(packed[0, ::period], 2**32), (-0.3, 0.7), scales, strict=True):
        assert np.ptp(whole) == 1
        assert whole.mean() == pytest.approx(value * scale, abs=2 / np.sqrt(len(whole)))  # four deviations
