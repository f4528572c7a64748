"""Ridge regressions (Hoerl and Kennard, 1970) on the constant model's gradients, as features.

Trees follow a slanted boundary slowly, and one split on this feature follows it at once.
"""

import dataclasses
import functools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from stagewise.features.base import FeatureTransform, FitContext, Proposal, Response, compiled
from stagewise.runtime.jit import Array, inline, span
from stagewise.runtime.thread_pool import one_blas_thread

_PENALTIES = 10.0 ** np.arange(-5, 1.1, 0.5)  # as shares of the rows' weight, for standardised columns
_FOLDS = 8  # each costs an eigendecomposition
_TAIL = 0.001
_MAX_ROWS = 50_000
_MAX_COLUMNS = 256
_MAX_DERIVED = 128
_LARGEST = float(np.finfo(float).max)


@inline
def _scaled(value: Any, low: float, centre: float, high: float) -> Any:
    """Python may also call it, with an array. Halves cannot overflow."""
    return (np.minimum(np.maximum(value, low), high) / 2 - centre / 2) / (high / 2 - low / 2)


@inline
def linear_sums(parameters: Array, columns: Array, table: Array, out: Array, start: int, stop: int) -> None:
    """Column by column, so that one row gets the bits that many do."""
    for output in span(0, len(out)):
        for row in span(start, stop):
            out[output, row] = 0
    for position in range(len(columns)):
        values = table[columns[position]]
        bounds = parameters[position * (3 + len(out)) :]
        slopes = bounds[3:]
        for row in span(start, stop):
            scaled = _scaled(values[row], bounds[0], bounds[1], bounds[2])
            scaled = min(max(scaled, -_LARGEST), _LARGEST) if scaled == scaled else 0.0
            for output in span(0, len(out)):
                out[output, row] += slopes[output] * scaled


@dataclasses.dataclass(frozen=True)
class RidgeFeature(FeatureTransform):
    """A missing value counts as the column's centre, and values are held within bounds."""

    bounds: Sequence[Sequence[float]]  # [column]: the least, the centre and the greatest
    slopes: Sequence[Sequence[float]]  # [column, output], for a column scaled by its range

    kind = "projection"
    order = 3
    reads_derived = True
    evaluator = compiled(linear_sums)

    @classmethod
    def propose(cls, context: FitContext, earlier: Sequence[Proposal]) -> list[Proposal]:
        columns = linear_inputs(context, earlier)
        if len(columns) < 2 or not context.may_interact:
            return []
        return [
            Proposal(len(context.gradients.hessians), functools.partial(cross_fit_ridge, context, columns))
        ]

    def describe(self, names: Sequence[str]) -> str:
        return f"a linear model of {len(names)} columns"

    @property
    def n_outputs(self) -> int:
        return len(self.slopes[0])

    def parameters(self) -> Array:
        return np.hstack([self.bounds, self.slopes], dtype=float).ravel()

    def is_well_formed(self) -> bool:
        return (np.shape(self.bounds), np.shape(self.slopes)) == (
            (len(self.columns), 3),
            (len(self.columns), self.n_outputs),
        )

    def column_shares(self) -> Array:
        sizes = np.abs(self.slopes) + 1e-300
        return sizes / sizes.sum(axis=0)

    def column_effects(self, output: int, X: Array, response: Response) -> Iterable[Array]:
        return effects_of_terms(self.terms(output, X), response)

    def terms(self, output: int, X: Array) -> list[Array]:
        """What each column adds."""
        inputs = zip(self.columns, self.bounds, self.slopes, strict=True)
        return [slopes[output] * _scaled_column(X[:, column], bounds) for column, bounds, slopes in inputs]


def effects_of_terms(terms: Sequence[Array], response: Response) -> Iterable[Array]:
    """For a feature that is their sum: each one's mean move when it comes first and when it comes last."""
    whole = sum(terms[1:], terms[0])
    whole_move = response(whole) - response(np.zeros(1))
    return ((whole_move + (response(term) - response(whole - term))) / 2 for term in terms)


def linear_inputs(
    context: FitContext, earlier: Sequence[Proposal], without: Collection[int] = ()
) -> list[int]:
    """The numeric columns, and derived features such as target encodings. None reads those `without`."""
    derived: list[int] = []
    first = context.X.shape[1]
    for proposal in earlier:
        if not any(column in without for column in proposal.columns):
            derived += range(first, first + proposal.linear_outputs)
        first += proposal.n_outputs
    numeric = [column for column in context.numeric_columns if column not in without]
    return sorted(numeric[:_MAX_COLUMNS]) + derived[:_MAX_DERIVED]


def _scaled_column(values: Array, bounds: Sequence[float]) -> Array:
    return np.nan_to_num(_scaled(values.astype(float), *bounds))


def _bounds_of(values: Array) -> list[float]:
    """Just inside the extremes, so that a wild value cannot swing the model. The centre is the mean."""
    finite = values[np.isfinite(values)].astype(float)
    low = float(np.quantile(finite, _TAIL, method="lower")) if len(finite) else 0.0
    high = float(np.quantile(finite, 1 - _TAIL, method="higher")) if len(finite) else 0.0
    return (
        [low, float((np.clip(finite, low, high) / len(finite)).sum()), high]
        if low < high
        else [0.0, 0.0, 1.0]
    )


def cross_fit_ridge(
    context: FitContext, columns: list[int], X: Array, training_rows: Array
) -> tuple[RidgeFeature, Array]:
    """The inner folds choose the penalty. A training row's value comes from the model of the other folds."""
    folds = context.folds[training_rows] % _FOLDS
    rows = training_rows[:: math.ceil(len(training_rows) / _MAX_ROWS)]
    bounds = [_bounds_of(X[rows, column]) for column in columns]
    design = np.column_stack(
        [_scaled_column(X[rows, column], bounds[index]) for index, column in enumerate(columns)]
    )
    deviations = design.std(axis=0)
    deviations = np.where(deviations > 1e-9, deviations, np.inf)
    design /= deviations
    weights = context.gradients.hessians[:, rows].mean(axis=0)
    targets = context.gradients.negative_gradients[:, rows].T

    with one_blas_thread():
        masks = [context.folds[rows] % _FOLDS == fold for fold in range(folds.max() + 1)]
        grams = np.array([design[mask].T @ (design[mask] * weights[mask, None]) for mask in masks])
        products = np.array([design[mask].T @ targets[mask] for mask in masks])
        paths = []
        gains = np.zeros(len(_PENALTIES))
        for gram, product in zip(grams, products, strict=True):
            path = _ridge_path(grams.sum(0) - gram, products.sum(0) - product, weights.sum())
            gains += (path * (2 * product - gram @ path)).sum(axis=(1, 2))
            paths.append(path)
        paths.append(_ridge_path(grams.sum(0), products.sum(0), weights.sum()))
    *fold_models, model = (
        RidgeFeature(columns, bounds, (path[gains.argmax()] / deviations[:, None]).tolist()) for path in paths
    )

    values = np.empty((model.n_outputs, len(training_rows)))
    for fold, fold_model in enumerate(fold_models):
        values[:, folds == fold] = fold_model.transform_columns(
            list(X[np.ix_(training_rows[folds == fold], columns)].T)
        )
    return model, values


def _ridge_path(gram: Array, products: Array, weight: float) -> Array:
    """[penalty, column, output]."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    divisors = np.maximum(eigenvalues, 0) + weight * _PENALTIES[:, None]
    return eigenvectors @ ((eigenvectors.T @ products) / divisors[:, :, None])
