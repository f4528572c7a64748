"""scikit-learn's `init`: another estimator, whose predictions gradient boosting starts from as an offset."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from stagewise.estimators.arguments import FitArguments
from stagewise.estimators.base import Estimator
from stagewise.estimators.fitted import on_a_snapshot
from stagewise.estimators.link_functions import to_raw_score
from stagewise.explain.explanation import Explanation
from stagewise.links import IDENTITY, LOG, SOFTMAX
from stagewise.model.model import Model
from stagewise.runtime.jit import Array

_TINY = np.finfo(float).eps


class InitEstimator(Estimator):
    init: Any
    _fitted_init: Any = None

    @property
    @on_a_snapshot
    def init_(self) -> Any:
        """The fitted `init`, or `"zero"`, or a dummy estimator that predicts the best constant."""
        model = self._fitted_model()
        if self._fitted_init is not None or self.init is not None:
            return self.init if self._fitted_init is None else self._fitted_init
        [constant] = model.inverse_link(model.base_score[None])
        if model.classes is None:
            return sklearn.dummy.DummyRegressor(strategy="constant", constant=constant).fit([[0]], [constant])
        return sklearn.dummy.DummyClassifier().fit(
            np.zeros((len(constant), 1)), model.classes, sample_weight=constant
        )

    @on_a_snapshot
    def raw_scores(self, X: Any, offset: Any = None) -> Array:
        return super().raw_scores(X, self._offset(X, offset))

    @on_a_snapshot
    def explain(self, X: Any, offset: Any = None) -> Explanation:
        return super().explain(X, self._offset(X, offset))

    def _staged_scores(self, X: Any, offset: Any) -> Iterator[Array]:
        return super()._staged_scores(X, self._offset(X, offset))

    @on_a_snapshot
    def _whole_model(self) -> Model:
        if self._fitted_init is not None:
            raise TypeError(
                f"This model's init is a {type(self._fitted_init).__name__}, which this method cannot use. "
                "Call predict, and save it with joblib.dump."
            )
        return super()._whole_model()

    def _fit_init(
        self, arguments: FitArguments, validation: FitArguments
    ) -> tuple[FitArguments, FitArguments]:
        """Fit it, unless a warm start keeps the one it has. Returns the arguments with its offsets."""
        if self._model_to_resume() is None:
            is_estimator = self.init is not None and not (isinstance(self.init, str) and self.init == "zero")
            self._fitted_init = self._fit_copy_of_init(arguments) if is_estimator else None
        if self._fitted_init is None:
            return arguments, validation
        if validation.X is not None:
            validation = self._with_offset(validation)
        return self._with_offset(arguments), validation

    def _fit_copy_of_init(self, arguments: FitArguments) -> Any:
        method = "predict_proba" if self.task == "classification" else "predict"
        if isinstance(self.init, type) or not (hasattr(self.init, "fit") and hasattr(self.init, method)):
            raise ValueError(
                f"init must be None, 'zero' or an estimator with fit and {method}, not {self.init!r}."
            )
        init = clone(self.init, safe=False)
        if arguments.sample_weight is None:
            init.fit(arguments.X, arguments.y)
        elif has_fit_parameter(init, "sample_weight"):
            init.fit(arguments.X, arguments.y, sample_weight=arguments.sample_weight)
        else:
            raise ValueError(f"The initial estimator {type(init).__name__} does not support sample weights.")
        return init

    def _with_offset(self, rows: FitArguments) -> FitArguments:
        return rows._replace(others={**rows.others, "offset": self._offset(rows.X, rows.others["offset"])})

    def _offset(self, X: Any, offset: Any) -> Any:
        """The raw scores that the predictions of `init` stand for."""
        if self._fitted_init is None:
            return offset
        if offset is not None:
            raise ValueError("An estimator as init gives the offset itself, so pass no other.")
        link = self.get_loss().get_link(1)
        if self.task == "classification":
            probabilities = self._fitted_init.predict_proba(X)
            if probabilities.shape[1] > 2:
                return to_raw_score(SOFTMAX, probabilities, _TINY)
            return to_raw_score(link, probabilities[:, 1], _TINY)
        predictions = np.ravel(self._fitted_init.predict(X))
        if not (link is IDENTITY or (link is LOG and predictions.min(initial=1) > 0)):
            raise ValueError("init needs a loss with no link, or else a log link and predictions above 0.")
        return to_raw_score(link, predictions)
