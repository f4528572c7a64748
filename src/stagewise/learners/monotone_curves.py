"""Monotone lines and splines. A B-spline rises if its coefficients do (Hofner, Müller and Hothorn, 2011).

It is the sum of the rounds that is held monotone, so a round may take back some of an earlier one's rise.
"""

from collections.abc import Mapping

import numpy as np
import scipy

from stagewise.model.curves import Basis, Curves
from stagewise.runtime.jit import Array


def rises(basis: Basis, coefficients: Array) -> Array:
    """A line's slope, or the differences of a spline's coefficients. The one for missing values is free."""
    return coefficients[:1] if basis.kind == "line" else np.diff(coefficients[:-1])


def constrained_step(basis: Basis, sign: int, step: Array, slack: Array, equations: Array) -> Array:
    """The coefficients that fit best among those whose signed rises are at least `-slack`.

    `step` is the solution of the normal `equations` with no constraint.
    """
    if (sign * rises(basis, step) >= -slack).all():
        return step
    # The unknowns are the signed rises, which have simple bounds, and the effect of a missing value.
    sums = np.tri(basis.size - 1, len(slack), 0 if basis.kind == "line" else -1)
    to_coefficients = scipy.linalg.block_diag(sign * sums, 1.0)
    eigenvalues, eigenvectors = np.linalg.eigh(equations)
    root = np.sqrt(np.maximum(eigenvalues / eigenvalues.max(), 0))[:, None] * eigenvectors.T
    unit = np.abs(step).max()  # the solver's tolerance is absolute
    bounds = (np.append(-slack, -np.inf) / unit, np.inf)
    solution = scipy.optimize.lsq_linear(root @ to_coefficients, root @ step / unit, bounds, "bvls").x
    return to_coefficients @ (unit * np.maximum(solution, bounds[0]))


def max_multiple(basis: Basis, sign: int, step: Array, slack: Array) -> float:
    """How far a line search may stretch a constrained step. Rounding must not put that below 1."""
    falls = -sign * rises(basis, step)
    is_falling = falls > 1e-12 * np.abs(step).max()
    return max(1.0, np.min(slack[is_falling] / falls[is_falling], initial=np.inf))


def check_monotone(curves: Curves, signs: Mapping[int, int]) -> None:
    """Of a model that is to be resumed."""
    for (index, _), coefficients in curves.totals(range(len(curves))).items():
        basis = curves.bases[index]
        signed_rises = signs.get(basis.column, 0) * rises(basis, coefficients[1:])
        if (signed_rises < -1e-9 * np.abs(coefficients).max()).any():
            raise ValueError(
                f"The model already breaks monotone_constraints in column {basis.column}, so more rounds "
                "cannot make it hold. Set warm_start=False."
            )
