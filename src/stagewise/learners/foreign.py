"""Any scikit-learn estimator as the learner."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from stagewise.data.design import Design
from stagewise.learners.base import RowSampler
from stagewise.losses.exponential import VoteLoss
from stagewise.model.foreign import Foreign, ForeignTerm
from stagewise.runtime.jit import Array
from stagewise.tree.rows import LocalRows


@dataclasses.dataclass
class FittedEstimator:
    term: ForeignTerm
    unscaled: Callable[[LocalRows], Array]
    rows: LocalRows
    error: float = 0.0  # for a vote

    @property
    def output(self) -> int:
        return self.term.output

    @property
    def votes(self) -> Array:
        return self.term.factor * self.unscaled(self.rows)

    def values(self) -> Array:
        return self.votes[:, 0]

    def scale(self, factor: float) -> None:
        self.term = dataclasses.replace(self.term, factor=self.term.factor * factor)

    def add_to(self, rows: LocalRows) -> None:
        self.term.add_to(rows.fit.scores.T, self.unscaled(rows))

    def terms(self) -> list[ForeignTerm]:
        return [self.term]


class _ForeignLearner:
    def __init__(self, estimator: Any, sampler: RowSampler, level_counts: Array) -> None:
        self._estimator, self._sampler, self._rows = estimator, sampler, sampler.rows
        takes = get_tags(estimator).input_tags
        is_sparse = takes.sparse and scipy.sparse.issparse(self._rows.encoded)
        # Estimators that take both NaN and sparse matrices seldom take the two together.
        design = Design.learn(self._rows.encoded, level_counts, takes.allow_nan and not is_sparse, is_sparse)
        self.assemble = functools.partial(Foreign, design)
        self._design_of = functools.cache(lambda rows: design.apply(rows.encoded))
        self._random = np.random.RandomState(sampler.seed % 2**32)

    def _fit(self, target: Array, weights: Array) -> Any:
        """Fit a copy. One that takes no weights gets rows in proportion to them."""
        estimator = clone(self._estimator)
        seeded = sorted(name for name in estimator.get_params() if name.split("__")[-1] == "random_state")
        estimator.set_params(**{name: self._random.randint(2**31 - 1) for name in seeded})
        design, used = self._design_of(self._rows), np.flatnonzero(weights)
        if has_fit_parameter(estimator, "sample_weight") and self._sampler.reweighted is None:
            return estimator.fit(design[used], target[used], sample_weight=weights[used])
        if self._sampler.reweighted is not None:  # already the counts of a resample
            used = np.repeat(used, self._sampler.reweighted[used].astype(np.intp))
        elif np.ptp(weights[used]):
            used = self._random.choice(len(weights), len(used), p=weights / weights.sum())
        return estimator.fit(design[used], target[used])

    def _fitted(self, term: ForeignTerm) -> FittedEstimator:
        def unscaled(rows: LocalRows) -> Array:
            values = term.unscaled(self._design_of(rows))
            if not np.isfinite(values).all():
                raise ValueError(f"The estimator {type(term.estimator).__name__} predicted NaN or infinity.")
            return values

        return FittedEstimator(term, functools.cache(unscaled), self._rows)


class RegressorLearner(_ForeignLearner):
    """Fits the pseudo-residuals. It sees them, and the weights, in the caller's units."""

    def __init__(
        self, estimator: Any, sampler: RowSampler, level_counts: Array, units: tuple[int, float]
    ) -> None:
        super().__init__(estimator, sampler, level_counts)
        self._exponent, self._median_weight = units

    def fit(self, round_number: int, output: int) -> FittedEstimator:
        residuals = np.ldexp(-self._rows.fit.gradients[output].astype(np.float64), self._exponent)
        estimator = self._fit(residuals, self._sampler.weights(round_number) * self._median_weight)
        return self._fitted(ForeignTerm(estimator, "value", output, 2.0**-self._exponent))


class ClassifierVoter(_ForeignLearner):
    """Fits the labels, under AdaBoost's weights."""

    def __init__(
        self, estimator: Any, sampler: RowSampler, level_counts: Array, classes: Array, algorithm: str
    ) -> None:
        super().__init__(estimator, sampler, level_counts)
        self._classes, self._algorithm = classes, algorithm

    def fit(self, round_number: int, output: int) -> FittedEstimator:
        rows, weights = self._rows, VoteLoss().row_weights(self._rows.fit)[0]
        estimator = self._fit(self._classes[rows.target], weights)
        smoothing = 1 / (rows.count + 1) if self._algorithm == "real" else 0.0
        fitted = self._fitted(ForeignTerm(estimator, self._algorithm, 0, 1.0, self._classes, smoothing))
        chosen = fitted.votes[:, 0] > 0 if len(self._classes) <= 2 else fitted.votes.argmax(axis=1)
        fitted.error = float(weights[chosen != rows.target].sum())
        return fitted


class SignLearner(_ForeignLearner):
    """For LogitBoost: a classifier learns the sign of the pseudo-residuals, weighted by their size."""

    def fit(self, round_number: int, output: int) -> FittedEstimator:
        fit, signs = self._rows.fit, np.array([0, 1])
        weights = np.maximum(np.abs(fit.gradients[output]), 1e-30) * fit.every_weight()
        is_member = fit.target == (output if len(fit.scores) > 1 else 1)
        estimator = self._fit(signs[is_member.astype(np.intp)], weights / weights.sum())
        return self._fitted(ForeignTerm(estimator, "sign", output, classes=signs))
