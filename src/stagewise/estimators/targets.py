"""What every regressor shares, and every classifier.

A model that was fitted with an `offset` needs one wherever it is given an `X`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import sklearn
from sklearn.base import ClassifierMixin, RegressorMixin

from stagewise.data.targets import (
    TargetScale,
    class_codes,
    finite_numbers,
    label_marks,
    learn_classes,
    read_columns,
    read_vector,
    read_weights,
)
from stagewise.estimators.alignment import in_column_order, warn_of_other_row_order
from stagewise.estimators.base import Estimator
from stagewise.estimators.inputs import Inputs
from stagewise.estimators.partitions import takes_partitions
from stagewise.estimators.snapshot import on_a_snapshot
from stagewise.losses import Quantile
from stagewise.runtime.jit import Array


class Predictor(Estimator):
    @on_a_snapshot
    @takes_partitions
    def predict(self, X: Any, offset: Any = None) -> Array:
        """A value for each row; a column for each output, if there are several."""
        scores = self._scores(X, offset)
        return self.model_.predictions(scores)

    @on_a_snapshot
    def predict_one(self, row: Any, offset: Any = None) -> Any:
        """`predict` for one row, in microseconds. It takes a dict, a list or a 1-D array."""
        scores = self._row_scores(row, offset)
        return self.model_.predictions(scores)[0]

    @on_a_snapshot
    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """The predictions after each round."""
        return (self.model_.predictions(scores) for scores in self._staged_scores(X, offset))


class Regressor(RegressorMixin, Predictor):
    _KIND = "regression"

    @on_a_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R²; for several quantiles, the mean share of the constants' pinball loss that is removed."""
        predictions = np.asarray(self.predict(X, offset))
        warn_of_other_row_order(X, {"y": y, "sample_weight": sample_weight})
        y = in_column_order(y, self._facts.target_columns, "y")
        if self.model_.link != "sorted":
            return float(sklearn.metrics.r2_score(y, predictions, sample_weight=sample_weight))
        loss = self._loss()
        assert isinstance(loss, Quantile)
        pairs = zip(predictions.T, loss.levels, strict=True)
        return float(
            np.mean(
                [
                    sklearn.metrics.d2_pinball_score(y, each, sample_weight=sample_weight, alpha=at)
                    for each, at in pairs
                ]
            )
        )

    def _learn_target(self, inputs: Inputs) -> tuple[None, TargetScale]:
        return None, TargetScale.of(
            finite_numbers(inputs.target, "y")
        ) if self._loss().power else TargetScale()

    def _encode_target(self, inputs: Inputs, classes: Any, scale: TargetScale) -> Array:
        return scale.apply(finite_numbers(inputs.target, f"y{inputs.suffix}"))


class Classifier(ClassifierMixin, Estimator):
    _KIND = "classification"

    @on_a_snapshot
    @takes_partitions
    def predict(self, X: Any, offset: Any = None) -> Array:
        """The likeliest class."""
        return self._likeliest(self._scores(X, offset))

    @on_a_snapshot
    @takes_partitions
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """One column for each of `classes_`; for a 2-D `y`, each label's own probability."""
        scores = self._scores(X, offset)
        return self.model_.predictions(scores)

    @on_a_snapshot
    def predict_one(self, row: Any, offset: Any = None) -> Any:
        """`predict` for one row, in microseconds. It takes a dict, a list or a 1-D array."""
        return self._likeliest(self._row_scores(row, offset))[0]

    @on_a_snapshot
    def predict_proba_one(self, row: Any, offset: Any = None) -> Array:
        """`predict_proba` for one row."""
        scores = self._row_scores(row, offset)
        return self.model_.predictions(scores)[0]

    @on_a_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of rows predicted rightly. scikit-learn's own refuses some labels that `fit` takes."""
        predictions = np.asarray(self.predict(X, offset))
        warn_of_other_row_order(X, {"y": y, "sample_weight": sample_weight})
        if predictions.ndim == 2:
            y = in_column_order(y, self._facts.target_columns, "y")
            is_right = (predictions == label_marks(read_columns(y, "y", len(predictions)), "y")).all(axis=1)
        else:
            labels = read_vector(y, "y", len(predictions))
            if np.issubdtype(labels.dtype, np.number) != np.issubdtype(predictions.dtype, np.number):
                class_codes(labels, self.classes_, "y")  # says so if they are of another kind
            is_right = predictions == labels
        return float(
            np.average(is_right, weights=read_weights(sample_weight, "sample_weight", len(is_right)))
        )

    @on_a_snapshot
    @takes_partitions
    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """The score of the second of two classes, or a score for each of more."""
        return self._decisions(self._scores(X, offset))

    @on_a_snapshot
    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """The predictions after each round."""
        return map(self._likeliest, self._staged_scores(X, offset))

    @on_a_snapshot
    def staged_predict_proba(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """The probabilities after each round."""
        return (self.model_.predictions(scores) for scores in self._staged_scores(X, offset))

    @on_a_snapshot
    def staged_decision_function(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """The scores after each round."""
        return map(self._decisions, self._staged_scores(X, offset))

    def _decisions(self, scores: Array) -> Array:
        return scores[:, 0] * self._SCORE_FACTOR if scores.shape[1] == 1 else scores

    def _likeliest(self, scores: Array) -> Array:
        if self.model_.link == "probabilities":
            return (scores > 0).astype(int)
        return self.classes_[self.model_.predictions(scores).argmax(axis=1)]

    def _learn_target(self, inputs: Inputs) -> tuple[Array, TargetScale]:
        target = inputs.target
        return np.arange(target.shape[1]) if target.ndim == 2 else learn_classes(target), TargetScale()

    def _encode_target(self, inputs: Inputs, classes: Any, scale: TargetScale) -> Array:
        if inputs.target.ndim == 2:
            return label_marks(inputs.target, f"y{inputs.suffix}")
        return class_codes(inputs.target, classes, f"y{inputs.suffix}")
