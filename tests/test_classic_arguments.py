"""The rest of scikit-learn's arguments and attributes, against its own classes."""

import joblib
import numpy as np
import pytest
import scipy
from sklearn import ensemble
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier, export_text

import stagewise as sw
from tables import labels_from, mixed, numbers, raw_scores

X, Y = numbers(800, levels=30)
Y = 50 * (Y + np.random.default_rng(1).normal(size=len(Y))) + 1000
WEIGHTS = np.random.default_rng(2).uniform(3, 9, len(Y))
REGRESSOR = "GradientBoostingRegressor"
CLASSIFIER = "GradientBoostingClassifier"


def both(name, y, **settings):
    return [getattr(module, name)(n_estimators=5, **settings).fit(X, y, WEIGHTS) for module in (sw, ensemble)]


@pytest.mark.parametrize(
    ("name", "y", "settings"),
    [
        (REGRESSOR, Y, {"min_impurity_decrease": 150}),
        (REGRESSOR, Y, {"ccp_alpha": 150}),
        (REGRESSOR, Y, {"min_weight_fraction_leaf": 0.2}),
        (REGRESSOR, Y, {"init": "zero"}),
        (REGRESSOR, Y, {"init": LinearRegression()}),
        (CLASSIFIER, labels_from(Y, 2), {"ccp_alpha": 0.002}),
        (CLASSIFIER, labels_from(Y, 3), {"min_impurity_decrease": 0.004, "init": "zero"}),
        (
            CLASSIFIER,
            labels_from(Y, 2),
            {"init": LogisticRegression(), "loss": "exponential", "max_depth": 2},
        ),
        (CLASSIFIER, labels_from(Y, 3), {"init": LogisticRegression(), "max_depth": 2}),
    ],
)
def test_the_same_predictions(name, y, settings):
    ours, theirs = both(name, y, **settings)
    method = "predict" if name == REGRESSOR else "predict_log_proba"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=2e-3)
    plain = getattr(sw, name)(n_estimators=5).fit(X, y, WEIGHTS)
    assert np.abs(raw_scores(ours, X) - raw_scores(plain, X)).max() > 0.02


@pytest.mark.parametrize(("name", "y"), [(REGRESSOR, Y), (CLASSIFIER, labels_from(Y, 3))])
def test_the_attributes(name, y):
    ours, theirs = both(name, y, max_depth=2)
    for attribute in ("max_features_", "n_trees_per_iteration_", *["n_classes_"] * (name == CLASSIFIER)):
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    method = "predict" if name == REGRESSOR else "predict_proba"
    np.testing.assert_allclose(getattr(ours.init_, method)(X), getattr(theirs.init_, method)(X))
    assert ours.estimators_.shape == theirs.estimators_.shape
    assert ours.estimators_[:, 0].shape == (5,)
    for our_tree, their_tree in zip(ours.estimators_.flat, theirs.estimators_.flat, strict=True):
        np.testing.assert_allclose(our_tree.predict(X), their_tree.predict(X), atol=2e-3)
    assert export_text(ours.estimators_[0, 0], decimals=1) == export_text(
        theirs.estimators_[0, 0], decimals=1
    )


def test_a_tree_of_categories_is_not_passed_off_as_scikit_learns():
    with pytest.raises(ValueError, match=r"splits 's.*trees_table"):
        sw.GradientBoostingRegressor(n_estimators=1).fit(*mixed(500)).estimators_[0, 0]


def test_out_of_bag_scores_are_of_the_rows_left_out():
    model = sw.GradientBoostingRegressor(n_estimators=4, subsample=0.5, trace=True).fit(X, Y)
    expected = [np.mean(np.square(Y - step.scores)[step.weights == 0]) for step in model.trace_]
    np.testing.assert_allclose(model.oob_scores_, expected, rtol=1e-5)
    assert model.oob_score_ == model.oob_scores_[-1]


def test_a_monitor_stops_the_fit():
    seen = []

    def monitor(number, so_far, _):
        seen.append((number, so_far.n_estimators_, len(so_far.predict(X))))
        return number == 1

    model = sw.GradientBoostingRegressor(init=LinearRegression()).fit(X, Y, monitor=monitor)
    assert seen == [(0, 1, len(X)), (1, 2, len(X))]
    assert (model.n_estimators_, model.callbacks) == (2, None)


def test_an_init_estimator_is_never_left_out(tmp_path):
    model = sw.GradientBoostingRegressor(init=LinearRegression(), n_estimators=3, warm_start=True).fit(X, Y)
    model.set_params(n_estimators=5).fit(X, Y)
    expected = sw.GradientBoostingRegressor(init=LinearRegression(), n_estimators=5).fit(X, Y).predict(X)
    explanation = model.explain(X)
    joblib.dump(model, tmp_path / "m")
    for predictions in (
        joblib.load(tmp_path / "m").predict(X),
        list(model.staged_predict(X))[-1],
        explanation.values.sum(axis=1) + explanation.base_values,
    ):
        np.testing.assert_allclose(predictions, expected)
    for method, argument in {"save": tmp_path / "m.sw", "to_sql": "t", "predict_one": X[0]}.items():
        with pytest.raises(TypeError, match="init is a LinearRegression"):
            getattr(model, method)(argument)


def test_adaboosts_staged_score():
    ours, theirs = both(
        "AdaBoostClassifier", y := labels_from(Y, 3), estimator=DecisionTreeClassifier(max_depth=2)
    )
    np.testing.assert_allclose(
        list(ours.staged_score(X, y, WEIGHTS)), list(theirs.staged_score(X, y, WEIGHTS))
    )
    assert ours.estimator_ is ours.estimator
    assert sw.AdaBoostClassifier(n_estimators=1).fit(X, y).estimator_.max_depth == 1


@pytest.mark.parametrize("kind", [scipy.sparse.csc_matrix, scipy.sparse.csr_array])
def test_a_learner_gets_the_callers_kind_of_sparse_matrix(kind):
    seen = set()

    class Recording(LinearRegression):
        def predict(self, X):
            seen.add(type(X))
            return super().predict(X)

    sw.AdaBoostRegressor(Recording(), n_estimators=2).fit(kind(X), Y).predict(kind(X))
    assert seen == {kind}


def test_each_tree_is_unscaled_by_its_own_learning_rate():
    rows = np.arange(40.0)[:, None]
    model = sw.GradientBoostingRegressor(n_estimators=1, max_depth=1, warm_start=True).fit(rows, rows[:, 0])
    model.set_params(n_estimators=2, learning_rate=0.5).fit(rows, rows[:, 0])
    first, second = (tree.predict(rows) for tree in model.estimators_[:, 0])
    np.testing.assert_allclose(rows.mean() + 0.1 * first + 0.5 * second, model.predict(rows))
