"""What the loop and the step rules need of a base learner."""

from collections.abc import Callable, Sequence
from typing import Protocol

from stagewise.backends.base import Gradients, TrainingState
from stagewise.model.model import Term, Terms
from stagewise.runtime.jit import Array


class BaseLearner(Protocol):
    """Prepared once for a set of rows, and fitted in every round."""

    def fit(self, gradients: Gradients) -> "FittedLearner": ...

    @property
    def assemble(self) -> Callable[..., Terms]:
        """Puts a list of its terms together. It holds no rows, so that it may outlive them."""


class FittedLearner(Protocol):
    """One fitted learner, on its way to becoming a term of the model."""

    def training_predictions(self) -> Array:
        """What it would add to each training row's score: [row], or [row, output] if it serves them all."""

    def scale(self, factor: float) -> None: ...

    def add_to(self, state: TrainingState) -> None: ...

    def terms(self) -> Sequence[Term]: ...
