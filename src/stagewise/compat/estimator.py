"""What the scikit-learn classes share: they take any of the original library's parameters, listed or not."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from stagewise.runtime.jit import Array


class BaseModel(BaseEstimator):
    kwargs: dict[str, Any]

    @classmethod
    def _get_param_names(cls) -> list[str]:
        """A subclass passes on what it does not name, so its bases' parameters are its own too."""
        names: set[str] = set()
        for base in cls.__mro__[: cls.__mro__.index(BaseModel)]:
            if "__init__" not in vars(base):
                continue
            _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            names |= {
                parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD
            }
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
                break
        return sorted(names)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | self.kwargs

    def set_params(self, **params: Any) -> Self:
        listed = self._get_param_names()
        self.kwargs = self.kwargs | {name: value for name, value in params.items() if name not in listed}
        for name in params.keys() & listed:
            setattr(self, name, params[name])
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "_Booster" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @property
    def n_features_in_(self) -> int:
        return self._fitted_booster()._model().schema.width

    @property
    def feature_names_in_(self) -> Array:
        names = self._fitted_booster()._model().schema.names
        if names is None:
            raise AttributeError("feature_names_in_ is defined only after a fit to a table with names.")
        return np.array(names)

    def _fitted_booster(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")
        return self._Booster


def for_each_set(values: Any, n_sets: int, argument: str) -> Sequence[Any]:
    """An argument that has an entry for each evaluation set, as a list."""
    if values is None:
        return [None] * n_sets
    if isinstance(values, dict):
        return [values.get(position) for position in range(n_sets)]
    if len(values) != n_sets:
        raise ValueError(f"{argument} must be a list with an entry for each of the {n_sets} evaluation sets.")
    return values
