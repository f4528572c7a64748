"""The parameters of one booster, in the caller's units."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from stagewise.boosting.task import Task
from stagewise.features.base import FeatureTransform
from stagewise.features.pipeline import with_outputs
from stagewise.tree.params import Constraints, TreeParams

Method = Literal["newton", "friedman", "additive", "adaboost", "adaboost_r2"]
SHAPE_PARAMETERS = ("growth", "max_depth", "max_leaves")
# Those of the Newton estimators that the automatic fit may choose.
NEWTON_PARAMETERS = (
    "learning_rate",
    "subsample",
    *SHAPE_PARAMETERS,
    *("reg_lambda", "reg_alpha", "gamma", "min_child_weight", "min_samples_leaf", "max_delta_step"),
    *("colsample_bytree", "colsample_bylevel", "colsample_bynode"),
)
_DEFAULT_LEAVES = 31


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoosterParams(TreeParams):
    method: Method = "newton"
    n_estimators: int = 100  # in all, with any rounds that are resumed
    learning_rate: float = 0.1
    subsample: float = 1.0
    subsample_freq: int = 1  # a sample of rows serves so many rounds
    base_score: float | Sequence[float] | None = None  # in place of the best constant
    first_output: int = 0  # earlier ones get no learners
    seed: int = 0
    early_stopping_rounds: int | None = None  # the best round is then kept
    tol: float = 0.0  # an improvement must be more than this share of the improvement so far
    multi_output_trees: bool = False  # one Newton tree serves all the classes
    estimator: Any = None  # a base learner in place of the trees
    line_search: str = "auto"  # for Friedman's method
    ccp_alpha: float = 0.0  # for Friedman's trees: the cost of a leaf, in training's units
    algorithm: str = ""  # AdaBoost's variant, or AdaBoost.R2's loss

    def with_overrides(self, given: Mapping[str, Any], task: Task) -> Self:
        """These defaults, overridden by what the caller set. Default penalties count in ordinary rows."""
        unit = task.median_weight * task.mean_hessian
        penalties = {"reg_lambda": self.reg_lambda * unit, "min_child_weight": self.min_child_weight * unit}
        return dataclasses.replace(self, **{**penalties, **self._shape_for(given), **given})

    def _shape_for(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A limit that the caller left unset must not get in the way of one that was set."""
        if given.keys().isdisjoint(SHAPE_PARAMETERS):
            return {}
        has_leaves = given.get("max_leaves") is not None
        growth = given.get("growth", "leafwise" if has_leaves else "depthwise")
        if growth == "leafwise":
            return {"growth": growth, "max_depth": None, "max_leaves": self.max_leaves or _DEFAULT_LEAVES}
        return {
            "growth": growth,
            "max_depth": None if has_leaves else TreeParams.max_depth,
            "max_leaves": None,
        }

    def in_training_units(self, task: Task, transforms: Sequence[FeatureTransform] = ()) -> Self:
        """Training divides the weights by their median, and the target by a power of two."""
        penalties: dict[str, Any] = {}
        with np.errstate(over="ignore"):  # an infinite penalty forbids what a huge one would
            for name, power in {"reg_lambda": 0, "min_child_weight": 0, "reg_alpha": 1, "gamma": 2}.items():
                relative = getattr(self, name) / task.median_weight
                penalties[name] = float(np.ldexp(relative, -power * task.scale.exponent))
            penalties["max_delta_step"] = float(np.ldexp(self.max_delta_step, -task.scale.exponent))
        return dataclasses.replace(self, **penalties, constraints=_constraints_with(transforms, task))

    def reported(self, *more: str) -> dict[str, Any]:
        """Those that `chosen_params_` and `search_` show."""
        names = {"newton": NEWTON_PARAMETERS, "additive": ("learning_rate",)}.get(
            self.method, ("learning_rate", "subsample")
        )
        return {name: getattr(self, name) for name in (*names, *more)}


def _constraints_with(transforms: Sequence[FeatureTransform], task: Task) -> Constraints:
    """A derived feature may interact with whatever all of its columns may."""
    if task.constraints.interactions is None:
        return task.constraints
    sets = [list(columns) for columns in task.constraints.interactions]
    for transform, outputs in with_outputs(transforms, task.schema.width):
        for features in sets:
            if set(transform.columns).issubset(features):
                features += range(outputs.start, outputs.stop)
    return dataclasses.replace(task.constraints, interactions=sets)


NEWTON_DEFAULTS = BoosterParams(reg_lambda=1.0, min_child_weight=0.1)
