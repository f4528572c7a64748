"""The stagewise loop: F_m = F_{m-1} + rate * step_m * learner_m."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from stagewise.learners.base import Learner
from stagewise.losses import Loss
from stagewise.tree.rows import Rows


class Step(NamedTuple):
    """What a step rule found. It has already scaled the learner."""

    size: Any  # one number, or for a search in each leaf, the leaves' values; before the learning rate
    error: float = 0.0  # AdaBoost's weighted error
    reach: float = 0.0  # the most that it can add to AdaBoost's margins
    is_last: bool = False
    is_useless: bool = False


# (the fitted learner, the round's loss, the round's number, the learning rate)
StepRule = Callable[[Any, Loss, int, float], Step]


@dataclasses.dataclass(frozen=True)
class Method:
    """The choices that make one kind of boosting."""

    loss: Loss
    learner: Learner
    step: StepRule
    rate: float
    fits_per_round: int  # one for each output, unless a learner serves them all


@dataclasses.dataclass
class Stage:
    """What one round added, and the mean losses after it."""

    terms: list[Any]
    steps: list[Step]
    train_loss: float
    validation_loss: float | None = None
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)  # left by whatever watches the loop


def adapted(loss: Loss, rows: Rows) -> Loss:
    """The loss at the scale of the rows' current residuals, if it has a scale."""
    return loss.adapted(rows.glimpse()) if loss.adapts else loss


def boost(method: Method, train: Rows, validation: Rows | None, first_round: int) -> Iterator[Stage]:
    """Add one round after another to the rows' scores, for as long as the caller asks."""
    everyone = [train] if validation is None else [train, validation]
    measure = method.loss  # rounds are compared at one scale, though each has its own
    train.differentiate(measure)
    for number in itertools.count(first_round):
        if (loss := adapted(measure, train)) is not measure:
            train.differentiate(loss)
        terms, steps = [], []
        for output in range(method.fits_per_round):
            fitted = method.learner.fit(number, output)
            steps.append(method.step(fitted, loss, number, method.rate))
            if steps[-1].is_useless and number > 0:
                return
            for rows in everyone:
                fitted.add_to(rows)
            terms += fitted.terms()
        held_out = None if validation is None else validation.differentiate(measure)
        stage = Stage(terms, steps, train.differentiate(measure), held_out)
        if not abs(stage.train_loss) <= loss.diverges_at:
            raise ValueError(loss.divergence)
        yield stage
        if steps[-1].is_last:
            return
