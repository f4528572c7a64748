from collections.abc import Iterator
from typing import Any

from sklearn.base import RegressorMixin

from stagewise.data.targets import TargetScale, finite_numbers
from stagewise.estimators.base import BoostEstimator
from stagewise.losses import SquaredError
from stagewise.runtime.jit import Array


class BoostRegressor(RegressorMixin, BoostEstimator):
    __doc__ = f"Predicts a number, under squared error.\n\n    {BoostEstimator.__doc__}"

    _LOSS = SquaredError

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
