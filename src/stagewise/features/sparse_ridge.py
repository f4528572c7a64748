"""Ridge regression on a sparse matrix, and its singular vectors.

The regression is by conjugate gradients (Hestenes and Stiefel, 1952). Cross-fitting needs a model for each fold and one for all the rows. They differ only in their weights, so
they are solved side by side, one in each lane of a vector, for about the cost of one.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from stagewise.features.ngrams import SparseRows
from stagewise.runtime.hashing import derive_seed, row_uniforms
from stagewise.runtime.jit import Array, kernel, span
from stagewise.runtime.simd import WIDTH, full, load, store

MODELS = DIRECTIONS = WIDTH
_POWER_STEPS = 4
_MAX_STEPS = 30
_TOLERANCE = 3e-2  # of the residual's length; a feature needs no more


def fit_ridges(
    matrix: SparseRows, width: int, sums: Array, weights: Array, penalty: float
) -> tuple[Array, Array]:
    """The [column, model] coefficients and [row, model] predictions. No row may be longer than 1.

    `sums` of weighted targets, and `weights`, are [row, model]. It solves the dual problem,
    (X X' + penalty / weights) a = targets, scaled so that its diagonal is about 1.
    """
    scales = np.sqrt(weights / (weights + penalty)).astype(np.float32)
    diagonal = 1 - scales * scales
    residuals = (scales * sums / np.maximum(weights, 1e-300)).astype(np.float32)
    directions = residuals.copy()
    solution = np.zeros_like(residuals)
    coefficients = np.empty((width, MODELS), np.float32)
    products = np.empty_like(residuals)
    squares = _dot(residuals, residuals)
    goal = _TOLERANCE**2 * squares
    for _ in range(_MAX_STEPS):
        if (squares <= goal).all():
            break
        _times_gram(*matrix, scales * directions, coefficients, products)
        changes = scales * products + diagonal * directions
        # A model that has converged stays put, so that none depends on the rows that it leaves out.
        steps = _ratio(squares, _dot(directions, changes)) * (squares > goal)
        solution += steps * directions
        residuals -= steps * changes
        earlier_squares = squares
        squares = _dot(residuals, residuals)
        directions = residuals + _ratio(squares, earlier_squares) * directions
    _times_gram(*matrix, scales * solution, coefficients, products)
    return coefficients, products


def leading_directions(matrix: SparseRows, width: int, weights: Array) -> Array:
    """[direction, column]: about the first right singular vectors, by subspace iteration (Halko et al., 2011)."""
    roots = np.sqrt(weights, dtype=np.float32)[:, None]
    vectors = row_uniforms(derive_seed("directions"), len(roots) * WIDTH).reshape(-1, WIDTH) - 0.5
    coefficients = np.empty((width, WIDTH), np.float32)
    products = np.empty(vectors.shape, np.float32)
    with threadpool_limits(1, "blas"):  # more threads would sum in another order
        for _ in range(_POWER_STEPS):
            _times_gram(*matrix, np.ascontiguousarray(roots * vectors, np.float32), coefficients, products)
            basis = np.linalg.svd(roots * products, full_matrices=False)[0]
            vectors = np.pad(basis, ((0, 0), (0, WIDTH - basis.shape[1])))
    return (coefficients / np.sqrt(_dot(coefficients, coefficients) + 1e-30)).T


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("rm,rm->m", first, second, dtype=float)


def _ratio(above: Array, below: Array) -> Array:
    return (above / np.where(below > 0, below, np.inf)).astype(np.float32)


@kernel
def _times_gram(
    starts: Array, columns: Array, values: Array, vectors: Array, coefficients: Array, products: Array
) -> None:
    """coefficients = X' vectors, and products = X coefficients."""
    zeros = full(np.float32(0))
    for column in range(len(coefficients)):
        store(coefficients, column * WIDTH, zeros)
    for row in range(len(vectors)):
        vector = load(vectors, row * WIDTH)
        for entry in span(starts[row], starts[row + 1]):
            cell = np.int64(columns[entry]) * WIDTH
            store(coefficients, cell, load(coefficients, cell) + vector * values[entry])
    for row in range(len(vectors)):
        total = zeros
        for entry in span(starts[row], starts[row + 1]):
            total = total + load(coefficients, np.int64(columns[entry]) * WIDTH) * values[entry]
        store(products, row * WIDTH, total)
