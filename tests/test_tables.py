"""Every layout and column type gives the model that plain numbers would."""

import datetime
import decimal
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import stagewise as sw
from tables import mixed, numbers


def fitted(X, y, **settings):
    return sw.BoostRegressor(n_estimators=8, learning_rate=0.5, **settings).fit(X, y)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def with_duplicates(X):
    halves = scipy.sparse.csr_matrix(X / 2)
    return scipy.sparse.csr_matrix(
        (np.repeat(halves.data, 2), np.repeat(halves.indices, 2), 2 * halves.indptr), X.shape
    )


LAYOUTS = {
    "fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "float16": lambda X: X.astype(np.float16),
    "longdouble": lambda X: X.astype(np.longdouble),
    "big-endian": lambda X: X.astype(">f8"),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "read-only": read_only,
    "objects": lambda X: np.where(np.isnan(X), None, X),
    "masked objects": lambda X: [list(row) for row in np.ma.masked_invalid(X)],
    "lists": lambda X: X.tolist(),
    "masked": lambda X: np.ma.array(np.nan_to_num(X, nan=99), mask=np.isnan(X)),
    "masked integers": lambda X: np.ma.array(np.nan_to_num(X, nan=99).astype(int), mask=np.isnan(X)),
    "csr": scipy.sparse.csr_matrix,
    "csc": scipy.sparse.csc_array,
    "coo": scipy.sparse.coo_array,
    "lil": scipy.sparse.lil_matrix,
    "csr with duplicates": with_duplicates,
    "pandas": pd.DataFrame,
    "pandas nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "pandas arrow": lambda X: pd.DataFrame(X).astype("double[pyarrow]"),
    "pandas sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "pandas NA objects": lambda X: pd.DataFrame(X).astype("Float64").astype(object),
    "polars": lambda X: pl.DataFrame(X),
    "polars nulls": lambda X: pl.DataFrame(X).fill_nan(None).cast(pl.Int16),
    "polars decimals": lambda X: pl.DataFrame(X).fill_nan(None).cast(pl.Decimal(10, 2)),
    "arrow chunks": lambda X: pa.concat_tables(
        pa.table(list(p.T), names=list("abcd")) for p in np.split(X, 3)
    ),
    "arrow batch": lambda X: pa.record_batch(list(X.T), names=list("abcd")),
    "list of dicts": lambda X: pd.DataFrame(X).to_dict("records"),
    "dict": lambda X: dict(zip("abcd", X.T, strict=True)),
    "records": lambda X: np.rec.fromarrays(X.T),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_agree_and_are_left_unchanged(layout):
    X, y = numbers(gaps=0.1)
    X = np.round(8 * X)
    reference, given = fitted(X, y), LAYOUTS[layout](X)
    before = pickle.dumps(given), y.tobytes()
    np.testing.assert_array_equal(fitted(given, y).predict(given), reference.predict(X))
    np.testing.assert_array_equal(reference.predict(given), reference.predict(X))
    if not layout.startswith("p"):  # frames fill caches of their own, which show in a pickle
        assert (pickle.dumps(given), y.tobytes()) == before


STEP = np.arange(200) % 20
START = np.datetime64("2024-03-01T12:00:00", "ns")
ORDERED = {
    "int64 beyond doubles": STEP + 2**62,
    "negative beyond doubles": STEP - 2**62,
    "uint64": STEP.astype(np.uint64) + np.uint64(2**64 - 30),
    "far apart and close together": np.where(STEP < 2, -(2**62), STEP + 2**62),
    "Python integers": np.array([10**25 + int(step) for step in STEP], object),
    "decimals": np.array([decimal.Decimal(int(step)) / 100 for step in STEP]),
    "tiny": STEP * 1e-310,
    "huge": (STEP - 9.5) * 1.7e307,
    "infinite": np.where(STEP >= 10, np.inf, np.where(STEP == 0, -np.inf, STEP)),
    "minus infinite": np.where(STEP < 10, -np.inf, STEP),
    "booleans": STEP >= 10,
    "nanoseconds": START + STEP.astype("m8[ns]"),
    "days": np.datetime64("1066-10-01") + STEP.astype("m8[D]"),
    "months": np.datetime64("2020-01") + STEP.astype("m8[M]"),
    "dates": np.array([datetime.date(2024, 1, 1 + step) for step in STEP]),
    "dates with and without times": np.array(
        [datetime.datetime(2024, 1, 1, step) if step else datetime.date(2024, 1, 1) for step in STEP]
    ),
    "dates as text": (np.datetime64("2024-01-01") + STEP).astype(str),
    "numbers as text": np.where(np.arange(200) == 0, "?", (STEP * 1.5).astype(str)),
    "times": np.array([datetime.time(step) for step in STEP]),
    "durations": STEP.astype("m8[s]"),
    "zoned": pd.to_datetime(STEP, unit="h", utc=True).tz_convert("Asia/Tokyo"),
    "periods": pd.period_range("2020-01", periods=20, freq="M")[STEP],
}


@pytest.mark.parametrize("name", ORDERED)
def test_ordered_columns_lose_nothing(name, tmp_path):
    column, y = ORDERED[name], 1.0 * (STEP >= 10)
    for X in [pd.DataFrame({"x": column}), *([column[:, None]] if isinstance(column, np.ndarray) else [])]:
        sw.BoostRegressor(n_estimators=1, max_depth=1, learning_rate=1, reg_lambda=0).fit(X, y).save(
            tmp_path / "m"
        )
        model = sw.load(tmp_path / "m")
        np.testing.assert_allclose(model.predict(X), y, atol=1e-6)
        np.testing.assert_allclose(model.predict(X[9:11]), [0, 1], atol=1e-6)
        assert model.model_.schema.category_counts()[0] == -1


def test_large_integers_in_a_sparse_matrix():
    X = scipy.sparse.csr_array(np.stack([STEP % 3, np.where(STEP < 3, 0, STEP + 2**62)], axis=1))
    assert sw.BoostClassifier(n_estimators=20).fit(X, STEP >= 10).score(X, STEP >= 10) == 1


def test_dates_mean_the_same_in_any_unit_zone_or_library():
    days = pd.Series(pd.to_datetime(STEP, unit="D")).where(np.arange(200) % 7 > 0)
    model = fitted(pd.DataFrame({"day": days}), STEP)
    expected = model.predict(pd.DataFrame({"day": days}))
    others = [
        days.dt.as_unit("s"),
        days.dt.as_unit("ns"),
        days.dt.date,
        days.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    ]
    for frame in [
        *(pd.DataFrame({"day": each}) for each in others),
        pl.DataFrame({"day": days}).cast(pl.Date),
    ]:
        np.testing.assert_array_equal(model.predict(frame), expected)


def test_libraries_agree_on_a_mixed_table():
    frame, y = mixed()
    coded = frame.astype({"shop": "category", "street": "category"})
    tables = [
        frame,
        coded,
        frame.astype({"shop": object}),
        pl.from_pandas(frame),
        pl.from_pandas(coded),
        pa.table(coded),
        frame.to_numpy(),
    ]
    expected = fitted(frame, y).predict(frame)
    for train in tables:
        model = fitted(train, y)
        for test in tables:
            np.testing.assert_array_equal(model.predict(test), expected)


@pytest.mark.parametrize(
    "names", [list("abcd"), [3, 2, 1, 0], ["a b", "<é>", "", "[0]"], [("x", i) for i in range(4)]]
)
def test_columns_match_by_name(names):
    X, y = numbers()
    frame = pd.DataFrame(X, columns=names)
    shuffled = frame.iloc[:, [2, 0, 3, 1]].assign(extra=[[1]] * len(frame))
    np.testing.assert_array_equal(fitted(frame, y).predict(shuffled), fitted(X, y).predict(X))


def test_a_column_may_be_all_missing_on_either_side():
    frame, y = mixed()
    model = fitted(frame.assign(later=None), y)
    expected = model.predict(frame.assign(later="text", shop="never seen", a=np.nan))
    for missing in (None, np.nan, pd.NA, pd.NaT):
        np.testing.assert_array_equal(
            model.predict(frame.assign(later=1.0, shop=missing, a=missing)), expected
        )


@pytest.mark.parametrize(
    "settings", [{"n_estimators": 10}, {"n_estimators": 5, "growth": "symmetric"}, {"learning_rate": 0.5}]
)
def test_sparse_equals_dense(settings):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 60)) * (rng.random((1500, 60)) < np.geomspace(0.9, 0.002, 60))
    X[rng.random(X.shape) < 0.002] = np.nan
    X[:, 25] = rng.integers(0, 4, 1500) * (rng.random(1500) < 0.1)
    y = np.nan_to_num(X) @ rng.normal(size=60)
    sparse = scipy.sparse.csr_array(X)
    model = sw.BoostRegressor(subsample=0.8, colsample_bynode=0.5, categorical_features=[25], **settings)
    expected = model.fit(X, y).predict(X)
    np.testing.assert_array_equal(model.fit(sparse, y).predict(sparse), expected)


def test_sparse_memory_follows_the_non_zeros():
    rows, rng = 30_000, np.random.default_rng(0)
    columns = np.column_stack([rng.integers(0, 5, rows), rng.integers(5, 1_000_000, rows)])
    X = scipy.sparse.csr_array(
        (np.ones(2 * rows), columns.ravel(), 2 * np.arange(rows + 1)), (rows, 1_000_000)
    )
    model = sw.BoostClassifier(n_estimators=10)
    model.fit(X[:50], columns[:50, 0] == 3).predict(X[:50])
    tracemalloc.start()
    accuracy = model.fit(X, columns[:, 0] == 3).score(X, columns[:, 0] == 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert accuracy == 1
    assert peak < 150e6
