"""Partial dependence, interactions, leaves, the table of nodes, and a notebook's summary."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn.inspection import partial_dependence
from sklearn.pipeline import make_pipeline

import stagewise as sw
from tables import labels_from, mixed, numbers

FRAME, Y = mixed(400)
FRAME = FRAME.assign(day=(np.datetime64("2024-01-01") + np.arange(400)).astype("M8[s]"), flag=Y > 5)


@pytest.fixture(scope="module")
def model():
    return sw.BoostRegressor(n_estimators=8, max_depth=4).fit(FRAME, Y + np.arange(400) / 40)


@pytest.mark.parametrize("classes", [2, 3])
def test_partial_dependence_is_scikit_learns(classes):
    X, y = numbers(100)
    model, grid = sw.BoostClassifier(n_estimators=5).fit(X, labels_from(y, classes)), np.linspace(-1, 1, 5)
    ours = model.partial_dependence(X, "x1", grid)
    theirs = partial_dependence(model, X, [1], custom_values={1: grid}, kind="both")
    np.testing.assert_allclose(ours.individual, np.moveaxis(theirs["individual"], 0, -1).squeeze())
    np.testing.assert_allclose(ours.average, theirs["average"].T.squeeze())
    scores = model.partial_dependence(X, 1, [X[7, 1]], scale="score").individual
    np.testing.assert_array_equal(scores[7, 0], model.decision_function(X)[7])


@pytest.mark.parametrize("column", ["a", "shop", "street", "day", "flag"])
def test_the_default_values_are_the_columns_own(model, column):
    weights = np.arange(400.0)
    effect = model.partial_dependence(FRAME, column, 6, sample_weight=weights)
    assert 2 <= len(effect.values) <= 7
    assert FRAME[column].isna().any() <= pd.isna(effect.values[-1])
    for value, curve, mean in zip(effect.values, effect.individual.T, effect.average, strict=True):
        np.testing.assert_array_equal(curve, model.predict(FRAME.assign(**{column: value})))
        assert mean == pytest.approx(np.average(curve, weights=weights))
    np.testing.assert_array_equal(
        model.partial_dependence(FRAME, column, list(effect.values)).individual, effect.individual
    )


def test_effects_of_sparse_rows_with_an_offset():
    X, y = numbers(200, gaps=0.05)
    X[np.abs(X) < 0.6] = 0
    sparse, model = scipy.sparse.csr_array(X), sw.BoostRegressor(n_estimators=5).fit(X, y, offset=y / 2)
    np.testing.assert_array_equal(
        model.partial_dependence(sparse, 0, offset=y).individual,
        model.partial_dependence(X, 0, offset=0).individual + y[:, None],
    )
    assert model.interactions(sparse) == model.interactions(X)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.partial_dependence(FRAME, "shoop"), "Did you mean 'shop'"),
        (lambda model: model.partial_dependence(FRAME, "shop", ["u", "?!"]), "not a level of 'shop'"),
        (lambda model: model.partial_dependence(FRAME, "a", 1), "at least 2"),
        (lambda model: model.partial_dependence(FRAME, "a", scale="raw"), "scale must be"),
        (lambda model: model.interactions(FRAME[:0]), "no rows"),
        (lambda _: sw.BoostRegressor().trees_table(), "not fitted"),
        (lambda _: sw.BoostRegressor().explain(FRAME), "not fitted"),
    ],
)
def test_mistakes_are_named(model, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(model)


def test_an_interactions_strength_is_the_spread_of_its_term():
    X = np.random.default_rng(0).choice([-1.0, 1.0], (800, 4))
    y = 5 * X[:, 0] + X[:, 1] + X[:, 3] + 2 * X[:, 1] * X[:, 3] + X[:, 2]
    model = sw.BoostRegressor(n_estimators=30, learning_rate=0.8, reg_lambda=0).fit(X, y)
    strongest, *others = model.interactions(X).to_pylist()
    assert strongest == {"first": "x1", "second": "x3", "strength": pytest.approx(2, rel=0.06)}
    assert len(others) == 5
    assert max(each["strength"] for each in others) < 1e-3
    assert model.interactions(X, [3, "x1"]).to_pylist() == [strongest]


def test_the_table_leads_each_row_to_its_leaf(model):
    nodes = {(node["tree"], node["node"]): node for node in model.trees_table().to_pylist()}
    assert {"a", "shop", "day", "flag"} <= {node["column"] for node in nodes.values()}
    rows = FRAME.assign(day=FRAME["day"].astype("int64"))
    known = set(model.model_.schema.encodings[5].levels)
    rows["street"] = rows["street"].where(rows["street"].isin(known))
    for row, leaves, prediction in zip(
        rows.to_dict("records"), model.apply(FRAME), model.predict(FRAME), strict=True
    ):
        for tree, leaf in enumerate(leaves):
            node = nodes[tree, 0]
            while node["left"]:
                value, levels = row[node["column"]], node["right_levels"]
                if pd.isna(value):
                    is_right = not node["missing_left"]
                else:
                    is_right = value > node["threshold"] if levels is None else value in levels
                node = nodes[tree, node["right" if is_right else "left"]]
            assert node["node"] == leaf
        total = sum(nodes[each]["value"] for each in enumerate(leaves))
        assert model.model_.base_score[0] + total == pytest.approx(prediction)


def test_a_notebook_shows_a_summary_in_which_names_stay_text():
    name = "<script>alert(1)</script>"
    model = sw.BoostRegressor(n_estimators=2)
    assert "Share of gain" not in model._repr_html_()
    model.fit(FRAME.rename(columns={"flag": name}), pd.Series(Y, name="<b>price"))
    html = model._repr_mimebundle_()["text/html"]
    assert html == model._repr_html_()
    assert "&lt;script&gt;alert(1)" in html
    assert "&lt;b&gt;price" in html
    assert "<script" not in html
    assert "BoostRegressor" in make_pipeline(model)._repr_html_()
    with sklearn.config_context(display="text"):
        assert model._repr_mimebundle_() == {"text/plain": "BoostRegressor(n_estimators=2)"}
