"""What training gives."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.boosting.params import BoosterParams
from stagewise.boosting.steps import Step
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset
from stagewise.features.base import FeatureTransform
from stagewise.model.forest import Forest
from stagewise.model.model import Model, Term, Terms
from stagewise.runtime.jit import Array


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """One round of a trace, in the caller's units. Arrays are [row], or [row, class] for three or more.

    Scores are on the scale of `decision_function`, or of `predict` for a regressor.
    """

    weights: Array  # that the learner was fitted under, adding up to 1
    residuals: Array | None  # the pseudo-residuals that it was fitted to; None if it was fitted to the target
    learner: Any  # what the round added to the model: one term, or a list with one for each class
    change: Array  # what it added to each training row's score; for AdaBoost.R2, what it predicts
    step: Any  # alpha, the line search's multiple, or the leaves' values; before the learning rate
    scores: Array  # after the round
    loss: float  # as in `history_`
    objective: float | None = None  # for Newton trees: the sum of the loss, and of every tree's penalty


@dataclasses.dataclass
class RoundResult:
    """What one round added, and the mean losses after it."""

    terms: list[Term]
    steps: list[Step]
    train_loss: float
    validation_loss: float | None = None
    oob_loss: float = 0.0
    oob_improvement: float = 0.0
    snapshot: Snapshot | None = None


class ScoredRows(NamedTuple):
    dataset: Dataset
    base_score: Array  # of the booster that scored them
    raw_scores: Array  # [output, row]


class HeldOutRows(NamedTuple):
    """The training rows that an automatic fit held out, and their [row, output] raw scores then."""

    mask: Array
    raw_scores: Array


@dataclasses.dataclass
class TrainResult:
    """With several folds, the first one's rounds, and the losses averaged over them all."""

    params: BoosterParams
    task: Task
    transforms: Sequence[FeatureTransform]
    base_score: Array
    assemble: Callable[..., Terms]
    initial_trees: Sequence[Term] = ()  # they come before the rounds
    rounds: list[RoundResult] = dataclasses.field(default_factory=list)
    history: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    was_stopped: bool = False  # by a callback
    # The rest is for the automatic fit, whose result is its heaviest member's with these filled in.
    validation_scores: list[ScoredRows] = dataclasses.field(default_factory=list)  # at the best round
    training_scores: ScoredRows | None = None  # if the model's calibration needs them
    combined_model: Model | None = None
    held_out: HeldOutRows | None = None
    search: dict[str, Any] | None = None  # what it tried and kept
    diagnostics: Sequence[dict[str, Any]] = ()  # what it noticed about the rows

    def model(self) -> Model:
        """In the caller's units."""
        if self.combined_model is not None:
            return self.combined_model
        task = self.task
        terms: Any = self.assemble(
            [*self.initial_trees, *(term for result in self.rounds for term in result.terms)]
        )
        rounds = (
            len(terms.round_starts(task.n_outputs)) - 1 if isinstance(terms, Forest) else len(self.rounds)
        )
        model = Model(
            schema=task.schema,
            base_score=task.in_model_units(self.base_score),
            terms=terms.scaled(task.scale.exponent),
            rounds=task.first_round + rounds,
            link=task.link,
            classes=task.classes,
            needs_offset=task.has_offset,
            transforms=self.transforms,
        )
        if self.params.method == "adaboost_r2":
            return dataclasses.replace(
                model, median_weights=np.array([result.steps[0].size for result in self.rounds])
            )
        if task.init_model is None:
            return model
        earlier: Any = task.init_model
        gating = earlier.gating and earlier.gating._replace(baselines=())
        terms = earlier.terms.followed_by(model.terms)
        return dataclasses.replace(model, base_score=earlier.base_score, terms=terms, gating=gating)
