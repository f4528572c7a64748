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
    """Add one round after another to the rows' scores, for as long as the caller asks.

    A pass over the rows gives both the loss and its derivatives, so the end of one round begins the next.
    """
    train.differentiate(method.loss)
    for number in itertools.count(first_round):
        loss = _rescaled(method.loss, train)
        terms, steps = [], []
        for output in range(method.fits_per_round):
            fitted = method.learner.fit(number, output)  # h, to the derivatives
            step = method.step(fitted, loss, number, method.rate)  # h *= rate * step
            if step.is_useless and number > 0:
                return
            fitted.add_to(train)  # F += h
            if validation is not None:
                fitted.add_to(validation)
            terms += fitted.terms()
            steps.append(step)
        validation_loss = None if validation is None else validation.differentiate(method.loss)
        train_loss = train.differentiate(method.loss)
        if not abs(train_loss) <= loss.diverges_at:
            raise ValueError(loss.divergence)
        yield Stage(terms, steps, train_loss, validation_loss)
        if step.is_last:
            return


def _rescaled(loss: Loss, train: Rows) -> Loss:
    """A round descends the loss at its own scale, though all rounds are compared at the first's."""
    if (own := adapted(loss, train)) is not loss:
        train.differentiate(own)
    return own
