"""`min_samples_leaf`, `max_delta_step`, the kinds of importance, and a fit that is stepped by hand."""

import numpy as np
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st

import stagewise as sw
from tables import HASTY, labels_from, mixed, numbers

FRAME, Y = mixed(1500)


def smallest_leaf(model, X):
    return min(np.unique(leaves, return_counts=True)[1].min() for leaves in model.apply(X).T)


@given(
    st.integers(2, 300),
    st.sampled_from(["squared_error", "absolute_error", "poisson", "log_loss"]),
    st.booleans(),
    st.sampled_from(["depthwise", "leafwise"]),
)
def test_no_leaf_has_fewer_rows(rows, loss, is_weighted, growth):
    kind, y = (sw.BoostClassifier, Y > 9) if loss == "log_loss" else (sw.BoostRegressor, np.abs(Y))
    weights = np.random.default_rng(rows).lognormal(0, 2, len(Y)) if is_weighted else None
    model = kind(n_estimators=4, learning_rate=0.8, loss=loss, growth=growth, min_samples_leaf=rows).fit(
        FRAME, y, weights
    )
    assert smallest_leaf(model, FRAME) >= rows


@pytest.mark.parametrize("kind", [sw.BoostRegressor, sw.BoostClassifier])
def test_a_leaf_of_just_that_many_rows_is_allowed(kind):
    X = np.arange(100.0)[:, None]
    model = kind(n_estimators=1, min_samples_leaf=17, min_child_weight=0).fit(
        X, (X[:, 0] < 5) * 1, 1 + X[:, 0] % 2
    )
    assert smallest_leaf(model, X) == 17


def test_the_automatic_fit_obeys_both_and_any_thread_count_agrees(tmp_path):
    model = sw.BoostClassifier(**HASTY, min_samples_leaf=60, max_delta_step=0.1).fit(FRAME, labels_from(Y, 3))
    assert {candidate["parameters"]["min_samples_leaf"] for candidate in model.search_["candidates"]} == {60}
    assert (
        np.abs(model.model_.terms.vectors).max() <= 0.1 * 0.6 * 1.5
    )  # the rate, and the blend's largest weight
    X, y = numbers(30_000)
    scores = []
    for threads in (1, 2):
        sw.BoostClassifier(n_estimators=3, min_samples_leaf=999, n_jobs=threads).fit(X, y > 4).save(
            tmp_path / "m.sw"
        )
        scores.append(sw.load(tmp_path / "m.sw").decision_function(X))
    np.testing.assert_array_equal(*scores)


def test_max_delta_step_and_the_importances_are_xgboosts():
    X, y = numbers(2000, levels=20)
    settings = {
        "n_estimators": 4,
        "max_depth": 3,
        "learning_rate": 0.5,
        "max_delta_step": 150,
        "min_child_weight": 1,
    }
    ours = sw.BoostRegressor(**settings).fit(X, 100 * y)
    theirs = xgboost.XGBRegressor(**settings, n_jobs=1).fit(X, 100 * y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=0.1)
    for our_kind, their_kind in {"gain": "total_gain", "split": "weight", "cover": "total_cover"}.items():
        expected = theirs.set_params(importance_type=their_kind).feature_importances_
        np.testing.assert_allclose(ours.feature_importances(our_kind), expected, atol=1e-3)


@pytest.mark.parametrize("loss", ["squared_error", "huber", "poisson"])
def test_stepping_by_hand_gives_the_bits_of_fit(loss):
    estimator = sw.BoostRegressor(loss=loss, subsample=0.7, max_leaves=9)
    y = np.abs(Y) * 100
    fit = sw.StepwiseFit(estimator, sw.CachedTable(FRAME[:1000]), y[:1000], Y[:1000] ** 2)
    fit.update()
    late = fit.watch(sw.CachedTable(FRAME[1000:]), y[1000:])
    for _ in range(4):
        fit.update()
    estimator.set_params(n_estimators=5).fit(
        FRAME[:1000], y[:1000], Y[:1000] ** 2, X_val=FRAME[1000:], y_val=y[1000:]
    )
    np.testing.assert_array_equal(fit.estimator().predict(FRAME), estimator.predict(FRAME))
    np.testing.assert_allclose(fit.raw_scores(late), estimator.raw_scores(FRAME[1000:]))
    assert [fit.loss(), fit.loss(late)] == pytest.approx(
        [losses[-1] for losses in estimator.history_.values()]
    )


def test_supplied_derivatives_are_in_the_callers_units():
    fit = sw.StepwiseFit(sw.BoostRegressor(), sw.CachedTable(FRAME), 1000 * Y)
    for _ in range(3):
        fit.update(fit.raw_scores()[:, 0] - 1000 * Y, np.ones(len(Y)))
    expected = sw.BoostRegressor(n_estimators=3).fit(FRAME, 1000 * Y).predict(FRAME)
    np.testing.assert_allclose(fit.estimator().predict(FRAME), expected, rtol=1e-4)
    with pytest.raises(ValueError, match="Leave out n_estimators"):
        sw.StepwiseFit(sw.BoostRegressor(n_estimators=3), sw.CachedTable(FRAME), Y)


def test_a_refused_update_leaves_the_fit_as_it_was():
    fits = [sw.StepwiseFit(sw.BoostRegressor(), sw.CachedTable(FRAME), Y) for _ in range(2)]
    for derivatives in [(Y * np.nan, Y), (Y, Y * np.nan), (Y, Y[:5])]:
        with pytest.raises(ValueError, match=r"gradients|hessians"):
            fits[0].update(*derivatives)
    for fit in fits:
        fit.update()
    np.testing.assert_array_equal(*(fit.raw_scores() for fit in fits))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: sw.StepwiseFit(sw.BoostRegressor(), FRAME, Y), "must be a CachedTable"),
        (lambda _: sw.StepwiseOptions(hessian_factor=0), "hessian_factor"),
        (lambda _: sw.StepwiseOptions(subsample_freq=0), "subsample_freq"),
        (lambda X: sw.StepwiseFit(sw.BoostRegressor(), X, Y).raw_scores(3), "one that watch gave"),
        (lambda X: sw.StepwiseFit(sw.BoostRegressor(min_samples_leaf=9), X, Y, 1.0 * (Y > 3)), "weight zero"),
    ],
)
def test_mistakes_in_stepping_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(sw.CachedTable(FRAME))
