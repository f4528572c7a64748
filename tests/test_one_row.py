"""`predict_one` gives the bits, or the error, that `predict` gives for a table of that row."""

import collections
import contextlib
import copy
import datetime
import decimal
import pickle
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeClassifier

import naive
import stagewise as sw
from every_loss import CASES
from stagewise.data.row import RowEncoder, as_table
from stagewise.data.table import open_table
from stagewise.features.arithmetic import OPERATIONS, Arithmetic
from stagewise.features.calendar import PARTS, Calendar
from stagewise.features.pipeline import Pipeline, transform_to_json, transforms_from_json
from stagewise.features.ridge import RidgeFeature
from stagewise.features.target_encoding import TargetEncoding
from stagewise.learners import Spline
from tables import HASTY, labels_from, mixed, numbers

X, Y = numbers(300, gaps=0.1)
CODES = np.c_[np.where(X > -0.5, X, 0), np.array([0, 40, 2, 3, np.nan, 7])[labels_from(np.sin(3 * Y), 6)]]
ZONES = st.sampled_from([None, datetime.UTC, datetime.timezone(-datetime.timedelta(hours=5, minutes=30))])
MOMENTS = st.datetimes(datetime.datetime(2, 1, 1), datetime.datetime(9998, 1, 1), timezones=ZONES)
ODDITIES = [
    *(None, np.nan, pd.NA, pd.NaT, np.ma.masked, np.inf, -0.0, 1e-40, 0.1, np.float32(0.1), 2.5, 2**53 + 1),
    *(True, np.True_, np.int8(3), np.uint64(2**63), np.float16(2), decimal.Decimal(3), 1j, b"u", {"u"}),
    *("u", np.str_("u"), np.str_("new"), " u", "", "NA", "3", "3.0", "true", "street 7"),
    *("2021-02-30", "2021-02-03T24:00:00", "2021-02-03T04:05:60", "2021-02-03 04:05", "0000-01-01"),
    *(np.datetime64("2021-02-03"), pd.Timestamp("2021-02-03 04:05:06.000007", tz="Asia/Tokyo")),
    *(pd.Timestamp(10**18 + 999), pd.Timedelta(10**9 + 999), datetime.time(4)),
]
CELLS = st.one_of(
    st.sampled_from(ODDITIES),
    st.integers(-2, 45),
    st.floats(),
    MOMENTS,
    MOMENTS.map(datetime.datetime.isoformat),
    st.dates(),
    st.dates().map(str),
    st.timedeltas(datetime.timedelta(-9999), datetime.timedelta(9999)),
)


def every_kind(rows):
    (frame, y), rng = mixed(rows), np.random.default_rng(0)
    hours, code = rng.integers(0, 9000, rows), rng.integers(0, 5, rows)
    frame = frame.assign(
        when=np.datetime64("2020-01-01T00") + hours,
        lasted=pd.to_timedelta(hours % 50, "h"),
        flag=y > 3,
        code=pd.Categorical(np.array([0, 1, 3, 0.1, 2.5])[code]),
        serial=2**60 + hours % 9,
        nothing=None,
    )
    return frame, y + 9 * (hours % 24 > 11) + code


def imported(theirs, path):
    getattr(theirs, "booster_", theirs).save_model(path)
    return sw.load(path)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each with some rows that it takes."""
    path, (frame, y) = tmp_path_factory.mktemp("theirs") / "model.json", every_kind(600)
    small, plain = {"n_estimators": 5, "n_jobs": 1}, frame.drop(columns=["serial", "nothing"])
    named, three = frame[["a", "shop", "code"]].astype({"shop": "category"}), labels_from(y, 3)
    lgb = {"verbose": -1, "min_data_per_group": 5, "zero_as_missing": True, **small}
    coded = {"feature_types": [*"qqqqc"], "enable_categorical": True, **small}
    vectors = xgboost.XGBClassifier(multi_strategy="multi_output_tree", **small)
    return {
        "frame": (sw.BoostRegressor(**small).fit(frame, y), frame),
        "automatic": (sw.BoostClassifier(**HASTY).fit(plain, three), plain),
        "declared": (sw.BoostClassifier(categorical_features=[4], **small).fit(CODES, Y > 2), CODES),
        "lightgbm": (
            imported(lightgbm.LGBMRegressor(**lgb).fit(CODES, Y, categorical_feature=[4]), path),
            CODES,
        ),
        "named": (imported(lightgbm.LGBMClassifier(**lgb).fit(named, three), path), named),
        "xgboost": (imported(xgboost.XGBRegressor(**coded).fit(CODES, Y), path), CODES),
        "vectors": (imported(vectors.fit(X, labels_from(Y, 3)), path), X),
    }


NAMES = ["frame", "automatic", "declared", "lightgbm", "named", "xgboost", "vectors"]


def outcome(call):
    try:
        return np.asarray(call()).tobytes()
    except (TypeError, ValueError) as error:
        return type(error), str(error)


def assert_rows_alike(model, table, rows, offset=None):
    for method in ("predict", "predict_proba")[: 1 + hasattr(model, "predict_proba")]:
        offsets = [None] * len(rows) if offset is None else offset
        each = [getattr(model, method + "_one")(row, own) for row, own in zip(rows, offsets, strict=True)]
        np.testing.assert_array_equal(each, getattr(model, method)(table, offset), strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_ordinary_rows_take_the_quick_way_to_the_same_bits(models, name):
    model, table = models[name][0], models[name][1][:40]
    if isinstance(table, np.ndarray):
        forms = [list(table), table.tolist(), list(table.astype(object)), list(np.asfortranarray(table))]
        assert_rows_alike(model, table.astype(np.float32), list(table.astype(np.float32)))
    else:
        records = table.to_dict("records")
        backwards = [collections.OrderedDict([("other", 1), *reversed(row.items())]) for row in records]
        forms = [
            records,
            backwards,
            [row for _, row in table.iterrows()],
            list(table.itertuples(index=False)),
        ]
    for rows in forms[: 1 if name == "frame" else None]:  # its column of huge integers goes the table's way
        assert name == "frame" or all(model.model_._row_encoder.encode(row, 1000) is not None for row in rows)
        assert_rows_alike(model, table, rows)
    assert name != "automatic" or model.model_.transforms


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=60)
@given(st.data())
def test_any_row_means_what_its_table_means(models, name, data):
    model, table = models[name]
    row = pd.DataFrame(table).iloc[[data.draw(st.integers(0, 50))]].to_dict("records")[0]
    row |= {"serial": None} if "serial" in row else {}
    row[data.draw(st.sampled_from(list(row)))] = data.draw(CELLS)
    if data.draw(st.integers(0, 9)) == 9:
        del row[data.draw(st.sampled_from(list(row)))]
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    for form in (row, list(row.values())):
        expected = outcome(lambda form=form: getattr(model, method)([form])[0])
        assert outcome(lambda form=form: getattr(model, method + "_one")(form)) == expected


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=60)
@given(st.data())
def test_a_table_of_one_row_means_what_it_does_in_a_longer_one(models, name, data):
    model, table = models[name]
    row = data.draw(st.integers(0, 50))
    method = getattr(model, "predict_proba", model.predict)
    if isinstance(table, np.ndarray):
        twice = np.nan_to_num(table[[row, row]]).astype(data.draw(st.sampled_from("dfei?")))
    else:
        twice = table.iloc[[row, row]].assign(**{"serial": None} if "serial" in table else {})
        column = data.draw(st.sampled_from(list(table)))
        dtype = data.draw(st.sampled_from([None, object, "category", "float32", "Int64", "string"]))
        with contextlib.suppress(TypeError, ValueError, OverflowError, NotImplementedError):
            twice[column] = pd.Series([data.draw(CELLS)] * 2, twice.index, dtype)
    assert outcome(lambda: method(twice[:1])[0]) == outcome(lambda: method(twice)[0])


@pytest.mark.parametrize(
    "column",
    [
        pl.Series([4, 4], dtype=pl.Object),
        pl.Series([10**7] * 2).cast(pl.Date),
        pl.from_pandas(pd.Series(pd.period_range("2024-01-01", periods=2, freq="D"))),
        pl.Series([4, 4], dtype=pl.UInt8),
    ],
    ids=lambda column: str(column.dtype),
)
def test_one_row_of_an_odd_polars_type(column):
    model = sw.BoostRegressor(n_estimators=5).fit(pl.DataFrame({"x": range(9)}), range(9))
    twice = pl.DataFrame({"x": column})
    expected = outcome(lambda: model.predict(twice)[0])
    assert outcome(lambda: model.predict(twice[:1])[0]) == expected
    assert column.dtype != pl.Object or expected == outcome(lambda: model.predict_one({"x": 4}))


def test_a_table_of_one_row_takes_the_path_for_one_row(monkeypatch):
    frame, y = mixed(300)
    frame = frame[["a", "shop"]]
    tables = [(X, X[:1]), (frame, frame[:1]), (frame, pl.from_pandas(frame[:1]))]
    for table, first in tables:
        model = sw.BoostRegressor(n_estimators=3).fit(table, y)
        expected = model.predict(table)[:1]
        with monkeypatch.context() as patch:
            patch.setattr(type(model.model_), "score_encoded", None)
            assert model.predict(first).tolist() == model.model_.predict(first).tolist() == expected.tolist()
    with pytest.raises(ValueError, match="2 columns named 'a'"):
        model.predict(frame[["a", "a", "shop"]][:1])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.fit(pd.DataFrame(X, columns=[*"abcd"]), y).predict(X[:1])


@pytest.fixture(scope="module")
def lone_columns(models):
    """A schema of one column, for each way of encoding one."""
    encodings = [each for model, _ in models.values() for each in model.model_.schema.encodings.values()]
    schema = type(models["frame"][0].model_.schema)
    return [schema(1, ["x"], {}), *(schema(1, ["x"], {0: each}) for each in dict.fromkeys(encodings))]


def assert_encoded_alike(schemas, cell):
    forms = [{"x": cell}, *([np.array([cell])] if isinstance(cell, int | float | np.number | str) else [])]
    for schema in schemas:
        for row in forms:
            if (values := RowEncoder(schema).encode(row, 1)) is not None:
                np.testing.assert_array_equal(
                    values, schema.encode(open_table(as_table(row)))[0], repr(schema)
                )


@pytest.mark.parametrize("cell", ODDITIES, ids=repr)
def test_an_odd_cell_is_encoded_as_in_a_table(lone_columns, cell):
    assert_encoded_alike(lone_columns, cell)


@settings(max_examples=200)
@given(CELLS)
def test_any_cell_is_encoded_as_in_a_table(lone_columns, cell):
    assert_encoded_alike(lone_columns, cell)


@pytest.mark.parametrize(
    "name",
    ["band", "two outputs", "poisson", "exponential", "multiclass", "multi-label", "cox", "lambdamart"],
)
def test_every_link_with_offsets(name):
    case = CASES[name]
    (y, others), shape = case.data(Y), (300, 3) if name == "multiclass" else 300
    offset = np.random.default_rng(0).normal(size=shape)
    model = case.kind(n_estimators=3, loss=case.loss).fit(X, y, offset=offset, **others)
    assert_rows_alike(model, X[:20], X[:20], offset[:20])
    for wrong in (None, np.nan, [1.0] * 7, *[1.0] * (name == "multiclass")):
        with pytest.raises(ValueError, match="offset"):
            model.predict_one(X[0], wrong)


@pytest.mark.parametrize(
    "model, y",
    [
        (sw.AdaBoostRegressor(n_estimators=7), Y),
        (sw.AdaBoostClassifier(n_estimators=7), labels_from(Y, 3)),
        (sw.AdaBoostClassifier(DecisionTreeClassifier(max_depth=1), n_estimators=3), Y > 2),
        (sw.GradientBoostingRegressor(n_estimators=7, estimator=Spline()), Y),
        (sw.BoostRegressor(n_estimators=2), 0 * Y),
        (sw.BoostClassifier(n_estimators=2), np.where(Y > 2, "yes", "no")),
    ],
)
def test_every_method(model, y):
    model.fit(X, y)
    for row, expected in zip(X[:10], model.predict(X[:10]), strict=True):
        assert model.predict_one(row) == expected
        assert np.ndim(expected) == 0


@pytest.mark.parametrize(
    "row, error, message",
    [
        ({"a": 1, "b": 2, "c": 3, "D": 4}, ValueError, "missing columns.*'d'.*Did you mean 'D'"),
        (collections.defaultdict(float, a=1), ValueError, "missing columns"),
        ([1, 2, 3], ValueError, "has 3 features.*expecting 4"),
        (np.zeros(5), ValueError, "has 5 features.*expecting 4"),
        ({"a": 1, "b": "two", "c": 3, "d": 4}, TypeError, "Column 'b' held numbers.*'two'"),
        (np.zeros((1, 4)), ValueError, "must be 1-D.*use predict"),
        ([[1, 2, 3, 4]], ValueError, "use predict"),
        (pd.DataFrame(np.zeros((1, 4))), TypeError, "not DataFrame.*use predict"),
        (pd.Series(range(5), [*"abcda"]), ValueError, "several values named 'a'"),
        ("abcd", TypeError, "not str"),
    ],
)
def test_mistakes_are_named(row, error, message):
    model = sw.BoostRegressor(n_estimators=1).fit(pd.DataFrame(X, columns=[*"abcd"]), Y)
    with pytest.raises(error, match=message):
        model.predict_one(row)


def test_nothing_goes_stale():
    model = sw.BoostRegressor(n_estimators=3)
    with pytest.raises(NotFittedError):
        model.predict_one(X[0])
    size = len(pickle.dumps(model.fit(X, Y)))
    first, copies = model.predict_one(X[0]), [copy.copy(model), copy.deepcopy(model)]
    assert len(pickle.dumps(model)) == size
    copies.append(pickle.loads(pickle.dumps(model)))
    assert model.set_params(n_estimators=6, warm_start=True).predict_one(X[0]) == first
    assert first != model.fit(X, Y).predict_one(X[0]) == model.predict(X)[0]
    assert (
        model.set_params(warm_start=False).fit(X[:, :2], -Y).predict_one(X[0, :2])
        == model.predict(X[:, :2])[0]
    )
    assert [each.predict_one(X[0]) for each in copies] == [first] * 3


def test_records_and_masked_rows():
    frame = pd.DataFrame(X, columns=[*"abcd"])
    model = sw.BoostRegressor(n_estimators=3).fit(frame, Y)
    assert_rows_alike(model, frame[:9], frame[[*"dcba"]][:9].to_records())
    assert_rows_alike(model, X[:9], np.ma.array(np.nan_to_num(X[:9]), mask=np.isnan(X[:9])))


def test_derived_columns_taken_a_part_at_a_time_give_the_same_bits(models, monkeypatch):
    model, table = models["automatic"]
    whole = model.predict_proba(table)
    monkeypatch.setattr("stagewise.model.model._VALUES_AT_ONCE", 0)
    monkeypatch.setattr("stagewise.model.model._MIN_ROWS_AT_ONCE", 250)
    np.testing.assert_array_equal(model.predict_proba(table), whole)


def test_many_threads_may_share_a_model(models):
    model, table = copy.deepcopy(models["automatic"])
    rows = table.to_dict("records")
    with ThreadPoolExecutor(6) as pool:
        for each in pool.map(lambda _: [model.predict_proba_one(row) for row in rows], range(6)):
            np.testing.assert_array_equal(each, model.predict_proba(table))


@given(st.integers(0, 10**6))
def test_compiled_derived_columns_have_the_bits_of_their_definitions(seed):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(1100, 3)) * 10.0 ** rng.integers(-3, 19, (1100, 3))
    odd = [np.nan, np.inf, -np.inf, 0, -0.0, -86400, 951782400, -1e-20, -1, 2, 1e308]
    table[:200], table[:, 2] = rng.choice(odd, (200, 3)), rng.choice([0, 1, 2, np.nan], 1100)
    keys = np.flatnonzero(rng.random(40) < 0.6).tolist()
    edges = [-1e9, -1.0, 0.0, 2.0, 3.0, 1e5, 1e9][: seed % 8]
    bounds = [[-9, 0.1, 1e3], [-1e9, 3, 7e8], [1, 1, 1], [0, 0.5, 2], [0, 1, 0]]
    derived = [
        *(Arithmetic([0, 1], operation) for operation in OPERATIONS),
        *(Calendar([0], part) for part in PARTS),
        TargetEncoding([2, 3], [3, edges], keys, rng.normal(size=(2, len(keys))).tolist()),
        RidgeFeature(
            [0, 1, 2, 11, 4][: 4 + seed % 2],
            bounds[: 4 + seed % 2],
            rng.normal(size=(4 + seed % 2, 2)).tolist(),
        ),
    ]
    with np.errstate(over="ignore"):
        for each in (table, table.astype(np.float32)):
            np.testing.assert_array_equal(
                Pipeline(derived, 3).extend(each, 2), naive.with_derived(each, derived)
            )


@pytest.mark.parametrize(
    "each",
    [
        Arithmetic([0], "+"),
        Calendar([], "day of week"),
        TargetEncoding([0], [2], [0, 1, 2], [[1.0]]),
        TargetEncoding([0], [2], [1, 0], [[1.0, 2.0]]),
        TargetEncoding([0], [[2.0, 1.0]], [0], [[1.0]]),
        TargetEncoding([0], [2], [0], []),
        RidgeFeature([0], [[0, 1]], [[1.0]]),
    ],
)
def test_a_file_with_an_unsound_derived_column_is_refused(each):
    with pytest.raises(ValueError, match="do not match"):
        transforms_from_json([transform_to_json(each)], 1)
