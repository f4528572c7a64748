"""One battery for every loss, learner and step rule."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone, is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import stagewise as sw
from stagewise.learners import Linear, Spline
from tables import labels_from, mixed, numbers, raw_scores

OURS = [
    *(
        (sw.GradientBoostingRegressor(loss=loss, learning_rate=0.5, subsample=0.8), 0)
        for loss in ("squared_error", "absolute_error", "huber", "tukey")
    ),
    (sw.GradientBoostingRegressor(loss=sw.losses.Quantile(0.6), learning_rate=0.5, line_search="learner"), 0),
    (sw.GradientBoostingRegressor(loss="huber", learning_rate=1, estimator=Spline(8)), 0),
    (sw.GradientBoostingRegressor(learning_rate=1, estimator=Linear(), subsample=0.8), 0),
    (sw.GradientBoostingClassifier(loss="exponential", learning_rate=0.5, max_features=0.8), 2),
    (sw.GradientBoostingClassifier(learning_rate=0.5), 3),
    (sw.GradientBoostingClassifier(learning_rate=1, estimator=Linear()), 3),
    *(
        (sw.AdaBoostClassifier(algorithm=each, max_depth=2), classes)
        for each in ("discrete", "real", "gentle", "logit")
        for classes in (2, 3)
    ),
    (sw.AdaBoostRegressor(max_depth=5), 0),
    (sw.AdaBoostRegressor(Linear()), 0),
]
FOREIGN = [
    (sw.GradientBoostingRegressor(estimator=Ridge(), learning_rate=0.5), 0),
    (sw.GradientBoostingClassifier(estimator=DecisionTreeRegressor(max_depth=3), learning_rate=0.5), 3),
    (sw.AdaBoostClassifier(LinearDiscriminantAnalysis(), algorithm="real"), 3),
    (sw.AdaBoostRegressor(DecisionTreeRegressor(max_depth=6)), 0),
]
FRAME, Y = mixed(1200)
FRAME.loc[5, "c"], WEIGHTS = np.inf, np.random.default_rng(0).uniform(0.5, 2, 1200)


def methods(cases):
    return pytest.mark.parametrize(
        ("model", "classes"),
        cases,
        ids=[f"{type(each).__name__}{index}" for index, (each, _) in enumerate(cases)],
    )


def fitted(model, classes, weights=WEIGHTS, scale=1.0, **settings):
    y = np.array(["a", "b", "c"])[labels_from(Y, classes)] if classes else Y * scale
    return clone(model).set_params(n_estimators=8, **settings).fit(
        FRAME, y, weights, X_val=FRAME[:300], y_val=y[:300]
    ), y


@methods(OURS + FOREIGN)
def test_learns_a_mixed_table_and_tells_the_truth_about_it(model, classes):
    model, y = fitted(model, classes, trace=True)
    is_one_line = isinstance(model, sw.AdaBoostRegressor) and isinstance(model.estimator, Linear)
    assert model.score(FRAME, y) > (0.1 if is_one_line else 0.5)
    stages = list(
        model.staged_decision_function(FRAME) if is_classifier(model) else model.staged_predict(FRAME)
    )
    np.testing.assert_allclose(stages[-1], raw_scores(model, FRAME), atol=1e-9)
    assert (
        len(stages)
        == len(model.trace_)
        == len(model.estimators_)
        == model.n_estimators_
        == len(model.history_["validation"])
    )
    np.testing.assert_allclose([snapshot.scores for snapshot in model.trace_], stages, atol=1e-9)
    if not isinstance(model, sw.AdaBoostRegressor):
        assert model.history_["validation"][-1] < model.history_["validation"][0]
    assert np.isfinite(raw_scores(model, FRAME.assign(shop="new", a=-np.inf, b=None))).all()
    assert raw_scores(model, FRAME[:0]).shape[0] == 0
    np.testing.assert_array_equal(
        raw_scores(pickle.loads(pickle.dumps(model)), FRAME), raw_scores(model, FRAME)
    )


@methods(OURS)
def test_saves_whole(model, classes, tmp_path):
    model, _ = fitted(model, classes)
    model.save(tmp_path / "m")
    loaded = sw.load(tmp_path / "m")
    assert type(loaded) is type(model)
    for other in (loaded, fitted(loaded, classes)[0]):
        np.testing.assert_array_equal(raw_scores(other, FRAME), raw_scores(model, FRAME))
        for name in ("feature_importances_", "estimator_weights_", "oob_improvement_", "selected_"):
            np.testing.assert_array_equal(getattr(other, name, 0), getattr(model, name, 0))


@methods(FOREIGN)
def test_a_foreign_estimator_cannot_be_saved(model, classes, tmp_path):
    with pytest.raises(TypeError, match="joblib"):
        fitted(model, classes)[0].save(tmp_path / "m")
    assert not list(tmp_path.iterdir())


@methods(OURS)
def test_units_and_threads_change_nothing(model, classes, monkeypatch):
    expected = raw_scores(fitted(model, classes)[0], FRAME)
    monkeypatch.setattr(type(model), "_VALUES_PER_THREAD", 1)
    np.testing.assert_array_equal(raw_scores(fitted(model, classes, n_jobs=3)[0], FRAME), expected)
    scale = 1 if classes else 2.0**-600
    np.testing.assert_allclose(
        raw_scores(fitted(model, classes, 1e-9 * WEIGHTS, scale)[0], FRAME) / scale, expected, atol=1e-9
    )


@methods(OURS + FOREIGN)
def test_sparse_tiny_and_constant_tables(model, classes):
    X, y = numbers(200, gaps=0.05)
    X[np.abs(X) < 0.5] = 0
    y, model = labels_from(y, classes) if classes else y, clone(model).set_params(n_estimators=3)
    sparse = scipy.sparse.csr_array(X)
    np.testing.assert_allclose(raw_scores(model.fit(sparse, y), sparse), raw_scores(model, X), atol=1e-9)
    if not isinstance(model.estimator, LinearDiscriminantAnalysis):  # which refuses such tables itself
        assert np.isfinite(raw_scores(model.fit(np.ones((200, 4)), y), X)).all()
        assert model.fit(X[:1], y[:1]).predict(X) == pytest.approx(y[0])
