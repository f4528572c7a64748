"""XGBoost runs our exports."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

import stagewise as sw
from probes import assert_alike, on_thresholds, outcome
from stagewise.data.thresholds import last_rounding_to
from tables import labels_from, mixed, numbers

X, Y = numbers(gaps=0.1)
X[:40, 1], X[40:80, 1], X[np.argsort(Y)[-90::2], 2] = np.inf, -np.inf, np.nan
FEW = {"n_estimators": 8, "max_depth": 4}
MODELS = {
    "squared": (sw.BoostRegressor(**FEW), Y + 100),
    "columns": (sw.BoostRegressor(**FEW), np.c_[Y, 5 - Y]),
    "poisson": (sw.BoostRegressor(loss="poisson", **FEW), np.abs(Y) * 1e6),
    "tweedie": (sw.BoostRegressor(loss=sw.losses.Tweedie(1.3), **FEW), np.abs(Y)),
    "band": (sw.BoostRegressor(loss=sw.losses.Quantile([0.45, 0.5, 0.55]), **FEW), Y),
    "binary": (sw.BoostClassifier(**FEW), Y > 6),
    "classes": (sw.BoostClassifier(growth="symmetric", **FEW), labels_from(Y, 3)),
    "labels": (sw.BoostClassifier(**FEW), np.c_[Y > 1, Y < 3, Y > 4]),
    "exponential": (sw.GradientBoostingClassifier(loss="exponential", **FEW), Y > 2),
    "adaboost": (sw.AdaBoostClassifier(n_estimators=6), labels_from(Y, 3)),
    "constant": (sw.BoostRegressor(n_estimators=2), np.full(len(Y), 3.0)),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def exported(model, path, **settings):
    model.to_xgboost(path, **settings)
    theirs = (xgboost.XGBClassifier if hasattr(model, "classes_") else xgboost.XGBRegressor)(n_jobs=1)
    theirs.load_model(path)
    return theirs


@pytest.mark.parametrize("name", MODELS)
def test_every_link_with_gaps_infinities_and_values_on_thresholds(name, path):
    model, y = MODELS[name]
    rows = np.vstack([X, on_thresholds(model.fit(X, y), X)])
    assert_alike(outcome(model, rows), outcome(exported(model, path), rows))
    assert_alike(outcome(model, rows), outcome(sw.load(path), rows))


def test_rankers_and_risks(path):
    ranker = sw.BoostRanker(**FEW).fit(X, labels_from(Y, 4), qid=np.arange(len(Y)) // 20)
    for model in (sw.BoostSurvival(**FEW).fit(X, np.exp(Y), event=Y < 4), ranker):
        model.to_xgboost(path)
        assert_alike(model.predict(X), xgboost.Booster(model_file=path).inplace_predict(X))
    assert type(sw.load(path)) is sw.BoostRanker


def test_covers_survive_both_ways(path):
    rows, y = numbers()
    model = sw.BoostRegressor(**FEW).fit(rows, y)
    theirs = exported(model, path).get_booster()
    for other in (theirs.trees_to_dataframe()["Cover"], sw.load(path).model_.terms.nodes["weight"]):
        np.testing.assert_allclose(other, model.model_.terms.nodes["weight"], rtol=1e-6)
    bias = theirs.predict(xgboost.DMatrix(rows), pred_contribs=True)[:, -1]
    assert_alike(np.full(len(y), model.predict(rows).mean()), bias)


def test_categories_by_name_in_any_order(path):
    frame, y = mixed(1200)
    frame["shop"] = frame["shop"].replace({"w": 'w"'})
    if Version(xgboost.__version__) >= Version("3.4"):
        frame["shop"] = frame["shop"].replace({"u": "ü", "v": "日本"})
    frame["größe"], frame["id"] = labels_from(y, 4) * 3, (labels_from(np.sin(y), 3) - 1) * 10**12
    model = sw.BoostRegressor(categorical_features=["größe", "id"], **FEW).fit(frame, y)
    frame.loc[:50, ["shop", "größe"]] = "new", 4
    typed = frame.copy()
    for name in ("shop", "street", "id"):
        counts = frame[name][frame[name] != "new"].value_counts()
        known = model.model_.schema.encodings[frame.columns.get_loc(name)].levels
        levels = [level for level in counts.index if str(level) in known]
        typed[name] = pd.Categorical(frame[name].where(frame[name].isin(levels)), levels)
    typed["größe"] = typed["größe"].astype("category")
    assert_alike(model.predict(frame), exported(model, path).predict(typed))
    assert_alike(model.predict(frame), sw.load(path).predict(frame))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "Int16"])
@pytest.mark.parametrize("library", ["pandas", "pandas numbers", "arrow"])
def test_integer_categories_keep_their_type(dtype, library, path):
    zones = np.array([1, 3, 100, 127 if dtype[0] == "u" else -128])[labels_from(np.sin(Y), 4)]
    plain = pd.DataFrame({"x": X[:, 0], "zone": pd.Series(zones, dtype=dtype)})
    typed = plain.astype({"zone": "category"})
    table = {"pandas": typed, "pandas numbers": plain, "arrow": pa.table(typed)}[library]
    sw.BoostRegressor(categorical_features=["zone"], **FEW).fit(table, Y).save(path)
    model = sw.load(path)
    served = plain.astype({"zone": dtype.lower()}).astype({"zone": "category"})  # older XGBoost refuses Int16
    assert_alike(model.predict(typed), exported(model, path).predict(served))
    assert_alike(model.predict(typed), exported(sw.load(path), path).predict(served))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([1, 2]),
        np.array([-1, 5, 9], np.int8),
        np.array([False, True]),
        np.array([1.0, 3.0]),
        np.array(["01", "1", "2"]),
        np.array(["1", "2"]),
        np.array(['"', "é", "日本"], object),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
    ],
    ids=str,
)
def test_class_labels_come_back(labels, path):
    model = sw.BoostClassifier(**FEW).fit(X, labels[labels_from(Y, len(labels))])
    exported(model, path).get_booster().save_model(path.with_name("theirs.json"))
    for name in (path.name, "theirs.json"):
        assert sw.load(path.with_name(name)).predict(X).tolist() == model.predict(X).tolist()


@pytest.mark.parametrize(
    ("attribute", "labels"),
    [
        ('["1", "2"]', [1, 2]),
        ('["0.0", "1.0"]', [0.0, 1.0]),
        ('["False", "True"]', [False, True]),
        ('["01", "02"]', ["01", "02"]),
        ("cats and dogs", [0, 1]),
        ('["a", "b", "c"]', [0, 1]),
    ],
)
def test_labels_with_no_recorded_type(attribute, labels, path):
    booster = xgboost.XGBClassifier(n_estimators=1, n_jobs=1).fit(X.clip(-9, 9), Y > 2).get_booster()
    booster.set_attr(classes=attribute)
    booster.save_model(path)
    np.testing.assert_array_equal(sw.load(path).classes_, np.array(labels), strict=True)


def test_an_arrays_categories_are_their_own_codes(path):
    rows = np.c_[X, np.array([0, 3, 70, 1000, np.nan])[labels_from(np.sin(Y), 5)]]
    model = sw.BoostRegressor(categorical_features=[4], **FEW).fit(rows, Y)
    rows[:100, 4] = np.resize([1, -4, 69, 5000], 100)
    assert_alike(model.predict(rows), exported(model, path).predict(rows))


@pytest.mark.skipif(Version(xgboost.__version__) < Version("3.2"), reason="its vector leaves are not read")
def test_an_import_goes_back_with_its_vector_leaves_and_codes(path):
    rows = np.c_[X.clip(-9, 9), np.array([0, 3, 70, np.nan])[labels_from(np.sin(Y), 4)]]
    coded = xgboost.XGBRegressor(feature_types=[*"qqqqc"], enable_categorical=True, n_jobs=1, **FEW)
    vectors = xgboost.XGBRegressor(multi_strategy="multi_output_tree", n_jobs=1, **FEW)
    probes = np.vstack([rows, np.c_[rows[:, :4], np.full(len(Y), 5)]])
    for theirs in (coded, vectors):
        theirs.fit(rows, np.c_[Y, 9 * np.sin(Y)]).save_model(path)
        assert_alike(exported(sw.load(path), path).predict(probes), theirs.predict(probes))


def test_a_sparse_fit_serves_sparse_rows(path):
    rows = np.c_[np.where(np.abs(X) < 0.6, X, 0), labels_from(np.sin(Y), 4)]
    sparse = scipy.sparse.csr_matrix(rows)
    sw.BoostRegressor(categorical_features=[4], **FEW).fit(sparse, Y).save(path)
    model = sw.load(path)
    theirs = exported(model, path)
    assert_alike(model.predict(sparse), theirs.predict(sparse))
    assert_alike(model.predict(sparse), theirs.predict(rows))


def test_a_sparse_fit_with_gaps_must_choose(path):
    model = sw.BoostRegressor(**FEW).fit(scipy.sparse.csr_matrix(X), Y)
    with pytest.raises(ValueError, match="cannot tell NaN from an absent"):
        model.to_xgboost(path)
    assert_alike(model.predict(X), exported(model, path, missing="gap").predict(X))
    sparse = scipy.sparse.csr_matrix(np.where(X > -0.5, X, 0))
    assert_alike(model.predict(sparse), exported(model, path, missing="zero").predict(sparse))


@pytest.mark.parametrize(
    "values",
    [[1.0, np.nextafter(1, 2)], [2**25 - 1, 2**25 + 1], [2**60, 2**60 + 1], [1e-60, 2e-60], [1e60, 2e60]],
)
def test_a_threshold_that_float32_would_move_is_refused(values, path):
    model = sw.BoostRegressor(n_estimators=1).fit(pd.DataFrame({"close": values * 9}), [0, 1] * 9)
    with pytest.raises(ValueError, match="column 'close', which float32 would move"):
        model.to_xgboost(path)
    assert not path.exists()


def test_many_doubles_are_not_refused_for_a_chance_neighbour(path):
    x = np.random.default_rng(0).uniform(1, 2, (120_000, 4))
    model = sw.BoostRegressor(n_estimators=12, max_depth=9).fit(x, np.sin(300 * x).sum(axis=1))
    assert_alike(model.predict(x), exported(model, path).predict(x))


@given(st.floats(width=32, allow_nan=False, max_value=np.finfo(np.float32).max.item()))
def test_the_last_double_that_rounds_to_a_single(single):
    with np.errstate(over="ignore"):
        last = last_rounding_to(np.float32(single))
        assert np.float32(last) == single < np.float32(np.nextafter(last, np.inf))


DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.round(Y * 50), "D")


@pytest.mark.parametrize(
    ("model", "rows", "others", "named"),
    [
        (sw.AdaBoostRegressor(n_estimators=2), X, {}, "weighted median"),
        (sw.GradientBoostingRegressor(n_estimators=2, estimator=sw.learners.Linear()), X, {}, "only trees"),
        (sw.BoostRegressor(**FEW), X, {"offset": Y / 2}, "offset"),
        (sw.BoostRegressor(**FEW), X, {"y": Y * 1e50}, "Rescale the target"),
        (sw.BoostRegressor(**FEW), pd.DataFrame({"day": DAYS}), {}, "dates in column 'day'"),
        (sw.BoostRegressor(**FEW), pd.DataFrame({"a<b": Y}), {}, "name 'a<b'"),
        (
            sw.BoostRegressor(categorical_features=[0], **FEW),
            Y.round(1)[:, None],
            {},
            "categories of column 0",
        ),
    ],
)
def test_what_the_format_cannot_hold_is_named(model, rows, others, named, path):
    path.write_text("precious")
    with pytest.raises(ValueError, match=named):
        model.fit(rows, **{"y": Y} | others).to_xgboost(path)
    assert path.read_text() == "precious"


def test_the_command(run, tmp_path):
    sw.BoostClassifier(**FEW).fit(X, np.where(Y > 2, "yes", "no")).save("m.sw")
    assert run("export", "m.sw", "-o", "m.json")[0] == 0
    assert json.loads(xgboost.Booster(model_file="m.json").attr("classes")) == ["no", "yes"]
    assert "must end in .onnx" in run("export", "m.sw", "-o", "m.ubj")[2]
    assert "would be destroyed" in run("export", "m.json", "-o", "m.json")[2]
