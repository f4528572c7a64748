import multiprocessing

import numpy as np
import pytest
import scipy.sparse
from threadpoolctl import threadpool_limits

import stagewise as sw
from stagewise.runtime.thread_pool import thread_count
from tables import labels_from, mixed, numbers, raw_scores

SAMPLING = {"subsample": 0.7, "colsample_bytree": 0.9, "colsample_bylevel": 0.9, "colsample_bynode": 0.8}


@pytest.mark.parametrize("growth", ["depthwise", "leafwise", "symmetric"])
@pytest.mark.parametrize(("classes", "rows", "rounds"), [(0, 140_000, 4), (2, 9000, None), (3, 9000, 6)])
def test_any_thread_count_gives_the_same_file(classes, rows, rounds, growth, tmp_path):
    frame, y = mixed(rows)
    weights = np.random.default_rng(0).lognormal(size=rows)
    kind, y = (sw.BoostClassifier, labels_from(y, classes)) if classes else (sw.BoostRegressor, y)
    results = set()
    for threads in (1, 2, 5):
        model = kind(n_estimators=rounds, learning_rate=0.4, growth=growth, n_jobs=threads, **SAMPLING)
        scores = raw_scores(model.fit(frame, y, weights), frame)
        model.set_params(n_jobs=None).save(tmp_path / "m")
        results.add((scores.tobytes(), (tmp_path / "m").read_bytes()))
    assert len(results) == 1


def test_any_thread_count_on_wide_and_sparse_tables():
    X, y = numbers(3000, 150)
    X[:, 70:] *= np.abs(X[:, 70:]) > 0.9
    for matrix in (X, scipy.sparse.csr_array(X)):
        fits = [
            sw.BoostRegressor(n_estimators=4, n_jobs=threads, **SAMPLING).fit(matrix, y)
            for threads in (1, 2, 5)
        ]
        assert len({model.predict(X).tobytes() for model in fits}) == 1


def test_the_seed_matters_only_with_sampling():
    X, y = numbers(70_000)

    def distinct(seeds, **settings):
        return len(
            {
                sw.BoostRegressor(n_estimators=2, random_state=seed, **settings)
                .fit(X, y)
                .predict(X)
                .tobytes()
                for seed in seeds
            }
        )

    assert distinct([0, 1, None]) == 1
    assert distinct([0, 0, 1], subsample=0.5) == 2
    assert (
        distinct(
            [np.random.RandomState(0), np.random.RandomState(0), np.random.default_rng(0)], subsample=0.5
        )
        == 2
    )


def fit_with_threads():
    X, y = numbers(20_000)
    return sw.BoostRegressor(n_estimators=5, n_jobs=2).fit(X, y).predict(X)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_fit():
    expected = fit_with_threads()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fit_with_threads).get(60), expected)


def test_thread_count(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(8, "openmp"):
        assert [thread_count(n_jobs, 99) for n_jobs in (None, -1, -3, -20, 12)] == [8, 8, 6, 1, 12]
    assert thread_count(12, 3) == 3
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert (thread_count(None, 99), thread_count(4, 99)) == (2, 4)
