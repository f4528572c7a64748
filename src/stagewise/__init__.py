"""Fast, readable gradient boosting for tables."""

import importlib
from typing import TYPE_CHECKING, Any

from stagewise.version import __version__

if TYPE_CHECKING:
    from stagewise import losses
    from stagewise.boosting.monitor import Round
    from stagewise.estimators.classifier import BoostClassifier
    from stagewise.estimators.loading import load
    from stagewise.estimators.regressor import BoostRegressor

__all__ = ["BoostClassifier", "BoostRegressor", "Round", "__version__", "load", "losses"]

# Imported on first use: scikit-learn and Numba take a second, which `stagewise --help` should not.
_HOMES = {
    "BoostClassifier": "estimators.classifier",
    "BoostRegressor": "estimators.regressor",
    "Round": "boosting.monitor",
    "load": "estimators.loading",
}


def __getattr__(name: str) -> Any:
    if name == "losses":
        return importlib.import_module("stagewise.losses")
    if name not in _HOMES:
        raise AttributeError(f"module 'stagewise' has no attribute {name!r}")
    return getattr(importlib.import_module(f"stagewise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
