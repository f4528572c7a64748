"""What shapes one tree. Penalties here are in units of the median weight and the scaled target."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

Growth = Literal["depthwise", "leafwise", "symmetric"]


@dataclasses.dataclass(frozen=True)
class Constraints:
    """Columns are given by their positions in the caller's table."""

    signs: Mapping[int, int] = dataclasses.field(default_factory=dict)  # +1 to rise with it, -1 to fall
    interactions: Sequence[Sequence[int]] | None = None  # the columns of a path must all be in one of these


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
    random_cuts: bool = False
    constraints: Constraints = Constraints()
