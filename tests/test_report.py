"""`stagewise report`, as a browser shows it."""

import base64
import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import stagewise as sw
from stagewise.data.fingerprint import fingerprint, overlap
from stagewise.runtime.thread_pool import ThreadPool
from tables import labels_from, numbers

SCRIPT, MONEY = "<script>alert(1)</script>", "$a$ \\$ & \x07値段"
IMAGE = '"><img src=x onerror=alert(1)>'
X, Y = numbers(150, 2, gaps=0.03)
FEATURES = pd.DataFrame({SCRIPT: X[:, 0], MONEY: np.where(X[:, 1] > 0, "=1+1", "</svg>")})
ROWS = np.arange(len(Y))
SECTIONS = [
    "How good it is",
    "Drift",
    "What matters",
    "Effects",
    "The worst errors",
    "How the model was made",
]
TASKS = {  # the other columns, the flags, and what only this task shows
    "regression": ({"y": Y}, "", "Residuals"),
    "binary": ({"y": np.where(Y > 2, IMAGE, "$no$"), "w": 1 + ROWS % 3}, "--weight w", "ROC curve"),
    "classes": ({"y": labels_from(Y, 3)}, "--method gradient", "Confusion"),
    "labels": ({"y": 1 * (Y > 1), "z": 1 * (Y > 4)}, "--target z", "false alarm"),
    "quantiles": ({"y": Y}, "--loss quantile --alpha 0.1,0.9", "The band and the truth"),
    "counts": ({"y": np.abs(Y).round(), "t": 1 + ROWS % 2}, "--loss poisson --exposure t", "deviance"),
    "ranking": ({"y": labels_from(Y, 4), "q": ROWS % 15}, "--qid q", "Relevance by place"),
    "survival": ({"y": np.exp(Y / 3), "e": 1 * (ROWS % 3 > 0)}, "--event e", "Survival by risk"),
    "distribution": ({"y": Y}, "--loss distribution --family student_t", "Coverage by spread"),
    "additive": ({"y": Y}, "--method additive --pairs 1", "The rating table"),
    "median of learners": ({"y": Y}, "--method adaboost", "Share of gain"),
}


def chart_texts(html):
    charts = re.findall(r'src="data:image/svg\+xml;base64,(.*?)"', html)
    return {text for each in charts for text in ElementTree.fromstring(base64.b64decode(each)).itertext()}


@pytest.mark.parametrize("task", TASKS)
def test_each_tasks_page_in_a_browser(browser, run, task, monkeypatch):
    monkeypatch.setattr("stagewise.report.page._MAX_ERRORS", 1)  # charts are slow to draw
    columns, flags, own = TASKS[task]
    FEATURES.assign(**columns).to_csv(data := "it's <b>.csv", index=False)
    assert run("train", data, "--target", "y", "-o", "m.sw", "--n-estimators", 5, *flags.split())[0] == 0
    assert run("report", "m.sw", data, "-o", "page.html")[::2] == (0, "")

    page, requests, complaints = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: complaints.append(what))
    page.goto(address := Path("page.html").absolute().as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert complaints == []
    assert [title for title in page.locator("h2").all_inner_texts() if title != own] == SECTIONS
    assert 2 <= len(re.findall(r"\.(?: |$)", page.inner_text(".verdict"))) <= 3
    assert page.locator("script, [onerror], header b b").count() == 0
    assert page.evaluate(
        "document.images.length > 4 && [...document.images].every(each => each.naturalWidth)"
    )
    text = page.inner_text("body")
    assert [
        each
        for each in ("This is the training data", own, SCRIPT, data, "Learning curves")
        if each not in text
    ] == []
    assert {SCRIPT, MONEY.replace("\x07", " ")} <= chart_texts(Path("page.html").read_text("utf-8"))

    shown = page.locator("figure:has(h3:text-is('Scores')) tr:has(td)").all_inner_texts()
    printed = run("evaluate", "m.sw", data)[1].splitlines()[-len(shown) :]
    for ours, theirs in zip(shown, printed, strict=True):
        assert [*map(float, ours.split()[-2:])] == pytest.approx([*map(float, theirs.split()[-2:])], 1e-3)
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    page.close()


def test_new_rows_and_the_place_of_the_worst(run):
    sw.BoostRegressor(n_estimators=5).fit(X[:100], pd.Series(Y[:100], name="y")).save("m.sw")
    target = Y[100:].copy()
    target[[3, 30]] = np.nan, 1234
    pd.DataFrame(X[100:], columns=["a", "b"]).assign(y=target).to_csv("new.csv", index=False)
    assert run("report", "m.sw", "new.csv", "-o", "page.html")[0] == 0
    html = Path("page.html").read_text("utf-8")
    assert "training data" not in html
    assert re.search(r"<h3>(Row \d+)</h3>Actual: (\S+)", html).groups() == ("Row 31", "1234.")
    assert "Another 1 had no target" in html
    pd.DataFrame(X, columns=["a", "b"]).assign(y=Y).to_csv("all.csv", index=False)
    sw.BoostRegressor(n_estimators=1).fit(X[:140], pd.Series(Y[:140], name="y")).save("m.sw")
    assert run("report", "m.sw", "all.csv", "-o", "page.html")[0] == 0
    assert "are also in the training data" in Path("page.html").read_text("utf-8")
    assert "would be destroyed" in run("report", "m.sw", "new.csv", "-o", "m.sw")[2]


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="extra `plot`"):
        sw.BoostRegressor(n_estimators=1).fit(X, Y).report(X, Y)


def test_python_gives_the_commands_page_and_a_notebook_shows_it(browser, run, monkeypatch):
    monkeypatch.setattr("stagewise.report.page._MAX_ERRORS", 1)
    weights = ROWS % 3
    FEATURES.assign(y=Y, w=weights).to_csv("rows.csv", index=False)
    run("train", "rows.csv", "--target", "y", "--weight", "w", "-o", "m.sw", "--n-estimators", 5)
    printed = run("report", "m.sw", "rows.csv", "-o", "page.html")[1]
    report = sw.load("m.sw").report(FEATURES, Y, weights)
    assert report.verdict in " ".join(printed.split())
    report.save("python.html")
    ours, theirs = (Path(name).read_text("utf-8") for name in ("python.html", "page.html"))
    assert re.findall("<td.*", ours) == re.findall("<td.*", theirs)
    assert chart_texts(ours) == chart_texts(theirs)
    assert [
        int(re.search(r"<h3>Row (\d+)", text)[1]) - first for first, text in enumerate([ours, theirs])
    ] == [np.argmax(np.abs(Y - sw.load("m.sw").predict(FEATURES)) * (weights > 0))] * 2

    page = browser.new_page(offline=True)
    page.set_content(f"<h1>The notebook</h1>{report._repr_html_()}")
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Effects").click()
    assert " ".join(frame.locator(".verdict, .warning").all_inner_texts()) == report.verdict
    assert SCRIPT in frame.locator("body").inner_text()
    assert page.locator("h1").all_inner_texts() == ["The notebook"]
    page.close()


@given(st.integers(0, 2**32), st.integers(1, 40))
def test_a_fingerprint_knows_the_same_rows_in_any_form(seed, rows):
    rng = np.random.default_rng(seed)
    table = rng.choice([0, -0.0, np.nan, -np.nan, np.inf, 0.1, *rng.normal(size=3)], (rows, 4))
    known, shuffled = (
        json.loads(json.dumps(fingerprint(table, np.zeros(len(table)), ThreadPool(1)))),
        rng.permutation(table),
    )
    for form in (np.asfortranarray, scipy.sparse.csr_array, np.float32):
        assert overlap(known, form(shuffled)).is_same
    shuffled[0, 0] = 7
    assert not overlap(known, shuffled).is_same
    assert 4 * len(known["sketch"]) <= rows  # so no number in it is about one row


@pytest.mark.parametrize("rows", [3000, 200_000])
def test_a_fingerprint_estimates_an_overlap(rows):
    table = np.random.default_rng(0).normal(size=(2 * rows, 2))
    with ThreadPool(2) as pool:
        known = fingerprint(table[:rows], np.zeros(rows), pool)
    assert overlap(known, table[:rows]).is_same
    assert overlap(known, table[rows:]) == (False, 0)
    assert overlap(known, table[rows // 2 : rows * 3 // 2]).share == pytest.approx(0.5, abs=0.2)
    assert overlap(known, table[: rows // 2]).share > 0.7
