"""The boosters that the automatic fit tries. They are unlike on purpose: that is what a blend gains from."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from stagewise.boosting.params import NEWTON_DEFAULTS, BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset
from stagewise.features.base import Tier

_MAX_SYMMETRIC_CELLS = 2**18  # a symmetric tree holds a whole level's histograms
_MIN_RATE_FACTOR = 0.15  # of the pilot model's learning rate
_MAX_RATE_FACTOR = 1.75
_MAX_OVERRUN = 2.0  # of a candidate's target for its rounds
_MAX_RAISED_RATE = 0.3
_MAX_LOGIT_STEP = 1.5
_MIN_LEAVES = 12
_MAX_LEAVES = 255
_HIGH_EFFORT_FACTOR = 1.5
_MIN_SPREAD_ROWS = 15
_MAX_SPREAD_ROWS = 100


class Candidate(NamedTuple):
    name: str  # `search_` shows it, and it seeds the booster
    params: BoosterParams
    tier: Tier = Tier.NONE  # of the derived features that it sees
    target_rounds: int | None = None  # about how many its search should take, unless the caller set the rate
    rate_divisor: float = 1.0  # from the search's learning rate to the refit's
    has_own_seed: bool = False
    initial_model: Literal["network", "linear"] | None = None  # which it starts from, if the table has one
    favours_recent_rows: bool = False

    @property
    def has_initial_model(self) -> bool:
        return self.initial_model is not None

    def is_like(self, other: "Candidate") -> bool:
        """As they may be, where the caller has set most of the parameters."""
        return self._replace(name=other.name, target_rounds=other.target_rounds) == other

    def after_pilot(self, pilot: TrainResult) -> "Candidate":
        """With a learning rate to suit its target. Small steps are worth it where few are needed."""
        if self.target_rounds is None:
            return self
        usual = self.params.learning_rate
        rate = len(pilot.rounds) * pilot.params.learning_rate / self.target_rounds
        rate = min(max(rate, _MIN_RATE_FACTOR * usual), _MAX_RATE_FACTOR * usual)
        return self._replace(params=dataclasses.replace(self.params, learning_rate=round(rate, 3)))

    def for_refit(self, distance: float = 0.0) -> "Candidate":
        """The booster to keep. If it has far to go, its rate is raised to spare it too many rounds."""
        rate = self.params.learning_rate / self.rate_divisor
        if self.target_rounds is not None:
            needed_rate = distance / (_MAX_OVERRUN * self.rate_divisor * self.target_rounds)
            rate = max(rate, min(needed_rate, _MAX_RAISED_RATE))
        if rate != self.params.learning_rate:
            rate = round(rate, 4)
        params = dataclasses.replace(self.params, learning_rate=rate)
        return self._replace(params=params, target_rounds=None, rate_divisor=1.0)


def choose_candidates(task: Task, dataset: Dataset, given: Mapping[str, Any], effort: str) -> list[Candidate]:
    """The first is the pilot model. What the caller set overrides them all.

    Every setting changes gradually with the number of rows, so that more rows never get a worse recipe.
    """
    n_rows = dataset.n_rows
    leaves = min(max(round(1.2 * n_rows ** (1 / 3)), _MIN_LEAVES), _MAX_LEAVES)  # more rows bear larger trees
    usual = dataclasses.replace(
        NEWTON_DEFAULTS,
        growth="leafwise",
        max_depth=None,
        max_leaves=leaves,
        learning_rate=round(_by_size(n_rows * task.n_outputs, {2_000: 0.05, 10_000: 0.1}), 2),
        subsample=0.8,
        colsample_bynode=0.5,
        reg_lambda=1.0 if task.is_multiclass else 3.0,  # small Hessians would be stalled by a large penalty
    )
    plain = Tier.TEXT if dataset.has_declared_text else Tier.NONE
    if effort == "low":
        return [Candidate("leafwise", usual.with_overrides(given, task), plain)]

    # A search only has to find how far to go and how to blend, which long steps do almost as well as short.
    # Short steps gain the less, the more rows there are.
    thoroughness = _HIGH_EFFORT_FACTOR if effort == "high" else 1.0
    rate_divisor = round(_by_size(n_rows, {50_000: 2.5, 1_000_000: 1.0}), 1)
    if dataset.times is not None:  # on later rows the best round comes early, and long steps would miss it
        thoroughness *= min(rate_divisor, 2.0)
        rate_divisor = 1.0
    search_rate = round((0.4 if task.is_multiclass else 2 * usual.learning_rate) / thoroughness, 3)
    rounds_factor = thoroughness * _by_size(n_rows, {50_000: 1.0, 1_000_000: 1.5})
    usual = dataclasses.replace(usual, multi_output_trees=task.is_multiclass, learning_rate=search_rate)
    if task.classes is not None:  # where a class is rare, its Hessians are small and Newton's step overshoots
        usual = dataclasses.replace(usual, max_leaf_value=_MAX_LOGIT_STEP)

    def candidate(name: str, rounds: int | None, tier: Tier, **changes: Any) -> Candidate:
        params = dataclasses.replace(usual, **changes).with_overrides(given, task)
        if "learning_rate" in given:
            return Candidate(name, params, tier, has_own_seed=True)
        target_rounds = None if rounds is None else round(rounds * rounds_factor)
        return Candidate(name, params, tier, target_rounds, rate_divisor, has_own_seed=True)

    smaller = round(0.75 * leaves)
    pilot = candidate("leafwise", None, plain)
    if dataset.times is None:
        pilot = candidate("leafwise", None, plain, max_leaves=smaller, subsample=0.85, colsample_bynode=0.55)
    derived = candidate(
        "derived features",
        70,
        Tier.ALL,
        growth="symmetric" if dataset.binning.cells <= _MAX_SYMMETRIC_CELLS else "depthwise",
        max_depth=round(math.log2(leaves) + 1.3),
        max_leaves=None,
        reg_lambda=usual.reg_lambda / 3,
        subsample=1.0,
        colsample_bytree=0.5,
    )
    network = candidate("network and trees", 90, plain, max_leaves=smaller)
    network = network._replace(initial_model="network")
    linear = candidate("linear model and trees", 100, Tier.INITIAL, max_leaves=leaves // 2)
    linear = linear._replace(initial_model="linear")
    recent = candidate("recent rows", 100, Tier.BASIC)._replace(favours_recent_rows=True)
    extra = candidate("extra trees", 100, Tier.ALL, extra_trees=True, colsample_bynode=0.3)
    large = candidate("large trees", 100, Tier.TEXT, max_leaves=2 * leaves, colsample_bynode=0.3)

    # The tree that holds a network would break the caller's limit.
    is_size_limited = any(map(given.get, ("max_depth", "max_leaves", "min_samples_leaf", "max_delta_step")))
    candidates = [pilot, linear, derived, extra if is_size_limited else network, recent]
    return [*candidates, extra, large] if effort == "high" else candidates


def _by_size(size: int, values: Mapping[int, float]) -> float:
    """Between the values that two sizes have, by the logarithm."""
    return float(np.interp(math.log(size), np.log(list(values)), list(values.values())))


def spread_candidates(task: Task, dataset: Dataset, given: Mapping[str, Any]) -> list[Candidate]:
    """For a distribution's spread. A residual says little of it, so the leaves need many rows."""
    rows_per_leaf = min(max(math.sqrt(dataset.n_rows) / 2, _MIN_SPREAD_ROWS), _MAX_SPREAD_ROWS)
    params = dataclasses.replace(
        NEWTON_DEFAULTS,
        growth="leafwise",
        max_depth=None,
        max_leaves=round(_by_size(dataset.n_rows, {1_000: 4, 100_000: 12})),
        learning_rate=0.05,
        subsample=0.7,
        colsample_bynode=0.5,
        reg_lambda=rows_per_leaf,
        min_child_weight=rows_per_leaf,
    )
    stumps = dataclasses.replace(params, max_leaves=2, learning_rate=0.15)
    return [
        Candidate(name, settings.with_overrides(given, task), has_own_seed=True)
        for name, settings in {"spread": params, "spread by stumps": stumps}.items()
    ]
