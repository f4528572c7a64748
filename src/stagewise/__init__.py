"""Fast, readable boosting for tables."""

import importlib
from typing import TYPE_CHECKING, Any

from stagewise.version import __version__

if TYPE_CHECKING:
    from stagewise import learners, losses, plot, serving
    from stagewise.backends.distributed.parquet import scan_parquet
    from stagewise.boosting.monitor import Checkpoint, Round
    from stagewise.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
    from stagewise.estimators.gradient import GradientBoostingClassifier, GradientBoostingRegressor
    from stagewise.estimators.loading import load
    from stagewise.estimators.newton import BoostClassifier, BoostRanker, BoostRegressor
    from stagewise.estimators.survival import BoostSurvival
    from stagewise.files.table import read_table

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BoostClassifier",
    "BoostRanker",
    "BoostRegressor",
    "BoostSurvival",
    "Checkpoint",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "Round",
    "__version__",
    "learners",
    "load",
    "losses",
    "plot",
    "read_table",
    "scan_parquet",
    "serving",
]


def __getattr__(name: str) -> Any:
    """Import on first use: scikit-learn and Numba take a second, which `stagewise --help` should not."""
    if name in ("learners", "losses", "plot", "serving"):
        return importlib.import_module(f"stagewise.{name}")
    if name == "read_table":
        return importlib.import_module("stagewise.files.table").read_table
    if name not in __all__:
        raise AttributeError(f"module 'stagewise' has no attribute {name!r}")
    home = {
        "Round": "boosting.monitor",
        "Checkpoint": "boosting.monitor",
        "scan_parquet": "backends.distributed.parquet",
    }.get(name, "estimators.loading")
    return getattr(importlib.import_module(f"stagewise.{home}"), name)


def __dir__() -> list[str]:
    return __all__
