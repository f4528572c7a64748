import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression

import stagewise as sw
from stagewise.learners import Linear, Spline
from tables import labels_from, numbers, rmse

UNITS = np.array([1e-3, 1, 1e6, 1])


def linear_table(rows=400):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(rows, 4)) + 5) * UNITS
    return X, 70 + X @ ([3, -2, 1, 0] / UNITS) + rng.normal(0, 0.3, rows), rng.uniform(0.5, 2, rows)


@pytest.mark.parametrize("subsample", [1, 0.5])
def test_linear_equals_a_naive_glmboost(subsample):
    X, y, weights = linear_table()
    model = sw.GradientBoostingRegressor(
        estimator=Linear(), n_estimators=40, subsample=subsample, trace=True
    ).fit(X, y, weights)
    slopes, intercept = np.zeros(4), np.average(y, weights=weights)
    for number, snapshot in enumerate(model.trace_):
        residuals, roots = y - intercept - X @ slopes, np.sqrt(weights * (snapshot.weights > 0))
        fits = [np.polyfit(column, residuals, 1, w=roots, full=True) for column in X.T]
        best = np.argmin([fit[1][0] for fit in fits])
        slopes[best], intercept = slopes[best] + 0.1 * fits[best][0][0], intercept + 0.1 * fits[best][0][1]
        assert model.selected_[number] == best
        np.testing.assert_allclose(model.coef_path_[number], slopes, rtol=1e-5)
    assert model.intercept_ == pytest.approx(intercept)
    np.testing.assert_allclose(model.predict(X), model.intercept_ + X @ model.coef_)
    assert model.coef_[3] == model.feature_importances_[3] == 0


@pytest.mark.parametrize("classes", [2, 3])
def test_linear_log_loss_tends_to_logistic_regression(classes):
    X, y = numbers()
    y = labels_from(y + np.random.default_rng(0).normal(0, 3, 600), classes)
    model = sw.GradientBoostingClassifier(estimator=Linear(), n_estimators=150, learning_rate=0.5).fit(X, y)
    np.testing.assert_allclose(
        model.predict_proba(X),
        LogisticRegression(tol=1e-8).fit(X, y, np.full(600, 1e6)).predict_proba(X),
        atol=0.002,
    )
    np.testing.assert_allclose(model.decision_function(X), model.intercept_ + X @ model.coef_.T, atol=1e-9)


def test_splines_recover_curves_levels_and_gaps():
    rng = np.random.default_rng(0)
    x, skewed, shop = rng.uniform(-3, 3, 3000), rng.lognormal(size=3000), rng.integers(0, 3, 3000)
    x[:300] = np.nan
    frame = pd.DataFrame(
        {
            "x": x,
            "skewed": skewed,
            "shop": np.array(["a", "b", None])[shop],
            "noise": rng.normal(size=3000),
            "same": 1,
        }
    )
    truth = np.nan_to_num(np.sin(x), nan=3) + np.log(skewed) + np.array([0, 2, -1])[shop]
    model = sw.GradientBoostingRegressor(estimator=Spline(), n_estimators=400).fit(
        frame, truth + rng.normal(0, 0.3, 3000)
    )
    assert rmse(model.predict(frame), truth) < 0.1
    values, effects = model.curve("x")
    np.testing.assert_allclose(
        effects + np.sin(np.nanmedian(x)), np.nan_to_num(np.sin(values), nan=3), atol=0.15
    )
    levels, effects = model.curve("shop")
    assert levels.tolist() == ["a", "b", None]
    np.testing.assert_allclose(effects - effects[0], [0, 2, -1], atol=0.06)
    assert np.abs(model.curve(3)[1]).max() < 0.06
    assert not model.curve("same")[1].any()
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("df", [3, 6])
def test_a_spline_has_its_degrees_of_freedom(df):
    x = np.random.default_rng(0).uniform(size=(60, 1))
    model = sw.GradientBoostingRegressor(estimator=Spline(df=df), n_estimators=1, learning_rate=1)
    assert sum(model.fit(x, unit).predict(x) @ unit for unit in np.eye(60)) == pytest.approx(df, abs=1e-3)


def test_a_column_is_not_chosen_for_its_number_of_levels():
    X, y, _ = linear_table(2000)
    frame = pd.DataFrame(X).assign(id=(np.arange(2000) % 700).astype(str))
    model = sw.GradientBoostingRegressor(estimator=Linear(), n_estimators=60).fit(
        frame, y + np.random.default_rng(1).normal(0, 5, 2000)
    )
    assert 4 not in model.selected_


@pytest.mark.parametrize("learner", [Linear(), Spline()])
def test_sparse_equals_dense(learner):
    X, y = numbers()
    X[np.abs(X) < 0.6] = 0
    model = sw.GradientBoostingRegressor(estimator=learner, n_estimators=20)
    np.testing.assert_allclose(
        model.fit(scipy.sparse.csr_array(X), y).predict(scipy.sparse.csr_array(X)), model.fit(X, y).predict(X)
    )
