"""Small generated tables, and helpers that many tests share."""

import types

import numpy as np
import pandas as pd

HASTY = {"learning_rate": 0.6, "early_stopping_rounds": 2}  # the whole automatic fit, in few rounds


def numbers(rows=600, columns=4, seed=0, gaps=0.0, levels=None):
    """Features, and a noisy target with a step, a slope and an interaction."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, columns))
    if levels:
        X = np.round(X * levels / 2) / (levels / 2)
    y = 4.0 * (X[:, 0] > 0) + X[:, 1] + 2 * X[:, 1] * X[:, -1] + rng.normal(0, 0.1, rows)
    X[rng.random(X.shape) < gaps] = np.nan
    return X, y


def mixed(rows=2000, seed=0):
    """A frame with numbers, gaps, a small category, and one with too many levels for a byte."""
    rng = np.random.default_rng(seed)
    X, y = numbers(rows, seed=seed, gaps=0.1)
    shop, street = rng.integers(0, 6, rows), rng.integers(0, 300, rows)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(
        shop=pd.Series(np.array(list("uvwxyz"))[shop]).where(rng.random(rows) > 0.05),
        street=[f"street {number}" for number in street],
    )
    return frame, y + np.array([0, 5, 1, 4, 2, 3])[shop] + 3 * np.sin(street)


def labels_from(y, classes):
    return np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))


def rmse(a, b):
    return float(np.sqrt(np.mean((np.asarray(a) - np.asarray(b)) ** 2)))


def raw_scores(estimator, X):
    return getattr(estimator, "decision_function", estimator.predict)(X)


def trees_of(estimator):
    forest = estimator.model_.terms
    return np.split(forest.nodes, forest.tree_starts[1:-1])


def depths_of(nodes):
    depths = np.zeros(len(nodes), int)
    for index in np.flatnonzero(nodes["left"]):
        depths[nodes["left"][index] + np.arange(2)] = depths[index] + 1
    return depths


# All that a holdout needs to know of a task.
REGRESSION = types.SimpleNamespace(kind="regression", classes=None, loss=None)
CLASSIFICATION = types.SimpleNamespace(kind="classification", classes=[0, 1], loss=None)
