"""The report's numbers and sentences, against counts by hand and scikit-learn's metrics."""

import html
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score, roc_auc_score

import stagewise as sw
from stagewise.data.column_summaries import band_shares, summarise
from stagewise.data.schema import Schema
from stagewise.report import blocks
from tables import labels_from, mixed, numbers


@pytest.fixture(autouse=True)
def charts(monkeypatch):
    """The axes of each chart. They are drawn but not rendered, which is the slow part."""
    drawn = []
    monkeypatch.setattr(blocks.Figure, "savefig", lambda figure, *_, **__: drawn.append(figure.axes[0]))
    return drawn


def table_in(report, title):
    figure = re.search(rf"<h3>{title}</h3>(.*?)</figure>", report.html, re.S)[1]
    rows = re.findall(r"<tr>(.*?)</tr>", figure, re.S)
    header, *cells = (
        [html.unescape(cell) for cell in re.findall(r"<t[dh].*?>(.*?)</t", row)] for row in rows
    )
    return pd.DataFrame(cells, columns=header)


def headlines(report):
    return dict(re.findall(r"<li><span>(.*?)</span><b>(.*?)</b>", report.html))


def loans(rows, seed):
    """The rare class comes first in the alphabet."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"income": rng.normal(size=rows), "age": rng.integers(18, 80, rows)})
    is_bad = rng.random(rows) < 1 / (1 + np.exp(3 + 1.1 * frame["income"]))
    return frame, pd.Series(np.where(is_bad, "bad", "good"), name="loan")


def test_a_good_model_of_a_rare_class_is_shown_to_be_good(charts):
    model = sw.BoostClassifier(n_estimators=30, max_depth=1, learning_rate=0.2).fit(*loans(5000, 0))
    X, y = loans(4000, 1)
    report = model.report(X, y)
    risks, is_bad = model.predict_proba(X)[:, 0], (y == "bad").to_numpy()
    assert "is good at picking out rows with loan = bad" in report.verdict
    assert f"of the {is_bad.sum()} cases" in report.verdict
    shown = headlines(report)
    assert "accuracy" not in shown
    assert "Confusion" not in report.html
    assert float(shown["AUC"]) == pytest.approx(roc_auc_score(is_bad, risks), abs=1e-3)
    assert float(shown["average precision"]) == pytest.approx(
        average_precision_score(is_bad, risks), abs=1e-3
    )
    top = np.argsort(-risks)[:400]
    assert float(shown["lift in the top 10%"]) == pytest.approx(is_bad[top].mean() / is_bad.mean(), abs=0.15)

    table = table_in(report, "Choosing a threshold")
    assert len(table) >= 6
    for threshold, *counts in table.iloc[:, :5].astype(float).to_numpy():
        flagged = risks >= threshold
        by_hand = (flagged, flagged & is_bad, ~flagged & is_bad, flagged & ~is_bad)
        assert counts == [rows.sum() for rows in by_hand]
    [calibration] = [ax for ax in charts if ax.get_ylabel() == "share that turned out so"]
    assert calibration.get_xlim()[1] < 0.4


def test_a_useless_or_biased_model_is_not_praised():
    X, y = loans(3000, 0)
    noise = sw.BoostClassifier(n_estimators=10).fit(X, np.roll(y, 7))
    assert "not clearly better than chance" in noise.report(*loans(1000, 1)).verdict
    balanced = sw.BoostClassifier(n_estimators=10, class_weight="balanced").fit(X, y)
    assert "so they run high" in balanced.report(*loans(1000, 1)).verdict
    X, y = numbers()
    verdict = sw.BoostRegressor(n_estimators=20).fit(X, y).report(X, y + 30).verdict
    assert "run low" in verdict
    narrow = sw.BoostRegressor(n_estimators=30, loss=sw.losses.Distribution()).fit(X, y)
    assert "too narrow" in narrow.report(X, y + np.random.default_rng(0).normal(0, 3, len(y))).verdict


def test_deciles_have_equal_exposure_and_add_up_to_the_totals(charts):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"risk": rng.random(5000), "area": rng.choice(["a", "b"], 5000)})
    years = rng.uniform(0.1, 2, 5000)
    claims = rng.poisson(years * X["risk"] * (1 + (X["area"] == "a")))
    model = sw.BoostRegressor(n_estimators=30, loss="poisson").fit(X, claims, offset=np.log(years))
    table = table_in(model.report(X, claims, offset=np.log(years)), "The deciles").astype(float)
    np.testing.assert_allclose(table["exposure"], years.sum() / 10, rtol=0.1)
    assert (table["exposure"] * table["actual"]).sum() == pytest.approx(claims.sum(), rel=0.005)
    assert table["expected"].is_monotonic_increasing
    by_area = next(ax for ax in charts if ax.get_xlabel() == "area")
    expected = [claims[X["area"] == area].sum() / years[X["area"] == area].sum() for area in "ab"]
    np.testing.assert_allclose(
        by_area.lines[0].get_ydata()[np.argsort(by_area.lines[0].get_xdata())], expected
    )


def test_effects_show_a_rare_level_that_matters(charts):
    rng = np.random.default_rng(0)
    shops = np.append(rng.integers(0, 30, 1980), [99] * 20).astype(str)
    y = 10.0 * (shops == "99") + rng.normal(size=2000)
    sw.BoostRegressor(n_estimators=20).fit({"shop": np.char.add("s", shops)}, y).report(
        {"shop": np.char.add("s", shops)}, y
    )
    [effect] = [ax for ax in charts if (ax.get_xlabel(), ax.get_ylabel()) == ("shop", "prediction")]
    assert "s99" in [label.get_text() for label in effect.get_xticklabels()]


def test_drift_is_ordered_by_importance_and_survives_saving(tmp_path):
    X, y = mixed(3000)
    sw.BoostRegressor(n_estimators=30).fit(X, y).save(tmp_path / "m.sw")
    model = sw.load(tmp_path / "m.sw")
    X, y = mixed(1000, seed=1)
    assert "None of the 6 columns" in model.report(X, y).html
    assert "differ greatly" not in model.report(X[:40], y[:40]).html
    moved = X.assign(a=X["a"] + 0.5, c=X["c"] + 1, shop=X["shop"].replace("u", "brand new"))
    report = model.report(moved, y)
    table = table_in(report, "What has changed").set_index("column")
    assert set(table.index[:2]) == {"a", "shop"}
    assert table.index[2] == "c"
    assert float(table.loc["c", "PSI"]) > float(table.loc["a", "PSI"])
    assert table.loc["shop", "band that changed most"] in ("u", "missing or new")
    assert "differ greatly from the training rows" in report.html


@given(
    st.lists(
        st.sampled_from([0.0, 1.0, np.nan, np.inf, -np.inf]) | st.floats(-9, 9, width=32),
        min_size=1,
        max_size=9,
    ),
    st.integers(1, 300),
)
def test_a_summary_has_the_true_shares_and_no_value(pool, rows):
    values = np.random.default_rng(rows).choice(pool, rows)
    [summary] = summarise(values[:, None], Schema(1, None, {}), [0])
    assert not set(summary["edges"]) & set(values)
    present = values[~np.isnan(values)]
    at_most = [np.sum(present <= edge) for edge in summary["edges"]]
    np.testing.assert_allclose(np.cumsum(summary["shares"]) * rows, [*at_most, len(present), rows])
    assert len(at_most) == 0 or np.diff([0, *at_most, len(present)]).min() >= 10
    assert band_shares(summary, values).tolist() == summary["shares"]


def test_a_wide_model_keeps_summaries_of_its_important_columns():
    X = scipy.sparse.random_array((500, 400), density=0.3, format="csr", rng=0)
    y = X[:, [399]].toarray().ravel()
    model = sw.BoostRegressor(n_estimators=5).fit(X, y)
    assert len(model.model_.info.summaries) == 100
    assert table_in(model.report(X * 3, y), "What has changed")["column"][0] == "x399"


@settings(max_examples=12)
@given(rows=st.integers(1, 12), classes=st.integers(0, 3), seed=st.integers(0, 9))
def test_any_few_rows_give_a_page(rows, classes, seed):
    X, y = numbers(60, 2, seed, gaps=0.3)
    y = labels_from(y, classes) if classes else y
    model = (sw.BoostClassifier if classes else sw.BoostRegressor)(n_estimators=2).fit(X, y)
    report = model.report(X[:rows], y[:rows])
    assert not re.search(r"\bnan\b", report.html)
    assert "too few rows" in report.verdict


def test_other_tables_learners_and_mistakes():
    X, y = mixed(200)
    X = X.assign(day=pd.date_range("2020-01-01", periods=200), flag=y > 4)
    model = sw.GradientBoostingRegressor(estimator=Ridge(), n_estimators=2).fit(X, y)
    later = X.assign(day=X["day"] + pd.Timedelta(days=900), flag=True)
    bands = table_in(model.report(pl.from_pandas(later), y), "What has changed")["band that changed most"]
    assert bands[0].startswith("over 2020-06")
    with pytest.raises(ValueError, match="qid"):
        model.report(X, y, qid=y)
    with pytest.raises(ValueError, match="y has"):
        model.report(X, y[:5])


def test_an_edge_does_not_give_away_the_value_beside_it():
    salaries = np.append(np.zeros(200), 20_525 + 100 * np.arange(100))
    [summary] = summarise(salaries[:, None], Schema(1, None, {}), [0])
    assert summary["edges"][0] == 10_000


def test_reasons_for_doubt_stand_in_the_verdict():
    X, y = loans(1000, 0)
    model = sw.BoostClassifier(n_estimators=10, max_depth=1).fit(X, y)
    assert "This is the training data" in model.report(X, y).verdict
    X, y = loans(1000, 1)
    swapped = model.report(X, y.map({"good": "bad", "bad": "good"})).verdict
    assert "worse than chance" in swapped
    assert "may be swapped" in swapped
    report = model.report(X, y.mask(X.index < 30, "new"))
    assert "Left out 30 of 1,000 rows" in report.verdict
    assert "had no target" not in report.html
    assert (
        "differ greatly from the training rows in income" in model.report(X.assign(income=np.nan), y).verdict
    )


def test_a_warning_about_the_table_comes_once():
    X, y = mixed(300)
    model = sw.BoostRegressor(n_estimators=5).fit(X, y)
    with pytest.warns(UserWarning, match="knows none") as caught:
        model.report(X.assign(shop="new"), y)
    assert len(caught) == 1


def test_each_kind_of_prediction_is_judged_as_what_it_is():
    X, y = numbers(1000)
    noise = np.random.default_rng(1).normal(size=(2, 1000))
    median = sw.BoostRegressor(n_estimators=30, loss="absolute_error", max_depth=2).fit(
        X, np.exp(2 * noise[0])
    )
    verdict = median.report(X, np.exp(2 * noise[1])).verdict
    assert "MAE" in verdict
    assert "run low" not in verdict
    assert "worse than a constant" in sw.BoostRegressor(n_estimators=9).fit(X, y).report(X, -y).verdict
    for loss in (sw.losses.Quantile([0.1, 0.9]), sw.losses.Distribution()):
        model = sw.BoostRegressor(n_estimators=30, max_depth=2, loss=loss).fit(X, y + noise[0])
        assert "sit too low" in model.report(X, y + noise[1] + 3).verdict

    grades = labels_from(y, 3)
    queries = np.arange(1000) // 10
    ranker = sw.BoostRanker(n_estimators=5).fit(X, grades, qid=queries)
    assert "is better than a random" in ranker.report(X, grades, qid=queries).verdict
    verdict = ranker.report(X, 1 * (noise[0] > 2), qid=queries).verdict
    assert "not clearly better" in verdict
    assert "count as perfect" in verdict

    times = np.exp(noise[0] - y / 3)
    survival = sw.BoostSurvival(n_estimators=9).fit(X, times, event=noise[1] < 1)
    assert "risks run low" in survival.report(X, times / 4, event=noise[1] < 1).verdict
    assert "No row here had the event" in survival.report(X, times, event=np.zeros(1000)).verdict
