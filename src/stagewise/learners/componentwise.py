"""Componentwise boosting (Bühlmann and Hothorn, 2007): fit every column by itself, by penalised least
squares, and keep the best. The splines are P-splines (Eilers and Marx, 1996)."""

import collections
import dataclasses
import functools
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator

from stagewise.backends.base import Gradients, TrainingState
from stagewise.backends.cpu import CpuState, in_memory, pseudo_residuals
from stagewise.data.design import column_of
from stagewise.learners.monotone_curves import check_monotone, constrained_step, max_multiple, rises
from stagewise.model.curves import DEGREE, Basis, Curves, CurveTerm
from stagewise.model.model import Terms
from stagewise.runtime.jit import Array


class Componentwise(BaseEstimator):
    df: float

    def check(self) -> None:
        if not (isinstance(self.df, numbers.Real) and self.df > 1):
            raise ValueError(f"df must be a number above 1, not {self.df!r}.")

    def knots_for(self, distinct: Array) -> Array:
        """A column's knots, from its distinct values. Two knots make a straight line."""
        return distinct[[0, -1]]


class Linear(Componentwise):
    """A straight line in one column each round, as in GLMBoost.

    A categorical column gets a mean for each category, shrunk to at most `df` degrees of freedom so
    that a column is not chosen merely for having many categories.
    """

    def __init__(self, df: float = 4.0) -> None:
        self.df = df


class Spline(Componentwise):
    """A penalised cubic B-spline in one column each round, as in GAMBoost.

    It has up to `knots` inner knots, at quantiles, and a penalty on its coefficients' second differences
    that leaves `df` degrees of freedom. Categories are treated as by `Linear`.
    """

    def __init__(self, knots: int = 20, df: float = 4.0) -> None:
        self.knots = knots
        self.df = df

    def check(self) -> None:
        super().check()
        if not (isinstance(self.knots, numbers.Integral) and 1 <= self.knots <= 200):
            raise ValueError(f"knots must be an integer from 1 to 200, not {self.knots!r}.")

    def knots_for(self, distinct: Array) -> Array:
        return np.unique(np.quantile(distinct, np.linspace(0, 1, self.knots + 2), method="nearest"))


@dataclasses.dataclass
class FittedCurve:
    term: CurveTerm
    learner: "ComponentwiseLearner"
    max_factor: float = np.inf  # beyond it, a monotone constraint would break

    def training_predictions(self) -> Array:
        return self._predictions(self.learner.state)

    def _predictions(self, state: TrainingState) -> Array:
        functions = self.learner.functions(state, self.term.basis)
        return self.term.coefficients[0] + functions @ self.term.coefficients[1:]

    def scale(self, factor: float) -> None:
        self.term = self.term._replace(coefficients=self.term.coefficients * min(factor, self.max_factor))

    def add_to(self, state: TrainingState) -> None:
        in_memory(state).buffers.raw_scores[self.term.output] += self._predictions(state)
        if state is self.learner.state:
            self.learner.totals[self.term.basis, self.term.output] += self.term.coefficients

    def terms(self) -> list[CurveTerm]:
        return [self.term]


class ComponentwiseLearner:
    def __init__(
        self,
        kind: Componentwise,
        state: CpuState,
        category_counts: Array,
        signs: Mapping[int, int],
        earlier: Terms | None,
    ) -> None:
        """`signs` are the monotone constraints, by column; `earlier` has the terms of a resumed model."""
        self.state = state
        self._df = kind.df
        varying = state.dataset.binning.features["column"].tolist() or [0]
        bases = [_basis_for(kind, state.dataset.X, column, category_counts[column]) for column in varying]
        self._bases = bases
        self._signs = {
            index: signs[basis.column] for index, basis in enumerate(bases) if basis.column in signs
        }
        self.totals: dict[tuple[int, int], Any] = collections.defaultdict(float)  # as `Curves.totals`
        if isinstance(earlier, Curves):
            self.totals |= Curves(bases, []).followed_by(earlier).totals(range(len(earlier)))
            check_monotone(earlier, signs)
        self.assemble = functools.partial(Curves, bases)
        self.functions = functools.cache(
            lambda state, index: (
                bases[index].evaluate(column_of(state.dataset.X, bases[index].column)).tocsc()
            )
        )
        self._all = scipy.sparse.hstack(
            [self.functions(self.state, index) for index in range(len(bases))]
        ).T.tocsr()
        self._starts = np.cumsum([0, *(basis.size for basis in bases)])
        self._penalties: dict[int, Any] = {}
        weights = state.dataset.weights_or_ones()
        self._prepare(weights / weights.sum())  # all the rows set the penalties, whatever a round samples

    def fit(self, gradients: Gradients) -> FittedCurve:
        weights = gradients.sample_weights()
        if not np.array_equal(weights := weights / weights.sum(), self._weights):
            self._prepare(weights)
        residuals = pseudo_residuals(gradients)
        mean = (weights * residuals).sum()
        products = self._all @ (weights * (residuals - mean))
        coefficients = self._solver @ products
        max_factors = self._constrain(coefficients, gradients.output)
        falls = np.add.reduceat(coefficients * (2 * products - self._gram @ coefficients), self._starts[:-1])
        # A fit with more freedom gains more from noise alone, which must not win it the round.
        noise = (weights * (residuals - mean) ** 2).sum() * (weights**2).sum()
        best = int((falls - noise * self._freedom).argmax())
        part = slice(self._starts[best], self._starts[best + 1])
        intercept = mean - self._means[part] @ coefficients[part]
        return FittedCurve(
            CurveTerm(
                best, gradients.output, np.append(intercept, coefficients[part]), max(falls[best], 0.0)
            ),
            self,
            max_factors.get(best, np.inf),
        )

    def _constrain(self, coefficients: Array, output: int) -> dict[int, float]:
        """Change each monotone column's coefficients in place. Returns how far each may be stretched."""
        max_factors = {}
        for index, sign in self._signs.items():
            basis = self._bases[index]
            so_far = np.broadcast_to(self.totals[index, output], 1 + basis.size)[1:]
            slack = np.maximum(sign * rises(basis, so_far), 0)
            step = coefficients[self._starts[index] : self._starts[index + 1]]
            step[:] = constrained_step(basis, sign, step, slack, self._equations[index])
            max_factors[index] = max_multiple(basis, sign, step, slack)
        return max_factors

    def _prepare(self, weights: Array) -> None:
        """Each column's normal equations, with its functions centred so that the intercept drops out."""
        self._weights = weights
        self._means = self._all @ weights
        grams = []
        solvers = []
        self._equations = {}
        for index, basis in enumerate(self._bases):
            functions = self.functions(self.state, index)
            means = self._means[self._starts[index] :][: basis.size]
            if basis.kind == "levels":  # the equations are diagonal, however many categories there are
                if index not in self._penalties:
                    self._penalties[index] = _ridge_for(means, self._df + 1)
                ridge = self._penalties[index]
                grams.append(scipy.sparse.diags_array(means))
                solvers.append(scipy.sparse.diags_array((means > 0) / np.maximum(means + ridge, 1e-300)))
                continue
            gram = (functions.T @ functions.multiply(weights[:, None])).toarray() - np.outer(means, means)
            if index not in self._penalties:
                self._penalties[index] = _roughness_for(gram, self._df) if basis.kind == "spline" else 0.0
            grams.append(scipy.sparse.coo_array(gram))
            self._equations[index] = gram + self._penalties[index]
            solvers.append(scipy.sparse.coo_array(_inverse(self._equations[index])))
        self._gram, self._solver = (scipy.sparse.block_diag(blocks, "csr") for blocks in (grams, solvers))
        smoother = self._solver @ self._gram
        self._freedom = np.add.reduceat((2 * smoother - smoother @ smoother).diagonal(), self._starts[:-1])


def _basis_for(kind: Componentwise, encoded: Any, column: int, levels: int) -> Basis:
    if levels >= 0:
        return Basis("levels", column, [0, int(levels) - 1])
    values = column_of(encoded, column)
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    knots = kind.knots_for(np.unique(finite))
    # The median is 0 in a sparse column, whose zeros then cost nothing.
    origin = float(np.quantile(finite, 0.5, method="lower"))
    return Basis("spline" if len(knots) > 2 else "line", column, knots.tolist(), origin)


def _inverse(matrix: Array) -> Array:
    """The pseudo-inverse, with each function on its own scale so that a small one is not taken for zero."""
    sizes = np.sqrt(np.maximum(matrix.diagonal(), 0))
    scales = np.outer(*[np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 1e-15)] * 2)
    return np.linalg.pinv(matrix * scales, rcond=1e-11, hermitian=True) * scales


def _strength_for(freedom: Any, df: float) -> float:
    """The penalty at which `freedom(penalty)`, a falling function, is `df`; or the nearest within bounds."""
    low = -25.0
    high = 10.0
    if freedom(np.exp(low)) <= df or freedom(np.exp(high)) >= df:
        return np.exp(low if freedom(np.exp(low)) <= df else high)
    return np.exp(scipy.optimize.brentq(lambda power: freedom(np.exp(power)) - df, low, high, xtol=1e-6))


def _ridge_for(shares: Array, df: float) -> float:
    return _strength_for(lambda ridge: (shares / (shares + ridge)).sum(), df)


def _roughness_for(gram: Array, df: float) -> Array:
    """The penalty on second differences that leaves `df` degrees of freedom, the intercept's included."""
    # With the knots counted 0, 1, 2, ..., the coefficients sit one apart, except next to the ends.
    spacing = (
        np.convolve(np.pad(np.ones(len(gram) - 1 - DEGREE), DEGREE - 1), np.ones(DEGREE), "valid") / DEGREE
    )
    differences = np.diff(np.diff(np.eye(len(gram))[:-1], axis=0) / spacing[:, None], axis=0)
    roughness = differences.T @ differences
    splines = np.s_[:-1, :-1]

    def freedom(strength: float) -> float:
        return 1 + np.trace(_inverse((gram + strength * roughness)[splines]) @ gram[splines])

    return roughness * _strength_for(freedom, df)
