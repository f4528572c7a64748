"""Rows that are hard to predict alike in two programs."""

import numpy as np


def on_thresholds(estimator, X, rows=400):
    """Rows of a matrix whose cells lie on and beside the model's thresholds, or are extreme or gaps."""
    rng, nodes = np.random.default_rng(0), estimator.model_.terms.nodes
    probes = np.array(X, float)[rng.integers(len(X), size=rows)]
    for column in np.flatnonzero(estimator.model_.schema.category_counts() < 0):
        float64s = nodes["threshold"][(nodes["left"] > 0) & (nodes["column"] == column)]
        with np.errstate(over="ignore"):
            both = (float64s, float64s.astype(np.float32))
            beside = [np.nextafter(each, each.dtype.type(way)) for each in both for way in (-np.inf, np.inf)]
        on = np.concatenate([*both, *beside, probes[:, column][:20]])
        odd = rng.choice([np.nan, np.inf, -np.inf, 0, -1e-35, -1e300, 1e300], rows)
        probes[:, column] = np.where(rng.random(rows) < 0.15, odd, rng.choice(on, rows))
    return probes


def assert_alike(ours, theirs):
    """To 1e-5 of the predictions' scale."""
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * np.abs(theirs).max())


def outcome(estimator, X):
    predictions = getattr(estimator, "predict_proba", estimator.predict)(X)
    if predictions.ndim == 2 and getattr(estimator, "objective", None) == "reg:quantileerror":
        return np.sort(predictions)  # as XGBoost itself does from 3.4
    return predictions
