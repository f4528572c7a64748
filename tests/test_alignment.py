"""Arguments that do not line up with each other, or with the model."""

import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import stagewise as sw
from tables import mixed, numbers, raw_scores

X, Y = numbers(600)
FRAME = pd.DataFrame(X).add_prefix("x")
TARGETS = pd.DataFrame({"p": Y, "q": -Y})


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_targets_are_matched_by_name(container, tmp_path):
    def fitted(y_val):
        return sw.BoostRegressor(n_estimators=5).fit(X, TARGETS, X_val=X, y_val=y_val)

    swapped = container({"q": -Y, "p": Y})
    model = fitted(TARGETS)
    assert fitted(swapped).history_ == model.history_
    model.save(tmp_path / "model.sw")
    resumed = sw.load(tmp_path / "model.sw").set_params(warm_start=True, n_estimators=9)
    assert resumed.score(X, swapped) == pytest.approx(model.score(X, TARGETS), rel=1e-12)
    unbroken = sw.BoostRegressor(n_estimators=9).fit(X, TARGETS)
    np.testing.assert_array_equal(resumed.fit(X, swapped).predict(X), unbroken.predict(X))
    with pytest.raises(ValueError, match=r"y_val has the columns \['r', 'p'\]"):
        fitted(container({"r": Y, "p": Y}))


def test_offsets_are_matched_to_the_targets_by_name():
    offset = pd.DataFrame({"p": X[:, 0], "q": 5 * X[:, 1]})
    ordered, swapped = (
        sw.BoostRegressor(n_estimators=3).fit(X, TARGETS, offset=columns).predict(X, offset=columns)
        for columns in (offset, offset[["q", "p"]])
    )
    np.testing.assert_array_equal(swapped, ordered)


@pytest.mark.parametrize("argument", ["y", "sample_weight", "groups", "offset"])
def test_an_index_in_another_order_is_named(argument):
    values = pd.Series(np.abs(Y))
    model = sw.BoostRegressor(n_estimators=1)
    with pytest.warns(UserWarning, match=f"^{argument} has the index of X in another order"):
        model.fit(FRAME, **{"y": Y, argument: values[::-1]})
    with warnings.catch_warnings(action="error"):
        model.fit(FRAME[::-1], **{"y": Y, argument: values[::-1]})


def test_an_array_for_a_model_with_names_is_warned_of():
    model = sw.BoostRegressor(n_estimators=1).fit(FRAME, Y)
    with pytest.warns(UserWarning, match="matched by position"):
        model.predict(X)
    with warnings.catch_warnings(action="error"):
        model.predict(FRAME)
        model.predict_one(["1", 2, 3, 4])


LABELS = pd.Series(Y > 2).astype(int)
ONES = pd.Series(np.ones(len(Y)))
FITS = {
    sw.BoostRegressor: {},
    sw.BoostClassifier: {},
    sw.GradientBoostingClassifier: {},
    sw.BoostRanker: {"qid": np.arange(len(Y)) // 10},
    sw.BoostSurvival: {"event": ONES},
}


def assert_warns_here(match, method, *arguments, **named):
    with pytest.warns(UserWarning, match=match) as caught:
        method(*arguments, **named)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("kind", FITS)
def test_warnings_point_at_the_callers_line(kind):
    model, others, y = kind(n_estimators=1), FITS[kind], LABELS + 1
    assert_warns_here("another order", model.fit, FRAME, y[::-1], **others)
    assert_warns_here("another order", model.score, FRAME, y[::-1], **others)
    assert_warns_here("^sample_weight has", model.score, FRAME, y, ONES[::-1], **others)
    assert_warns_here("^offset has", model.predict, FRAME, ONES[::-1])
    assert_warns_here("matched by position", model.score, X, y, **others)
    for name in ("predict", "predict_proba", "decision_function", "staged_predict", "explain", "apply"):
        if hasattr(model, name):
            assert_warns_here("matched by position", getattr(model, name), X)


def test_a_warm_start_with_no_rounds_left_takes_only_its_own_rows():
    model = sw.BoostRegressor(n_estimators=3, warm_start=True).fit(X, Y)
    before = model.predict(X)
    np.testing.assert_array_equal(model.fit(X, Y).predict(X), before)
    for other_X, other_y in ((X, Y + 1), (X, Y[::-1]), (X[:300], Y[:300])):
        with pytest.raises(ValueError, match="Raise n_estimators"):
            model.fit(other_X, other_y)


@pytest.mark.parametrize(
    "model",
    [
        sw.BoostRegressor(n_estimators=10, learning_rate=0.5),
        sw.GradientBoostingRegressor(n_estimators=10, learning_rate=0.5, estimator=sw.learners.Linear()),
    ],
    ids=["trees", "lines"],
)
def test_a_warm_start_learns_new_levels_and_keeps_the_old(model, tmp_path):
    frame, y = mixed()
    later = frame.assign(shop=frame["shop"].replace({"u": "a new shop", "z": "was z"}))
    later_y = y + 20 * (later["shop"] == "a new shop").to_numpy(float)
    unseen = mixed(seed=1)[0]
    before = [raw_scores(model.fit(frame, y), table) for table in (frame, later)]
    model.set_params(warm_start=True, n_estimators=100).fit(later, later_y).save(tmp_path / "model.sw")
    loaded = sw.load(tmp_path / "model.sw")
    for table, expected in zip((frame, later), before, strict=True):
        np.testing.assert_allclose(list(loaded.staged_predict(table))[9], expected, atol=1e-9)
    first, second = (loaded.predict(unseen.assign(shop=shop)).mean() for shop in ("a new shop", "was z"))
    assert first - second == pytest.approx(20 - 3, abs=1.5)


def test_only_true_stops_a_fit():
    def rounds(callback):
        return sw.BoostRegressor(n_estimators=4, callbacks=[callback]).fit(X, Y).n_estimators_

    assert rounds(lambda latest: io.StringIO().write("round\n")) == 4
    assert rounds(lambda latest: np.ones(2)) == 4
    assert rounds(lambda latest: np.float64(latest.number) >= 2) == 2
