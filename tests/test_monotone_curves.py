"""Lines and splines: their monotone constraints, and their exports."""

import numpy as np
import pandas as pd
import pytest
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LinearRegression

import stagewise as sw
from stagewise.learners import Linear, Spline
from tables import labels_from, mixed, raw_scores, rmse
from test_to_onnx import assert_runs_alike
from test_to_sql import assert_scores_rightly, in_each_database

X = np.random.default_rng(0).uniform(-1, 1, (1000, 3))
WAVE = X[:, 0] + 0.5 * np.sin(7 * X[:, 0])
SIGNAL = WAVE + X[:, 1] + np.random.default_rng(1).normal(0, 0.2, 1000)
every_learner = pytest.mark.parametrize("learner", [Linear(), Spline(df=8)], ids=["line", "spline"])


def along(model, column):
    grid = np.zeros((500, 3))
    grid[:, column] = np.linspace(-1.2, 1.2, 500)
    return raw_scores(model, grid)


@every_learner
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson", "log_loss"])
def test_the_sum_is_monotone_however_long_the_steps(learner, loss):
    kind = sw.GradientBoostingClassifier if loss == "log_loss" else sw.GradientBoostingRegressor
    y = {"poisson": np.exp(SIGNAL) / 50, "log_loss": SIGNAL > 1}.get(loss, SIGNAL)
    model = kind(loss=loss, estimator=learner, learning_rate=1, subsample=0.7, n_estimators=30)
    model.set_params(monotone_constraints=[1, -1, 0]).fit(X, y)
    assert np.diff(along(model, 0)).min() > -1e-9
    assert np.diff(along(model, 1)).max() < 1e-9
    assert np.ptp(along(model, 0)) > np.ptp(along(model, 1))


def test_a_monotone_spline_nears_the_isotonic_regression():
    model = sw.GradientBoostingRegressor(estimator=Spline(df=10), learning_rate=0.5, monotone_constraints=[1])
    best = IsotonicRegression().fit_transform(X[:, 0], WAVE)
    assert rmse(model.fit(X[:, :1], WAVE).predict(X[:, :1]), best) < 0.04


def test_resuming_gives_the_same_monotone_model(tmp_path):
    settings = {"estimator": Spline(df=8), "learning_rate": 0.8, "monotone_constraints": {0: 1}}
    whole = sw.GradientBoostingRegressor(n_estimators=20, **settings).fit(X, 100 * SIGNAL)
    sw.GradientBoostingRegressor(n_estimators=5, **settings).fit(X, 100 * SIGNAL).save(tmp_path / "m.sw")
    resumed = sw.load(tmp_path / "m.sw").set_params(n_estimators=20, warm_start=True).fit(X, 100 * SIGNAL)
    np.testing.assert_allclose(resumed.predict(X), whole.predict(X), atol=1e-4)


def test_survival_and_an_ordered_category():
    grades = pd.cut(X[:, 0], 8, labels=list("hgfedcba"))
    frame = pd.DataFrame({"grade": grades, "b": X[:, 1]})
    model = sw.BoostSurvival(estimator=Spline(), n_estimators=40, monotone_constraints={"grade": 1})
    model.fit(frame, np.exp(-SIGNAL), event=X[:, 2] < 0.5)
    risks = model.predict(frame.assign(b=0.0).sort_values("grade"))
    assert np.diff(risks).min() > -1e-9
    assert np.ptp(risks) > 0.1


def test_friedmans_trees_refuse_a_constraint():
    with pytest.raises(ValueError, match="BoostRegressor"):
        sw.GradientBoostingRegressor(monotone_constraints={0: 1}).fit(X, SIGNAL)


@every_learner
@in_each_database
def test_exports_agree_with_predict(learner, dialect, tmp_path):
    frame, y = mixed(800)
    new = mixed(200, seed=1)[0].replace({"u": "unseen"})
    new.loc[:3, "a"] = [np.inf, -np.inf, 7.0, -7.0]
    regressor = sw.GradientBoostingRegressor(estimator=learner, learning_rate=0.5).fit(frame, y)
    classifier = sw.GradientBoostingClassifier(estimator=learner, n_estimators=20).fit(
        frame, labels_from(y, 3)
    )
    for model in (regressor, classifier):
        assert_scores_rightly(model, new, dialect)
        assert_runs_alike(model, new, tmp_path / "m.onnx")


def test_a_start_that_breaks_the_constraint_is_refused():
    model = sw.GradientBoostingRegressor(estimator=Linear(), n_estimators=5).fit(X, SIGNAL)
    model.set_params(monotone_constraints={0: -1}, n_estimators=9)
    with pytest.raises(ValueError, match="already breaks"):
        model.set_params(warm_start=True).fit(X, SIGNAL)
    with pytest.raises(ValueError, match="init"):
        model.set_params(warm_start=False, init=LinearRegression()).fit(X, SIGNAL)
