"""The automatic fit on rows that depend on each other: its accuracy, its estimates and its gates."""

import re

import numpy as np
import pandas as pd
import pytest
import xgboost

import stagewise as sw
from every_loss import CASES
from partitioned import assert_same_bits
from stagewise.cli.main import main
from stagewise.model.gates import gated, within_span
from structured import customers, daily, found, repeated, snapshots
from tables import HASTY, labels_from, raw_scores, rmse
from test_to_onnx import assert_runs_alike

NEW, NEW_Y = customers(4000, seed=9)
BRISK = {"learning_rate": 0.2}
METHODS = {
    "normal": lambda **more: sw.BoostRegressor(**BRISK, **more),
    "low": lambda **more: sw.BoostRegressor(effort="low", **BRISK, **more),
    "gradient": lambda **more: sw.GradientBoostingRegressor(
        n_estimators=400, max_depth=5, n_iter_no_change=10, validation_fraction=0.2, **more
    ),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("wobble", [0, 0.01])
def test_copies_cost_nothing_on_new_rows(method, wobble):
    frame, y = customers(800)
    originals = np.random.default_rng(0).permutation(2400) // 3
    copies = repeated(frame, originals, wobble)
    clean = rmse(METHODS[method]().fit(frame, y).predict(NEW), NEW_Y)
    model = METHODS[method]().fit(copies, y[originals])
    misled = METHODS[method](assume_independent=True).fit(copies, y[originals])
    assert found(model) == ["near copies" if wobble else "copies"]
    assert rmse(model.predict(NEW), NEW_Y) < 1.04 * clean < rmse(misled.predict(NEW), NEW_Y)
    if method != "gradient":
        assert model.search_["loss"] == pytest.approx(clean, rel=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_known_and_new_customers_are_both_served(method):
    X, y = snapshots(600, months=5)
    y += np.random.default_rng(1).normal(0, 0.3, len(y))
    train, known = slice(2400), slice(2400, None)
    new = NEW.assign(customer="unseen")
    model = METHODS[method]().fit(X[train], y[train])
    misled = METHODS[method](assume_independent=True).fit(X[train], y[train])
    told = METHODS[method]().fit(X[train].drop(columns="customer"), y[train], groups=X["customer"][train])
    assert rmse(model.predict(X[known]), y[known]) < 1.03 * rmse(misled.predict(X[known]), y[known])
    assert rmse(model.predict(new), NEW_Y) < 1.04 * rmse(told.predict(new), NEW_Y)


@pytest.mark.parametrize("method", METHODS)
def test_an_id_of_whole_numbers_is_read_as_a_category(method):
    X, y = snapshots(300)
    numbered = X.assign(customer=X["customer"].str.removeprefix("c0-").astype(int) + 1000)
    model = METHODS[method]().fit(numbered, y)
    assert rmse(model.predict(numbered), y) < 0.5
    np.testing.assert_array_equal(*(model.predict(NEW.assign(customer=number)) for number in (0, 5000)))


def test_a_customer_with_one_training_row_is_known():
    X, y = snapshots(300)
    once, once_y = snapshots(40, months=1, seed=1)
    model = sw.BoostRegressor(effort="low", **BRISK).fit(pd.concat([X, once]), np.append(y, once_y))
    assert rmse(model.predict(once), once_y) < 0.5 * rmse(
        model.predict(once.assign(customer="unseen")), once_y
    )


def test_a_customer_with_no_id_is_known_by_what_never_changes():
    X, y = snapshots(600, months=5)
    X = X.drop(columns="customer")
    model = sw.BoostRegressor(**BRISK).fit(X[:2400], y[:2400])
    on_new, on_known = model.search_["estimates"]
    assert rmse(model.predict(NEW), NEW_Y) == pytest.approx(on_new["loss"], rel=0.1)
    assert rmse(model.predict(X[2400:]), y[2400:]) < 1.3 * on_known["loss"] < 0.5 * on_new["loss"]
    float32s = X[2400:].astype(dict.fromkeys(["income", "age"], np.float32))
    assert rmse(model.predict(float32s), y[2400:]) < 0.5 * on_new["loss"]


@pytest.mark.parametrize("effort", ["low", "normal"])
def test_later_dates_and_the_same_span_are_both_served(effort):
    X, y = daily(300)
    is_later = np.arange(3000) >= 2400
    is_within = ~is_later & (np.arange(3000) % 5 == 0)
    train = ~is_later & ~is_within
    model, told, misled = (
        METHODS[effort](assume_independent=is_misled).fit(X[train], y[train], time_order=order)
        for is_misled, order in ((False, None), (False, X["date"][train]), (True, None))
    )
    np.testing.assert_allclose(model.predict(X[is_later]), told.predict(X[is_later]), atol=1e-9)
    np.testing.assert_allclose(model.predict(X[is_within]), misled.predict(X[is_within]), atol=1e-9)
    assert [estimate["loss"] for estimate in model.search_["estimates"]] == [
        told.search_["loss"],
        misled.search_["loss"],
    ]
    # A row is explained by the trees that serve it.
    for rows, alone in ((is_later, told), (is_within, misled)):
        ours, theirs = model.explain(X[rows]), alone.explain(X[rows])
        np.testing.assert_allclose(ours.values, theirs.values, atol=1e-6)
        np.testing.assert_allclose(ours.base_values, theirs.base_values, atol=1e-6)


def test_gradient_boosting_learns_the_latest_rows_that_it_chose_to_hold_out():
    rng = np.random.default_rng(0)
    level = np.repeat(rng.normal(size=200), 10)
    X = pd.DataFrame({"x": rng.normal(size=2000), "era": np.arange(2000) >= 1850})
    y = 3 * X["x"] + 8 * X["era"] + level
    model = sw.GradientBoostingRegressor(n_iter_no_change=10).fit(X, y)
    assert found(model) == ["time order"]
    assert np.mean(model.predict(X[1850:]) - y[1850:]) == pytest.approx(0, abs=1.5)


def panel():
    """Customers over time, which has all three regimes."""
    frame, y = customers(150)
    month, customer = np.divmod(np.arange(1500), 150)
    X = repeated(frame, customer).assign(
        customer=[f"c{number}" for number in customer],
        date=pd.Timestamp("2022-01-01") + pd.to_timedelta(30 * month, "D"),
        usage=np.random.default_rng(0).normal(size=1500),
    )
    rows = pd.concat([X[:20], X[20:40].assign(customer="unseen"), X[40:60].assign(date=pd.Timestamp("2030"))])
    return X, y[customer] + 2 * np.sin(month) + X["usage"].to_numpy(), rows


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.target != "grade"])
def test_a_gated_model_is_one_model_under_every_loss(name, tmp_path):
    X, signal, rows = panel()
    y, others = CASES[name].data(signal)
    weights = 1 + np.arange(len(y)) % 3
    model = CASES[name].kind(loss=CASES[name].loss, **HASTY).fit(X, y, weights, **others)
    assert found(model) == ["entities", "time order"]
    assert re.findall("Estimated weighted .* on (.*):", model.summary()) == [
        "new entities at later dates",
        "known entities at later dates",
        "known entities in the same span of dates",
    ]
    predictions = model.predict(rows)
    np.testing.assert_array_equal([model.predict_one(row) for row in rows.to_dict("records")], predictions)
    model.save(tmp_path / "model.sw")
    loaded = sw.load(tmp_path / "model.sw")
    np.testing.assert_array_equal(raw_scores(loaded, rows), raw_scores(model, rows))
    assert loaded.summary() == model.summary() and loaded.diagnostics_ == model.diagnostics_
    explanation = loaded.explain(rows)
    scores = np.log(predictions) if model.model_.link.name == "exp" else raw_scores(model, rows)
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, scores, atol=1e-6)
    np.testing.assert_allclose(explanation.values[20:40, X.columns.get_loc("customer")], 0, atol=1e-9)
    assert_runs_alike(model, rows, tmp_path / "model.onnx")


def test_a_gated_model_of_low_effort_exports_and_resumes(tmp_path):
    X, y = snapshots(200)
    X = X.drop(columns="plan").astype({"customer": "category"})
    rows = X[:40].assign(customer=X["customer"][:40].where(np.arange(40) < 20))
    model = sw.BoostRegressor(effort="low", **BRISK).fit(X, y)
    assert len(model.search_["estimates"]) == 2
    model.to_xgboost(tmp_path / "model.json")
    theirs = xgboost.Booster(model_file=tmp_path / "model.json")
    np.testing.assert_allclose(theirs.inplace_predict(rows), model.predict(rows), atol=1e-4)

    before, rounds = model.predict(rows), model.n_estimators_
    assert rounds == max(estimate["rounds"] for estimate in model.search_["estimates"])
    model.set_params(warm_start=True, n_estimators=rounds + 3).fit(X, y)
    np.testing.assert_array_equal(list(model.staged_predict(rows))[rounds - 1], before)
    explanation = model.explain(rows)
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, model.predict(rows))


def test_no_gate_breaks_a_constraint():
    X, y = daily(200)
    dates = X[:1].iloc[np.zeros(300, int)].assign(date=pd.date_range("2022-01-01", periods=300))
    rising = sw.BoostRegressor(monotone_constraints={"date": 1}, **HASTY).fit(X, y)
    assert found(rising) == ["time order"] and (np.diff(rising.predict(dates)) >= 0).all()
    for settings in ({"max_depth": 1}, {"interaction_constraints": [[name] for name in X]}):
        additive = sw.BoostRegressor(**settings, **HASTY).fit(X, y)
        effect_of_income = additive.predict(dates.assign(income=1e5)) - additive.predict(
            dates.assign(income=1e4)
        )
        assert effect_of_income[0] > 0.5 and np.ptp(effect_of_income) < 1e-9


def stores():
    """Training rows, and more rows of the same stores."""
    rng = np.random.default_rng(0)
    store = np.tile(np.arange(50), 80)
    X = pd.DataFrame({"store": [f"s{number}" for number in store], "x": rng.normal(size=4000)})
    y = rng.normal(0, 3, 50)[store] + X["x"].to_numpy() + rng.normal(0, 0.5, 4000)
    return X[:3000], y[:3000], X[3000:], y[3000:]


@pytest.mark.parametrize(
    "model",
    [
        sw.BoostRegressor(max_depth=1, **BRISK),
        sw.BoostRegressor(trace=True, **BRISK),
        sw.BoostRegressor(interaction_constraints=[["store", "x"]], **BRISK),
        sw.GradientBoostingRegressor(max_depth=1, n_estimators=300, n_iter_no_change=5),
    ],
    ids=["stumps", "trace", "constraints", "gradient"],
)
def test_a_lone_booster_keeps_the_id_and_says_so(model):
    X, y, known, known_y = stores()
    assert rmse(model.fit(X, y).predict(known), known_y) < 0.6
    assert "validated on known entities, not on new ones" in model.diagnostics_[0]["message"]


@pytest.mark.parametrize("boosters", [1, 2], ids=["for good", "at a round"])
def test_a_callback_that_stops_leaves_the_booster_for_known_entities(boosters):
    X, y, known, known_y = stores()
    numbers = []

    def stop(latest):
        numbers.append(latest.number)
        return latest.number == 50 if boosters == 2 else len(numbers) >= 50

    model = sw.GradientBoostingRegressor(n_iter_no_change=99, callbacks=[stop]).fit(X, y)
    assert rmse(model.predict(known), known_y) < 0.6
    assert ("2 boosters" in model.summary()) == (boosters == 2)


def test_each_booster_has_its_own_survival_curve(tmp_path):
    rng = np.random.default_rng(0)
    X, log_risks, known, _ = stores()
    times = rng.exponential(np.exp(-log_risks / 2))
    event = np.ones(len(X))
    model = sw.BoostSurvival(effort="low").fit(X, times, event=event)
    model.save(tmp_path / "model.sw")
    model = sw.load(tmp_path / "model.sw")
    alone = sw.BoostSurvival(effort="low", assume_independent=True).fit(X, times, event=event)
    np.testing.assert_allclose(
        model.predict_survival(known, [0.1, 1]), alone.predict_survival(known, [0.1, 1])
    )
    curves = model.predict_survival(known.assign(store="unseen"), [0.1, 1])
    np.testing.assert_allclose(curves.mean(axis=0), [np.mean(times > 0.1), np.mean(times > 1)], atol=0.04)


def test_a_time_order_that_cannot_be_held_out_is_not_used():
    X, y = daily(200)
    ranker = sw.BoostRanker(effort="low", **HASTY).fit(X, labels_from(y, 3), qid=np.arange(2000) % 10)
    assert found(ranker) == []


@pytest.mark.filterwarnings("error")
def test_many_classes_with_copies():
    frame, y = customers(1200)
    model = sw.BoostClassifier(effort="low", **HASTY).fit(
        pd.concat([frame] * 2), np.tile(labels_from(y, 40), 2)
    )
    assert found(model) == ["copies"]


def test_copies_of_a_query_are_held_out_together():
    frame, y = customers(1200)
    X, grades = pd.concat([frame, frame]), np.tile(labels_from(y, 4), 2)
    clean = sw.BoostRanker(effort="low").fit(frame, grades[:1200], qid=np.arange(1200) // 12)
    model = sw.BoostRanker(effort="low").fit(X, grades, qid=np.arange(2400) // 12)
    assert found(model) == ["copies"]
    assert model.search_["loss"] == pytest.approx(clean.search_["loss"], abs=0.03)


def test_oversampling_is_named_with_its_effect():
    frame, y = customers(1000)
    is_rare = y > np.quantile(y, 0.95)
    rows = np.r_[:1000, np.tile(np.flatnonzero(is_rare), 4)]
    model = sw.BoostClassifier(effort="low").fit(frame.iloc[rows], np.where(is_rare, "bad", "good")[rows])
    assert "raise class 'bad' from 5.0% of the rows to 20.8%" in model.diagnostics_[0]["message"]


TABLES = {
    "copies": lambda: (repeated(NEW, np.arange(2000) % 1000), NEW_Y[np.arange(2000) % 1000]),
    "entities": lambda: snapshots(500),
    "dates": lambda: daily(200),
    "order": lambda: (daily(200)[0].drop(columns="date"), daily(200)[1]),
    "panel": lambda: panel()[:2],
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("rows_for_one", [1000, 10_000], ids=["in shards", "gathered"])
@pytest.mark.parametrize("loss", ["squared_error", sw.losses.Quantile([0.1, 0.5, 0.9])], ids=["mean", "band"])
def test_parquet_files_and_threads_give_the_same_bits(table, rows_for_one, loss, tmp_path, monkeypatch):
    monkeypatch.setattr("stagewise.dataset.LARGE_ROWS", rows_for_one)
    monkeypatch.setattr("stagewise.backends.distributed.batches._MIN_SHARD_ROWS", 400)
    monkeypatch.setattr("stagewise.structure.sample._MIN_ROWS", 1000)
    monkeypatch.setattr("stagewise.auto.search._MAX_ROUNDS", 3)
    X, y = TABLES[table]()
    for number, rows in enumerate(np.split(np.arange(len(y)), [300, 1100])):
        X.assign(y=y).iloc[rows].to_parquet(tmp_path / f"part-{number}.parquet", index=False)
    files = sw.scan_parquet(tmp_path)
    ours = sw.BoostRegressor(loss=loss, n_jobs=2, **HASTY).fit(files.drop("y"), files["y"])
    local = sw.BoostRegressor(loss=loss, n_jobs=1, **HASTY).fit(X, y)
    assert found(ours) and ours.diagnostics_ == local.diagnostics_
    assert_same_bits(ours, local)


@pytest.mark.parametrize("flags", ["--effort low", "--n-estimators 200"])
def test_the_command_scores_on_new_entities_and_says_so(flags, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = snapshots(300)
    X.rename(columns={"customer": "<b>customer"}).assign(y=y).to_csv("rows.csv", index=False)

    def train(more=""):
        assert main(f"train rows.csv --target y -o model.sw {flags} {more}".split()) == 0
        output = capsys.readouterr().out
        return output, float(re.search(r"^ +RMSE +([\d.e-]+)", output, re.MULTILINE)[1])

    misled_output, misled_rmse = train("--assume-independent")
    output, honest_rmse = train()
    assert misled_rmse < 0.6 and honest_rmse > 1.2
    assert "are about one entity" in output and "entity" not in misled_output
    if "effort" in flags:
        assert main(["report", "model.sw", "rows.csv", "-o", "page.html"]) == 0
        page = (tmp_path / "page.html").read_text()
        assert "&lt;b&gt;customer&#39; are about one entity" in page and "on known entities" in page


def test_each_side_of_a_gate_on_time_predicts_as_its_own_booster():
    X = np.arange(200.0)[:, None]
    later, within = (sw.BoostRegressor(n_estimators=3).fit(X, np.sin(X[:, 0]) + mean) for mean in (10, 0))
    model = gated([within_span(0, 99.0)], [later.model_, within.model_])
    expected = np.where(X[:, 0] <= 99, within.predict(X), later.predict(X))
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-9)
