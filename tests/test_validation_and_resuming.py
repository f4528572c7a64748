import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone

import stagewise as sw
from stagewise.auto.folds import holdouts, rows_of
from stagewise.dataset import Dataset
from tables import REGRESSION, labels_from, mixed, numbers, rmse

X, Y = numbers(1500)
NOISY = Y + np.random.default_rng(0).normal(0, 3, 1500)
TWO, THREE = labels_from(NOISY, 2), labels_from(NOISY, 3)


def validated(model, y, **arguments):
    return model.fit(X[:1000], y[:1000], X_val=X[1000:], y_val=y[1000:], **arguments)


@pytest.mark.parametrize(
    ("metric", "y", "oracle", "best"),
    [
        ("auc", TWO, lambda y, p: metrics.roc_auc_score(y, p[:, 1]), max),
        (metrics.roc_auc_score, TWO, lambda y, p: metrics.roc_auc_score(y, p[:, 1]), max),
        (lambda y, p: np.abs(y - p).max(), TWO, lambda y, p: np.abs(y - p[:, 1]).max(), min),
        ("aucpr", TWO, lambda y, p: metrics.average_precision_score(y, p[:, 1]), max),
        ("f1", TWO, lambda y, p: metrics.f1_score(y, p.argmax(1)), max),
        ("auc", THREE, lambda y, p: metrics.roc_auc_score(y, p, multi_class="ovr"), max),
        ("merror", THREE, lambda y, p: np.mean(y != p.argmax(1)), min),
        ("mlogloss", THREE, metrics.log_loss, min),
    ],
)
def test_the_metric_decides_when_to_stop(metric, y, oracle, best):
    model = sw.BoostClassifier(
        n_estimators=200, early_stopping_rounds=4, learning_rate=0.4, eval_metric=metric
    )
    curve = [*validated(model, y).history_.values()][-1]
    assert len(curve) == model.n_estimators_ + 4
    assert best(curve) == pytest.approx(oracle(y[1000:], model.predict_proba(X[1000:])))


def test_a_metric_is_weighted_and_in_the_targets_units():
    weights, y = 1.0 + np.arange(500) % 3, 5000 + 100 * NOISY
    model = sw.BoostRegressor(n_estimators=3, eval_metric=["mae", metrics.r2_score])
    predicted = validated(model, y, sample_weight_val=weights).predict(X[1000:])
    assert model.history_["mae"][-1] == pytest.approx(
        metrics.mean_absolute_error(y[1000:], predicted, sample_weight=weights)
    )
    assert model.history_["r2_score"][-1] == pytest.approx(
        metrics.r2_score(y[1000:], predicted, sample_weight=weights)
    )


def test_groups_keep_repeated_rows_from_leaking():
    rng = np.random.default_rng(0)
    person = rng.permutation(np.arange(1500) % 150)
    features, noise = X[person], rng.normal(size=150)[person]
    model = sw.BoostRegressor(learning_rate=0.3, assume_independent=True)
    leaky, sound = (clone(model).fit(features, noise, groups=each) for each in (None, person))
    assert min(leaky.history_["validation"]) < 0.3
    assert min(sound.history_["validation"]) > 0.9 * noise.std()


def test_holdouts_keep_groups_whole_and_take_the_latest():
    groups = np.random.default_rng(0).integers(0, 40, 500)
    splits = list(map(rows_of, holdouts(Dataset(groups, groups=groups), REGRESSION, 0)))
    assert sorted(np.concatenate([held_out for _, held_out in splits])) == list(range(500))
    assert all(set(groups[train]).isdisjoint(groups[held_out]) for train, held_out in splits)
    splits = list(map(rows_of, holdouts(Dataset(groups, times=groups), REGRESSION, 0)))
    assert all(groups[train].max() < groups[held_out].min() for train, held_out in splits)
    assert [len(held_out) for _, held_out in splits] == pytest.approx([100, 75, 75], abs=15)
    latest_half = np.flatnonzero(groups > groups[splits[-1][0]].max())
    assert sorted(np.concatenate([held_out for _, held_out in splits])) == list(latest_half)


def test_a_time_order_may_be_dates():
    days = np.random.default_rng(0).permutation(1500)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    drift = Y + 50 * (days >= 1200)
    histories = [
        sw.BoostRegressor(learning_rate=0.5).fit(X, drift, time_order=each).history_
        for each in (days, dates, dates.strftime("%Y-%m-%d"))
    ]
    assert histories[0] == histories[1] == histories[2]
    assert min(histories[0]["validation"]) > 49 / np.sqrt(3)  # the latest of three cut-offs misses the jump


def test_class_weights_are_sample_weights():
    labels = np.where(NOISY > 6, "rare", "usual")
    balanced = (
        len(labels) / 2 / np.where(labels == "rare", (labels == "rare").sum(), (labels != "rare").sum())
    )
    for class_weight, weights in (("balanced", balanced), ({"rare": 5}, np.where(labels == "rare", 5, 1))):
        ours = sw.BoostClassifier(n_estimators=5, class_weight=class_weight).fit(X, labels)
        np.testing.assert_allclose(
            ours.predict_proba(X), sw.BoostClassifier(n_estimators=5).fit(X, labels, weights).predict_proba(X)
        )


def test_each_output_is_as_if_fitted_alone():
    targets, marks = pd.DataFrame({"a": Y, "b": 1e4 * NOISY}), np.column_stack([TWO, THREE == 2])
    regressor, classifier = sw.BoostRegressor(n_estimators=5), sw.BoostClassifier(n_estimators=5)
    together, chances = (
        clone(regressor).fit(X, targets).predict(X),
        clone(classifier).fit(X, marks).predict_proba(X),
    )
    for output in range(2):
        np.testing.assert_allclose(
            together[:, output], regressor.fit(X, targets.iloc[:, output]).predict(X), rtol=1e-5
        )
        np.testing.assert_allclose(
            chances[:, output], classifier.fit(X, marks[:, output]).predict_proba(X)[:, 1]
        )


def test_wide_bins_find_what_bytes_cannot(tmp_path):
    x = np.arange(6000.0)[:, None]
    y = 1.0 * (x[:, 0] > 1234) + (x[:, 0] > 1237)
    settings = {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 0}
    assert rmse(sw.BoostRegressor(**settings).fit(x, y).predict(x), y) > 0.01
    sw.BoostRegressor(max_bin=65_535, **settings).fit(x, y).save(tmp_path / "m")
    np.testing.assert_allclose(sw.load(tmp_path / "m").predict(x), y, atol=1e-4)


def test_a_checkpoint_survives_a_crash(tmp_path):
    def crash(latest):
        if latest.number == 7:
            raise KeyboardInterrupt

    model = sw.BoostRegressor(
        n_estimators=10, subsample=0.5, random_state=None, callbacks=[sw.Checkpoint(tmp_path / "m", 3), crash]
    )
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    assert not hasattr(model, "model_")
    resumed = sw.load(tmp_path / "m")
    assert resumed.n_estimators_ == 6
    resumed.set_params(warm_start=True).fit(X, Y)
    np.testing.assert_array_equal(
        resumed.predict(X), sw.BoostRegressor(**resumed.chosen_params_).fit(X, Y).predict(X)
    )


@pytest.mark.parametrize("learner", [None, sw.learners.Spline(5)])
def test_gradient_boosting_resumes(learner):
    whole = sw.GradientBoostingRegressor(loss="huber", estimator=learner, n_estimators=8, subsample=0.7)
    halves = (
        clone(whole)
        .set_params(n_estimators=4, warm_start=True)
        .fit(X, Y)
        .set_params(n_estimators=8)
        .fit(X, Y)
    )
    np.testing.assert_allclose(halves.predict(X), whole.fit(X, Y).predict(X), atol=1e-6)
    np.testing.assert_allclose(halves.oob_improvement_, whole.oob_improvement_, atol=1e-6)


def test_resuming_on_new_rows_keeps_the_earlier_rounds():
    (frame, y), (later, later_y) = mixed(800), mixed(500, seed=1)
    model = sw.BoostRegressor(n_estimators=5, warm_start=True).fit(frame, y)
    before = model.predict(later)
    model.set_params(n_estimators=40).fit(later[later.columns[::-1]], later_y + 30)
    np.testing.assert_array_equal(list(model.staged_predict(later))[4], before)
    assert model.history_["train"][-1] == pytest.approx(rmse(model.predict(later), later_y + 30), rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"n_estimators": 1}, {}, "total number of rounds"),
        ({"n_estimators": None}, {}, "total number of rounds"),
        ({"loss": "poisson"}, {}, "same kind of prediction"),
        ({}, {"offset": Y}, "without an offset"),
    ],
)
def test_what_cannot_be_resumed_is_refused(settings, arguments, message):
    model = sw.BoostRegressor(n_estimators=2, warm_start=True).fit(X, TWO)
    with pytest.raises(ValueError, match=message):
        model.set_params(**{"n_estimators": 4, **settings}).fit(X, TWO, **arguments)
    assert model.n_estimators_ == 2


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"monotone_constraints": {"aa": 1}}, {}, "monotone_constraints, 'aa' is not a column.*'a'"),
        ({"monotone_constraints": {"shop": 1}}, {}, "'shop', which is categorical"),
        ({"monotone_constraints": {"a": 2}}, {}, "1, -1 or 0"),
        ({"monotone_constraints": [1, 0]}, {}, "lists 2 signs"),
        ({"monotone_constraints": {"a": 1}}, {}, "needs two classes"),
        ({"interaction_constraints": [["a", 99]]}, {}, "99 is not a column"),
        ({"interaction_constraints": ["a", "b"]}, {}, "list of lists"),
        ({"eval_metric": "acuracy"}, {}, "Did you mean 'accuracy'"),
        ({"eval_metric": metrics.accuracy_score}, {}, "probabilities"),
        ({"class_weight": {7: 2}}, {}, "class_weight has the label 7"),
        ({}, {"offset": np.ones(300)}, "needs 3"),
        ({}, {"time_order": ["soon"] * 300}, "dates or numbers"),
    ],
)
def test_bad_input(settings, arguments, message):
    frame, y = mixed(300)
    with pytest.raises(ValueError, match=message):
        sw.BoostClassifier(**settings).fit(frame, labels_from(y, 3), **arguments)
