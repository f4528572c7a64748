"""A cell has one meaning, whatever holds it and whatever is beside it."""

import csv
import datetime
import decimal
import functools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stagewise as sw
from stagewise.cli.main import main
from stagewise.data.cells import PLAIN, Notation
from stagewise.data.column import read_column

SAVED = Path(__file__).parent / "saved"
RNG = np.random.default_rng(0)
AMOUNTS = RNG.integers(1000, 90_000, 600)
DAYS = pd.date_range("2024-01-01", periods=3)
BINS = pd.cut([1, 5, 9], [0, 3, 6, 10])


def fitted(cells, y, **settings):
    model = sw.BoostRegressor(n_estimators=1, learning_rate=1, reg_lambda=0, max_depth=4, **settings)
    return model.fit(pd.DataFrame({"c": cells}), y)


def by_level(levels, **settings):
    """It predicts 0, 10 and 20 for the three levels, and -50 for anything else."""
    cells = pd.Series(levels).reindex(range(4))
    return fitted(pd.concat([cells] * 50, ignore_index=True), np.tile([0.0, 10, 20, -50], 50), **settings)


def encoding_of(cells, **settings):
    return fitted(cells, np.arange(len(cells)), **settings).model_.schema.encodings.get(0)


def command(*words):
    assert main(list(map(str, words))) == 0


def predicted_from_csv(model, cells, folder):
    model.save(folder / "m.sw")
    with (folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("c", "other"), *((cell, 1) for cell in cells)])
    command("predict", folder / "m.sw", folder / "rows.csv", "-o", folder / "out.csv")
    return pd.read_csv(folder / "out.csv")["prediction"].to_numpy()


# For each kind of column: its levels in training, and then the ways to give each one, and anything else.
SPELLINGS = {
    "words": (
        ["Leeds", "Perth", "Zürich"],
        [
            ["Leeds", "LEEDS", " leeds"],
            ["Perth", "Perth\xa0"],
            ["Zu\u0308rich", "ZÜRICH"],
            ["Oslo", "", None],
        ],
    ),
    "whole numbers": (
        pd.Categorical([1, 2, 30]),
        [
            [1, 1.0, "1", "1.0", True],
            [np.int8(2), " 2", decimal.Decimal(2)],
            [30, "30.00"],
            [4, "other", None],
        ],
    ),
    "codes with a point": (
        ["1.0", "2.0", "2.5"],
        [["1.0", "1", 1], ["2", 2.0], ["2.50", 2.5, np.float32(2.5)], ["01", "x", 7, np.nan]],
    ),
    "booleans as text": (
        ["TRUE", "FALSE", "maybe"],
        [[True, "true", np.True_], [False, "False"], ["Maybe"], ["no", None]],
    ),
    "bins": (
        BINS,
        [[BINS[0], "(0, 3]", "(0,3]"], [pd.Interval(3.0, 6.0), "(3.0, 6.0]"], [BINS[2]], ["[0, 3)", None]],
    ),
    "numbers": (
        [-7.0, 0.12, 1234.5],
        [
            [-7, "-7", "(7)", "7-", "\N{MINUS SIGN}7", "-$7"],
            [0.12, "12%", "0,12", decimal.Decimal("0.12")],
            ["1,234.50", "1 234,5", "1.2345e3", "€1.234,50"],
            ["?", "NA", " ", "#DIV/0!", None, pd.NA],
        ],
    ),
    "dates": (
        DAYS,
        [
            [DAYS[0], "2024-01", pd.Period("2024-01"), datetime.date(2024, 1, 1)],
            ["2024-01-02", "2024-01-02T09:00+09:00", np.datetime64("2024-01-02")],
            [DAYS[2].tz_localize("UTC"), "2024-01-03 00:00:00.000000000", pd.Period("2024-01-03")],
            [pd.NaT, "", None],
        ],
    ),
    "dates as levels": (
        pd.Categorical(DAYS),
        [[DAYS[0], "2024-01-01"], [DAYS[1].date()], ["2024-01-03T00:00Z"], ["soon", "2030-01-01", None]],
    ),
    "durations": (
        pd.to_timedelta([1, 2, 3], "h"),
        [[datetime.time(1)], [datetime.timedelta(hours=2)], [np.timedelta64(180, "m")], ["NA", None]],
    ),
}


@functools.cache
def model_for(name):
    return by_level(SPELLINGS[name][0])


@pytest.mark.filterwarnings("ignore:X does not have valid feature names", "ignore:The model knows none")
@pytest.mark.parametrize("name", SPELLINGS)
@given(data=st.data())
def test_a_prediction_depends_on_neither_container_nor_neighbours(name, data):
    model = model_for(name)
    choices = [
        (cell, value)
        for cells, value in zip(SPELLINGS[name][1], [0, 10, 20, -50], strict=True)
        for cell in cells
    ]
    cells, expected = zip(*data.draw(st.lists(st.sampled_from(choices), min_size=1, max_size=6)), strict=True)
    objects = np.fromiter(cells, object)
    tables = [
        {"c": list(cells)},
        [{"c": cell} for cell in cells],
        objects[:, None],
        pd.DataFrame({"c": objects}),
    ]
    if all(isinstance(cell, str | None) for cell in cells):
        tables += [
            pl.DataFrame({"c": cells}),
            pa.table({"c": cells}),
            pd.DataFrame({"c": cells}, dtype="category"),
        ]
    for table in tables:
        np.testing.assert_allclose(model.predict(table), expected, atol=1e-3)
    for rows in ([{"c": cell} for cell in cells], [[cell] for cell in cells]):
        np.testing.assert_allclose([model.predict_one(row) for row in rows], expected, atol=1e-3)


@pytest.mark.parametrize("name", ["words", "codes with a point", "booleans as text", "bins"])
def test_a_file_spells_levels_as_a_frame_does(name, tmp_path):
    cells = [cell for cells in SPELLINGS[name][1] for cell in cells]
    expected = model_for(name).predict({"c": cells})
    np.testing.assert_allclose(predicted_from_csv(model_for(name), cells, tmp_path), expected, atol=1e-6)


def test_a_file_of_numeric_levels_may_have_an_unseen_word(tmp_path):
    predictions = predicted_from_csv(model_for("whole numbers"), ["1.0", "2", "30", "other"], tmp_path)
    np.testing.assert_allclose(predictions, [0, 10, 20, -50], atol=1e-3)


PLAIN_TEXTS = {
    "number": st.one_of(
        st.integers(-(2**70), 2**70).map(str),
        st.floats().map(repr),
        st.sampled_from(["NA", " 7 ", "+5", "007"]),
    ),
    "date": st.one_of(
        st.dates().map(str),
        st.datetimes().map(datetime.datetime.isoformat),
        st.integers(0, 2**62).map(lambda ticks: str(np.datetime64(ticks, "ns"))),
    ),
}


@pytest.mark.parametrize("kind", PLAIN_TEXTS)
@given(data=st.data())
def test_arrow_reads_a_long_column_as_each_cell_is_read(kind, data):
    filler = np.arange(200) if kind == "number" else np.datetime64("2024-01-01") + np.arange(200)
    texts = [*data.draw(st.lists(PLAIN_TEXTS[kind], max_size=3)), *filler.astype(str).tolist()]
    column, strays = read_column(pa.array(texts), "c").parsed(kind, PLAIN)
    values = [PLAIN.read(text, kind) for text in texts]
    assert not strays
    np.testing.assert_array_equal(column.exact(), [complex(each.number, each.remainder) for each in values])


def european(amount):
    return f"{amount:,}".replace(",", ".") + ",00 €"


AS_TEXT = {
    "a few question marks": lambda row, amount: "?" if row % 50 == 0 else str(amount),
    "one unknown": lambda row, amount: "Unknown" if row == 7 else str(amount),
    "most withheld": lambda row, amount: "withheld" if row % 5 else str(amount),
    "two words": lambda row, amount: ["n.a.", "on request"][row % 2] if row % 7 == 0 else f"{amount}.0",
    "dollars": lambda row, amount: f"${amount:,}.00",
    "whole dollars": lambda row, amount: f"${amount:,}" if row else "$999",
    "euros": lambda row, amount: "k.A." if row % 9 == 0 else european(amount),
    "percentages": lambda row, amount: f"{amount * 100}%",
}


@pytest.mark.parametrize("spelling", AS_TEXT)
def test_amounts_held_as_text_give_the_model_that_numbers_do(spelling, tmp_path):
    texts = pd.Series([AS_TEXT[spelling](row, amount) for row, amount in enumerate(AMOUNTS)])
    numbers = np.where(texts.str.contains(r"\d"), np.where(texts == "$999", 999, AMOUNTS), np.nan)
    expected = fitted(numbers, AMOUNTS).predict({"c": numbers})
    pd.DataFrame({"c": texts, "y": AMOUNTS}).to_csv(tmp_path / "t.csv", index=False)
    settings = ["--n-estimators", "1", "--learning-rate", "1", "--reg-lambda", "0", "--max-depth", "4"]
    command("train", tmp_path / "t.csv", "--target", "y", "-o", tmp_path / "t.sw", *settings)
    for model in (fitted(texts, AMOUNTS), sw.load(tmp_path / "t.sw")):
        np.testing.assert_array_equal(model.predict({"c": texts}), expected)
        np.testing.assert_array_equal(model.predict({"c": numbers}), expected)
        np.testing.assert_array_equal([model.predict_one({"c": text}) for text in texts[:20]], expected[:20])
        np.testing.assert_allclose(predicted_from_csv(model, texts[:20], tmp_path), expected[:20])


def test_numbers_among_objects_are_not_read_by_the_decimal_mark_of_the_text():
    model = fitted([european(amount) for amount in AMOUNTS], AMOUNTS)
    np.testing.assert_array_equal(
        model.predict({"c": [50.123, "50.123"]}), model.predict({"c": [50.123, 50123]})
    )


def test_the_words_that_were_read_as_missing_are_reported(tmp_path):
    texts = [AS_TEXT["most withheld"](row, amount) for row, amount in enumerate(AMOUNTS)]
    [diagnostic] = fitted(texts, AMOUNTS).diagnostics_
    assert diagnostic["columns"] == ["c"]
    assert "'withheld' as missing" in diagnostic["message"]
    pd.DataFrame({"c": texts, "y": AMOUNTS}).to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(UserWarning, match="'withheld' in 'c' as missing"):
        assert sw.read_table(tmp_path / "t.csv")["c"].null_count == texts.count("withheld")


POSTCODES = RNG.integers(1000, 9999, 100)[RNG.integers(0, 100, 600)].astype(str).astype(object)
CODES = {
    "postcodes": POSTCODES,
    "postcodes with some unknown": np.where(np.arange(600) % 20, POSTCODES, "?"),
    "ids of any length": RNG.integers(1, 150, 600).astype(str),
    "ids and a level called other": np.where(
        np.arange(600) % 9, RNG.integers(1, 25, 600).astype(str), "other"
    ),
    "serial numbers": np.arange(600).astype(str),
    "leading zeros": [f"{amount:06}" if amount % 9 else "?" for amount in AMOUNTS],
    "diagnoses": RNG.choice([*map(str, range(400, 460)), "250.01", "250.1", "V45", "E880"], 600),
    "invoices, some cancelled": [f"{'C' * (row % 50 == 0)}{amount}" for row, amount in enumerate(AMOUNTS)],
    "a few fractions": RNG.choice(["1.1", "1.10", "2.0"], 600),
    "seasons": RNG.choice(["2011-12", "2012-13", "2013-14"], 600),
}


@pytest.mark.parametrize("name", CODES)
def test_codes_spelt_in_digits_stay_categories(name):
    assert encoding_of(CODES[name]).kind == "category"


@pytest.mark.parametrize(
    ("odd_cell", "spell"),
    [("oops", str), ("<5", "{}.5".format), ("€5", "${}".format), ("31 kg", "{}%".format)],
)
def test_a_slip_among_amounts_is_named(odd_cell, spell):
    with pytest.raises(TypeError, match=f"'c' mixes numbers with values such as '{odd_cell}'"):
        encoding_of([odd_cell, *map(spell, AMOUNTS)])


def test_ambiguous_amounts_are_refused():
    with pytest.raises(ValueError, match="'c' is ambiguous"):
        encoding_of(["999 €", *(f"{amount:,} €".replace(",", ".") for amount in AMOUNTS)])
    with pytest.raises(TypeError, match="such as '1,234'"):
        model_for("numbers").predict_one({"c": "1,234"})


def test_another_currency_is_refused(tmp_path, capsys):
    model = fitted([f"${amount}" for amount in AMOUNTS], AMOUNTS)
    with pytest.raises(TypeError, match="such as '€5'"):
        model.predict_one({"c": "€5"})
    with pytest.raises(AssertionError):
        predicted_from_csv(model, ["€5"], tmp_path)
    assert "was in $ in training" in capsys.readouterr().err


def test_a_text_that_is_near_two_levels_is_neither():
    model = by_level(["ab", "AB", "Na"])
    np.testing.assert_allclose(model.predict({"c": ["ab ", "AB", "aB", "NA"]}), [0, 10, -50, -50], atol=1e-3)


def test_a_code_that_lost_its_zeros_is_refused_in_any_company():
    model = by_level(["007", "12", "x"])
    for cells in ([7], [12, 7], ["x", 7]):
        with pytest.raises(TypeError, match="such as '007' in training"):
            model.predict({"c": cells})
    np.testing.assert_allclose(model.predict({"c": [12]}), [10], atol=1e-3)


def test_a_used_column_with_no_known_value_is_named():
    X = pd.DataFrame({"used": ["a", "b"] * 50, "unused": "z"})
    model = sw.BoostRegressor(n_estimators=2).fit(X, [0, 1] * 50)
    with pytest.warns(UserWarning, match="none of the values in column 'used', such as 'q'") as caught:
        model.predict(X.assign(used="q"))
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        for table in (X.assign(unused="q"), X.assign(used="q")[:3], X.assign(used=None)):
            model.predict(table)


CLOCK = pd.to_datetime(["2024-01-01 01:00", "2024-01-01 05:00", "2024-01-01 09:00"])
NEW_YORK = CLOCK.tz_localize("America/New_York")


@pytest.mark.parametrize(
    "cells", [NEW_YORK, NEW_YORK.astype(object), NEW_YORK.astype(str), pd.Categorical(NEW_YORK)], ids=type
)
def test_dates_need_a_zone_if_training_had_a_local_one(cells, tmp_path):
    by_level(cells).save(tmp_path / "m.sw")
    model = sw.load(tmp_path / "m.sw")
    np.testing.assert_allclose(model.predict({"c": list(NEW_YORK.tz_convert("UTC"))}), [0, 10, 20], atol=1e-3)
    for naive in (list(CLOCK), list(CLOCK.astype(str)), [NEW_YORK[0], CLOCK[1]]):
        with pytest.raises(ValueError, match="'c' has dates with no time zone"):
            model.predict({"c": naive})
    with pytest.raises(ValueError, match="no time zone"):
        model.predict_one({"c": CLOCK[0]})


def test_a_file_with_offsets_gives_a_model_that_needs_them(tmp_path):
    pd.DataFrame({"c": NEW_YORK.repeat(9), "y": np.arange(27.0) / 2}).to_csv(tmp_path / "t.csv", index=False)
    command("train", tmp_path / "t.csv", "--target", "y", "-o", tmp_path / "t.sw", "--n-estimators", 1)
    with pytest.raises(ValueError, match="no time zone"):
        sw.load(tmp_path / "t.sw").predict({"c": list(CLOCK)})


def test_dates_in_utc_need_no_zone_later():
    predictions = by_level(CLOCK.tz_localize("UTC")).predict(pd.DataFrame({"c": CLOCK}))
    np.testing.assert_allclose(predictions, [0, 10, 20], atol=1e-3)


def test_a_period_is_the_time_at_which_it_starts():
    months = pd.period_range("2020-01", periods=3, freq="M")
    for training in (months, months.astype(str)):
        for cells in (months, months.asfreq("D", "start"), months.to_timestamp(), months.astype(str)):
            np.testing.assert_allclose(
                by_level(training).predict(pd.DataFrame({"c": cells})), [0, 10, 20], atol=1e-3
            )


GRADES = ["poor", "fair", "good", "never seen", "best"]
RANKS = RNG.choice([0, 1, 2, 4], 400)
NOISY_RANKS = RANKS + RNG.normal(0, 6, 400)
GRADED = pd.DataFrame({"c": pd.Categorical.from_codes(RANKS, GRADES, ordered=True)})


def test_an_ordered_category_is_constrained_as_its_ranks_are(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    settings = {"n_estimators": 5, "monotone_constraints": {"c": 1}}
    expected = sw.BoostRegressor(**settings).fit({"c": RANKS}, NOISY_RANKS).predict({"c": np.arange(5)})
    assert expected[-1] > expected[0]
    for table in (GRADED, pl.from_pandas(GRADED).cast(pl.Enum(GRADES))):
        sw.BoostRegressor(**settings).fit(table, NOISY_RANKS).save(tmp_path / "m.sw")
        model = sw.load(tmp_path / "m.sw")
        np.testing.assert_array_equal(model.predict({"c": GRADES}), expected)
        np.testing.assert_array_equal([model.predict_one({"c": grade}) for grade in GRADES], expected)
    model.to_onnx(tmp_path / "m.onnx")
    [exported] = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"c": np.array(GRADES)[:, None]})
    np.testing.assert_allclose(exported, expected)
    with pytest.raises(ValueError, match="ordered categories of column 'c'"):
        model.to_xgboost(tmp_path / "m.json")
    assert "c\n≤ " in "".join(text.get_text() for text in sw.plot.tree(model, 0).texts)


def test_partitions_are_read_as_one_table_is(tmp_path):
    texts = [AS_TEXT["euros"](row, amount) for row, amount in enumerate(AMOUNTS[:400])]
    X = GRADED.assign(amount=texts, time=NEW_YORK[RANKS % 3])
    for part in range(2):
        pq.write_table(pa.table(X.assign(y=NOISY_RANKS)[200 * part :][:200]), tmp_path / f"{part}.parquet")
    table = sw.scan_parquet(tmp_path)
    model = sw.BoostRegressor(n_estimators=2, monotone_constraints={"c": 1})
    expected = model.fit(X, NOISY_RANKS).model_.schema
    assert expected.encodings[1].notation == Notation(",", "€", ("k.a.",))
    assert model.fit(table.drop(["y"]), table["y"]).model_.schema == expected


def test_a_model_of_an_earlier_format_reads_cells_as_it_did(tmp_path):
    """It was fitted to 0, 1 and 2 times 1 for the towns, 10 for the months and 100 for the bins."""
    months = pd.period_range("2020-01", periods=3, freq="M")
    X = pd.DataFrame({"town": ["Leeds", "Perth", "Turku"], "month": months, "bin": BINS})
    sw.load(SAVED / "format-1-pandas.sw").save(tmp_path / "again.sw")
    for model in (sw.load(SAVED / "format-1-pandas.sw"), sw.load(tmp_path / "again.sw")):
        np.testing.assert_allclose(model.predict(X), [0, 111, 222], atol=0.1)
        shouted = X.assign(town=X["town"].str.upper())
        np.testing.assert_array_equal(model.predict(shouted), model.predict(X.assign(town=None)))


def fitted_to_positions(values):
    X = {"c": list(values) * 20}
    model = sw.BoostRegressor(n_estimators=30, learning_rate=0.5)
    return model.fit(X, list(range(len(values))) * 20)


def test_the_command_reads_a_lone_cell_by_the_models_decimal_mark(tmp_path):
    model = fitted_to_positions([f"{hundreds * 100},5" for hundreds in range(30)])
    np.testing.assert_allclose(predicted_from_csv(model, ["1.200"], tmp_path), [12], atol=0.1)


def test_a_few_prices_are_numbers():
    model = fitted_to_positions(["$5.00", "$10.00", "$20.00", "$40.00"])
    np.testing.assert_allclose(model.predict({"c": ["$5", "$6.00", "$10"]}), [0, 0, 1], atol=0.01)


@pytest.mark.parametrize("spellings", [("${}.50", "€{}.50"), ("{}.5%", "{}")])
def test_two_units_in_a_column_are_an_error(spellings):
    texts = [spellings[row % 3 == 0].format(row) for row in range(1, 300)]
    with pytest.raises(TypeError, match="'c' mixes numbers"):
        sw.BoostRegressor(n_estimators=1).fit({"c": texts}, range(len(texts)))


def test_a_file_keeps_the_letters_among_codes(tmp_path):
    chromosomes = [*map(str, range(1, 23)), *"XY" * 5] * 50
    (tmp_path / "d.csv").write_text("c\n" + "\n".join(chromosomes))
    assert sw.read_table(tmp_path / "d.csv")["c"].to_pylist() == chromosomes


def test_a_point_for_a_missing_value_is_no_decimal_point(tmp_path):
    (tmp_path / "d.csv").write_text("a;b\n1.234;1,5\n.;2,5\n2.500;3,5\n")
    assert sw.read_table(tmp_path / "d.csv")["a"].to_pylist() == [1234, None, 2500]
