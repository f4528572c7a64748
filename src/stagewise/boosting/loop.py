"""The stagewise loop: F_m = F_{m-1} + rate * step_m * learner_m."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from stagewise.learners.trees import FittedTree, TreeLearner
from stagewise.losses import Loss
from stagewise.model.forest import Term
from stagewise.runtime.jit import Array
from stagewise.tree.rows import Rows

_DIVERGED = 1e20  # training starts from a loss of about 1; float32 derivatives would soon overflow


class Stage(NamedTuple):
    """What one round added, and the mean losses after it."""

    terms: list[Term]
    train_loss: float
    validation_loss: float | None = None


@dataclasses.dataclass(frozen=True)
class Method:
    """The choices that make one kind of boosting."""

    loss: Loss
    learner: TreeLearner
    step: Callable[[FittedTree, float], None]
    rate: float


def boost(method: Method, start: Array, train: Rows, validation: Rows | None) -> Iterator[Stage]:
    """Add one round after another, for as long as the caller asks."""
    everyone = [train] if validation is None else [train, validation]
    for rows in everyone:
        rows.reset(start)
    train.differentiate(method.loss)
    for round_number in itertools.count():
        terms = []
        for output in range(len(start)):
            fitted = method.learner.fit(round_number, output)
            method.step(fitted, method.rate)
            for rows in everyone:
                rows.add(fitted.tree, output)
            terms.append(method.learner.term(fitted, output))
        stage = Stage(terms, *(rows.differentiate(method.loss) for rows in everyone))
        if stage.train_loss > _DIVERGED:
            raise ValueError("The fit diverged. Lower learning_rate, or raise reg_lambda.")
        yield stage
