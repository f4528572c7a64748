"""The query gives what `predict` does, in real databases."""

import contextlib
import os
import sqlite3
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest
import sqlglot
from hypothesis import given
from hypothesis import strategies as st

import stagewise as sw
from business import reviews, shops
from stagewise.export import sql_dialects, sql_features
from stagewise.export.sql_builder import Query
from stagewise.features.calendar import PARTS, Calendar
from tables import HASTY, labels_from, mixed, numbers

FRAME, Y = mixed(1500)
NEW = mixed(400, seed=1)[0].replace({"u": "unseen"})
POSTGRES_TYPES = {"f": "float8", "i": "int8", "b": "boolean", "O": "text", "m": "interval", "M": "timestamp"}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def in_duckdb(frame, table, query):
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("frame", frame).execute(f"CREATE TABLE {quoted(table)} AS FROM frame")
        return database.execute(query).df()


def in_sqlite(frame, table, query):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql(table, database, index=False)
        return pd.read_sql(query, database)


def in_postgres(frame, table, query):
    if "STAGEWISE_TEST_POSTGRES" not in os.environ:
        pytest.skip("There is no PostgreSQL server: set STAGEWISE_TEST_POSTGRES to its connection string.")
    types = {
        name: POSTGRES_TYPES[dtype.kind] + "tz" * hasattr(dtype, "tz") for name, dtype in frame.dtypes.items()
    }
    with psycopg.connect(
        os.environ["STAGEWISE_TEST_POSTGRES"], options="-c jit=off -c timezone=Asia/Tokyo"
    ) as database:
        columns = ", ".join(f"{quoted(name)} {kind}" for name, kind in types.items())
        database.execute(f"CREATE TEMPORARY TABLE {quoted(table)} ({columns})")
        with database.cursor().copy(f"COPY {quoted(table)} FROM STDIN") as copy:
            for row in frame.astype(object).where(frame.notna(), None).itertuples(index=False):
                copy.write_row(row)
        cursor = database.execute(query)
        return pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])


DATABASES = {"duckdb": in_duckdb, "sqlite": in_sqlite, "postgres": in_postgres}
in_each_database = pytest.mark.parametrize("dialect", DATABASES)


def assert_scores_rightly(model, frame, dialect, table="rows", **options):
    query = model.to_sql([table], dialect, **options)
    assert query.startswith("SELECT")
    result = DATABASES[dialect](frame, table, query)
    offset = frame[options["offset"]] if "offset" in options else None
    predictions = model.predict(frame, offset)
    if hasattr(model, "classes_"):
        probabilities = model.predict_proba(frame, offset)
        np.testing.assert_allclose(result.iloc[:, -probabilities.shape[1] :], probabilities, atol=1e-9)
        np.testing.assert_array_equal(result.filter(regex="^prediction").squeeze(axis=1), predictions)
    else:
        np.testing.assert_allclose(
            result.filter(regex="^prediction").squeeze(axis=1), predictions, 1e-9, 1e-9
        )
    return result


PLAIN_MODELS = {
    "regressor": (sw.BoostRegressor(n_estimators=150, max_depth=4), Y),
    "deep": (sw.BoostRegressor(n_estimators=2, max_depth=None, reg_lambda=0), np.exp(Y)),
    "two classes": (sw.BoostClassifier(n_estimators=9), np.where(Y > 4, "it's", "no")),
    "four classes": (sw.BoostClassifier(n_estimators=5), labels_from(Y, 4)),
    "labels": (sw.BoostClassifier(n_estimators=5), np.column_stack([Y > 2, Y > 7]) * 1),
    "counts": (sw.BoostRegressor(n_estimators=9, loss="poisson"), np.abs(Y)),
    "band": (sw.BoostRegressor(n_estimators=9, loss="quantile", alpha=[0.45, 0.5, 0.55]), Y),
    "targets": (sw.BoostRegressor(n_estimators=5), np.column_stack([Y, Y**2])),
    "exponential": (sw.GradientBoostingClassifier(n_estimators=5, loss="exponential"), Y > 4),
    "votes": (sw.AdaBoostClassifier(n_estimators=9, algorithm="real"), labels_from(Y, 3)),
    "constant": (sw.BoostRegressor(n_estimators=2, gamma=1e12), Y),
}


@in_each_database
@pytest.mark.parametrize("name", PLAIN_MODELS)
def test_plain_models(name, dialect):
    model, y = PLAIN_MODELS[name]
    assert_scores_rightly(model.fit(FRAME, y), NEW, dialect)


@pytest.fixture(scope="module")
def automatic_models():
    """With the rows to score. Between them they have every kind of derived feature."""
    X, y = numbers(1200, gaps=0.05)
    ratios = FRAME.assign(e=np.round(np.arange(len(Y)) % 7 - 1.0))
    target = Y + 9 * np.nan_to_num(ratios["b"] / ratios["c"]).clip(-1, 1) + ratios["e"]
    table, sales, _, is_past = shops(days=420, count=4)
    table["date"] = table["date"].dt.tz_localize("America/New_York")
    classes = pd.DataFrame(X).add_prefix("x")
    return [
        (
            sw.BoostRegressor(**HASTY).fit(ratios, target),
            NEW.assign(e=1.0, c=np.resize([0, 0.3, -0.7], len(NEW))),
        ),
        (sw.BoostClassifier(**HASTY).fit(classes, labels_from(y, 3)), classes[:300] * 1.1),
        (
            sw.BoostRegressor(**HASTY).fit(table[is_past], sales[is_past], time_order=table["date"][is_past]),
            table[::3],
        ),
    ]


@in_each_database
def test_automatic_models(automatic_models, dialect):
    kinds = {transform.kind for model, _ in automatic_models for transform in model.model_.transforms}
    assert kinds == {"arithmetic", "calendar", "lookup", "network", "projection", "trend"}
    for model, frame in automatic_models:
        assert_scores_rightly(model, frame, dialect)


@in_each_database
def test_names_and_levels_stay_text(dialect):
    name = 'a"; drop table t; --'
    levels = np.array(["O'Brien", "back\\", "'); drop table t; --", "50% ?", "é\n", "v0"])
    frame = pd.DataFrame({name: FRAME["a"], "v0": levels[np.arange(len(Y)) % 6], "select": np.arange(len(Y))})
    y = np.where((np.arange(len(Y)) % 6 * 5 % 6 > 2) ^ (FRAME["a"] > 0), levels[2], name)
    model = sw.BoostClassifier(n_estimators=20).fit(frame[[name, "v0"]], y)
    for table in ('t"; drop table t; --', "stage_0"):
        result = assert_scores_rightly(model, frame, dialect, table, keep=["select", name])
    assert result["select"].tolist() == frame["select"].tolist()
    assert (result["prediction"] == y).mean() > 0.99


@in_each_database
def test_every_kind_of_column_and_an_offset(dialect):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "flag": rng.random(900) < 0.5,
            "when": pd.Timestamp("1969-12-01") + pd.to_timedelta(rng.integers(0, 10**10, 900), "ms"),
            "code": rng.integers(0, 40, 900) / 4,
            "huge id": 2**60 + rng.integers(0, 4, 900),
            "wide": rng.choice([-np.inf, np.inf, np.nan, 1e300, -1e-300, 0.1], 900),
            "log exposure": rng.normal(size=900),
        }
    )
    features = frame.drop(columns="log exposure")
    y = rng.poisson(1 + features.rank(pct=True).fillna(2).sum(axis=1) ** 2)
    model = sw.BoostRegressor(n_estimators=20, loss="poisson", categorical_features=["code", "huge id"])
    model.fit(features, y, offset=frame["log exposure"])
    assert model.feature_importances_.all()
    assert_scores_rightly(model, frame, dialect, offset="log exposure")
    with pytest.raises(ValueError, match="Name the column"):
        model.to_sql("rows", dialect)


def test_nan_is_missing_too():
    model = sw.BoostRegressor(n_estimators=5).fit(FRAME[["a"]], FRAME["a"].fillna(-9))
    rows = "CREATE TABLE rows AS SELECT CAST('NaN' AS DOUBLE) AS a;"
    assert duckdb.connect().execute(rows + model.to_sql("main.rows")).fetchall() == [
        (pytest.approx(model.predict_one({"a": None})),)
    ]


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=1),
    st.lists(st.floats(2**-20, 2**20, width=32), min_size=2, max_size=2),
)
def test_the_calendar_and_the_rounding(dialect, seconds, addends):
    edges = pd.to_datetime(["2000-02-29", "2000-12-31", "2100-03-01", "2024-03-01", "2023-01-01"]).as_unit(
        "s"
    )
    frame = pd.DataFrame({"x": np.array([*seconds, *edges.astype(int)], float), "sum": sum(addends)})
    query = Query(dialect)
    calendars = [Calendar([0], part) for part in PARTS]
    value = query.named(query.column("x"))
    results = [(calendar.part, sql_features._calendar(query, calendar, value)) for calendar in calendars]
    results.append(("rounded", sql_features._as_float32(query, query.column("sum"))))
    expected = [
        *(calendar.transform(frame.to_numpy())[0] for calendar in calendars),
        frame["sum"].astype(np.float32),
    ]
    np.testing.assert_array_equal(
        DATABASES[dialect](frame, "rows", query.finish(["rows"], results)).T, expected
    )


@pytest.mark.parametrize("dialect", sorted(sql_dialects.DIALECTS.keys() - DATABASES.keys()))
def test_other_dialects_parse_as_one_select_of_the_table(dialect):
    frame = FRAME.assign(when=pd.to_datetime(Y, unit="D").floor("s")).rename(
        columns={"a": 'a"`; drop table t; --'}
    )
    model = sw.BoostClassifier(n_estimators=3, colsample_bynode=0.3).fit(frame, labels_from(Y, 3))
    [query] = sqlglot.parse(model.to_sql("sales.orders", dialect), dialect)
    assert isinstance(query, sqlglot.exp.Select)
    assert {column.name for column in query.find_all(sqlglot.exp.Column) if column.table == "t"} == set(frame)


def test_refusals_name_the_cause_and_the_remedy(monkeypatch):
    texts, signal = reviews(300)
    plain = sw.BoostRegressor(n_estimators=9).fit(FRAME, Y)
    for model, message in [
        (
            sw.BoostRegressor(n_estimators=3, text_features=["review"]).fit(texts, signal),
            "'review'.*text_features",
        ),
        (sw.AdaBoostRegressor(n_estimators=2).fit(FRAME, Y), "weighted median"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.to_sql("rows")
    with pytest.raises(ValueError, match="dialect must be one of duckdb"):
        plain.to_sql("rows", "oracle")
    for limit, message in [
        ({"max_characters": 9000}, "characters.*n_estimators"),
        ({"max_columns": 3}, "columns at once"),
    ]:
        monkeypatch.setitem(sql_dialects.DIALECTS, "duckdb", sql_dialects.Dialect("EPOCH(x)", **limit))
        with pytest.raises(ValueError, match=message):
            plain.to_sql("rows")


def test_the_command_keeps_the_exposure(run):
    frame = FRAME.assign(years=np.arange(len(Y)) % 3 + 1.0, claims=np.abs(Y).round())
    frame.to_parquet("policies.parquet")
    assert (
        run(
            "train",
            "policies.parquet",
            "--target",
            "claims",
            "--exposure",
            "years",
            "--loss",
            "poisson",
            "--n-estimators",
            5,
            "-o",
            "m.sw",
        )[0]
        == 0
    )
    assert (
        run("export", "m.sw", "-o", "m.sql", "--table", "policies", "--dialect", "sqlite", "--keep", "shop")[
            0
        ]
        == 0
    )
    result = in_sqlite(frame, "policies", Path("m.sql").read_text())
    assert list(result) == ["shop", "prediction"]
    np.testing.assert_allclose(result["prediction"], sw.load("m.sw").predict(frame, np.log(frame["years"])))
    assert (
        "--table is for an output that ends in .sql"
        in run("export", "m.sw", "-o", "m.onnx", "--table", "t")[2]
    )


@in_each_database
@pytest.mark.parametrize(
    "typed", [{"No": False, "Yes": True}, {"f": False, "t": True}, {"1.50": 1.5, "2.250": 2.25}]
)
def test_text_that_the_database_has_typed(typed, dialect):
    frame = pd.DataFrame({"x": list(typed) * 50})
    model = sw.BoostRegressor(n_estimators=5).fit(frame, [0, 9] * 50)
    result = DATABASES[dialect](frame["x"].map(typed).to_frame(), "rows", model.to_sql("rows", dialect))
    np.testing.assert_allclose(result["prediction"], model.predict(frame))


def test_sqlite_keeps_zeros_under_the_default_dialect_and_float32_categories():
    frame = pd.DataFrame({"x": [0, 1, np.nan] * 50})
    model = sw.BoostRegressor(n_estimators=5).fit(frame, frame["x"].fillna(5))
    np.testing.assert_allclose(
        in_sqlite(frame, "rows", model.to_sql("rows"))["prediction"], model.predict(frame)
    )
    frame = pd.DataFrame({"x": np.float32([0.1, 0.3, 0.7] * 50)}).astype("category")
    assert_scores_rightly(model.fit(frame, [1, 9, 4] * 50), frame, "sqlite")


def test_names_that_differ_only_in_case():
    frame = FRAME[["a", "b"]].set_axis(["age", "Age"], axis=1)
    model = sw.BoostRegressor(n_estimators=5).fit(frame, Y)
    classifier = sw.BoostClassifier(n_estimators=2).fit(FRAME, np.where(Y > 4, "yes", "Yes"))
    for refused in (model, classifier):
        with pytest.raises(ValueError, match="differ only in case"):
            refused.to_sql("rows")
    assert_scores_rightly(model, frame, "postgres")


@pytest.mark.parametrize(
    "texts",
    [pd.date_range("2020", periods=300).strftime("%m/%d/%Y"), [f"${9.5 * row:,.2f}" for row in range(300)]],
)
def test_text_that_training_converted_is_warned_of(texts):
    model = sw.BoostRegressor(n_estimators=2).fit(pd.DataFrame({"x": texts}), np.arange(300))
    with pytest.warns(UserWarning, match="'x' was text in training"):
        model.to_sql("rows", "sqlite")


def test_an_offset_that_is_null_or_empty():
    labels = np.column_stack([Y > 2, Y > 7]) * 1
    model = sw.BoostClassifier(n_estimators=2).fit(FRAME, labels, offset=labels / 9)
    assert (
        in_duckdb(NEW.assign(o=np.nan), "rows", model.to_sql("rows", offset=["o", "o"])).isna().all(axis=None)
    )
    with pytest.raises(ValueError, match="offset must name a column"):
        model.to_sql("rows", offset=[])
