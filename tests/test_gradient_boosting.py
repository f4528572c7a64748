import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from sklearn import ensemble
from sklearn.linear_model import Lasso
from sklearn.metrics import log_loss, mean_pinball_loss
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import stagewise as sw
from tables import labels_from, numbers, raw_scores, rmse, trees_of


def noisy(rows, seed=0, **options):
    X, y = numbers(rows, seed=seed, **options)
    return X, y + np.random.default_rng(seed + 99).normal(size=rows)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_leaf_nodes": 5, "max_depth": None},
        {"max_leaf_nodes": 5, "max_depth": 2},
        {"min_samples_leaf": 30},
        {"min_samples_split": 0.3},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("classes", "loss"), [(0, "squared_error"), (2, "log_loss"), (2, "exponential"), (3, "log_loss")]
)
def test_equals_scikit_learn_where_binning_is_exact(classes, loss, settings):
    X, y = noisy(1000, levels=20)
    y, kind = (labels_from(y, classes), "Classifier") if classes else (y, "Regressor")
    weights = None if "min_samples_leaf" in settings else np.random.default_rng(0).uniform(0.5, 2, 1000)
    ours, theirs = (
        getattr(home, "GradientBoosting" + kind)(n_estimators=10, loss=loss, **settings).fit(X, y, weights)
        for home in (sw, ensemble)
    )
    method = "predict_proba" if classes == 3 else "decision_function" if classes else "predict"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-4)
    np.testing.assert_allclose(ours.train_score_, theirs.train_score_, rtol=1e-4)


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile"])
def test_is_as_good_as_scikit_learn(loss):
    (X, y), (X_test, y_test) = noisy(3000), noisy(20_000, seed=1)
    ours, theirs = (
        mean_pinball_loss(
            y_test,
            home.GradientBoostingRegressor(loss=loss, random_state=0).fit(X, y).predict(X_test),
            alpha=0.9 if loss == "quantile" else 0.5,
        )
        for home in (sw, ensemble)
    )
    assert ours < 1.02 * theirs


@pytest.fixture(scope="module")
def cosine():
    rng = np.random.default_rng(0)
    x = rng.uniform(-5, 5, (300, 1))
    return x, np.cos(x[:, 0]) + rng.normal(0, 0.2, 300)


WALK = {"n_estimators": 3, "max_depth": 2, "learning_rate": 1, "trace": True}


def test_squared_loss_starts_at_the_mean_and_needs_no_search(cosine):
    x, y = cosine[0], 1000 * cosine[1] + 5000
    trace = sw.GradientBoostingRegressor(line_search="learner", **WALK).fit(x, y).trace_
    np.testing.assert_allclose(trace[0].residuals, y - y.mean(), atol=1e-3)
    np.testing.assert_allclose(trace[1].residuals, y - trace[0].scores, atol=1e-3)
    assert [snapshot.step for snapshot in trace] == pytest.approx([1, 1, 1], abs=1e-5)


@pytest.mark.parametrize("search", ["leaf", "learner"])
def test_the_quantile_search_finds_the_minimum(cosine, search):
    x, y = cosine[0], 100 * cosine[1]
    for snapshot in (
        sw.GradientBoostingRegressor(loss="quantile", alpha=0.75, line_search=search, **WALK).fit(x, y).trace_
    ):
        assert set(snapshot.residuals) == {0.75, -0.25}
        left = y - snapshot.scores
        parts = (
            [np.isclose(snapshot.change, value) for value in np.unique(snapshot.change)]
            if search == "leaf"
            else [snapshot.change]
        )
        for direction in parts:
            best = minimize_scalar(lambda t, d=direction, r=left: mean_pinball_loss(r, t * d, alpha=0.75))
            assert snapshot.loss == pytest.approx(best.fun, rel=1e-6)


def test_the_upper_quartile_settles_above_the_cosine(cosine):
    x, y = cosine
    model = sw.GradientBoostingRegressor(loss=sw.losses.Quantile(0.75), n_estimators=200, max_depth=2).fit(
        x, y
    )
    assert np.mean(model.predict(x) - np.cos(x[:, 0])) == pytest.approx(0.135, abs=0.04)


@pytest.mark.parametrize("wild", [30, 1e6, 1e15])
@pytest.mark.parametrize("sides", [[1], [-1, 1]], ids=["one-sided", "two-sided"])
@pytest.mark.parametrize("loss", ["huber", "tukey"])
@pytest.mark.parametrize("rows", [600, 4000])
def test_wild_targets_do_little_harm(rows, loss, sides, wild):
    (X, y), (X_test, y_test), rng = noisy(rows), noisy(5000, seed=1), np.random.default_rng(2)
    spoilt = np.where(rng.random(rows) < 0.05, wild * rng.choice(sides, rows) * rng.uniform(1, 2, rows), y)
    clean, dirty = (
        rmse(sw.GradientBoostingRegressor(loss=loss).fit(X, each).predict(X_test), y_test)
        for each in (y, spoilt)
    )
    assert dirty < 1.1 * clean


@pytest.mark.parametrize("loss", ["huber", "tukey"])
def test_a_mostly_constant_target_is_still_learnt(loss):
    X, _ = numbers(2000, levels=40)
    y = 10.0 * (X[:, 0] > 0.92)
    assert sw.GradientBoostingRegressor(loss=loss).fit(X, y).score(X, y) > 0.99


@pytest.mark.parametrize("seed", range(4))
def test_tukey_is_not_blind_to_a_minority_that_the_columns_explain(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 20, (400, 3))
    y = 100.0 * (X[:, 0] > 15) + rng.normal(size=400)
    assert sw.GradientBoostingRegressor(loss="tukey").fit(X, y).score(X, y) > 0.995


def test_out_of_bag_improvement_is_that_of_the_rows_left_out():
    X, y = noisy(600)
    model = sw.GradientBoostingRegressor(n_estimators=5, subsample=0.6, trace=True).fit(X, y)
    for snapshot, improvement in zip(model.trace_, model.oob_improvement_, strict=True):
        after, out = y - snapshot.scores, snapshot.weights == 0
        assert 0.3 < out.mean() < 0.5
        assert improvement == pytest.approx(
            np.mean(((after + snapshot.change) ** 2 - after**2)[out]), rel=1e-4
        )
    assert not hasattr(model.set_params(subsample=1).fit(X, y), "oob_improvement_")


@pytest.mark.parametrize("loss", ["squared_error", "huber", "tukey"])
def test_early_stopping_compares_rounds_at_one_scale(loss):
    X, _ = numbers(1000)
    noise = np.random.default_rng(3).normal(size=1000)
    model = sw.GradientBoostingRegressor(
        loss=loss, n_estimators=300, max_depth=6, learning_rate=0.5, n_iter_no_change=10
    )
    curve = model.fit(X, noise).history_["validation"]
    assert model.n_estimators_ == np.argmin(curve) + 1 < 5
    assert curve[-1] > curve[0]


def test_max_features_and_leaves():
    X, y = noisy(1000, columns=9)
    model = sw.GradientBoostingRegressor(
        n_estimators=300, learning_rate=1e-4, max_leaf_nodes=2, max_features="sqrt"
    ).fit(X, y)
    assert np.mean([tree["column"][0] == 0 for tree in trees_of(model)]) == pytest.approx(1 / 3, abs=0.08)
    assert {len(tree) for tree in trees_of(model)} == {3}


def test_any_regressor_gives_the_textbook_algorithm():
    X, y = noisy(300)
    y, weights, learner = 1000 * y + 1e5, np.random.default_rng(0).uniform(5, 20, 300), Lasso(alpha=30)
    expected = np.full(300, np.average(y, weights=weights))
    for _ in range(4):
        direction = learner.fit(X, y - expected, weights).predict(X)
        expected += 0.3 * direction * ((weights * direction) @ (y - expected)) / (weights @ direction**2)
    model = sw.GradientBoostingRegressor(estimator=Lasso(alpha=30), n_estimators=4, learning_rate=0.3).fit(
        X, y, weights
    )
    np.testing.assert_allclose(model.predict(X), expected, atol=0.01)


@pytest.mark.parametrize("learner", [DecisionTreeRegressor(max_depth=2), KNeighborsRegressor(30)])
@pytest.mark.parametrize("classes", [2, 3])
def test_any_regressor_can_classify(learner, classes):
    X, y = numbers()
    y = labels_from(y, classes)
    model = sw.GradientBoostingClassifier(estimator=learner, n_estimators=20, learning_rate=0.3).fit(
        X, y, X[:, 0] + 2
    )
    assert log_loss(y, model.predict_proba(X)) < 0.25
    assert np.all(np.diff(model.history_["train"]) <= 1e-7)


@pytest.mark.parametrize("search", ["leaf", "learner"])
@pytest.mark.parametrize("loss", ["log_loss", "exponential"])
def test_separable_classes_stay_finite(loss, search):
    X, _ = numbers(100)
    model = sw.GradientBoostingClassifier(
        loss=loss, line_search=search, n_estimators=300, learning_rate=1
    ).fit(X, X[:, 0] > 0)
    assert np.isfinite(raw_scores(model, X)).all()
    assert model.score(X, X[:, 0] > 0) == 1


def test_the_newton_trace_holds_the_regularised_objective():
    X, y = noisy(500)
    y, weights = 100 * y, np.random.default_rng(0).uniform(1, 9, 500)
    model = sw.BoostRegressor(n_estimators=4, reg_lambda=20, reg_alpha=50, gamma=9000, trace=True).fit(
        X, y, weights
    )
    penalty = 0
    for snapshot, predictions in zip(model.trace_, model.staged_predict(X), strict=True):
        values = snapshot.learner["value"][snapshot.learner["left"] == 0]
        penalty += 4500 * len(values) + 10 * values @ values + 50 * np.abs(values).sum()
        assert snapshot.objective == pytest.approx(weights @ (y - predictions) ** 2 / 2 + penalty, rel=1e-6)
        assert snapshot.step == 1
