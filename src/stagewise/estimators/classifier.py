from collections.abc import Iterator
from typing import Any

from sklearn.base import ClassifierMixin

from stagewise.data.targets import TargetScale, class_codes, learn_classes
from stagewise.estimators.base import BoostEstimator
from stagewise.losses import LogLoss
from stagewise.runtime.jit import Array


class BoostClassifier(ClassifierMixin, BoostEstimator):
    __doc__ = f"Predicts one of two or more classes, under log loss.\n\n    {BoostEstimator.__doc__}"

    _LOSS = LogLoss

    def predict(self, X: Any) -> Array:
        return self._likeliest(self.predict_proba(X))

    def predict_proba(self, X: Any) -> Array:
        """One column for each of `classes_`."""
        scores = self._scores(X)
        return self.model_.predictions(scores)

    def decision_function(self, X: Any) -> Array:
        """The log-odds of the second of two classes, or a score for each of more."""
        return _flat_if_binary(self._scores(X))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The predictions after each round."""
        return map(self._likeliest, self.staged_predict_proba(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        return (self.model_.predictions(scores) for scores in self._staged_scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        return map(_flat_if_binary, self._staged_scores(X))

    def _likeliest(self, probabilities: Array) -> Array:
        return self.classes_[probabilities.argmax(axis=1)]

    def _learn_target(self, target: Array) -> tuple[Array, TargetScale]:
        return learn_classes(target), TargetScale()

    def _encode_target(self, target: Array, classes: Any, scale: TargetScale, argument: str) -> Array:
        return class_codes(target, classes, argument)


def _flat_if_binary(scores: Array) -> Array:
    return scores[:, 0] if scores.shape[1] == 1 else scores
