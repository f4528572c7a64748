"""What every regressor shares, and every classifier."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from stagewise.data.targets import (
    TargetScale,
    class_codes,
    finite_numbers,
    learn_classes,
    read_vector,
    read_weights,
)
from stagewise.estimators.base import Estimator
from stagewise.runtime.jit import Array


class Regressor(RegressorMixin, Estimator):
    def predict(self, X: Any) -> Array:
        scores = self._scores(X)
        return self.model_.predictions(scores)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The predictions after each round."""
        return (self.model_.predictions(scores) for scores in self._staged_scores(X))

    def _learn_target(self, target: Array) -> tuple[None, TargetScale]:
        return None, TargetScale.of(finite_numbers(target, "y"))

    def _encode_target(self, target: Array, classes: Any, scale: TargetScale, argument: str) -> Array:
        return scale.apply(finite_numbers(target, argument))


class Classifier(ClassifierMixin, Estimator):
    def predict(self, X: Any) -> Array:
        return self._likeliest(self._scores(X))

    def predict_proba(self, X: Any) -> Array:
        """One column for each of `classes_`."""
        scores = self._scores(X)
        return self.model_.predictions(scores)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows predicted rightly. scikit-learn's own refuses some labels that `fit` takes."""
        predictions = self.predict(X)
        labels = read_vector(y, "y", len(predictions))
        if np.issubdtype(labels.dtype, np.number) != np.issubdtype(predictions.dtype, np.number):
            class_codes(labels, self.classes_, "y")  # says so if they are of another kind
        weights = read_weights(sample_weight, "sample_weight", len(labels))
        return float(np.average(predictions == labels, weights=weights))

    def decision_function(self, X: Any) -> Array:
        """The score of the second of two classes, or a score for each of more."""
        return self._decisions(self._scores(X))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The predictions after each round."""
        return map(self._likeliest, self._staged_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        return (self.model_.predictions(scores) for scores in self._staged_scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        return map(self._decisions, self._staged_scores(X))

    def _decisions(self, scores: Array) -> Array:
        return scores[:, 0] * self._SCORE_FACTOR if scores.shape[1] == 1 else scores

    def _likeliest(self, scores: Array) -> Array:
        return self.classes_[self.model_.predictions(scores).argmax(axis=1)]

    def _learn_target(self, target: Array) -> tuple[Array, TargetScale]:
        return learn_classes(target), TargetScale()

    def _encode_target(self, target: Array, classes: Any, scale: TargetScale, argument: str) -> Array:
        return class_codes(target, classes, argument)
