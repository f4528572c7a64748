"""Ridge regressions of the constant model's steps, as columns. Trees find a slanted boundary slowly."""

import numpy as np
from threadpoolctl import threadpool_limits

from stagewise.auto.leans import Leans
from stagewise.model.derived import Projection, centred
from stagewise.runtime.jit import Array

_PENALTIES = 10.0 ** np.arange(-5, 1.1, 0.5)  # as shares of the rows' weight, for standardised columns
_TAIL, _MOST_ROWS = 0.001, 50_000


def bounds_of(values: Array) -> list[float]:
    """Just inside the extremes, so that a wild value cannot swing a linear model. The centre is the mean."""
    finite = values[np.isfinite(values)].astype(float)
    if len(finite) == 0:
        return [0.0, 0.0, 0.0]
    low = float(np.quantile(finite, _TAIL, method="lower"))
    high = float(np.quantile(finite, 1 - _TAIL, method="higher"))
    return [low, float((np.clip(finite, low, high) / len(finite)).sum()), high]


def cross_fit(
    table: Array, columns: list[int], leans: Leans, train: Array, folds: Array
) -> tuple[Projection, Array]:
    """The models from the training rows, and their own [model, row] values from the other folds' rows."""
    step = -(-len(train) // _MOST_ROWS)
    fitted, fitted_folds = train[::step], folds[::step]
    bounds = [bounds_of(table[fitted, column]) for column in columns]
    bounds = [each if each[0] < each[2] else [0.0, 0.0, 1.0] for each in bounds]
    design = np.column_stack(
        [centred(table[fitted, column], own) for column, own in zip(columns, bounds, strict=True)]
    )
    masses, pulls = leans.masses[:, fitted].mean(axis=0), leans.pulls[:, fitted].T
    spreads = np.where((spreads := design.std(axis=0)) > 1e-9, spreads, np.inf)
    design /= spreads

    with threadpool_limits(1, "blas"):  # more threads would sum in another order
        parts = [fitted_folds == fold for fold in range(folds.max() + 1)]
        grams = np.array([design[part].T @ (design[part] * masses[part, None]) for part in parts])
        products = np.array([design[part].T @ pulls[part] for part in parts])
        paths = [
            _path(grams.sum(0) - gram, products.sum(0) - own, masses.sum())
            for gram, own in zip(grams, products, strict=True)
        ]
        gains = sum(
            (path * (2 * own - gram @ path)).sum(axis=(1, 2))
            for path, gram, own in zip(paths, grams, products, strict=True)
        )
        best = int(np.argmax(gains))
        slopes = [
            path[best] / spreads[:, None]
            for path in (*paths, _path(grams.sum(0), products.sum(0), masses.sum()))
        ]

    own = np.empty((len(leans.pulls), len(train)))
    for fold, each in enumerate(slopes[:-1]):
        rows = np.flatnonzero(folds == fold)
        own[:, rows] = Projection(range(len(columns)), bounds, each.tolist()).values(
            table[np.ix_(train[rows], np.array(columns))]
        )
    return Projection(columns, bounds, slopes[-1].tolist()), own


def _path(gram: Array, products: Array, weight: float) -> Array:
    """[penalty, column, model]."""
    sizes, directions = np.linalg.eigh(gram)
    return directions @ (
        (directions.T @ products) / (np.maximum(sizes, 0) + weight * _PENALTIES[:, None])[:, :, None]
    )
