"""Losses: each has a value, two derivatives, a link and a best constant."""

from stagewise.losses.base import Loss
from stagewise.losses.exponential import Exponential
from stagewise.losses.log_loss import LogLoss
from stagewise.losses.quantile import AbsoluteError, Quantile
from stagewise.losses.robust import Huber, Tukey
from stagewise.losses.squared_error import SquaredError

__all__ = ["AbsoluteError", "Exponential", "Huber", "LogLoss", "Loss", "Quantile", "SquaredError", "Tukey"]
