"""Ridge regression on a sparse matrix, and its singular vectors.

The regression is by conjugate gradients (Hestenes and Stiefel, 1952). Cross-fitting needs a model for each
fold and one for all the rows. They differ only in their weights, so they are solved side by side, one in each
lane of a vector, for about the cost of one.
"""

from typing import NamedTuple

import numpy as np

from stagewise.features.ngrams import SparseRows
from stagewise.runtime.hashing import derive_seed, row_uniforms
from stagewise.runtime.jit import Array, kernel, span
from stagewise.runtime.simd import WIDTH, full, load, store
from stagewise.runtime.thread_pool import one_blas_thread

MODELS = DIRECTIONS = WIDTH
_POWER_STEPS = 4
_PRIOR_ROWS = 5.0
_ADAPTIVE_SHARE = 0.75


class Prior(NamedTuple):
    penalty: float  # in rows
    is_adaptive: bool = False  # a column that says much by itself is penalised less (Wang and Manning, 2012)


_MAX_STEPS = 30
_TOLERANCE = 3e-2  # of the residual's length; a feature needs no more


def fit_ridges(
    matrix: SparseRows, width: int, sums: Array, weights: Array, prior: Prior
) -> tuple[Array, Array]:
    """The [column, model] coefficients and [row, model] predictions. No row may be longer than 1.

    `sums` of weighted targets, and `weights`, are [row, model]. It solves the dual problem,
    (X V X' + penalty / weights) a = targets, scaled so that its diagonal is about 1. V has the columns'
    prior variances.
    """
    scales = np.sqrt(weights / (weights + prior.penalty)).astype(np.float32)
    diagonal = 1 - scales * scales
    residuals = (scales * sums / np.maximum(weights, 1e-300)).astype(np.float32)
    directions: Array = residuals.copy()
    solution = np.zeros_like(residuals)
    variances = np.ones((1, MODELS), np.float32)
    if prior.is_adaptive:
        variances = _prior_variances(matrix, width, sums, weights)
    squares = _dot(residuals, residuals)
    goal = _TOLERANCE**2 * squares
    for _ in range(_MAX_STEPS):
        if (squares <= goal).all():
            break
        products = _times(matrix, variances * _transposed_times(matrix, width, scales * directions))
        changes = scales * products + diagonal * directions
        # A model that has converged stays put, so that none depends on the rows that it leaves out.
        steps = _ratio(squares, _dot(directions, changes)) * (squares > goal)
        solution += steps * directions
        residuals -= steps * changes
        earlier_squares = squares
        squares = _dot(residuals, residuals)
        directions = residuals + _ratio(squares, earlier_squares) * directions
    coefficients = variances * _transposed_times(matrix, width, scales * solution)
    return coefficients, _times(matrix, coefficients)


def leading_directions(matrix: SparseRows, width: int, weights: Array) -> Array:
    """[direction, column]: about the first right singular vectors, by subspace iteration."""
    roots = np.sqrt(weights, dtype=np.float32)[:, None]
    vectors = row_uniforms(derive_seed("directions"), len(roots) * WIDTH).reshape(-1, WIDTH) - 0.5
    with one_blas_thread():
        for _ in range(_POWER_STEPS):
            coefficients = _transposed_times(matrix, width, roots * vectors)
            basis = np.linalg.svd(roots * _times(matrix, coefficients), full_matrices=False)[0]
            vectors = np.pad(basis, ((0, 0), (0, WIDTH - basis.shape[1])))
    return (coefficients / np.sqrt(_dot(coefficients, coefficients) + 1e-30)).T


def _times(matrix: SparseRows, vectors: Array) -> Array:
    products = np.empty((len(matrix.starts) - 1, WIDTH), np.float32)
    _by_row(*matrix, np.ascontiguousarray(vectors, np.float32), products)
    return products


def _transposed_times(matrix: SparseRows, width: int, vectors: Array) -> Array:
    products = np.empty((width, WIDTH), np.float32)
    _by_column(*matrix, np.ascontiguousarray(vectors, np.float32), products)
    return products


def _prior_variances(matrix: SparseRows, width: int, sums: Array, weights: Array) -> Array:
    """[column, model], about 1 on average. They rise with the size of the mean target of a column's rows."""
    presence = matrix._replace(values=np.ones_like(matrix.values))
    column_weights = _transposed_times(presence, width, weights)
    effects = np.abs(_transposed_times(presence, width, sums)) / (column_weights + _PRIOR_ROWS)
    mean_effects = _ratio(_dot(effects, column_weights), column_weights.sum(axis=0, dtype=float))
    return 1 - _ADAPTIVE_SHARE + _ADAPTIVE_SHARE * _ratio(effects, mean_effects)


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("rm,rm->m", first, second, dtype=float)


def _ratio(above: Array, below: Array) -> Array:
    return (above / np.where(below > 0, below, np.inf)).astype(np.float32)


@kernel
def _by_column(starts: Array, columns: Array, values: Array, vectors: Array, out: Array) -> None:
    """X' vectors."""
    for column in range(len(out)):
        store(out, column * WIDTH, full(np.float32(0)))
    for row in range(len(vectors)):
        vector = load(vectors, row * WIDTH)
        for entry in span(starts[row], starts[row + 1]):
            cell = np.int64(columns[entry]) * WIDTH
            store(out, cell, load(out, cell) + vector * values[entry])


@kernel
def _by_row(starts: Array, columns: Array, values: Array, vectors: Array, out: Array) -> None:
    """X vectors."""
    for row in range(len(out)):
        total = full(np.float32(0))
        for entry in span(starts[row], starts[row + 1]):
            total = total + load(vectors, np.int64(columns[entry]) * WIDTH) * values[entry]
        store(out, row * WIDTH, total)
