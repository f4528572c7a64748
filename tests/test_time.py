"""Trends, drift, time zones and the spellings of dates."""

import datetime
import zoneinfo

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stagewise as sw
from business import shops
from every_loss import CASES
from stagewise.features import smoothing
from stagewise.features.calendar import PARTS, Calendar, _offsets_of
from stagewise.model.editing import step_tree
from stagewise.model.reference import find_leaf, reference_raw_scores

QUICK = {"learning_rate": 0.3, "early_stopping_rounds": 5}
X, SALES, MEAN, PAST = shops()


@pytest.fixture(scope="module")
def model():
    return sw.BoostRegressor(**QUICK).fit(X[PAST], SALES[PAST])


def forecast(loss=None, **table):
    X, sales, mean, past = shops(**table)
    model = sw.BoostRegressor(loss=loss, **QUICK).fit(X[past], sales[past], time_order=X["date"][past])
    return X[~past].assign(predicted=model.predict(X[~past]), mean=mean[~past])


def test_growing_shops_are_forecast_with_no_hint(model):
    assert model.predict(X[~PAST]).sum() == pytest.approx(MEAN[~PAST].sum(), rel=0.03)
    [trend] = (entry for entry in model.diagnostics_ if entry["kind"] == "trend")
    assert trend["columns"] == ["date", "shop"]


@pytest.mark.parametrize(("loss", "flat_days"), [("poisson", 0), (None, 120), ("absolute_error", 250)])
def test_growth_is_followed_only_while_it_lasts(loss, flat_days):
    later = forecast(loss, flat_days=flat_days)
    assert later["predicted"].sum() == pytest.approx(later["mean"].sum(), rel=0.05 if flat_days else 0.03)


def test_each_shop_has_its_own_trend():
    totals = forecast(growth=[1.6, 0.7, 1.0, 1.3], count=8).groupby("shop")[["predicted", "mean"]].sum()
    np.testing.assert_allclose(totals["predicted"], totals["mean"], rtol=0.05)


def test_a_short_last_day_does_not_steer_the_forecast():
    is_last = X["date"] == X["date"][PAST].max()
    model = sw.BoostRegressor(**QUICK)
    model.fit(X[PAST], np.where(is_last, SALES / 10, SALES)[PAST], time_order=X["date"][PAST])
    assert model.predict(X[~PAST]).sum() == pytest.approx(MEAN[~PAST].sum(), rel=0.05)


def test_a_count_of_days_is_the_time_and_not_a_group():
    frame, sales, _, _ = shops(days=210, season_size=0)
    days = frame.assign(date=(frame["date"] - frame["date"][0]).dt.days)
    model = sw.BoostRegressor(**QUICK).fit(days, sales, time_order=days["date"])
    assert [entry["columns"] for entry in model.diagnostics_ if entry["kind"] == "trend"] == [
        ["date", "shop"]
    ]


def test_a_flat_table_gets_a_flat_forecast():
    later = forecast(growth=1.0)
    assert later["predicted"].sum() == pytest.approx(later["mean"].sum(), rel=0.02)


def test_the_trend_cannot_run_away(model):
    last_week = X[PAST].tail(7 * 16)
    now = model.predict(last_week).sum()
    far, farther = (
        model.predict(last_week.assign(date=last_week["date"] + pd.DateOffset(years=years))).sum()
        for years in (28, 140)
    )
    assert now < far < 1.1 * 1.35**2 * now
    assert farther == pytest.approx(far, rel=0.02)


def test_a_new_shop_and_a_missing_date_get_ordinary_values(model):
    rows = X[~PAST].head(16)
    usual = model.predict(rows)
    with pytest.warns(UserWarning, match="knows none of the values"):
        assert usual.min() < model.predict(rows.assign(shop="new")).mean() < usual.max()
    assert 0.5 < model.predict(rows.assign(date=pd.NaT)).sum() / usual.sum() < 1.5


def test_it_is_still_one_model(model, tmp_path):
    rows = X[::97].reset_index(drop=True)
    rows.loc[::9, "shop"] = "new"
    rows.loc[::11, "discount"] = np.nan
    expected = model.predict(rows)
    model.save(tmp_path / "m.sw")
    served = sw.serving.load(tmp_path / "m.sw")
    np.testing.assert_array_equal([served.predict_one(row) for row in rows.to_dict("records")], expected)
    np.testing.assert_array_equal(reference_raw_scores(served, served.encode(rows))[:, 0], expected)
    explanation = model.explain(rows)
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, expected)
    model.to_onnx(tmp_path / "m.onnx")
    inputs = {
        "date": (rows[["date"]] - pd.Timestamp(0)).to_numpy() / np.timedelta64(1, "s"),
        "shop": rows[["shop"]].to_numpy(object),
        "discount": rows[["discount"]].to_numpy(),
    }
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)[0], expected
    )
    again = sw.BoostRegressor(n_jobs=1, **QUICK).fit(X[PAST], SALES[PAST])
    np.testing.assert_array_equal(again.predict(rows), expected)


def test_a_forecast_is_explained_by_the_right_columns(model):
    later = X[~PAST]
    date, shop, discount = model.explain(later).values.T
    levels = pd.Series(MEAN[~PAST], later.index).groupby(later["shop"]).transform("mean")
    assert date.mean() > 0.2 * MEAN[~PAST].mean()
    assert np.corrcoef(shop, levels)[0, 1] > 0.95
    assert np.corrcoef(discount, later["discount"])[0, 1] > 0.7


@pytest.mark.parametrize("name", CASES)
def test_every_loss_takes_a_trend_with_weights_and_a_constraint(name):
    case = CASES[name]
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"day": np.arange(1500) // 3, "a": rng.normal(size=1500), "b": rng.normal(size=1500)}
    )
    signal = frame["day"].to_numpy() / 150 + frame["a"].to_numpy() + 0.5 * frame["b"].to_numpy()
    y, others = case.data(signal)
    if "qid" in others:
        others["qid"] = np.arange(1500) // 12
    weights = None if "qid" in others else 1 + np.arange(1500) % 3
    signs = None if name == "multiclass" else {"b": 1}
    model = case.kind(loss=case.loss, monotone_constraints=signs, **QUICK)
    scores = model.fit(frame, y, weights, time_order=frame["day"], **others).raw_scores(frame)
    if name not in ("lambdamart", "rankboost"):  # a query's rows share their time, so that has no say
        assert (model.raw_scores(frame.assign(day=600)) - model.raw_scores(frame.assign(day=500)))[
            :, -1
        ].mean() > 0
    assert "linear model and trees" in [candidate["name"] for candidate in model.search_["candidates"]]
    assert np.corrcoef(scores[-300:, -1], signal[-300:])[0, 1] > 0.7
    if signs:
        assert (model.raw_scores(frame.assign(b=frame["b"] + 0.5)) >= scores).all()


def test_small_counts_with_exposure_follow_their_rate():
    totals = []
    for rng in map(np.random.default_rng, range(4)):  # one such forecast is off by about 3% through noise
        exposure = rng.uniform(0.1, 2, len(X))
        claims = rng.poisson(MEAN * exposure / 100)
        model = sw.BoostRegressor(loss="poisson", **QUICK)
        model.fit(X[PAST], claims[PAST], offset=np.log(exposure[PAST]), time_order=X["date"][PAST])
        totals.append(model.predict(X[~PAST], 0).sum())
    assert np.mean(totals) == pytest.approx(MEAN[~PAST].sum() / 100, rel=0.04)


def test_recent_rows_count_for_more_where_an_effect_has_changed():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    slope = np.linspace(-1, 2, 4000)
    y = slope * x[:, 0] + rng.normal(0, 0.3, 4000)
    model = sw.BoostRegressor(**QUICK).fit(x, y, time_order=np.arange(4000))
    assert model.search_["splits"] == 3
    assert max(model.search_["candidates"], key=lambda entry: entry["weight"])["name"] == "recent rows"
    assert np.polyfit(x[:, 0], model.predict(x), 1)[0] > 0.9  # with equal weights it is 0.5; at the end, 2


def test_left_out_means_are_those_of_the_other_periods():
    rng = np.random.default_rng(0)
    times = np.linspace(0, 1, 60)
    means = 3 * times + rng.normal(0, 0.1, (1, 60))
    components = smoothing.LASTING
    whole = smoothing.smooth(components, times, means, np.ones((1, 60)), np.array([1.1, 50, 100]))
    weights = (np.arange(60) != 30)[None].astype(float)
    without = smoothing.smooth(components, times, means * weights, weights, times[30:31])
    assert whole.left_out[0, 30] == pytest.approx(without.components.sum(), abs=3e-3)
    soon, far, farther = whole.components.sum(axis=0)[0]
    assert soon == pytest.approx(3.3, abs=0.15)
    assert far == pytest.approx(farther)


@given(st.integers(0, 6), st.floats(-1, 70))
def test_a_step_tree_is_its_step_function(depth, value):
    thresholds = np.arange(2**depth - 1.0)
    heights = np.sin(np.arange(2**depth))
    nodes = step_tree(0, thresholds, heights, np.ones(2**depth), 0).nodes
    assert nodes["value"][find_leaf(nodes, {}, [value])] == heights[thresholds.searchsorted(value)]
    assert nodes["gain"].sum() == pytest.approx(heights.var() * 2**depth)


@given(
    st.sampled_from(["America/New_York", "Australia/Lord_Howe", "Asia/Kolkata"]), st.integers(0, 4 * 10**9)
)
def test_the_calendar_is_that_of_the_zone(zone, second):
    changes, offsets = _offsets_of(zone)
    for moment in (second, *(change + step for change in changes[second % 50 :][:1] for step in (-1, 0))):
        local = datetime.datetime.fromtimestamp(moment, zoneinfo.ZoneInfo(zone)).timetuple()
        expected = [
            3600 * local.tm_hour + 60 * local.tm_min + local.tm_sec,
            local.tm_wday,
            local.tm_mday - 1,
            local.tm_yday - 1,
        ]
        assert [
            Calendar([0], part, changes, offsets).transform_columns([moment])[0, 0] for part in PARTS
        ] == expected


def test_opening_hours_are_learnt_in_local_time(tmp_path):
    seconds = np.random.default_rng(0).integers(450_000, 480_000, 4000) * 3600
    frame = pd.DataFrame({"when": pd.to_datetime(seconds, unit="s", utc=True).tz_convert("America/New_York")})
    is_open = frame["when"].dt.hour.between(9, 10)
    model = sw.BoostClassifier(assume_independent=True, **QUICK).fit(frame[:3000], is_open[:3000])
    assert model.score(frame[3000:], is_open[3000:]) == 1
    expected = model.predict_proba(frame)
    np.testing.assert_array_equal(
        model.predict_proba(frame["when"].dt.tz_convert("UTC").to_frame()), expected
    )
    model.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    np.testing.assert_allclose(
        session.run(None, {"when": seconds[:, None].astype(float)})[1], expected, atol=1e-9
    )


SPELLINGS = [
    "%d/%m/%Y",
    "%m/%d/%y %H:%M",
    "%d-%b-%y",
    "%B %d, %Y",
    "%Y/%m/%d %I:%M %p",
    "%d.%m.%Y",
    "%Y年%m月%d日",
]


@pytest.mark.parametrize("spelling", [*SPELLINGS, "%Y-%m-%d %I:%M %p", "%Y-%m-%d %H:%M:%S -0800"])
def test_a_date_means_the_same_in_a_frame_a_row_and_a_file(spelling, run):
    moments = pd.date_range("2021-01-01", periods=300, freq="31h")
    frame = pd.DataFrame({"when": moments.strftime(spelling), "y": np.arange(300.0)})
    frame.loc[7, "when"] = None
    frame.to_csv("rows.csv", index=False)
    model = sw.BoostRegressor(n_estimators=20).fit(frame[["when"]], frame["y"])
    assert model.score(frame, frame["y"]) > 0.95
    expected = model.predict(frame)
    np.testing.assert_array_equal([model.predict_one([cell]) for cell in frame["when"]], expected)
    assert (
        run("train", "rows.csv", "--target", "y", "--task", "regression", "--n-estimators", 20, "-o", "m.sw")[
            0
        ]
        == 0
    )
    assert sw.load("m.sw").model_.schema == model.model_.schema
    np.testing.assert_array_equal(sw.load("m.sw").predict(frame), expected)


def test_the_training_spelling_settles_a_later_date_in_a_file(run):
    frame = pd.DataFrame({"when": pd.date_range("2021-01-01", periods=300).strftime("%d/%m/%Y")})
    model = sw.BoostRegressor(n_estimators=20).fit(frame, np.arange(300.0))
    model.save("m.sw")
    frame[1:9].to_csv("early.csv", index=False)
    assert run("predict", "m.sw", "early.csv", "-o", "out.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").iloc[:, -1], model.predict(frame[1:9]))


def test_dates_that_may_be_day_or_month_first_are_refused():
    frame = pd.DataFrame({"month": pd.date_range("2020-01-01", periods=40, freq="MS").strftime("%d/%m/%Y")})
    with pytest.raises(ValueError, match=r"'month' is ambiguous: '01/02/2020' may be .*categorical_features"):
        sw.BoostRegressor(n_estimators=1).fit(frame, np.arange(40))


def test_versions_are_not_dates():
    frame = pd.DataFrame({"version": [f"3.{1 + row % 9}.{10 + row % 20}" for row in range(400)]})
    assert sw.BoostRegressor(n_estimators=1).fit(frame, np.arange(400)).model_.schema.category_counts() == 180


def test_a_zone_with_an_unknown_name_is_no_error():
    frame = pa.table({"when": pa.array(86_400 * np.arange(300), pa.timestamp("s", "BRST"))})
    assert sw.BoostRegressor(**QUICK).fit(frame, np.arange(300)).score(frame, np.arange(300)) > 0.9


def test_time_order_may_be_spelt_in_any_of_the_ways():
    dates = pd.date_range("2021-01-01", periods=300)
    x = np.random.default_rng(0).normal(size=(300, 1))
    first, second = (
        sw.BoostRegressor(**QUICK).fit(x, x[:, 0], time_order=order).predict(x)
        for order in (dates, dates.strftime("%d/%m/%Y"))
    )
    np.testing.assert_array_equal(first, second)
