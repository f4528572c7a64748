"""The trees that are grown, against a naive booster and against XGBoost."""

import numpy as np
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st

import naive
import stagewise as sw
from stagewise.backends import cpu
from stagewise.tree import grower
from tables import depths_of, labels_from, mixed, numbers, raw_scores, rmse, trees_of

SHAPES = [
    ("depthwise", 3, None),
    ("depthwise", None, 6),
    ("leafwise", None, 6),
    ("leafwise", 2, 3),
    ("symmetric", 3, None),
]


@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from(SHAPES),
    classes=st.sampled_from([0, 2, 3]),
    gaps=st.sampled_from([0, 0.2]),
    penalties=st.tuples(*(st.sampled_from(each) for each in ([0.1, 3], [0, 0.4], [0.01, 0.5], [0.3, 2]))),
)
def test_equals_a_naive_booster(seed, shape, classes, gaps, penalties):
    X, y = numbers(70, 3, seed, gaps, levels=5)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(y))
    y = labels_from(y, classes) if classes else y
    rules = naive.Rules(*shape, *penalties)
    kind = sw.BoostClassifier if classes else sw.BoostRegressor
    model = kind(n_estimators=2, learning_rate=0.5, **vars(rules)).fit(X, y, weights)
    np.testing.assert_allclose(
        raw_scores(model, X), naive.boost(X, y, weights, classes, 2, 0.5, rules), atol=1e-4
    )


@pytest.mark.parametrize("kind", ["Regressor", "Classifier"])
@pytest.mark.parametrize("weighting", ["none", "whole", "real"])
@pytest.mark.parametrize("rows", [3000, 80_000])
@pytest.mark.parametrize("leaves", [None, 12])
def test_equals_xgboost_where_binning_is_exact(kind, weighting, rows, leaves):
    X, y = numbers(rows, 6, gaps=0.1, levels=20)
    rng = np.random.default_rng(1)
    y = y + rng.normal(size=rows)
    y = y if kind == "Regressor" else (y > 2).astype(int)
    weights = {"none": None, "whole": rng.integers(1, 6, rows), "real": rng.uniform(0.2, 3, rows)}[weighting]
    shared = {
        "n_estimators": 20,
        "learning_rate": 0.2,
        "reg_lambda": 2,
        "reg_alpha": 0.5,
        "gamma": 1,
        "min_child_weight": 6,
    }
    ours = getattr(sw, "Boost" + kind)(**shared, max_depth=None if leaves else 4, max_leaves=leaves)
    theirs = getattr(xgboost, "XGB" + kind)(
        **shared,
        max_depth=0 if leaves else 4,
        max_leaves=leaves,
        grow_policy="lossguide" if leaves else "depthwise",
    )
    method = "predict" if kind == "Regressor" else "predict_proba"
    a, b = (getattr(model.fit(X, y, sample_weight=weights), method)(X) for model in (ours, theirs))
    assert np.mean(np.abs(a - b) < 2e-3) > 0.99


@pytest.mark.parametrize(
    ("settings", "depth", "leaves"),
    [
        ({}, 6, 64),
        ({"max_depth": 2}, 2, 4),
        ({"max_leaves": 200}, None, 200),
        ({"growth": "leafwise"}, None, 31),
        ({"growth": "depthwise", "max_leaves": 5}, 3, 5),
        ({"growth": "symmetric", "max_leaves": 9}, 3, 8),
        ({"max_depth": None}, None, 3000),
    ],
)
def test_limits_are_obeyed_and_reached(settings, depth, leaves):
    X = np.random.default_rng(0).uniform(size=(3000, 8))
    y = X @ np.linspace(1, 2, 8)
    (tree,) = trees_of(sw.BoostRegressor(n_estimators=1, reg_lambda=0, **settings).fit(X, y))
    assert 0.98 * leaves <= np.sum(tree["left"] == 0) <= leaves
    assert depth in (None, depths_of(tree).max())


def test_symmetric_trees_have_one_split_a_level():
    frame, y = mixed()
    model = sw.BoostRegressor(n_estimators=20, growth="symmetric", max_depth=4).fit(frame, y)
    for tree in trees_of(model):
        assert len(np.unique(tree[tree["left"] > 0][["column", "threshold", "missing_left"]])) <= 4
    assert model.feature_importances_[-2:].min() > 0.02


@pytest.mark.parametrize(
    "settings", [{"max_depth": 9}, {"max_leaves": 100}, {"max_leaves": 100, "growth": "depthwise"}]
)
def test_running_out_of_histograms_changes_nothing(settings, monkeypatch):
    frame, y = mixed()
    model = sw.BoostRegressor(n_estimators=3, colsample_bynode=0.7, **settings)
    expected = model.fit(frame, y).predict(frame)
    monkeypatch.setattr(cpu, "_BUDGET", cpu._BUDGET._replace(histogram_bytes=0))
    budgets, new_split_queue = [], grower.new_split_queue
    monkeypatch.setattr(
        grower, "new_split_queue", lambda *given: budgets.append(given[-1]) or new_split_queue(*given)
    )
    np.testing.assert_array_equal(model.fit(frame, y).predict(frame), expected)
    assert {budget.histogram_bytes for budget in budgets} == {0}


def test_a_pure_node_is_not_split_on_rounding_noise():
    X, _ = numbers(100_000, levels=20)
    model = sw.BoostRegressor(n_estimators=3, reg_lambda=0).fit(X, 0.3 * (X[:, 0] > 0.25) + 0.1)
    assert all(np.all(tree["column"] == 0) for tree in trees_of(model))


@pytest.mark.parametrize("like", [-1, 1])
def test_gaps_learn_their_side(like):
    x = np.repeat([-1.0, 1.0, np.nan], 50)[:, None]
    y = np.repeat([-1.0, 1.0, like], 50)
    model = sw.BoostRegressor(n_estimators=1, max_depth=1, learning_rate=1, reg_lambda=0).fit(x, y)
    np.testing.assert_allclose(model.predict(x), y, atol=1e-6)


def test_being_missing_can_be_the_signal():
    X, _ = numbers(gaps=0.3)
    model = sw.BoostClassifier(n_estimators=30).fit(X, np.isnan(X[:, 2]))
    new = np.zeros((4, 4))
    new[:, 2] = [np.nan, 1e9, -np.inf, np.inf]
    assert model.predict(new).tolist() == [True, False, False, False]


@pytest.mark.parametrize("common", [0.0, 1.0])
def test_gaps_first_seen_at_prediction_follow_most_rows(common):
    x = np.repeat([common, 1 - common], [90, 10])[:, None]
    model = sw.BoostRegressor(n_estimators=5).fit(x, x[:, 0])
    assert model.predict([[np.nan]]) == model.predict([[common]])


def test_column_sampling_takes_its_share():
    X = np.random.default_rng(0).normal(size=(2000, 10))
    y = X.sum(axis=1)
    used = [
        set(t["column"][t["left"] > 0])
        for t in trees_of(sw.BoostRegressor(n_estimators=30, colsample_bytree=0.3).fit(X, y))
    ]
    assert {len(columns) for columns in used} == {3}
    assert len(set().union(*used)) == 10
    for tree in trees_of(sw.BoostRegressor(n_estimators=10, colsample_bylevel=0.2).fit(X, y)):
        assert all(
            len(set(tree["column"][(depths_of(tree) == d) & (tree["left"] > 0)])) <= 2 for d in range(6)
        )
    X[:, 0] *= 100
    stumps = sw.BoostRegressor(n_estimators=400, max_depth=1, learning_rate=1e-4, colsample_bynode=0.5)
    assert np.mean(
        [tree["column"][0] == 0 for tree in trees_of(stumps.fit(X, X.sum(axis=1)))]
    ) == pytest.approx(0.5, abs=0.08)


def test_row_sampling_takes_its_share_and_scores_every_row():
    frame, y = mixed(5000)
    model = sw.BoostRegressor(n_estimators=20, subsample=0.3).fit(frame, y)
    sizes = [tree["weight"][0] for tree in trees_of(model)]
    assert np.mean(sizes) == pytest.approx(1500, rel=0.02)
    assert len(set(sizes)) > 10
    assert model.history_["train"][-1] == pytest.approx(rmse(model.predict(frame), y))
