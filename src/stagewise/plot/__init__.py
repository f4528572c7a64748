"""Pictures of boosting, drawn from a fitted model with matplotlib. Each function returns its axes."""

from stagewise.runtime.extras import require_extra

require_extra("stagewise.plot", "plot", "matplotlib")

from stagewise.plot.explanations import beeswarm, dependence, partial_dependence, waterfall
from stagewise.plot.overview import importances, learning_curves, losses
from stagewise.plot.rating_tables import rating
from stagewise.plot.terms import curves, paths, tree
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
    "rating",
    "rounds",
    "tree",
    "waterfall",
]
