import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn import ensemble
from sklearn.datasets import load_digits, make_hastie_10_2
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import stagewise as sw
from tables import labels_from, numbers

ALGORITHMS = ["discrete", "real", "gentle", "logit"]


@pytest.fixture(scope="module")
def case():
    """Few rows, so that binning is exact, and weights, so that no two stumps tie."""
    X, y = numbers(200, 3)
    rng = np.random.default_rng(1)
    return (
        X,
        np.where(y + rng.normal(0, 2, 200) > 2, 1, -1),
        rng.uniform(0.5, 2, 200).astype(np.float32).astype(float),
    )


@pytest.fixture(scope="module")
def discrete(case):
    return sw.AdaBoostClassifier(n_estimators=25, trace=True).fit(*case)


def stumps(X, y, weights):
    """Each split's mask, and on each side the weights of the two classes."""
    for left in (column <= threshold for column in X.T for threshold in np.sort(column)[:-1]):
        yield (
            left,
            np.array([[weights[side & (y == label)].sum() for label in (-1, 1)] for side in (left, ~left)]),
        )


def test_discrete_equals_the_textbook_algorithm(case, discrete):
    X, y, weights = case
    weights, votes = weights / weights.sum(), 0
    for number, snapshot in enumerate(discrete.trace_):
        left, totals = min(stumps(X, y, weights), key=lambda stump: stump[1].min(axis=1).sum())
        G = np.where(left, *(2 * totals.argmax(axis=1) - 1))
        error = weights[y != G].sum()
        alpha = np.log((1 - error) / error)
        np.testing.assert_allclose(snapshot.weights, weights, rtol=1e-5)
        assert (discrete.estimator_errors_[number], discrete.estimator_weights_[number]) == pytest.approx(
            (error, alpha), rel=1e-5
        )
        weights = weights * np.exp(alpha * (y != G))
        weights, votes = weights / weights.sum(), votes + alpha * G
    np.testing.assert_allclose(discrete.decision_function(X), votes / 2, atol=1e-5)
    np.testing.assert_array_equal(discrete.predict(X), np.sign(votes))
    np.testing.assert_allclose(
        discrete.margins(X, y), y * votes / discrete.estimator_weights_.sum(), atol=1e-5
    )


def test_each_step_minimises_the_exponential_loss(case, discrete):
    _, y, weights = case
    for snapshot in discrete.trace_:
        before, G = snapshot.scores - snapshot.change, np.sign(snapshot.change)
        best = minimize_scalar(
            lambda beta, F=before, G=G: np.average(np.exp(-y * (F + beta * G)), weights=weights)
        )
        assert (snapshot.step / 2, snapshot.loss) == pytest.approx((best.x, best.fun), rel=1e-5)


def test_the_last_learner_is_left_at_chance(case, discrete):
    for this, following in zip(discrete.trace_, discrete.trace_[1:], strict=False):
        assert following.weights[np.sign(this.change) != case[1]].sum() == pytest.approx(0.5, abs=1e-12)


def test_training_error_is_under_its_bound(case, discrete):
    X, y, weights = case
    bound = np.cumprod(2 * np.sqrt(discrete.estimator_errors_ * (1 - discrete.estimator_errors_)))
    assert all(
        np.average(stage != y, weights=weights) <= limit
        for stage, limit in zip(discrete.staged_predict(X), bound, strict=True)
    )
    np.testing.assert_allclose(discrete.history_["train"], bound, rtol=1e-6)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("shares", [[[7, 3], [1, 9]], [[6, 3, 1], [1, 2, 7]]], ids=["two", "three"])
def test_scores_estimate_half_the_log_odds(algorithm, shares):
    x = np.repeat([[0], [1]], 1000, axis=0)
    y = np.concatenate([np.repeat(np.arange(len(side)), 100 * np.array(side)) for side in shares])
    model = sw.AdaBoostClassifier(n_estimators=200, algorithm=algorithm).fit(x, y)
    np.testing.assert_allclose(model.predict_proba([[0], [1]]), np.array(shares) / 10, atol=0.01)
    if len(shares[0]) == 2:
        np.testing.assert_allclose(model.predict_proba(x)[:, 1], expit(2 * model.decision_function(x)))


@pytest.mark.parametrize("algorithm", ["real", "gentle", "logit"])
def test_leaves_hold_what_the_algorithm_says(case, algorithm):
    y = case[1]
    second = sw.AdaBoostClassifier(n_estimators=2, algorithm=algorithm, trace=True).fit(*case).trace_[1]
    for value in np.unique(second.change.round(9)):
        leaf = np.isclose(second.change, value)
        minus, plus = (second.weights[leaf & (y == label)].sum() for label in (-1, 1))
        p, w = expit(2 * (second.scores - second.change))[leaf], case[2][leaf]
        expected = {
            "real": np.log((plus + 1 / 400) / (minus + 1 / 400)) / 2,
            "gentle": (plus - minus) / (plus + minus),
            "logit": ((y[leaf] > 0) - p) @ w / ((p * (1 - p)) @ w) / 2,
        }
        assert value == pytest.approx(expected[algorithm], abs=1e-5)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_esl_example_10_2(algorithm):
    X, y = make_hastie_10_2(12_000, random_state=0)
    model = sw.AdaBoostClassifier(n_estimators=400, algorithm=algorithm).fit(X[:2000], y[:2000])
    assert 1 - model.score(X[2000:], y[2000:]) < (0.14 if algorithm == "discrete" else 0.068)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("estimator", [DecisionTreeClassifier(max_depth=2, max_features=2), GaussianNB()])
def test_votes_equal_scikit_learns(estimator, classes):
    X, y = numbers()
    y = np.array(list("abcd"))[labels_from(y + np.random.default_rng(0).normal(size=600), classes)]
    ours, theirs = (
        home.AdaBoostClassifier(estimator, n_estimators=30, learning_rate=0.7, random_state=3).fit(X, y)
        for home in (sw, ensemble)
    )
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    np.testing.assert_allclose(
        ours.estimator_weights_, theirs.estimator_weights_[: len(theirs.estimators_)], atol=1e-6
    )


def test_samme_trees_split_as_gini_trees_do():
    X, y = load_digits(return_X_y=True)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    ours = sw.AdaBoostClassifier(n_estimators=8, max_depth=2).fit(X, y, weights)
    theirs = ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=8).fit(
        X, y, weights
    )
    np.testing.assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, atol=1e-6)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_without_weights_is_given_resamples(algorithm, classes):
    X, _ = numbers(500, 2)
    y, stump = labels_from(X.sum(axis=1), classes), make_pipeline(DecisionTreeClassifier(max_depth=1))
    model = sw.AdaBoostClassifier(stump, n_estimators=40, algorithm=algorithm, learning_rate=0.5).fit(X, y)
    assert model.score(X, y) > stump.fit(X, y).score(X, y) + 0.15


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_hard_endings_are_clean(algorithm):
    X, _ = numbers(100, 2)
    xor = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 5)
    cases = {
        "perfect": (X, X[:, 0] > 0, 50),
        "chance": (xor, xor.sum(axis=1) % 2, 50),
        "long": (X, X.sum(axis=1) > 0, 5000),
    }
    for name, (X, y, rounds) in cases.items():
        model = sw.AdaBoostClassifier(n_estimators=rounds, algorithm=algorithm).fit(X, y)
        reported = (
            model.decision_function(X),
            model.estimator_weights_,
            model.estimator_errors_,
            model.history_["train"],
            model.margins(X, y),
        )
        assert all(np.isfinite(each).all() for each in reported)
        assert model.score(X, y) == (0.5 if name == "chance" else 1)
        assert algorithm != "discrete" or model.n_estimators_ == (5000 if name == "long" else 1)


def test_a_learner_at_chance_for_many_classes_ends_the_fit():
    model = sw.AdaBoostClassifier(DummyClassifier()).fit(np.zeros((30, 1)), np.arange(30) % 3)
    assert (model.n_estimators_, *model.estimator_weights_) == (1, 0)
    np.testing.assert_allclose(model.predict_proba([[0]]), 1 / 3)


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_r2_follows_druckers_algorithm(loss):
    X, y = numbers()
    y = 100 + 50 * y
    model = sw.AdaBoostRegressor(n_estimators=6, loss=loss, trace=True).fit(X, y)
    weights, each = np.full(600, 1 / 600), np.array([snapshot.change for snapshot in model.trace_])
    for number, predictions in enumerate(each):
        np.testing.assert_allclose(model.trace_[number].weights, weights)
        errors = np.abs(predictions - y) / np.abs(predictions - y).max()
        errors = {"linear": errors, "square": errors**2, "exponential": 1 - np.exp(-errors)}[loss]
        beta = (weights @ errors) / (1 - weights @ errors)
        assert model.estimator_weights_[number] == pytest.approx(model.trace_[number].step) == -np.log(beta)
        weights = weights * beta ** (1 - errors) / (weights @ beta ** (1 - errors))
    median = np.quantile(each, 0.5, axis=0, weights=model.estimator_weights_, method="inverted_cdf")
    np.testing.assert_allclose(model.predict(X), median)


def test_r2_is_as_good_as_scikit_learns():
    (X, y), test = numbers(2000), numbers(seed=1)
    ours, theirs = (home.AdaBoostRegressor(random_state=0).fit(X, y).score(*test) for home in (sw, ensemble))
    assert ours > theirs - 0.01


def test_r2_gives_another_estimator_the_target_itself():
    X = np.random.default_rng(0).uniform(1, 2, (50, 2))
    model = sw.AdaBoostRegressor(LinearRegression(fit_intercept=False)).fit(X, X @ [300, 500])
    assert model.n_estimators_ == 1
    np.testing.assert_allclose(model.estimators_[0].coef_, [300, 500], rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (sw.AdaBoostClassifier(LinearRegression()), "classifier, and LinearRegression is not"),
        (sw.AdaBoostClassifier(sw.learners.Linear()), "classifier, and Linear is not"),
        (sw.AdaBoostClassifier(LinearSVC(), algorithm="real"), "LinearSVC has no predict_proba"),
        (sw.AdaBoostClassifier(LinearSVC), r"LinearSVC\(\)"),
        (sw.AdaBoostClassifier(algorithm="brown"), "algorithm must be"),
        (sw.AdaBoostClassifier(n_estimators=None), "n_estimators must be"),
        (sw.AdaBoostClassifier(early_stopping_rounds=3), "X_val"),
        (sw.AdaBoostRegressor(LinearSVC()), "regressor, and LinearSVC is not"),
        (sw.AdaBoostRegressor(loss="huber"), "loss must be"),
        (sw.GradientBoostingClassifier(estimator=LinearSVC()), "regressor, and LinearSVC is not"),
        (sw.GradientBoostingRegressor(estimator="tree"), "regressor, and str is not"),
        (sw.GradientBoostingRegressor(estimator=sw.learners.Spline(df=0)), "df must be"),
        (sw.GradientBoostingRegressor(estimator=LinearRegression(), line_search="leaf"), "line_search"),
        (sw.GradientBoostingRegressor(loss="quantile", alpha=1), "alpha must be"),
        (sw.GradientBoostingRegressor(loss="log_loss"), "loss must be"),
    ],
)
def test_wrong_settings_are_refused_before_the_data_is_read(model, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        model.fit(None, None)
