import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest

import stagewise as sw
from tables import mixed, numbers, rmse, trees_of


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("levels", [2, 7])
def test_a_stump_finds_the_best_subset(levels, seed):
    rng = np.random.default_rng(seed)
    codes = np.arange(700) % levels
    y = rng.normal(0, 2, levels)[codes] + rng.normal(0, 0.1, 700)
    stump = sw.BoostRegressor(
        n_estimators=1, max_depth=1, learning_rate=1, reg_lambda=0, categorical_features=[0]
    )
    subsets = (
        np.isin(codes, s) for size in range(1, levels) for s in itertools.combinations(range(levels), size)
    )
    best = min(rmse(np.where(left, y[left].mean(), y[~left].mean()), y) for left in subsets)
    assert rmse(stump.fit(codes[:, None], y).predict(codes[:, None]), y) == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize(
    "fit", [{"n_estimators": 100}, {"learning_rate": 0.2, "early_stopping_rounds": 5}], ids=str
)
@pytest.mark.parametrize("rows_per_id", [1, 2, 5, 40])
def test_an_id_column_is_not_overfitted(rows_per_id, fit):
    X, y = numbers(8000)
    rng = np.random.default_rng(1)
    y = y + rng.normal(size=8000)
    frame = pd.DataFrame(X).assign(id=np.tile(rng.permutation(4000) // rows_per_id, 2).astype(str))
    without, with_id = (
        rmse(sw.BoostRegressor(**fit).fit(each[:4000], y[:4000]).predict(each[4000:]), y[4000:])
        for each in (frame.drop(columns="id"), frame)
    )
    assert with_id < 1.015 * without


@pytest.mark.parametrize("growth", ["depthwise", "leafwise", "symmetric"])
@pytest.mark.parametrize("levels", [255, 256, 3000])
def test_many_levels_are_learnt(levels, growth):
    rng = np.random.default_rng(0)
    codes, effects = np.arange(20 * levels) % levels, rng.normal(size=levels)
    frame = pd.DataFrame({"code": codes.astype(str)})
    model = sw.BoostRegressor(n_estimators=60, growth=growth).fit(
        frame, effects[codes] + rng.normal(0, 0.3, len(codes))
    )
    assert rmse(model.predict(frame[:levels]), effects) < 0.15


def test_one_telling_level_among_thousands_is_found():
    codes = np.arange(40_000) % 4000
    y = 5.0 * (codes == 1234) + np.random.default_rng(0).normal(size=40_000)
    model = sw.BoostRegressor(n_estimators=50, categorical_features=[0]).fit(codes[:, None], y)
    assert model.predict([[1234], [7]]) == pytest.approx([5, 0], abs=1.3)


def test_an_unseen_category_counts_as_missing():
    frame, y = mixed()
    model = sw.BoostRegressor(n_estimators=20).fit(frame, y + 20 * frame["shop"].isna())
    unseen, missing = model.predict(frame.assign(shop="new")), model.predict(frame.assign(shop=None))
    np.testing.assert_array_equal(unseen, missing)
    assert missing.mean() > y.mean() + 10


def test_categories_match_by_value_whatever_their_type():
    codes = np.arange(300) % 3
    model = sw.BoostRegressor(n_estimators=5).fit(pd.DataFrame({"c": pd.Categorical(10 * codes)}), codes == 1)
    expected = model.predict(pd.DataFrame({"c": pd.Categorical([20, 10])}))
    assert expected[0] < expected[1]
    relisted = pd.Categorical([20, 10], categories=[20, 5, 10])
    for values in ([20, 10], [20.0, 10.0], ["20", "10"], relisted, pd.array([20, 10], "UInt8")):
        np.testing.assert_array_equal(model.predict(pd.DataFrame({"c": values})), expected)
    np.testing.assert_array_equal(
        model.predict(pl.DataFrame({"c": pl.Series(["20", "10"], dtype=pl.Enum(["10", "20"]))})), expected
    )


@pytest.mark.parametrize(
    "levels",
    [
        ["", " ", "nan", "None"],
        ["a", 1, None, (2, 3)],
        [b"\xff", b"a", b"b", b"c"],
        ["007", "07", "7", "7.0"],
        ["\ud800", "é", "e\u0301", "\x00"],
        pd.Categorical([2**62, 2**62 + 1, -1, 0]),
        pd.Categorical([0.5, 1.5, np.inf, -1]),
        pd.Categorical(pd.date_range("2024", periods=4)),
        pd.cut([1, 2, 3, 4], 4),
    ],
    ids=range(9),
)
def test_unusual_levels_stay_distinct(levels, tmp_path):
    codes = np.arange(200) % 4
    frame = pd.DataFrame(
        {"c": pd.Series(levels, dtype=object if isinstance(levels, list) else None).iloc[codes]}
    )
    sw.BoostClassifier(n_estimators=10).fit(frame, codes).save(tmp_path / "m")
    np.testing.assert_array_equal(sw.load(tmp_path / "m").predict(frame), codes)


@pytest.mark.parametrize("declared", [["b"], [1], np.array([False, True]), pd.Index(["b"])])
def test_categorical_features_by_name_position_or_mask(declared):
    frame = pd.DataFrame({"a": np.zeros(400), "b": np.arange(400) % 8})
    model = sw.BoostClassifier(n_estimators=5, max_depth=1, categorical_features=declared).fit(
        frame, frame["b"] % 2
    )
    assert model.score(frame, frame["b"] % 2) == 1
    assert len(trees_of(model)[0]) == 3


@pytest.mark.parametrize(
    ("values", "as_given"),
    [
        ([False, True], str),
        ([0.1, 0.2], np.float32),
        ([0.1, 0.2], str),
        (pd.date_range("2024", periods=2), str),
    ],
)
def test_coded_values_match_in_another_type(values, as_given):
    frame, y = pd.DataFrame({"c": np.resize(values, 40)}), np.arange(40) % 2
    model = sw.BoostClassifier(n_estimators=5, categorical_features=["c"]).fit(frame, y)
    assert model.score(frame.astype(as_given), y.astype(object)) == 1
