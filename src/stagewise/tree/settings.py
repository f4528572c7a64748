"""What shapes one tree. Penalties here are in units of the median weight and the scaled target."""

import dataclasses
from typing import Literal

Growth = Literal["depthwise", "leafwise", "symmetric"]


@dataclasses.dataclass(frozen=True)
class TreeSettings:
    growth: Growth
    max_depth: int | None
    max_leaves: int | None
    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_child_weight: float
    subsample: float
    colsample_bytree: float
    colsample_bylevel: float
    colsample_bynode: float
