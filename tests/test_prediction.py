import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import naive
import stagewise as sw
from stagewise.model.forest import MODEL_NODE, Forest, TreeTerm
from stagewise.model.reference import reference_raw_scores
from tables import labels_from, mixed, numbers, raw_scores


@pytest.mark.parametrize(
    "settings",
    [
        {"max_depth": 1},
        {},
        {"max_leaves": 256},
        {"max_leaves": 257},
        {"max_depth": None},
        {"growth": "symmetric"},
    ],
)
@pytest.mark.parametrize("classes", [0, 3])
def test_equals_a_naive_walk(settings, classes):
    frame, y = mixed(3000)
    kind = sw.BoostClassifier if classes else sw.BoostRegressor
    estimator = kind(n_estimators=9, reg_lambda=0, **settings).fit(
        frame, labels_from(y, classes) if classes else y
    )
    model, encoded = estimator.model_, estimator.model_.encode(mixed(150, seed=1)[0])
    thresholds = model.terms.nodes["threshold"]
    encoded[:100, :4] = np.random.default_rng(0).choice([*thresholds, np.inf, -np.inf, 0], (100, 4))
    for matrix in (encoded, encoded.astype(np.float32), np.ascontiguousarray(encoded)):
        expected = reference_raw_scores(model, matrix)
        np.testing.assert_array_equal(naive.walk(model, matrix), expected)
        np.testing.assert_array_equal(model.score_encoded(matrix, 2), expected)
        np.testing.assert_array_equal(model.score_encoded(matrix[:3], 2), expected[:3])
        np.testing.assert_array_equal(model.score_encoded(scipy.sparse.csr_array(matrix), 2), expected)
        one_by_one = [model._row_predictor.raw_scores(np.array(row, float))[0] for row in matrix]
        np.testing.assert_array_equal(one_by_one, expected)


def test_a_column_may_have_more_thresholds_than_a_byte_holds():
    x = np.linspace(0, 1, 700)[:, None]
    stumps = np.zeros((600, 3), MODEL_NODE)
    stumps["left"][:, 0], stumps["threshold"][:, 0], stumps["value"][:, 2] = 1, x[50:650, 0], 1
    stumps["missing_left"][::2] = True
    forest = Forest.of([TreeTerm(stump, np.empty(0, np.uint32), 0) for stump in stumps])
    model = dataclasses.replace(
        sw.BoostRegressor(n_estimators=1).fit(x, 0 * x[:, 0]).model_, terms=forest, rounds=600
    )
    x[0] = np.nan
    expected = [300, *np.clip(np.arange(1, 700) - 50, 0, 600)]
    for matrix in (x, scipy.sparse.csr_array(x)):
        assert model.score_encoded(matrix, 1)[:, 0].tolist() == expected
    assert [model.predict_one(row) for row in x] == expected


def test_large_trees_taken_a_few_at_a_time_give_the_same_bits():
    X, y = numbers(6000)
    model = sw.BoostRegressor(n_estimators=12, max_depth=None, reg_lambda=0).fit(X, y)
    assert model.model_._predictor._trees_at_once < 12
    np.testing.assert_array_equal(model.predict(X)[:200], naive.walk(model.model_, X[:200])[:, 0])


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_stages_are_the_shorter_models(classes):
    X, y = numbers()
    kind, y = (sw.BoostClassifier, labels_from(y, classes)) if classes else (sw.BoostRegressor, y)
    model, shorter = (kind(n_estimators=rounds, subsample=0.8).fit(X, y) for rounds in (6, 2))
    for method in ["predict", "predict_proba", "decision_function"][: 3 if classes else 1]:
        stages = list(getattr(model, "staged_" + method)(X))
        assert len(stages) == 6
        np.testing.assert_array_equal(stages[1], getattr(shorter, method)(X))
        np.testing.assert_array_equal(stages[-1], getattr(model, method)(X))


def test_decision_function_is_the_log_odds():
    X, y = numbers()
    model = sw.BoostClassifier(n_estimators=10).fit(X, y > 2)
    no, yes = model.predict_proba(X).T
    np.testing.assert_allclose(raw_scores(model, X), np.log(yes / no))


def test_many_threads_may_share_a_model():
    X, y = numbers(40_000)
    model = sw.BoostRegressor(n_estimators=150, n_jobs=2).fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(model.predict, np.split(X, 4)))
    np.testing.assert_array_equal(np.concatenate(parts), model.set_params(n_jobs=1).predict(X))


def test_no_rows_give_no_predictions():
    frame, y = mixed()
    assert sw.BoostClassifier(n_estimators=2).fit(frame, y > 5).predict_proba(frame[:0]).shape == (0, 2)


def test_importances_follow_the_signal():
    X, y = numbers(columns=5)
    X[:, 3] = 1
    importances = sw.BoostRegressor(n_estimators=50).fit(X, y).feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert np.argsort(importances).tolist()[:2] == [3, 2]
    assert importances.argmax() == 0
