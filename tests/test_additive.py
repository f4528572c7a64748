"""Additive models: the table is the model, it finds the truth, and its constraints hold."""

import io
from pathlib import Path

import matplotlib.pyplot
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import stagewise as sw
from every_loss import CASES
from tables import labels_from, mixed, numbers, rmse
from test_to_onnx import assert_runs_alike
from test_to_sql import assert_scores_rightly

FRAME, SIGNAL = mixed(1500)
NEW = mixed(300, seed=1)[0].replace({"u": "unseen"})
KINDS = {sw.BoostRegressor: sw.AdditiveRegressor, sw.BoostClassifier: sw.AdditiveClassifier}


def by_hand(model, frame):
    """[row, output] raw scores, from the table's rows alone."""
    table = model.rating_table().to_pandas()
    outputs = table["output"].unique().tolist() if "output" in table else [None]
    scores = np.zeros((len(frame), len(outputs)))
    for row in table.to_dict("records"):
        applies = np.ones(len(frame), bool)
        for suffix in ("", "_2") if row["feature"] != "(base)" else ():
            if pd.isna(name := row.get("feature" + suffix)):
                continue
            if row["band" + suffix] == "missing":
                applies &= frame[name].isna()
            elif row["band" + suffix] == "missing or other":
                same = table[(table["feature"] == row["feature"])]
                if "feature_2" in table:
                    same = same[
                        same["feature_2"].fillna("")
                        == (row["feature_2"] if pd.notna(row["feature_2"]) else "")
                    ]
                applies &= ~frame[name].isin(same["level" + suffix].dropna())
            elif pd.notna(row["level" + suffix]):
                applies &= frame[name] == row["level" + suffix]
            else:
                applies &= (frame[name] > row["lower" + suffix]) & (frame[name] <= row["upper" + suffix])
        scores[applies, outputs.index(row.get("output"))] += row["effect"]
    return scores


def policies(rows, seed=0):
    """Claims rise with the level, except for a dip that a constraint must smooth over."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 90, rows),
            "level": rng.integers(0, 20, rows),
            "fuel": rng.choice(["diesel", "petrol", "=gas"], rows),
        }
    )
    years = rng.uniform(0.1, 1, rows)
    score = -1 + 8 / frame["age"] + 0.05 * frame["level"] - 0.5 * (frame["level"] == 9)
    return frame, years, rng.poisson(years * np.exp(score + 0.3 * (frame["fuel"] == "diesel")))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.kind in KINDS])
def test_every_pointwise_loss_learns_and_its_table_adds_up(name, tmp_path):
    case = CASES[name]
    y, _ = case.data(SIGNAL)
    weights = 1.0 + np.arange(len(y)) % 3
    constraints = None if name == "multiclass" else {"a": 1}
    frame = FRAME.drop(columns="street")
    model = KINDS[case.kind](1, loss=case.loss, monotone_constraints=constraints).fit(frame, y, weights)
    assert np.corrcoef(model.raw_scores(frame)[:, -1], SIGNAL)[0, 1] > 0.6
    np.testing.assert_allclose(by_hand(model, NEW), model.raw_scores(NEW), rtol=1e-12, atol=1e-12)
    table = model.rating_table().to_pandas()
    bands = table[(table["feature"] == "a") & (table["band"] != "missing")]
    for _, effects in bands.groupby(bands.get("output", bands["feature"]))["effect"]:
        assert effects.is_monotonic_increasing or not constraints
    model.save(tmp_path / "m.sw")
    assert sw.load(tmp_path / "m.sw").rating_table().equals(model.rating_table())


def test_it_is_the_same_through_every_interface(tmp_path):
    model = sw.AdditiveClassifier(pairs=[("b", "d"), ("shop", "a")]).fit(FRAME, SIGNAL > 4)
    np.testing.assert_allclose(by_hand(model, NEW), model.raw_scores(NEW), atol=1e-12)
    assert_runs_alike(model, NEW, tmp_path / "m.onnx")
    assert_scores_rightly(model, NEW, "duckdb")
    np.testing.assert_allclose(model.predict_proba_one(NEW.iloc[5].to_dict()), model.predict_proba(NEW)[5])
    explanation = model.explain(NEW)
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, model.decision_function(NEW), atol=1e-6)
    assert set(np.argsort(model.feature_importances_)[-2:]) == {0, 4}


def test_it_finds_a_curve_a_jump_and_the_pair_and_ignores_noise():
    X, y = numbers(4000, 6)
    y += np.sin(3 * X[:, 2]) + np.random.default_rng(1).normal(0, 0.5, len(y))
    model = sw.AdditiveRegressor(pairs=1).fit(X, y)
    new = numbers(4000, 6, seed=1)[0]
    truth = 4.0 * (new[:, 0] > 0) + new[:, 1] + 2 * new[:, 1] * new[:, 5] + np.sin(3 * new[:, 2])
    assert rmse(model.predict(new), truth) < 0.25
    table = model.rating_table().to_pandas()
    assert set(table.dropna(subset="feature_2")[["feature", "feature_2"]].itertuples(False, None)) == {
        ("x1", "x5")
    }
    assert table.loc[table["feature"] == "x3", "effect"].std() < 0.05  # unsmoothed, it would be 0.13


def test_the_uncertainty_band_mostly_holds_the_truth():
    covered = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"shop": rng.integers(0, 10, 2000).astype(str)})
        y = frame["shop"].astype(int) + rng.normal(size=2000)
        table = sw.AdditiveRegressor().fit(frame, y).rating_table().to_pandas().dropna(subset="level")
        truth = table["level"].astype(int) - frame["shop"].astype(int).mean()
        covered += list((table["low"] <= truth) & (truth <= table["high"]))
        assert (table["high"] - table["low"]).mean() < 0.6
    assert np.mean(covered) > 0.85


def test_a_tariff_is_monotone_balanced_and_multiplies_out():
    frame, years, claims = policies(20_000)
    model = sw.AdditiveRegressor(loss="poisson", monotone_constraints={"level": 1})
    predictions = model.fit(frame, claims, offset=np.log(years)).predict(frame, np.log(years))
    assert predictions.sum() == pytest.approx(claims.sum(), rel=0.005)
    np.testing.assert_allclose(years * np.exp(by_hand(model, frame)[:, 0]), predictions, rtol=1e-12)
    table = model.rating_table().to_pandas()
    levels = table[(table["feature"] == "level") & (table["band"] != "missing")]
    assert levels["relativity"].is_monotonic_increasing
    assert levels["band"].tolist()[:2] == ["up to 0.5", "over 0.5, up to 1.5"]
    fuels = table.set_index("level")
    assert fuels.loc["diesel", "relativity"] / fuels.loc["petrol", "relativity"] == pytest.approx(
        1.35, abs=0.08
    )
    assert fuels.loc["diesel", "exposure"] == pytest.approx(years[frame["fuel"] == "diesel"].sum())


def test_threads_units_and_sparse_storage_change_nothing():
    X, y = numbers(3000)
    X[np.abs(X) < 0.9] = 0
    weights = 1.0 + np.arange(3000) % 2
    expected = sw.AdditiveRegressor(1, n_jobs=1).fit(X, y, weights).predict(X)
    np.testing.assert_array_equal(sw.AdditiveRegressor(1, n_jobs=3).fit(X, y, weights).predict(X), expected)
    scaled = sw.AdditiveRegressor(1).fit(scipy.sparse.csr_array(X), y * 2.0**40, weights / 1024)
    np.testing.assert_allclose(scaled.predict(X) / 2.0**40, expected, atol=1e-9)


def test_copies_do_not_fool_its_validation():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.normal(size=(300, 8)), 4, axis=0)
    y = np.repeat(rng.normal(size=300), 4)
    model = sw.AdditiveRegressor().fit(X, y)
    assert model.predict(rng.normal(size=(1000, 8))).std() < 0.25
    assert model.search_["loss"] > 0.9


@settings(max_examples=25)
@given(rows=st.integers(2, 40), levels=st.integers(1, 6), seed=st.integers(0, 99), classes=st.integers(0, 3))
def test_tiny_tables_give_finite_tables_that_add_up(rows, levels, seed, classes):
    X, y = numbers(rows, seed=seed, gaps=0.2, levels=levels)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(e=np.arange(rows) % 2.0)
    model = sw.AdditiveClassifier(1) if classes else sw.AdditiveRegressor(1)
    model.fit(frame, labels_from(y, classes) if classes else y)
    assert np.isfinite(
        model.rating_table().to_pandas().dropna(subset="band").query("exposure > 0")[["low", "high"]]
    ).all(axis=None)
    np.testing.assert_allclose(by_hand(model, frame), model.raw_scores(frame), atol=1e-9)


def test_callbacks_checkpoints_validation_rows_and_given_rounds(tmp_path):
    seen = []
    callbacks = [
        sw.Checkpoint(tmp_path / "m.sw", 3),
        lambda latest: seen.append(latest.estimator().predict(NEW)),
    ]
    model = sw.AdditiveRegressor(n_estimators=4, callbacks=callbacks).fit(FRAME, SIGNAL)
    assert model.chosen_params_["n_estimators"] == 4
    assert np.isfinite(seen).all()
    assert sw.load(tmp_path / "m.sw").rating_table().equals(model.rating_table())
    model = sw.AdditiveRegressor(eval_metric="mae", time_limit=60)
    model.fit(FRAME[:1000], SIGNAL[:1000], X_val=FRAME[1000:], y_val=SIGNAL[1000:])
    assert model.score(FRAME[1000:], SIGNAL[1000:]) > 0.6


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"pairs": -1}, "pairs"),
        ({"pairs": [("a", "a")]}, "two columns"),
        ({"pairs": [("a", "nothing")]}, "nothing"),
        ({"pairs": [("a", "b")], "monotone_constraints": {"a": 1}}, "monotone"),
        ({"learning_rate": 2}, "learning_rate"),
        ({"loss": "cox"}, "cox"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        sw.AdditiveRegressor(**parameters).fit(FRAME, SIGNAL)


def test_the_plot_draws_the_tables_numbers():
    model = sw.AdditiveRegressor(pairs=[("b", "d")]).fit(FRAME, SIGNAL)
    [[number, category, pair]] = sw.plot.rating(model, ["a", "shop", ("d", "b")])
    table = model.rating_table().to_pandas()
    np.testing.assert_array_equal(
        number.lines[1].get_ydata()[:-1], table.query("feature == 'a'")["effect"][:-1]
    )
    assert [label.get_text() for label in category.get_xticklabels()] == [*"uvwxyz", "(the rest)"]
    assert (pair.get_xlabel(), pair.get_ylabel()) == ("b", "d")
    with pytest.raises(ValueError, match="no table"):
        sw.plot.rating(model, [("a", "b")])
    matplotlib.pyplot.close("all")


def test_the_command(run):
    frame, years, claims = policies(3000)
    frame.assign(years=years, claims=claims).to_csv("policies.csv", index=False)
    training = (
        "--target claims --method additive --loss poisson --exposure years --increasing level --pairs 1"
    )
    assert run("train", "policies.csv", *training.split(), "-o", "m.sw")[0] == 0
    table = pd.read_csv(io.StringIO(run("table", "m.sw")[1]))
    np.testing.assert_allclose(table["relativity"], sw.load("m.sw").rating_table()["relativity"])
    assert "'=gas" in table["level"].tolist()
    assert run("table", "m.sw", "-o", "table.parquet")[0] == 0
    assert "=gas" in pd.read_parquet("table.parquet")["level"].tolist()
    assert run("report", "m.sw", "policies.csv", "-o", "page.html")[0] == 0
    assert "over 0.5, up to 1.5" in Path("page.html").read_text()
    run("train", "policies.csv", "--target", "claims", "--n-estimators", 1, "-o", "trees.sw")
    assert "--method additive" in run("table", "trees.sw")[2]


def test_a_rare_level_with_no_claims_is_neither_free_nor_certain():
    frame = pd.DataFrame({"area": np.repeat(["a", "b", "c"], [2000, 1990, 10])})
    claims = np.random.default_rng(0).poisson(frame["area"].map({"a": 0.1, "b": 0.2, "c": 0}))
    for rounds in (None, 500):
        model = sw.AdditiveRegressor(loss="poisson", n_estimators=rounds).fit(frame, claims)
        rare = model.rating_table().to_pandas().set_index("level").loc["c"]
        assert 0.3 < rare["relativity"] < 1 < rare["relativity_high"]
        assert model.predict(frame).sum() == pytest.approx(claims.sum())


def test_a_table_that_never_stepped_is_not_certain():
    frame = FRAME.assign(coin=np.tile(["heads", "tails"], 750))
    table = sw.AdditiveRegressor(n_estimators=1).fit(frame, SIGNAL).rating_table().to_pandas()
    coin = table.set_index("level").loc["heads"]
    assert coin["low"] < -0.05 < 0.05 < coin["high"]


def test_merged_ordered_levels_dates_and_awkward_names(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "grade": pd.Categorical.from_codes(rng.integers(0, 9, 900), list("zyxwvutsrq"), ordered=True),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 400, 900), "D"),
            "kind": rng.choice(["missing or other", "other", "a"], 900),
            "size": rng.choice([-np.inf, 1, 2, np.inf], 900),
        }
    )
    y = frame["grade"].cat.codes + rng.normal(size=900)
    model = sw.AdditiveRegressor([("kind", "size")], monotone_constraints={"grade": 1}, max_bin=4)
    table = model.fit(frame, y).rating_table().to_pandas()
    grades = table[table["feature"] == "grade"].dropna(subset="level")
    assert grades["level"].tolist() == list("zyxwvutsrq")
    assert grades["exposure"].sum() == 900
    steps = model.predict(frame[:1].loc[[0] * 10].assign(grade=frame["grade"].cat.categories))
    np.testing.assert_allclose(np.diff(steps), np.diff(grades["effect"]), atol=1e-12)
    assert table.loc[table["feature"] == "day", "band"].iloc[0].endswith(" 12:00")
    sw.plot.rating(model)[0, 0].figure.savefig(tmp_path / "tables.png")
    matplotlib.pyplot.close("all")


def test_a_pair_that_can_have_no_table_is_named():
    with pytest.warns(UserWarning, match="'constant'"):
        sw.AdditiveRegressor([("a", "constant")], n_estimators=2).fit(FRAME.assign(constant=1), SIGNAL)
