"""Losses: each has a value, two derivatives, a link and a best constant."""

from stagewise.losses.base import Loss
from stagewise.losses.counts import Gamma, Poisson, Tweedie
from stagewise.losses.custom import Custom
from stagewise.losses.exponential import Exponential
from stagewise.losses.log_loss import LogLoss
from stagewise.losses.quantile import AbsoluteError, Quantile
from stagewise.losses.ranking import LambdaMART, RankBoost
from stagewise.losses.robust import Huber, Tukey
from stagewise.losses.squared_error import SquaredError
from stagewise.losses.survival import AFT, Cox

__all__ = [
    "AFT",
    "AbsoluteError",
    "Cox",
    "Custom",
    "Exponential",
    "Gamma",
    "Huber",
    "LambdaMART",
    "LogLoss",
    "Loss",
    "Poisson",
    "Quantile",
    "RankBoost",
    "SquaredError",
    "Tukey",
    "Tweedie",
]
