import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import stagewise as sw
from stagewise.data.binned import apply_binning
from stagewise.data.binning import Binning, BinParams
from stagewise.runtime.thread_pool import ThreadPool

ANY_FLOATS = st.sampled_from([np.float32, np.float64]).flatmap(
    lambda dtype: arrays(dtype, st.integers(2, 400), fill=st.nothing())
)


def bins_of(column, max_bin):
    binning = Binning.learn(column[:, None], np.array([-1]), BinParams(max_bin))
    by_feature = apply_binning(binning, column[:, None], ThreadPool(1)).by_feature
    return (by_feature[0].astype(int), binning.edges[:-1]) if len(by_feature) else (None, None)


@given(ANY_FLOATS, st.integers(2, 255))
def test_bins_keep_order_and_are_exact_when_they_can_be(column, max_bin):
    bins, edges = bins_of(column, max_bin)
    if bins is None:
        assert len(np.unique(column)) == 1
        return
    present = ~np.isnan(column)
    np.testing.assert_array_equal(bins, np.where(present, 1 + edges.searchsorted(column.astype(float)), 0))
    distinct = len(np.unique(column[present]))
    assert len(np.unique(bins[present])) == len(edges) + 1 <= max_bin
    assert distinct > max_bin or len(edges) + 1 == distinct


def test_a_common_value_gets_one_bin_and_the_rest_share_the_others():
    column = np.random.default_rng(0).normal(size=50_000) * (np.arange(50_000) % 5 == 0)
    counts = np.sort(np.bincount(bins_of(column, 101)[0])[1:])
    assert (len(counts), counts[-1]) == (101, 40_000)
    assert counts[-2] <= 105


def test_a_rare_value_is_not_lost_to_sampling():
    X = np.zeros((600_000, 8), np.float32)
    X[np.arange(8) * 1001, np.arange(8)] = 1
    for matrix in (X, scipy.sparse.csc_array(X)):
        assert len(Binning.learn(matrix, np.full(8, -1), BinParams(255)).features) == 8


def test_max_bin_limits_the_thresholds():
    x = np.linspace(0, 1, 1000)[:, None]
    assert len(np.unique(sw.BoostRegressor(n_estimators=20, max_bin=4).fit(x, x[:, 0]).predict(x))) == 4


@pytest.mark.parametrize("far", [np.inf, 9999])
def test_a_few_far_values_get_bins_of_their_own(far):
    column = np.random.default_rng(0).normal(size=20_000)
    column[:3], column[3:8] = -far, far
    counts = np.bincount(bins_of(column, 255)[0])[1:]
    assert (len(counts), counts[0], counts[-1]) == (255, 3, 5)
    assert counts.max() < 82


def test_threads_find_the_same_edges():
    X = np.random.default_rng(0).normal(size=(2**14, 70)).astype(np.float32)
    one, three = (Binning.learn(X, np.full(70, -1), BinParams(255), threads) for threads in (1, 3))
    assert np.array_equal(one.edges, three.edges)
