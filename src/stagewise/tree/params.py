"""What shapes one tree. Penalties here are in training's units: the median weight and the scaled target."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Literal

Growth = Literal["depthwise", "leafwise", "symmetric"]  # CatBoost calls symmetric trees oblivious


@dataclasses.dataclass(frozen=True)
class Constraints:
    """Features are given by their columns in the caller's table."""

    signs: Mapping[int, int] = dataclasses.field(default_factory=dict)  # +1 to rise with it, -1 to fall
    interactions: Sequence[Sequence[int]] | None = None  # the features of a path must all be in one of these


@dataclasses.dataclass(frozen=True, kw_only=True)
class TreeParams:
    growth: Growth = "depthwise"
    max_depth: int | None = 6
    max_leaves: int | None = None
    reg_lambda: float = 0.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float = 0.0
    min_samples_leaf: int = 1
    estimates_leaf_rows: bool = False  # from a child's share of its parent's Hessian, as LightGBM does
    max_delta_step: float = 0.0  # XGBoost's limit on a leaf's value, which the gains allow for; 0 is none
    # Newton's parabola holds only so far, so a leaf's value may also be clipped once the tree is grown.
    max_leaf_value: float = math.inf
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0
    min_samples_split: int = 2
    extra_trees: bool = False  # each numeric feature offers one random threshold (Geurts et al., 2006)
    constraints: Constraints = dataclasses.field(default_factory=Constraints)

    @property
    def leaf_limit(self) -> float:
        return min(self.max_delta_step or math.inf, self.max_leaf_value)

    @property
    def grows_stumps(self) -> bool:
        return self.max_depth == 1 or self.max_leaves == 2
