"""Pictures of boosting, drawn from a fitted model with matplotlib. Each function returns its axes."""

import importlib.util

if importlib.util.find_spec("matplotlib") is None:
    raise ModuleNotFoundError("stagewise.plot needs matplotlib: install stagewise with its extra `plot`.")

from stagewise.plot.components import curves, paths
from stagewise.plot.diagram import tree
from stagewise.plot.effects import partial_dependence
from stagewise.plot.explanations import beeswarm, dependence, waterfall
from stagewise.plot.overview import importances, learning_curves, losses
from stagewise.plot.traces import point_weights, rounds

__all__ = [
    "beeswarm",
    "curves",
    "dependence",
    "importances",
    "learning_curves",
    "losses",
    "partial_dependence",
    "paths",
    "point_weights",
    "rounds",
    "tree",
    "waterfall",
]
