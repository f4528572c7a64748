"""Models with an offset under scikit-learn's scorers, which pass `predict` nothing but `X`."""

from typing import Any, Self

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from stagewise.data.schema import declared_positions
from stagewise.data.table import open_table
from stagewise.data.targets import finite_numbers
from stagewise.runtime.jit import Array


def _if_estimator_has(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


class OffsetFromColumn(MetaEstimatorMixin, BaseEstimator):
    """An estimator whose offset is a column of `X`, so that it goes wherever its rows go.

    `column` is a name or a position, and is not used as a feature. With `log=True` it holds an exposure,
    whose logarithm is the offset. `estimator_` is the fitted copy of `estimator`.
    """

    def __init__(self, estimator: Any, column: str | int, *, log: bool = False) -> None:
        self.estimator = estimator
        self.column = column
        self.log = log

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **arguments: Any) -> Self:
        """It takes the estimator's other arguments. An `X_val` must have the column too."""
        features, offset = self._split(X)
        if arguments.get("X_val") is not None:
            arguments["X_val"], arguments["offset_val"] = self._split(arguments["X_val"])
        self.estimator_ = clone(self.estimator).fit(features, y, sample_weight, offset=offset, **arguments)
        return self

    def predict(self, X: Any) -> Array:
        return self._fitted().predict(*self._split(X))

    @_if_estimator_has("predict_proba")
    def predict_proba(self, X: Any) -> Array:
        return self._fitted().predict_proba(*self._split(X))

    @_if_estimator_has("decision_function")
    def decision_function(self, X: Any) -> Array:
        return self._fitted().decision_function(*self._split(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        features, offset = self._split(X)
        return self._fitted().score(features, y, sample_weight, offset=offset)

    @property
    def classes_(self) -> Array:
        return self._fitted().classes_

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    def _fitted(self) -> Any:
        check_is_fitted(self, "estimator_")
        return self.estimator_

    def _split(self, X: Any) -> tuple[Any, Array]:
        """The features, and the offset."""
        table = open_table(X)
        [position] = declared_positions(table, [self.column], "column")
        name = f"The column {table.describe(position)}"
        values = finite_numbers(np.asarray(table.source(position)), name)
        if self.log and (values <= 0).any():
            raise ValueError(f"{name} is an exposure, so it must be above 0, but has {values.min():g}.")
        others = np.delete(np.arange(table.width), position)
        if table.labels is None:
            features = (np.asarray(X) if table.numbers is None else table.numbers)[:, others]
        else:
            features = nw.from_native(X, eager_only=True)[:, others.tolist()].to_native()
        return features, np.log(values) if self.log else values
