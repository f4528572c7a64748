"""LightGBM's interface on stagewise's trees: `import stagewise.compat.lightgbm as lgb`."""

from stagewise.compat.lightgbm.basic import Booster, Dataset
from stagewise.compat.lightgbm.callback import (
    EarlyStopException,
    early_stopping,
    log_evaluation,
    record_evaluation,
    reset_parameter,
)
from stagewise.compat.lightgbm.engine import CVBooster, cv, train
from stagewise.compat.lightgbm.plotting import plot_importance, plot_metric
from stagewise.compat.lightgbm.sklearn import LGBMClassifier, LGBMModel, LGBMRanker, LGBMRegressor
from stagewise.version import __version__

__all__ = [
    "Booster",
    "CVBooster",
    "Dataset",
    "EarlyStopException",
    "LGBMClassifier",
    "LGBMModel",
    "LGBMRanker",
    "LGBMRegressor",
    "__version__",
    "cv",
    "early_stopping",
    "log_evaluation",
    "plot_importance",
    "plot_metric",
    "record_evaluation",
    "reset_parameter",
    "train",
]
