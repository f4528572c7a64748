import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import stagewise as sw
from stagewise.dataset import capped_weights
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.tree import quantization
from tables import HASTY, labels_from, mixed, numbers, raw_scores, rmse

BOTH_FITS = pytest.mark.parametrize(
    "fit", [{"n_estimators": 30, "learning_rate": 0.3}, HASTY], ids=["plain", "automatic"]
)


@BOTH_FITS
@pytest.mark.parametrize("factor", [1e-200, 1 / 600, 1e200])
@pytest.mark.parametrize("kind", [sw.BoostRegressor, sw.BoostClassifier])
def test_the_unit_of_weight_changes_nothing(kind, factor, fit):
    X, y = numbers()
    y, weights = y if kind is sw.BoostRegressor else y > 2, np.random.default_rng(0).lognormal(size=len(y))
    a, b = (raw_scores(kind(**fit).fit(X, y, each), X) for each in (weights, weights * factor))
    np.testing.assert_allclose(a, b, atol=1e-9)


@BOTH_FITS
@pytest.mark.parametrize(
    ("scale", "shift"), [(1e-300, 0), (1e-8, 0), (1e300, 0), (2e307, 0), (1, 1e9), (1, -1e13)]
)
def test_the_unit_of_the_target_changes_little(scale, shift, fit):
    X, y = numbers()
    y = (y + shift) - shift  # a large shift rounds the target, which may move the round that stops the fit
    model = sw.BoostRegressor(**fit | {"learning_rate": 0.3})
    expected = rmse(model.fit(X, y).predict(X), y)
    assert rmse((model.fit(X, y * scale + shift).predict(X) - shift) / scale, y) == pytest.approx(
        expected, rel=0.15
    )
    assert np.isfinite(model.history_["train"]).all()
    assert model.feature_importances_.argmax() == 0


def test_penalties_are_in_the_callers_units():
    X, y = numbers()
    a = sw.BoostRegressor(n_estimators=9, reg_lambda=5, reg_alpha=2, gamma=3, min_child_weight=9).fit(X, y)
    b = sw.BoostRegressor(n_estimators=9, reg_lambda=50, reg_alpha=80, gamma=480, min_child_weight=90)
    np.testing.assert_allclose(b.fit(X, 4 * y, np.full(len(y), 10)).predict(X), 4 * a.predict(X), rtol=1e-9)


def test_whole_weights_act_as_repeats():
    X, y = numbers(levels=30)
    weights = np.random.default_rng(0).integers(1, 4, len(y))
    model = sw.BoostRegressor(n_estimators=20, max_depth=3, reg_lambda=1, min_child_weight=3)
    expected = model.fit(np.repeat(X, weights, axis=0), np.repeat(y, weights)).predict(X)
    np.testing.assert_allclose(model.fit(X, y, weights).predict(X), expected, atol=1e-4)


@BOTH_FITS
def test_rows_of_weight_zero_are_as_if_absent(fit):
    frame, y = mixed(900)
    y, kept = labels_from(y, 3).astype(float), np.arange(900) % 3 > 0
    model = sw.BoostClassifier(**fit, subsample=0.7)
    expected = model.fit(frame[kept], y[kept]).predict_proba(frame)
    spoilt = frame.assign(a=frame["a"].where(kept, 50), shop=frame["shop"].where(kept, "other"))
    y[~kept] = np.resize([np.nan, 9], 300)
    np.testing.assert_array_equal(model.fit(spoilt, y, kept).predict_proba(frame), expected)


@pytest.mark.parametrize(
    "fit", [{"n_estimators": 100}, HASTY | {"learning_rate": 0.3}], ids=["plain", "automatic"]
)
@pytest.mark.parametrize("weight", [1e4, 1e8, 1e14])
@pytest.mark.parametrize("heavy_row", [0, 1, 2])
def test_one_heavy_row_does_not_flatten_the_rest(heavy_row, weight, fit):
    (X, y), (X_test, y_test) = numbers(1000), numbers(1000, seed=1)
    weights = np.where(np.arange(1000) == heavy_row, weight, 1)
    model = sw.BoostRegressor(**fit)
    easy = rmse(model.fit(X, y).predict(X_test), y_test)
    assert rmse(model.fit(X, y, weights).predict(X_test), y_test) < easy + 0.1


def test_one_wild_target_does_not_flatten_the_rest():
    X, y = numbers()
    X[0, 2], y[0] = 5, 1e13
    model = sw.BoostRegressor(
        n_estimators=300, learning_rate=0.5, reg_lambda=0, max_bin=255, min_child_weight=1
    )
    X[:, 2] = X[:, 2] > 1
    assert rmse(model.fit(X, y).predict(X)[1:], y[1:]) < 0.1


@pytest.mark.parametrize("growth", ["depthwise", "symmetric"])
def test_two_words_give_the_model_that_one_does(growth, monkeypatch):
    frame, y = mixed()
    model = sw.BoostRegressor(n_estimators=3, max_depth=3, subsample=0.8, growth=growth)
    expected = model.fit(frame, y).predict(frame)
    monkeypatch.setattr("stagewise.learners.tree.needs_two_words", lambda *_: True)
    finer = model.fit(frame, y).predict(frame)
    np.testing.assert_allclose(finer, expected, atol=1e-4)
    assert (finer != expected).any()  # the second word was used, so the rounding differs


@pytest.mark.parametrize("count", [1, 1000, 200_000])
@pytest.mark.parametrize("spread", [0, 3, 12])
@pytest.mark.parametrize("words_per_bin", [1, 2])
def test_integer_sums_cannot_overflow_and_stay_true(count, spread, words_per_bin):
    rng = np.random.default_rng(0)
    gradients, hessians = rng.lognormal(0, spread, (2, count)).astype(
        np.float32
    )  # one sign is the worst case
    words = np.zeros((2, count), np.int64)
    of = quantization.Derivatives(gradients, hessians, np.empty(0, np.float32), np.array([0, count]))
    g_scale, h_scale, *_ = quantization.quantize(
        ThreadPool(1).job_queue, of, 0, words[:words_per_bin], np.empty((1, 8), np.int64)
    )
    first, last = (sum(plane.tolist()) for plane in words)
    sums = divmod(first, 2**32) if words_per_bin == 1 else (first, last)
    assert max(sums) < 2 ** (31 if words_per_bin == 1 else 62)
    np.testing.assert_allclose(
        np.divide(sums, (g_scale, h_scale)),
        (gradients.sum(dtype=float), hessians.sum(dtype=float)),
        rtol=1e-5,
    )
    assert 2**quantization.SHARED_BITS + quantization.MAX_ROWS_SHARING < 2**31


def test_validation_weights_are_capped_only_where_a_row_would_decide():
    balanced = np.where(np.arange(5000) < 50, 99, 1).astype(np.float32)
    np.testing.assert_array_equal(capped_weights(balanced), balanced)
    capped = capped_weights(np.append(balanced, np.float32(1e9)))
    assert capped.max() / capped.sum() <= 0.05


@BOTH_FITS
def test_constant_data(fit):
    X, y = numbers()
    model = sw.BoostRegressor(**fit)
    assert set(model.fit(X, np.full(len(y), 0.7)).predict(X)) == {0.7}
    assert not model.feature_importances_.any()
    assert model.fit(np.ones_like(X), y).predict(X) == pytest.approx(y.mean(), abs=0.05)
    assert model.fit(X[:1], y[:1]).predict(X) == pytest.approx(y[0])


LABELS = [
    np.array(["low", "mid", "high"]),
    np.array(["low", "mid", "high"], object),
    np.array(["low", "mid", "high"], np.dtypes.StringDType()),
    np.array([b"a", b"b", b"\xff"]),
    np.array([-1, 4, 2**62 + 1]),
    np.array([2**64 - 1, 2**64 - 2, 0], np.uint64),
    np.array([1.0, 2.0, 5.0], np.float32),
    np.array([True, False, True]),
    np.array(["2024-01-01", "2023-01-01", "2025-01-01"], "M8[D]"),
]


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: str(labels.dtype))
def test_labels_come_back_as_given(labels, tmp_path):
    X, _ = numbers(levels=10)
    y = labels[np.digitize(X[:, 0], [-0.3, 0.3])]
    sw.BoostClassifier(n_estimators=10).fit(X, y).save(tmp_path / "m")
    predictions = sw.load(tmp_path / "m").predict(X)
    np.testing.assert_array_equal(predictions, y)
    assert predictions.dtype == (object if y.dtype.kind == "T" else y.dtype)


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        pd.Series,
        pd.Categorical,
        pl.Series,
        pa.array,
        lambda y: pa.chunked_array([pa.array(y).dictionary_encode()]),
    ],
)
@pytest.mark.parametrize("labels", [["no", "yes"], [3, 2**60 + 1]])
def test_labels_from_any_library(labels, wrap):
    X, _ = numbers(levels=10)
    y = [labels[int(x > 0)] for x in X[:, 0]]
    assert sw.BoostClassifier(n_estimators=10).fit(X, wrap(y)).predict(X).tolist() == y


@BOTH_FITS
def test_one_class_rare_classes_and_many_classes(fit):
    X, _ = numbers(levels=40)
    model = sw.BoostClassifier(**fit)
    assert model.fit(X, ["only"] * len(X)).predict_proba(X).tolist() == [[1.0]] * len(X)
    y = (X[:, 0] > 0).astype(int)
    y[0], y[1:5], X[1:5, 2] = 2, 3, 9
    assert model.fit(X, y).predict_proba(X).shape == (len(X), 4)
    assert model.predict(X)[1:].tolist() == y[1:].tolist()
    assert model.fit(X[:3], ["a", "b", "c"]).classes_.tolist() == ["a", "b", "c"]


def test_more_classes_than_a_byte_holds():
    y = np.arange(1500) % 300
    X = np.stack([y // 20, y % 20], axis=1)
    assert (
        sw.BoostClassifier(n_estimators=8, min_child_weight=0, learning_rate=0.3).fit(X, y).score(X, y) == 1
    )
