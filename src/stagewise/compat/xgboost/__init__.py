"""XGBoost's interface on stagewise's trees: `import stagewise.compat.xgboost as xgb`."""

from stagewise.compat.xgboost import callback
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
    "cv",
    "plot_importance",
    "train",
]
