"""The boosters that the automatic fit tries. They are unlike on purpose: that is what a blend gains from."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from stagewise.boosting.params import NEWTON_DEFAULTS, BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset, is_large
from stagewise.features.base import Tier

_MANY_ROWS = 200_000
_MAX_SYMMETRIC_CELLS = 2**18  # a symmetric tree holds a whole level's histograms


class Candidate(NamedTuple):
    name: str  # `search_` shows it, and it seeds the booster
    params: BoosterParams
    tier: Tier = Tier.NONE  # of the derived features that it sees
    target_rounds: int | None = None  # about how many it should take, unless the caller set the rate
    has_own_seed: bool = False
    has_linear_term: bool = False  # which it starts from
    favours_recent_rows: bool = False
    is_skipped_with_text: bool = False  # the linear model and the second pilot give a blend enough variety

    def is_like(self, other: "Candidate") -> bool:
        """As they may be, where the caller has set most of the parameters."""
        return self._replace(name=other.name, target_rounds=other.target_rounds) == other

    def after_pilot(self, pilot: TrainResult) -> "Candidate":
        """With a learning rate to suit its target. Small steps are worth it where few are needed."""
        if self.target_rounds is None:
            return self
        rate = pilot.params.learning_rate * min(
            1.5, max(0.3, round(len(pilot.rounds) / self.target_rounds, 1))
        )
        return self._replace(params=dataclasses.replace(self.params, learning_rate=round(rate, 6)))


def tries_derived_features(n_rows: int, effort: str) -> bool:
    return effort == "high" or (effort == "normal" and not is_large(n_rows))


def choose_candidates(task: Task, dataset: Dataset, given: Mapping[str, Any], effort: str) -> list[Candidate]:
    """The first is the pilot model. What the caller set overrides them all."""
    n_rows = dataset.n_rows
    # More rows bear larger trees and, to keep the wait short, longer steps.
    leaves = 12 if n_rows < 3_000 else 31 if n_rows < 100_000 else 63
    usual = dataclasses.replace(
        NEWTON_DEFAULTS,
        growth="leafwise",
        max_depth=None,
        max_leaves=leaves,
        learning_rate=0.1 if n_rows * task.n_outputs >= 10_000 else 0.05,
        subsample=0.8,
        colsample_bynode=0.5,
        reg_lambda=1.0 if task.is_multiclass else 3.0,  # small Hessians would be stalled by a large penalty
    )
    plain = Tier.TEXT if dataset.has_declared_text else Tier.NONE
    if effort == "low":
        return [Candidate("leafwise", usual.with_overrides(given, task), plain)]
    if task.is_multiclass:
        usual = dataclasses.replace(usual, multi_output_trees=True, learning_rate=0.2)
    slowing = 2 if effort == "high" else 1
    usual = dataclasses.replace(usual, learning_rate=usual.learning_rate / slowing)

    def candidate(name: str, rounds: int | None, tier: Tier = Tier.NONE, **changes: Any) -> Candidate:
        params = dataclasses.replace(usual, **changes).with_overrides(given, task)
        rounds = None if rounds is None or "learning_rate" in given else rounds * slowing
        return Candidate(name, params, tier, rounds, has_own_seed=True)

    pilot = candidate("leafwise", None, plain)
    has_many_rows = n_rows >= _MANY_ROWS
    by_level = candidate(
        "level by level",
        600 if has_many_rows else 250,
        Tier.ALL if has_many_rows else Tier.BASIC,
        growth="symmetric" if dataset.binning.cells <= _MAX_SYMMETRIC_CELLS else "depthwise",
        max_depth=8 if has_many_rows else 6,
        max_leaves=None,
    )
    depth = leaves.bit_length()
    derived = candidate(
        "derived columns", 200, Tier.COMMON, growth="depthwise", max_depth=depth, max_leaves=None
    )
    small = candidate(
        "small trees",
        200,
        Tier.TEXT,
        max_leaves=max(4, leaves // 4),
        reg_lambda=0.5,
        subsample=1.0,
        colsample_bynode=1.0,
    )
    extra = candidate("random cuts", 300, Tier.ALL, extra_trees=True, colsample_bynode=0.3)
    # This one is tried only on a table with text or a time order, and the next only with the latter.
    linear = candidate("linear model and trees", 200, Tier.LINEAR, max_leaves=max(4, leaves // 2))
    linear = linear._replace(has_linear_term=True)
    recent = candidate("recent rows", 200, Tier.BASIC)._replace(favours_recent_rows=True)
    if effort == "high":
        large = candidate(
            "large trees", 200, Tier.TEXT, extra_trees=True, max_leaves=3 * leaves, reg_lambda=0.3
        )
        return [pilot, linear, derived, small, extra, recent, by_level, large]
    if not tries_derived_features(n_rows, effort):
        return [pilot]
    if has_many_rows:
        return [pilot, linear, by_level]
    others = (other._replace(is_skipped_with_text=True) for other in (small, extra))
    return [pilot, linear, derived, *others, recent]
