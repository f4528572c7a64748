"""Any scikit-learn estimator as the base learner."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from stagewise.backends.base import Gradients, TrainingState
from stagewise.backends.cpu import in_memory, pseudo_residuals
from stagewise.data.design import Design
from stagewise.dataset import Dataset
from stagewise.losses.classification import VoteLoss
from stagewise.model.estimators import EstimatorTerm, EstimatorTerms
from stagewise.runtime.jit import Array


@dataclasses.dataclass
class FittedEstimator:
    term: EstimatorTerm
    unscaled: Callable[[TrainingState], Array]
    state: TrainingState
    error: float = 0.0  # for a vote

    @property
    def votes(self) -> Array:
        return self.term.factor * self.unscaled(self.state)

    def training_predictions(self) -> Array:
        return self.votes[:, 0]

    def scale(self, factor: float) -> None:
        self.term = dataclasses.replace(self.term, factor=self.term.factor * factor)

    def add_to(self, state: TrainingState) -> None:
        self.term.add_to(in_memory(state).buffers.raw_scores.T, self.unscaled(state))

    def terms(self) -> list[EstimatorTerm]:
        return [self.term]


class EstimatorLearner:
    """What the three ways to use one share."""

    def __init__(self, estimator: Any, dataset: Dataset, category_counts: Array, seed: int) -> None:
        self._estimator = estimator
        self._random = np.random.RandomState(seed % 2**32)
        tags = get_tags(estimator).input_tags
        sparse_type = dataset.sparse_type if tags.sparse else None
        # Estimators that take both NaN and sparse matrices seldom take the two together.
        design = Design.learn(dataset.X, category_counts, tags.allow_nan and not sparse_type, sparse_type)
        self.assemble = functools.partial(EstimatorTerms, design)
        self._design_of = functools.cache(lambda state: design.apply(state.dataset.X))

    def _fit_copy(self, gradients: Gradients, target: Array, weights: Array) -> Any:
        """An estimator that takes no weights gets rows in proportion to them."""
        estimator = clone(self._estimator)
        seeded = sorted(name for name in estimator.get_params() if name.split("__")[-1] == "random_state")
        estimator.set_params(**{name: self._random.randint(2**31 - 1) for name in seeded})
        design = self._design_of(gradients.state)
        rows = np.flatnonzero(weights)
        if gradients.resample is not None:
            rows = np.repeat(rows, gradients.resample[rows].astype(np.intp))
        elif has_fit_parameter(estimator, "sample_weight"):
            return estimator.fit(design[rows], target[rows], sample_weight=weights[rows])
        elif np.ptp(weights[rows]):
            rows = self._random.choice(len(weights), len(rows), p=weights / weights.sum())
        return estimator.fit(design[rows], target[rows])

    def _fitted(self, term: EstimatorTerm, training_state: TrainingState) -> FittedEstimator:
        def unscaled(state: TrainingState) -> Array:
            values = term.unscaled(self._design_of(state))
            if not np.isfinite(values).all():
                raise ValueError(f"The estimator {type(term.estimator).__name__} predicted NaN or infinity.")
            return values

        return FittedEstimator(term, functools.cache(unscaled), training_state)


class RegressorLearner(EstimatorLearner):
    """Fits the pseudo-residuals. It sees them, and the weights, in the caller's units."""

    def __init__(self, *arguments: Any, gradient_exponent: int, median_weight: float) -> None:
        super().__init__(*arguments)
        self._exponent = gradient_exponent
        self._median_weight = median_weight

    def fit(self, gradients: Gradients) -> FittedEstimator:
        residuals = np.ldexp(pseudo_residuals(gradients), self._exponent)
        estimator = self._fit_copy(gradients, residuals, gradients.sample_weights() * self._median_weight)
        return self._fitted(
            EstimatorTerm(estimator, "value", gradients.output, 2.0**-self._exponent), gradients.state
        )


class ClassifierLearner(EstimatorLearner):
    """Fits the labels, under AdaBoost's weights."""

    def __init__(self, *arguments: Any, classes: Array, algorithm: str) -> None:
        super().__init__(*arguments)
        self._classes = classes
        self._algorithm = algorithm

    def fit(self, gradients: Gradients) -> FittedEstimator:
        buffers = in_memory(gradients.state).buffers
        weights = VoteLoss().row_weights(buffers)[0]
        estimator = self._fit_copy(gradients, self._classes[buffers.target], weights)
        smoothing = 1 / (len(weights) + 1) if self._algorithm == "real" else 0.0
        term = EstimatorTerm(estimator, self._algorithm, 0, 1.0, self._classes, smoothing)
        fitted = self._fitted(term, gradients.state)
        chosen = fitted.votes[:, 0] > 0 if len(self._classes) <= 2 else fitted.votes.argmax(axis=1)
        fitted.error = float(weights[chosen != buffers.target].sum())
        return fitted


class SignLearner(EstimatorLearner):
    """For LogitBoost: a classifier learns the sign of the pseudo-residuals, weighted by their size."""

    def fit(self, gradients: Gradients) -> FittedEstimator:
        buffers = in_memory(gradients.state).buffers
        signs = np.array([0, 1])
        weights = np.maximum(np.abs(buffers.gradients[gradients.output]), 1e-30) * buffers.weights_or_ones()
        is_member = buffers.target == (gradients.output if len(buffers.raw_scores) > 1 else 1)
        estimator = self._fit_copy(gradients, signs[is_member.astype(np.intp)], weights / weights.sum())
        return self._fitted(
            EstimatorTerm(estimator, "sign", gradients.output, classes=signs), gradients.state
        )
