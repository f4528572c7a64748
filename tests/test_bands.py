"""Calibrated quantiles on later rows, on rows of unlike sizes, and near zero."""

import numpy as np
import pandas as pd
import pytest

import stagewise as sw
from structured import customers, repeated
from test_to_onnx import assert_runs_alike

BAND = sw.losses.Quantile([0.05, 0.5, 0.95])


def coverage(band, y):
    return np.mean((band[:, 0] <= y) & (y <= band[:, -1]))


def with_a_step(step):
    rng = np.random.default_rng(3)
    X = pd.DataFrame({"t": np.arange(6000), "x": rng.normal(size=6000)})
    return X, (100 + 10 * X["x"] + 30 * (X["t"] >= step) + rng.normal(0, 5, 6000)).to_numpy()


@pytest.mark.parametrize("step", [4000, 4400])
@pytest.mark.parametrize("is_told", [True, False])
def test_a_new_level_is_learnt_once(step, is_told):
    X, y = with_a_step(step)
    order = X["t"][:5000] if is_told else None
    band = (
        sw.BoostRegressor(loss=BAND, effort="low").fit(X[:5000], y[:5000], time_order=order).predict(X[5000:])
    )
    assert coverage(band, y[5000:]) > 0.85
    assert np.median(y[5000:] - band[:, 1]) == pytest.approx(0, abs=2)
    if step == 4000:  # the held-out rows are all at the new level, so they give no reason for a wider band
        assert np.mean(band[:, 2] - band[:, 0]) == pytest.approx(2 * 1.645 * 5, rel=0.25)


def test_one_quantile_learns_a_new_level_once():
    X, y = with_a_step(4000)
    model = sw.BoostRegressor(loss="quantile", alpha=0.8, effort="low")
    model.fit(X[:5000], y[:5000], time_order=X["t"][:5000])
    assert np.mean(y[5000:] <= model.predict(X[5000:])) == pytest.approx(0.8, abs=0.1)


def test_a_band_holds_when_rows_repeat():
    frame, y = customers(6000)
    originals = np.arange(2400) % 1200
    model = sw.BoostRegressor(loss=BAND, effort="low").fit(repeated(frame, originals), y[originals])
    assert coverage(model.predict(frame[1200:]), y[1200:]) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("is_centred", [True, False], ids=["about zero", "in proportion"])
def test_a_small_shop_does_not_get_a_large_shops_margin(is_centred):
    """The held-out rows spread twice as far as the training rows, so the band must widen."""
    rng = np.random.default_rng(0)
    size = rng.choice([1.0, 30.0], 9000)
    spread = np.where(np.arange(9000) < 3000, 0.15, 0.3)
    X, y = size[:, None], size * np.exp(spread * rng.normal(size=9000)) - size * is_centred
    model = sw.BoostRegressor(loss=BAND, effort="low", early_stopping_rounds=300)
    model.fit(X[:3000], y[:3000], X_val=X[3000:6000], y_val=y[3000:6000])
    band = model.predict(X[6000:])
    assert (model.trees_table()["gain"].drop_null().to_numpy() >= 0).all()
    for shop in (1, 30):
        rows = size[6000:] == shop
        assert coverage(band[rows], y[6000:][rows]) == pytest.approx(0.9, abs=0.07)


@pytest.mark.parametrize("loss", [BAND, sw.losses.Quantile(0.05)], ids=["band", "one quantile"])
def test_a_target_that_is_never_negative_gets_no_negative_bound(loss, tmp_path):
    frame, signal = customers(3000)
    y = np.maximum(signal, 0)
    model = sw.BoostRegressor(loss=loss, effort="low").fit(frame[:1000], y[:1000])
    model.save(tmp_path / "band.sw")
    for fitted in (model, sw.load(tmp_path / "band.sw")):
        assert fitted.predict(frame).min() == 0
    assert min(np.min(model.predict_one(row)) for row in frame.to_dict("records")) == 0
    assert_runs_alike(model, frame, tmp_path / "band.onnx")
    assert model.fit(frame[:1000], y[:1000] - 1).predict(frame).min() < -0.9


def test_calibration_keeps_a_band_monotone():
    frame, signal = customers(1500)
    y = signal * frame["age"]
    model = sw.BoostRegressor(loss=BAND, effort="low", monotone_constraints={"income": 1}).fit(frame, y)
    curves = model.partial_dependence(frame[:50], "income").individual
    assert (np.diff(curves, axis=1) >= 0).all() and np.ptp(curves, axis=1).min() > 0
