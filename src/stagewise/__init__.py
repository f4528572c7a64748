"""Fast, readable boosting for tables."""

import importlib
from typing import TYPE_CHECKING, Any

from stagewise.version import __version__

if TYPE_CHECKING:
    from stagewise import learners, losses, plot, serving
    from stagewise.backends.distributed.parquet import scan_parquet
    from stagewise.boosting.monitor import Checkpoint, Round
    from stagewise.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
    from stagewise.estimators.additive import AdditiveClassifier, AdditiveRegressor
    from stagewise.estimators.cached_table import CachedTable
    from stagewise.estimators.gradient import GradientBoostingClassifier, GradientBoostingRegressor
    from stagewise.estimators.loading import load
    from stagewise.estimators.newton import BoostClassifier, BoostRanker, BoostRegressor
    from stagewise.estimators.stepwise import StepwiseFit, StepwiseOptions
    from stagewise.estimators.survival import BoostSurvival
    from stagewise.files.table import read_table
    from stagewise.integrations.offset import OffsetFromColumn

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "AdditiveClassifier",
    "AdditiveRegressor",
    "BoostClassifier",
    "BoostRanker",
    "BoostRegressor",
    "BoostSurvival",
    "CachedTable",
    "Checkpoint",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "OffsetFromColumn",
    "Round",
    "StepwiseFit",
    "StepwiseOptions",
    "__version__",
    "learners",
    "load",
    "losses",
    "plot",
    "read_table",
    "scan_parquet",
    "serving",
]
_HOMES = {
    "CachedTable": "estimators.cached_table",
    "Checkpoint": "boosting.monitor",
    "OffsetFromColumn": "integrations.offset",
    "Round": "boosting.monitor",
    "StepwiseFit": "estimators.stepwise",
    "StepwiseOptions": "estimators.stepwise",
    "read_table": "files.table",
    "scan_parquet": "backends.distributed.parquet",
}


def __getattr__(name: str) -> Any:
    """Import on first use: scikit-learn and Numba take a second, which `stagewise --help` should not."""
    if name in ("learners", "losses", "plot", "serving"):
        return importlib.import_module(f"stagewise.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'stagewise' has no attribute {name!r}")
    return getattr(importlib.import_module(f"stagewise.{_HOMES.get(name, 'estimators.loading')}"), name)


def __dir__() -> list[str]:
    return __all__
