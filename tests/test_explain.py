"""SHAP values, against their definition."""

import dataclasses
import functools
import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.tree import DecisionTreeRegressor

import stagewise as sw
from stagewise.features.arithmetic import Arithmetic
from stagewise.features.pipeline import Pipeline
from stagewise.features.ridge import RidgeFeature
from stagewise.features.target_encoding import TargetEncoding
from stagewise.model.forest import MODEL_NODE, Forest, TreeTerm
from tables import labels_from, mixed, numbers, raw_scores

FRAME, Y = mixed(500)


def expected_score(estimator, row, known):
    """Follow the row at splits on known columns, and the cover at the others."""
    model = estimator.model_
    forest, total = model.terms, model.base_score.copy()
    words = forest.set_words(model.category_counts())
    set_starts, vector_of = np.cumsum(words) - words, np.cumsum(forest.has_vector()) - 1

    def mean(first, node, output):
        at = forest.nodes[first + node]
        if not at["left"]:
            if output < 0:
                return forest.vectors.reshape(-1, len(total))[vector_of[first + node]]
            return at["value"] * (np.arange(len(total)) == output)
        value, children = row[at["column"]], at["left"] + np.arange(2)
        if at["column"] not in known:
            covers = forest.nodes["weight"][first + children]
            shares = covers / covers.sum() if covers.sum() else [0.5, 0.5]
            return sum(
                share * mean(first, child, output) for share, child in zip(shares, children, strict=True)
            )
        if words[first + node]:
            bit = 0 if np.isnan(value) else int(value) + 1
            is_right = forest.right_sets[set_starts[first + node] + bit // 32] >> bit % 32 & 1
        else:
            is_right = not at["missing_left"] if np.isnan(value) else float(value) > at["threshold"]
        return mean(first, children[int(is_right)], output)

    return total + sum(
        mean(*each) for each in zip(forest.tree_starts, itertools.repeat(0), forest.tree_outputs)
    )


def assert_is_shapley(estimator, X):
    explanation, width = estimator.explain(X), estimator.n_features_in_
    subsets = [
        frozenset(each) for size in range(width + 1) for each in itertools.combinations(range(width), size)
    ]
    for row, values, base in zip(
        estimator.model_.encode(X), explanation.values, explanation.base_values, strict=True
    ):
        worth = {known: expected_score(estimator, row, known) for known in subsets}
        wanted = [
            sum(
                (worth[known | {column}] - worth[known]) / width / math.comb(width - 1, len(known))
                for known in subsets
                if column not in known
            )
            for column in range(width)
        ]
        np.testing.assert_allclose(values.reshape(width, -1), wanted, atol=1e-11)
        np.testing.assert_allclose(base, worth[frozenset()].squeeze(), atol=1e-11)


def assert_adds_up(explanation, scores):
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, scores, atol=1e-10)


def with_model(estimator, **changes):
    return pickle.loads(pickle.dumps(estimator)).set_model(dataclasses.replace(estimator.model_, **changes))


@functools.cache
def three_columns():
    return sw.BoostRegressor(n_estimators=1).fit(*numbers(50, 3))


@pytest.mark.parametrize("growth", ["depthwise", "leafwise", "symmetric"])
def test_values_are_shapleys_with_gaps_and_categories(growth):
    frame = FRAME.drop(columns="c")
    model = sw.BoostRegressor(n_estimators=2, max_depth=5, growth=growth, learning_rate=0.7).fit(frame, Y)
    assert {3, 4} <= set(model.model_.terms.nodes["column"])
    assert_is_shapley(model, pd.concat([frame[:2], frame[frame.isna().sum(axis=1) > 1][:2]]))


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.booleans())
def test_values_are_shapleys_for_any_tree(seed, has_vectors):
    """Columns repeat along paths, covers may be zero, and rows sit on thresholds."""
    rng, splits = np.random.default_rng(seed), seed % 14
    nodes = np.zeros(2 * splits + 1, MODEL_NODE)
    for made in range(splits):
        nodes["left"][rng.choice(np.flatnonzero(nodes["left"][: 2 * made + 1] == 0))] = 2 * made + 1
    nodes["column"], nodes["threshold"], nodes["missing_left"] = rng.integers(
        [[3], [4], [2]], size=(3, len(nodes))
    )
    nodes["weight"], nodes["value"] = rng.choice([0, 1e-9, 1, 7], len(nodes)), rng.normal(size=len(nodes))
    term = TreeTerm(nodes, np.empty(0, np.uint32), 0)
    if has_vectors:
        term = term._replace(output=-1, vectors=rng.normal(size=2 * (splits + 1)))
    model = with_model(three_columns(), terms=Forest.of([term]), base_score=np.ones(1 + has_vectors))
    X = rng.choice([0, 1, 2, 3, 4, np.nan, np.inf], (4, 3))
    assert_is_shapley(model, X)
    assert_adds_up(model.explain(X), model.predict(X))


@pytest.mark.parametrize("cover", [0, 0.01, 30])
def test_a_very_deep_tree_keeps_its_digits(cover):
    """Its one valued leaf needs all 150 columns, which are alike, so each has an equal share."""
    depth = 150
    nodes = np.zeros(2 * depth + 1, MODEL_NODE)
    nodes["left"][:-1:2], nodes["column"][:-1:2] = np.arange(1, 2 * depth, 2), np.arange(depth)
    nodes["weight"][1::2], nodes["weight"][::2], nodes["value"][-1] = 1, cover, 1
    model = with_model(
        sw.BoostRegressor(n_estimators=1).fit(*numbers(20, depth)),
        terms=Forest.of([TreeTerm(nodes, np.empty(0, np.uint32), 0)]),
    )
    np.testing.assert_allclose(
        model.explain(np.ones((1, depth))).values, (1 - (cover / (1 + cover)) ** depth) / depth, 1e-10
    )


@pytest.mark.parametrize(
    "model",
    [
        *(sw.BoostRegressor(n_estimators=3, growth=growth) for growth in ("leafwise", "symmetric")),
        sw.GradientBoostingRegressor(n_estimators=3, loss="absolute_error"),
        sw.AdaBoostClassifier(n_estimators=1, max_depth=3),
    ],
)
def test_covers_are_the_weights_of_the_rows(model):
    weights = np.random.default_rng(0).integers(1, 4, len(Y))
    model.fit(FRAME, labels_from(Y, 3) if hasattr(model, "predict_proba") else Y, weights)
    for tree, leaves in enumerate(model.apply(FRAME).T):
        nodes = model.model_.terms[tree]
        covers = nodes["weight"] * (nodes["left"] == 0) / nodes["weight"][0]
        np.testing.assert_allclose(
            covers, np.bincount(leaves, weights, len(nodes)) / weights.sum(), atol=1e-5
        )


LINE, SPLINE, QUERIES = sw.learners.Linear(), sw.learners.Spline(), np.arange(len(Y)) // 10
TASKS = {
    "binary": (sw.BoostClassifier(), labels_from(Y, 2), {}, ()),
    "classes": (sw.BoostClassifier(), labels_from(Y, 3), {}, (3,)),
    "labels": (sw.BoostClassifier(), np.column_stack([Y > 3, Y > 6]), {}, (2,)),
    "outputs": (sw.BoostRegressor(), np.column_stack([Y, -Y]), {}, (2,)),
    "crossing quantiles": (sw.BoostRegressor(loss=sw.losses.Quantile([0.49, 0.5, 0.51])), Y, {}, (3,)),
    "ranking": (sw.BoostRanker(), labels_from(Y, 4), {"qid": QUERIES}, ()),
    "survival": (sw.BoostSurvival(), np.exp(Y / 9), {"event": QUERIES % 3 > 0}, ()),
    "adaboost": (sw.AdaBoostClassifier(), labels_from(Y, 2), {}, ()),
    "samme": (sw.AdaBoostClassifier(algorithm="real", max_depth=2), labels_from(Y, 3), {}, (3,)),
    "friedman": (sw.GradientBoostingClassifier(loss="exponential"), labels_from(Y, 2), {}, ()),
    "lines": (sw.GradientBoostingRegressor(estimator=LINE), Y, {}, ()),
    "splines": (sw.GradientBoostingClassifier(estimator=SPLINE), labels_from(Y, 3), {}, (3,)),
}


@pytest.mark.parametrize("task", TASKS)
def test_values_add_up_to_the_raw_score(task):
    model, y, others, outputs = TASKS[task]
    explanation = model.set_params(n_estimators=6).fit(FRAME, y, **others).explain(FRAME)
    assert explanation.values.shape == (*FRAME.shape, *outputs)
    assert_adds_up(explanation, raw_scores(model, FRAME))
    assert model.explain(FRAME[:0]).values.shape == (0, FRAME.shape[1], *outputs)


def test_a_line_is_credited_from_its_columns_median():
    X, y = numbers(201)
    model = sw.GradientBoostingRegressor(estimator=LINE).fit(X, y)
    np.testing.assert_allclose(model.explain(X).values, model.coef_ * (X - np.median(X, axis=0)), atol=1e-12)


def test_an_offset_joins_the_base_value():
    offset = np.log(1 + QUERIES % 4)
    model = sw.BoostRegressor(n_estimators=5, loss="poisson").fit(FRAME, np.abs(Y), offset=offset)
    assert_adds_up(model.explain(FRAME, offset), np.log(model.predict(FRAME, offset)))
    np.testing.assert_array_equal(model.explain(FRAME, offset).values, model.explain(FRAME, 0).values)
    with pytest.raises(ValueError, match="offset"):
        model.explain(FRAME)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (sw.AdaBoostRegressor(n_estimators=2), "weighted median"),
        (
            sw.GradientBoostingRegressor(n_estimators=2, estimator=DecisionTreeRegressor()),
            "DecisionTreeRegressor",
        ),
    ],
)
def test_what_is_not_a_sum_of_our_terms_is_refused(model, reason):
    with pytest.raises(ValueError, match=reason):
        model.fit(FRAME, Y).explain(FRAME)
    assert model.partial_dependence(FRAME, "a", [-0.5, 0.5]).average.argmax() == 1


def test_sparse_rows_are_explained_like_dense_ones():
    X, y = numbers(300, 6, gaps=0.05)
    X[np.abs(X) < 0.6] = 0
    model = sw.BoostRegressor(n_estimators=4).fit(sparse := scipy.sparse.csr_array(X), y)
    np.testing.assert_array_equal(model.explain(sparse).values, model.explain(X).values)
    np.testing.assert_array_equal(model.explain(sparse)[5].column(2), X[5:6, 2])


@functools.cache
def automatic():
    """Three slopes, of which two oppose; a category; and a column of noise."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal([5, -3, 0, 0], size=(400, 4)), columns=["up", "down", "weak", "noise"])
    shop = rng.integers(0, 8, len(frame))
    truth = np.column_stack([(frame - frame.mean()) * [2, -2, 1, 0], shop / 2 - shop.mean() / 2])
    frame["shop"] = np.array(list("stuvwxyz"))[shop]
    model = sw.BoostRegressor(learning_rate=0.2).fit(
        frame, truth.sum(axis=1) + rng.normal(0, 0.3, len(frame))
    )
    return model, frame, truth


def test_the_automatic_model_is_explained_in_the_callers_columns(tmp_path):
    model, frame, truth = automatic()
    assert {RidgeFeature, Arithmetic, TargetEncoding} <= set(map(type, model.model_.transforms))
    explanation = model.explain(frame)
    assert_adds_up(explanation, model.predict(frame))
    errors = np.sqrt(np.square(explanation.values - truth).mean(axis=0))
    assert (errors < [0.6, 0.6, 0.3, 0.15, 0.3]).all()  # with fixed shares, the first two are off by over 1
    model.save(tmp_path / "model.sw")
    np.testing.assert_array_equal(sw.load(tmp_path / "model.sw").explain(frame).values, explanation.values)


def test_a_row_has_the_same_bits_alone_and_on_any_threads():
    model, frame, _ = automatic()
    alone = model.set_params(n_jobs=1).explain(frame).values
    np.testing.assert_array_equal(model.set_params(n_jobs=3).explain(frame).values, alone)
    np.testing.assert_array_equal(model.explain(frame[137:138]).values, alone[137:138])


CODES = np.array(list(itertools.product(range(5), range(5))) * 4, float)


@pytest.mark.parametrize(
    ("derived", "slopes"),
    [
        (Arithmetic([0, 1], "-", [2.0, 2.0]), [1, -1]),
        (RidgeFeature([0, 1], [[0, 2, 4]] * 2, [[4], [-12]]), [1, -3]),
        (
            TargetEncoding(
                [0, 1], [5, 5], [6 * a + b for a, b in CODES[:25].astype(int)], [CODES[:25, 0], [4] * 25]
            ),
            [1, 0],
        ),
    ],
)
def test_a_derived_column_credits_each_source_with_its_own_pull(derived, slopes):
    """The trees read the derived column alone, and return its value."""
    wide = Pipeline([derived], 2).extend(CODES)
    only = wide * (np.arange(wide.shape[1]) == 2)
    grown = sw.BoostRegressor(n_estimators=1, learning_rate=1, reg_lambda=0, max_depth=9).fit(
        only, wide[:, 2]
    )
    model = with_model(grown, schema=dataclasses.replace(grown.model_.schema, width=2), transforms=[derived])
    np.testing.assert_allclose(model.explain(CODES).values, (CODES - 2) * slopes, atol=1e-4)


def test_shaps_own_plots_take_the_conversion():
    shap = pytest.importorskip("shap")
    model = sw.BoostClassifier(n_estimators=3).fit(FRAME, np.array(list("pqr"))[labels_from(Y, 3)])
    explanation = model.explain(FRAME[:20])
    converted = explanation.to_shap()
    assert isinstance(converted, shap.Explanation)
    np.testing.assert_array_equal(converted[:, "shop", "q"].values, explanation.of("q").values[:, 4])
    pytest.importorskip("matplotlib.pyplot").figure()  # shap draws on the current one
    ax = shap.plots.waterfall(converted[0, :, 1], show=False)
    assert f"{FRAME['shop'][0]} = shop" in [label.get_text() for label in ax.get_yticklabels()]


def test_a_blend_of_vector_leaves_and_derived_columns_is_explained_and_drawn():
    X, y = numbers(240, 3)
    model = sw.BoostClassifier(learning_rate=0.5).fit(X, labels_from(y, 8))
    assert_adds_up(model.explain(X[:20]), model.decision_function(X[:20]))
    nodes, leaves = model.trees_table().to_pandas(), model.apply(X[:1])[0]
    reached = nodes.iloc[model.model_.terms.tree_starts[:-1] + leaves]
    own = reached.dropna(subset="value")
    total = sum(reached["vector"].dropna()) + np.bincount(own["output"].astype(int), own["value"], 8)
    np.testing.assert_allclose(model.model_.base_score + total, model.decision_function(X[:1])[0])
    derived = nodes[(nodes["node"] == 0) & (nodes["column"].str.len() > 2) & nodes["output"].isna()].iloc[0]
    texts = [text.get_text() for text in sw.plot.tree(model, derived["tree"], ax=Figure().subplots()).texts]
    assert any(text.startswith(derived["column"]) for text in texts)
