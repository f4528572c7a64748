"""Free text and dirty strings: what is learnt from them, and that the model is still one model."""

import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import r2_score, roc_auc_score

import stagewise as sw
from business import BLAME, LETTERS, PRAISE, reviews
from every_loss import CASES
from stagewise.data.texts import MAX_CHARACTERS, Texts, normalized
from stagewise.features.base import GradientPairs, TextContext
from stagewise.features.ngrams import SparseRows, Vocabulary
from stagewise.features.quantities import quantities_in
from stagewise.features.sparse_ridge import Prior, fit_ridges, leading_directions
from stagewise.features.text import TextScore
from stagewise.model.reference import reference_raw_scores

X, SIGNAL = reviews(1200)
NEW, NEW_SIGNAL = reviews(400, seed=1)
Y = SIGNAL + np.random.default_rng(2).normal(0, 0.5, len(X))
QUICK = {"learning_rate": 0.3, "early_stopping_rounds": 5}
PLAIN = {"n_estimators": 30, "max_depth": 3, "learning_rate": 0.2, "text_features": ["review"]}


@pytest.fixture(scope="module")
def model():
    return sw.BoostRegressor(**QUICK).fit(X, Y)


def kinds(model):
    return {entry["kind"]: entry["columns"] for entry in model.diagnostics_}


def test_the_default_fit_reads_reviews_and_says_so(model):
    assert r2_score(NEW_SIGNAL, model.predict(NEW)) > 0.85
    assert kinds(model)["text"] == ["review"]
    assert model.feature_importances_[0] > 0.7
    new_y = NEW_SIGNAL + np.random.default_rng(3).normal(0, 0.5, len(NEW))
    assert model.search_["loss"] == pytest.approx(np.std(new_y - model.predict(NEW)), rel=0.2)


def test_misspelt_words_and_other_case_count(model):
    misspelt = NEW["review"].str.upper().str.replace(r"(\w{6})\w", r"\1", regex=True)
    assert not misspelt.str.contains("EXCELLENT").any()
    assert np.corrcoef(model.predict(NEW.assign(review=misspelt)), NEW_SIGNAL)[0, 1] > 0.8


def test_japanese_needs_no_spaces():
    rng = np.random.default_rng(0)
    is_good = rng.random(900) < 0.5
    kana = ["".join(map(chr, codes)) for codes in rng.integers(0x3041, 0x3093, (900, 12))]
    opinions = np.where(is_good, "最高", "最低")
    frame = pd.DataFrame(
        {"感想": [text[:5] + word + text[5:] for text, word in zip(kana, opinions, strict=True)]}
    )
    model = sw.BoostClassifier(**QUICK).fit(frame[:600], is_good[:600])
    assert roc_auc_score(is_good[600:], model.predict_proba(frame[600:])[:, 1]) > 0.99
    assert opinions[600] in model.explain(frame[600:601]).words()["word"][:3].to_pylist()  # pairs overlap


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("23.4 kmpl", {"": 23.4, "kmpl": 23.4}),
        ("190Nm@ 1,750-2750rpm", {"": 190, "nm": 190, "rpm": 2750}),
        ("1,5 kg", {"": 1.5, "g": 1500}),
        (".5 kilograms, \u22122 m or 1 500 h", {"": 0.5, "g": 500, "m": -2, "hour": 1500}),
        ("Rs. 1,001", {"": 1001, "rs": 1001}),
        ("800K", {"": 8e5, "k": 800}),
        ("from $1.2M, -5°", {"": 1.2e6, "$": 1.2e6, "°": -5}),
        ("築３年", {"": 3, "年": 3}),
        ("A320 v1.2.3", {}),
    ],
)
def test_quantities_are_found_with_their_units(text, expected):
    assert quantities_in(normalized(text)) == pytest.approx(expected)


def test_amounts_in_two_units_are_one_feature():
    grams = np.random.default_rng(0).integers(50, 3000, 900)
    frame = pd.DataFrame({"pack": [f"{n} g" if n % 2 else f"{n / 1000} kg" for n in grams]})
    model = sw.BoostRegressor(**QUICK).fit(frame[:600], grams[:600])
    assert r2_score(grams[600:], model.predict(frame[600:])) > 0.99


@pytest.mark.parametrize("pattern", ["C{:06}", "order {} of 2024", "{:x}0f3a-77b2-9c1d"])
def test_ids_that_follow_the_target_are_not_read(pattern):
    order = np.argsort(Y)
    frame = X.iloc[order].assign(review=[pattern.format(1000 + row) for row in range(len(X))])
    model = sw.BoostRegressor(assume_independent=True, **QUICK).fit(frame, Y[order])
    assert "text" not in kinds(model)


@pytest.mark.parametrize("pattern", ["USD {:.0f}", "approx {:.0f} sq ft", "约{:.0f}平米", "about {:.1f}"])
def test_amounts_among_words_are_not_taken_for_ids(pattern):
    amounts = np.random.default_rng(0).uniform(200, 5000, 900)
    frame = pd.DataFrame({"cell": list(map(pattern.format, amounts))})
    model = sw.BoostRegressor(**QUICK).fit(frame[:600], amounts[:600])
    assert r2_score(amounts[600:], model.predict(frame[600:])) > 0.99


def test_a_long_common_beginning_does_not_hide_the_text():
    greeting = "Thank you for writing to us. " * 5
    model = sw.BoostRegressor(**QUICK).fit(X.assign(review=greeting + X["review"]), Y)
    assert r2_score(NEW_SIGNAL, model.predict(NEW.assign(review=greeting + NEW["review"]))) > 0.8


def test_a_words_effect_counts_the_category_of_a_cell_that_recurs():
    is_special = np.arange(len(X)) % 3 == 0
    frame = X.assign(review=X["review"].mask(is_special, "Daily Special"))
    model = sw.BoostRegressor(**PLAIN).fit(frame, Y + 9 * is_special)
    effects = {entry["word"]: entry["effect"] for entry in model.explain(frame[:1]).words().to_pylist()}
    without = model.predict_one(["special", X["price"][0]])
    assert effects["daily"] == pytest.approx(model.predict(frame[:1])[0] - without)


def test_text_of_pure_noise_is_left_out_and_named():
    model = sw.BoostRegressor(**QUICK).fit(X, X["price"] + np.random.default_rng(0).normal(size=len(X)))
    assert "text" not in kinds(model)
    assert kinds(model)["unread text"] == ["review"]


def test_no_row_sees_its_own_target():
    texts = Texts(X["review"].tolist(), np.arange(len(X)))
    rows = np.arange(len(X))
    negative_gradients = Y[None].copy()
    context = TextContext(
        {0: texts}, True, True, GradientPairs(negative_gradients, np.ones((1, len(X)))), rows % 16, rows
    )
    [proposal] = TextScore.propose_for(context, 0)
    before = proposal.cross_fit(None, rows)[1][0]
    negative_gradients[0, 5] += 100
    after = proposal.cross_fit(None, rows)[1][0]
    assert after[5] == pytest.approx(before[5], abs=1e-5)
    assert np.abs(after - before).max() > 0.5


def test_a_plain_fit_does_not_memorise_copies():
    noise = np.random.default_rng(0).normal(size=300)
    copies = np.tile(np.arange(300), 4)
    model = sw.BoostRegressor(categorical_features=[], **PLAIN).fit(X.iloc[copies][["review"]], noise[copies])
    assert model.predict(NEW).std() < 0.3


def naive_ngrams(text):
    words = re.findall(r"[a-z0-9\xc0-\u1fff]+|\S", text)
    padded = f" {text} "
    spellings = {
        padded[first : first + size] for size in (2, 3, 4) for first in range(len(padded) - size + 1)
    }
    return {*words, *zip(["", *words], words, strict=False)}, spellings


@given(st.lists(st.text("ab1 é.最\n", max_size=14), min_size=1, max_size=6))
def test_tfidf_has_the_inner_products_of_a_naive_one(cells):
    texts = list(map(normalized, cells))
    blocks = [naive_ngrams(text) for text in texts]
    expected = np.zeros((len(texts), len(texts)))
    for sets in zip(*blocks, strict=True):
        has = np.array([[ngram in ngrams for ngram in set().union(*sets)] for ngrams in sets], float)
        rows = has * (1 + np.log((1 + 2 * len(texts)) / (1 + 2 * has.sum(axis=0))))
        rows /= np.sqrt(2 * np.square(rows).sum(axis=1, keepdims=True)) + 1e-30
        expected += rows @ rows.T
    vocabulary = Vocabulary.learn(texts, np.full(len(texts), 2), 1000)
    starts, ngrams, values = vocabulary.matrix(texts)
    dense = np.zeros((len(texts), len(vocabulary.hashes)))
    dense[np.repeat(np.arange(len(texts)), np.diff(starts)), ngrams] = values
    np.testing.assert_allclose(dense @ dense.T, expected, atol=2e-3)  # the idf is a float16


def test_the_sparse_solvers_match_dense_ones(monkeypatch):
    monkeypatch.setattr("stagewise.features.sparse_ridge._TOLERANCE", 1e-6)
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(60, 20)) * 0.5 ** np.arange(20)
    dense /= np.linalg.norm(dense, axis=1, keepdims=True)
    matrix = SparseRows(
        np.arange(61) * 20, np.tile(np.arange(20, dtype=np.uint32), 60), np.float32(dense).ravel()
    )
    weights = rng.integers(0, 4, (60, 8)).astype(float)
    sums = weights * (dense[:, :1] + rng.normal(0, 0.1, (60, 8)))
    coefficients, _ = fit_ridges(matrix, 20, sums, weights, Prior(3.0))
    for model in range(8):
        gram = dense.T @ (dense * weights[:, [model]]) + 3 * np.eye(20)
        np.testing.assert_allclose(
            coefficients[:, model], np.linalg.solve(gram, dense.T @ sums[:, model]), atol=1e-4
        )
    cosines = leading_directions(matrix, 20, np.ones(60)) @ np.linalg.svd(dense)[2][:8].T
    np.testing.assert_allclose(np.abs(np.diag(cosines))[:5], 1, atol=0.01)


def test_every_way_to_predict_gives_the_same_bits(model, tmp_path):
    odd = [None, "", " NA ", "\ud800 \0 superb", "lovely " * 5000, "\uff33UPERB", X["review"][0]]
    frame = pd.concat([NEW[:20], pd.DataFrame({"review": pd.Series(odd, dtype=object), "price": 0.0})])
    expected = model.predict(frame)
    model.save(tmp_path / "m.sw")
    served = sw.serving.load(tmp_path / "m.sw")
    rows = frame.to_dict("records")
    for predictions in (
        sw.load(tmp_path / "m.sw").predict(frame),
        pickle.loads(pickle.dumps(model)).predict(frame),
        [served.predict_one(row) for row in rows],
        [served.predict_one(list(row.values())) for row in rows],
        [model.predict_one(row) for _, row in frame.iterrows()],
        reference_raw_scores(model.model_, model.model_.encode(frame))[:, 0],
        list(model.staged_predict(frame))[-1],
    ):
        np.testing.assert_array_equal(predictions, expected)
    np.testing.assert_array_equal(model.predict(pl.from_pandas(NEW[:20])), expected[:20])
    assert expected[20] == expected[21] == expected[22]
    assert model.predict(NEW[:0]).shape == (0,)


def test_threads_do_not_change_the_model(model):
    other = sw.BoostRegressor(n_jobs=1, **QUICK).fit(X, Y)
    np.testing.assert_array_equal(other.predict(NEW), model.predict(NEW))


def test_only_the_first_characters_of_a_cell_are_read(model):
    padding = "x" * MAX_CHARACTERS
    assert model.predict_one([f"{padding} awful", 0]) == model.predict_one([f"{padding} superb", 0])
    frame = X.assign(review=X["review"].where(X.index != 3, padding + "y"))
    [message] = (entry["message"] for entry in sw.BoostRegressor(**PLAIN).fit(frame, Y).diagnostics_)
    assert "first 10,000 characters" in message


def test_the_file_stays_small_however_many_words_there_are(tmp_path):
    rng = np.random.default_rng(0)
    words = ["".join(word) for word in rng.choice(LETTERS, (60_000, 7))]
    frame = pd.DataFrame({name: list(map(" ".join, rng.choice(words, (3000, 40)))) for name in "abc"})
    model = sw.BoostRegressor(n_estimators=2, text_features=list("abc")).fit(frame, rng.normal(size=3000))
    model.save(tmp_path / "m.sw")
    assert (tmp_path / "m.sw").stat().st_size < 3e6


def test_explanations_are_in_the_callers_columns_and_name_the_words(model):
    explanation = model.explain(NEW[:40])
    np.testing.assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, model.predict(NEW[:40])
    )
    assert np.corrcoef(explanation.values[:, 1], NEW["price"][:40])[0, 1] > 0.8
    assert list(explanation[3:5].column("review")) == list(NEW["review"][3:5])
    words = explanation.words().to_pandas()
    effects = words.groupby("word")["effect"].sum().sort_values()
    assert set(effects.index[:6]) == set(BLAME)
    assert set(effects.index[-6:]) == set(PRAISE)
    first = words.iloc[0]
    without = NEW["review"][0].replace(first["word"], "")
    assert first["effect"] == pytest.approx(
        model.predict(NEW[:1])[0] - model.predict_one([without, NEW["price"][0]])
    )
    labels = [label.get_text() for label in sw.plot.waterfall(explanation).get_yticklabels()]
    assert any(re.match(f"review has ({'|'.join(PRAISE + BLAME)})", label) for label in labels)


def test_effects_of_a_text_column(model):
    values = ["superb lovely reliable", None, "awful broken useless"]
    effect = model.partial_dependence(NEW, "review", values)
    expected = [
        model.predict(NEW.assign(review=pd.Series([value] * len(NEW), dtype=object))).mean()
        for value in values
    ]
    np.testing.assert_allclose(effect.average, expected)
    assert len(model.partial_dependence(NEW, "review", 4).values) == 4
    product = sw.BoostRegressor(**PLAIN).fit(X, SIGNAL * np.sign(X["price"]) + 2 * SIGNAL)
    assert product.interactions(NEW)["strength"][0].as_py() > 0.5


@pytest.mark.parametrize("name", CASES)
def test_every_loss_learns_from_text_with_weights_and_a_constraint(name):
    case = CASES[name]
    y, others = case.data(SIGNAL)
    weights = None if "qid" in others else 1 + np.arange(len(X)) % 3
    signs = None if name == "multiclass" else {"price": 1}
    model = case.kind(loss=case.loss, monotone_constraints=signs, **QUICK).fit(X, y, weights, **others)
    scores = model.raw_scores(NEW)
    assert np.corrcoef(scores[:, -1], NEW_SIGNAL)[0, 1] > 0.7
    if signs:
        assert (model.raw_scores(NEW.assign(price=NEW["price"] + 0.5)) >= scores).all()
    if name != "band":  # whose outputs are sorted
        explanation = model.explain(NEW[:5])
        total = explanation.values.sum(axis=1) + explanation.base_values
        np.testing.assert_allclose(total.reshape(5, -1), scores[:5] * model.score_factor_, atol=1e-8)


def test_many_classes_are_told_apart():
    rng = np.random.default_rng(0)
    names = np.array(["".join(word) for word in rng.choice(LETTERS, (20, 6))])
    y = rng.integers(20, size=len(X))
    frame = pd.DataFrame({"title": X["review"] + " " + names[y]})
    assert sw.BoostClassifier(**QUICK).fit(frame[:900], y[:900]).score(frame[900:], y[900:]) > 0.97


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        (PLAIN, {}),
        (PLAIN | {"early_stopping_rounds": 5}, {"X_val": NEW, "y_val": NEW_SIGNAL}),
        (QUICK, {"X_val": NEW, "y_val": NEW_SIGNAL}),
        (QUICK, {"groups": np.arange(len(X)) // 10}),
        (QUICK, {"time_order": np.arange(len(X)), "sample_weight": np.arange(len(X)) % 4}),
        (QUICK | {"effort": "low", "text_features": [0]}, {}),
        (QUICK | {"max_depth": 1}, {}),
    ],
)
def test_every_kind_of_fit_reads_text(settings, arguments):
    model = sw.BoostRegressor(**settings).fit(X, Y, **arguments)
    assert r2_score(NEW_SIGNAL, model.predict(NEW)) > 0.8


@pytest.mark.parametrize("settings", [PLAIN, QUICK])
def test_interaction_constraints_hold_for_a_texts_features(settings):
    y = SIGNAL * np.sign(X["price"]) + 2 * SIGNAL
    apart = sw.BoostRegressor(interaction_constraints=[["review"], ["price"]], **settings).fit(X, y)
    assert apart.interactions(NEW)["strength"][0].as_py() < 1e-9
    together = sw.BoostRegressor(interaction_constraints=[["review", "price"]], **settings).fit(X, y)
    assert together.interactions(NEW)["strength"][0].as_py() > 0.5


def test_a_resumed_fit_is_the_uninterrupted_one(tmp_path):
    sw.BoostRegressor(**PLAIN | {"n_estimators": 12}).fit(X, Y).save(tmp_path / "m.sw")
    resumed = sw.load(tmp_path / "m.sw").set_params(warm_start=True, n_estimators=30).fit(X, Y)
    np.testing.assert_array_equal(resumed.predict(NEW), sw.BoostRegressor(**PLAIN).fit(X, Y).predict(NEW))
    more, signal = reviews(600, seed=5)
    resumed.set_params(n_estimators=40).fit(more, signal)
    assert r2_score(NEW_SIGNAL, resumed.predict(NEW)) > 0.8


def test_resuming_on_old_and_new_rows_keeps_the_components():
    rng = np.random.default_rng(0)
    topics = rng.integers(4, size=2400)
    vocabularies = np.array(["".join(word) for word in rng.choice(LETTERS, (160, 5))]).reshape(4, 40)
    cells = [" ".join(rng.choice(vocabularies[topic], 6)) for topic in topics]
    frame = pd.DataFrame({"review": cells, "x": rng.normal(size=2400)})
    y = np.array([-3, -1, 1, 3])[topics] * frame["x"]
    model = sw.BoostRegressor(**PLAIN | {"max_depth": 5}).fit(frame[:1200], y[:1200])
    before = model.score(frame[2000:], y[2000:])
    model.set_params(warm_start=True, n_estimators=60).fit(frame[:2000], y[:2000])
    assert model.score(frame[2000:], y[2000:]) > max(0.8, before - 0.02)


def test_a_warm_start_says_that_it_cannot_add_text():
    model = sw.BoostRegressor(n_estimators=2, text_features=[], warm_start=True).fit(X, Y)
    with pytest.warns(UserWarning, match="does not read 'review' as text, and a warm start cannot"):
        model.set_params(n_estimators=3, text_features=["review"]).fit(X, Y)


@pytest.mark.parametrize(
    "estimator", [sw.BoostRegressor(n_estimators=3), sw.BoostRegressor(effort="low"), sw.AdaBoostRegressor()]
)
def test_a_fit_that_reads_no_text_says_so(estimator):
    with pytest.warns(UserWarning, match="'review' was read as a category.*text_features"):
        assert kinds(estimator.fit(X, Y))["unread text"] == ["review"]


@pytest.mark.parametrize("settings", [{"text_features": []}, {"categorical_features": ["review"]}])
def test_text_can_be_turned_off(settings, tmp_path):
    with warnings.catch_warnings(action="error"):
        model = sw.BoostRegressor(**settings, **QUICK).fit(X, Y)
    assert kinds(model) == {"unused columns": ["review"]}
    model.to_onnx(tmp_path / "m.onnx")


def test_refusals_name_the_parameter(model, tmp_path):
    for export in (model.to_onnx, model.to_xgboost):
        with pytest.raises(ValueError, match=r"text_features=\[\]"):
            export(tmp_path / "m")
    with pytest.raises(ValueError, match=r"text_features lists 'reviw'.*'review'"):
        sw.BoostRegressor(text_features=["reviw"]).fit(X, Y)
    with pytest.raises(TypeError, match="text_features lists column 'price', which holds numbers"):
        sw.BoostRegressor(text_features=["price"]).fit(X, Y)
    with pytest.raises(ValueError, match="text_features must be a list"):
        sw.BoostRegressor(text_features="review").fit(X, Y)
    ordered = X.astype({"review": pd.CategoricalDtype(X["review"], ordered=True)})
    with pytest.raises(ValueError, match="'review' is in both text_features and monotone_constraints"):
        sw.BoostRegressor(monotone_constraints={"review": 1}, **PLAIN).fit(ordered, Y)
    X.assign(y=Y).to_parquet(tmp_path / "rows.parquet")
    rows = sw.scan_parquet(tmp_path / "rows.parquet")
    with pytest.raises(ValueError, match="text_features needs the rows in one process"):
        sw.BoostRegressor(**PLAIN).fit(rows.drop("y"), rows["y"])


@pytest.mark.parametrize(
    "cells", [[None] * 3, ["", " ", "NA"], ["same"] * 3, ["a", "b", "c"], ["a b", "a c", None]]
)
@pytest.mark.parametrize("n_estimators", [2, None])
def test_a_declared_column_with_next_to_no_text(cells, n_estimators):
    frame = pd.DataFrame({"review": pd.Series(cells, dtype=object), "price": [1.0, 2.0, 3.0]})
    model = sw.BoostRegressor(n_estimators=n_estimators, text_features=["review"]).fit(frame, [1, 2, 4])
    assert np.isfinite(model.predict(NEW[:5])).all()


def test_the_command_reads_text_as_python_does(run):
    X.assign(y=Y).to_csv("train.csv", index=False)
    NEW.assign(review=NEW["review"] + " <b>", y=NEW_SIGNAL).to_csv("new.csv", index=False)
    flags = ["--target", "y", "--n-estimators", 30, "--max-depth", 3, "--learning-rate", 0.2, "-o", "m.sw"]
    status, out, _ = run("train", "train.csv", "--text", "review", *flags)
    assert (status, "  text: review" in out) == (0, True)
    assert run("predict", "m.sw", "new.csv", "-o", "out.csv")[::2] == (
        0,
        "Wrote 400 predictions to out.csv.\n",
    )
    expected = sw.BoostRegressor(**PLAIN).fit(X, Y).predict(pd.read_csv("new.csv"))
    np.testing.assert_allclose(pd.read_csv("out.csv").iloc[:, -1], expected, atol=1e-6)
    assert run("report", "m.sw", "new.csv", "-o", "page.html")[0] == 0
    assert re.search(r"(?s)Words in review.*excellent.*terrible", Path("page.html").read_text("utf-8"))
    assert run("train", "train.csv", "--no-text", *flags)[::2] == (0, "")
    assert sw.load("m.sw").text_features == []
