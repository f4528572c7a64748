"""What shapes one tree. Penalties here are in units of the median weight and the scaled target."""

import dataclasses
from typing import Literal

Growth = Literal["depthwise", "leafwise", "symmetric"]


@dataclasses.dataclass(frozen=True)
class TreeSettings:
    growth: Growth
    max_depth: int | None
    max_leaves: int | None
    reg_lambda: float = 0.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float = 0.0
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0
    min_split_rows: int = 2
