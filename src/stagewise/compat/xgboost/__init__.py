"""XGBoost's interface on stagewise's trees: `import stagewise.compat.xgboost as xgb`."""

from stagewise.compat.xgboost import callback
from stagewise.compat.xgboost.config import config_context, get_config, set_config
from stagewise.compat.xgboost.core import Booster, DMatrix, QuantileDMatrix
from stagewise.compat.xgboost.plotting import plot_importance
from stagewise.compat.xgboost.sklearn import XGBClassifier, XGBModel, XGBRanker, XGBRegressor
from stagewise.compat.xgboost.training import cv, train
from stagewise.version import __version__

__all__ = [
    "Booster",
    "DMatrix",
    "QuantileDMatrix",
    "XGBClassifier",
    "XGBModel",
    "XGBRanker",
    "XGBRegressor",
    "__version__",
    "callback",
    "config_context",
    "cv",
    "get_config",
    "plot_importance",
    "set_config",
    "train",
]
