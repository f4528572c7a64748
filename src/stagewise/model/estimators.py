"""Terms that are other libraries' estimators. A pickle can hold these; the model file cannot."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from stagewise.data.design import Design
from stagewise.model.votes import vote
from stagewise.runtime.jit import Array


@dataclasses.dataclass(frozen=True)
class EstimatorTerm:
    estimator: Any
    reading: str  # "value" of a regressor; "sign" of a classifier; or an AdaBoost algorithm, for all outputs
    output: int
    factor: float = 1.0
    classes: Array | None = None
    smoothing: float = 0.0

    def probabilities(self, design: Any) -> Array:
        assert self.classes is not None
        width = max(2, len(self.classes))
        if self.reading == "discrete" or not hasattr(self.estimator, "predict_proba"):
            return np.eye(width)[self.classes.searchsorted(self.estimator.predict(design))]
        probabilities = np.full((design.shape[0], width), self.smoothing)
        known = self.classes.searchsorted(self.estimator.classes_)
        probabilities[:, known] += self.estimator.predict_proba(design)
        return probabilities

    def unscaled(self, design: Any) -> Array:
        """[row, output], for the outputs from its own on."""
        if self.reading == "value":
            return np.asarray(self.estimator.predict(design), np.float64).reshape(design.shape[0], 1)
        probabilities = self.probabilities(design)
        return 2 * probabilities[:, 1:] - 1 if self.reading == "sign" else vote(self.reading, probabilities)

    def add_to(self, sums: Array, unscaled: Array) -> None:
        sums[:, self.output : self.output + unscaled.shape[1]] += self.factor * unscaled


@dataclasses.dataclass(frozen=True)
class EstimatorTerms:
    design: Design
    terms: Sequence[EstimatorTerm]

    def __len__(self) -> int:
        return len(self.terms)

    def __getitem__(self, index: int) -> Any:
        return self.terms[index].estimator

    def scaled(self, exponent: int) -> Self:
        terms = [dataclasses.replace(term, factor=np.ldexp(term.factor, exponent)) for term in self.terms]
        return dataclasses.replace(self, terms=terms)

    def gains(self, width: int) -> Array:
        first = self.terms[0].estimator
        if not hasattr(first, "feature_importances_"):
            raise AttributeError(
                f"There are no feature_importances_, because {type(first).__name__} has none."
            )
        shares = sum(abs(term.factor) * term.estimator.feature_importances_ for term in self.terms)
        return np.bincount(self.design.sources(), shares, width)

    def prepare(self, encoded: Any) -> Any:
        return self.design.apply(encoded)

    def add(self, design: Any, terms: range, sums: Array, n_jobs: int | None) -> None:
        for index in terms if len(sums) else ():
            self.terms[index].add_to(sums, self.terms[index].unscaled(design))
