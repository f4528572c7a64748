"""Losses: each has a value, two derivatives, a link and a best constant."""

from stagewise.links import Link
from stagewise.losses.base import Loss
from stagewise.losses.classification import Exponential, LogLoss
from stagewise.losses.counts import Gamma, Poisson, Tweedie
from stagewise.losses.custom import Custom
from stagewise.losses.distribution import Distribution
from stagewise.losses.quantile import AbsoluteError, Quantile
from stagewise.losses.ranking import LambdaMART, RankBoost, RankNet
from stagewise.losses.regression import Huber, SquaredError, Tukey
from stagewise.losses.survival import AFT, Cox

__all__ = [
    "AFT",
    "AbsoluteError",
    "Cox",
    "Custom",
    "Distribution",
    "Exponential",
    "Gamma",
    "Huber",
    "LambdaMART",
    "Link",
    "LogLoss",
    "Loss",
    "Poisson",
    "Quantile",
    "RankBoost",
    "RankNet",
    "SquaredError",
    "Tukey",
    "Tweedie",
]
