"""Losses: each has a value, two derivatives, a link and a best constant."""

from stagewise.losses.base import Loss
from stagewise.losses.log_loss import LogLoss
from stagewise.losses.squared_error import SquaredError

__all__ = ["LogLoss", "Loss", "SquaredError"]
