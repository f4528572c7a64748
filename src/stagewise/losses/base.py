"""What a loss must provide. `CONTRIBUTING.md` shows a new one."""

import dataclasses
import math
from typing import Any, ClassVar, Literal, Self

import numpy as np

from stagewise.data.targets import TargetScale
from stagewise.losses.evaluation import Evaluation, Fit, Setting, Workspace, is_ours
from stagewise.runtime.jit import Array
from stagewise.runtime.sums import tally_total

Kind = Literal["regression", "classification", "ranking", "survival"]


@dataclasses.dataclass(frozen=True)
class Loss:
    """The base of every loss. A subclass needs `evaluation`, and `best_constant` or `guesses`."""

    name: ClassVar[str] = "custom"
    task: ClassVar[Kind] = "regression"  # which estimators take it
    metric: ClassVar[str] = "custom loss"  # what `report` gives
    greater_is_better: ClassVar[bool] = False  # of that
    power: ClassVar[int] = 0  # if not 0, the loss is of the residual, and in the target's units to this power
    has_newton_step: ClassVar[bool] = True  # if not, a leaf's best value is its residuals' best constant
    has_curvature_units: ClassVar[bool] = False  # if so, default penalties scale with the mean Hessian
    compares_rows: ClassVar[bool] = False  # if so, it is no sum over rows, and ignores a constant score
    adapts: ClassVar[bool] = False  # whether `adapted` gives another loss
    starts_from_sample: ClassVar[bool] = False  # since `best_constant` depends on the order of its rows
    # Training starts from a loss of about 1, and float32 derivatives would overflow soon after this.
    diverges_at: ClassVar[float] = 1e20
    divergence: ClassVar[str] = "The fit diverged. Lower learning_rate."

    def evaluation(self, outputs: int) -> Evaluation:
        """The compiled pass over the rows. Make it once, outside the class, with `pointwise(formula)`."""
        raise NotImplementedError

    def parameters(self, output: int) -> tuple[float, float]:
        """The last two arguments of its formula: one that shapes it, and one that scales it."""
        return 0.0, 0.0

    def best_constant(self, target: Array, weights: Array, outputs: int = 1) -> Array:
        """The score, for each output, at which the loss is least. Empty weights are equal ones."""
        raise NotImplementedError

    def guesses(self, target: Array, weights: Array) -> list[float]:
        """In place of `best_constant`, where to search for it from."""
        return []

    def inverse_link(self, outputs: int) -> str:
        """The name of the function that turns scores into predictions."""
        return "identity"

    def check_target(self, target: Array, argument: str) -> None:
        """Raise if a value is outside the loss's domain."""

    def suited_to(self, target: Array, classes: Array | None) -> "Loss":
        """The loss to train with, given the training target."""
        return self

    def for_newton_trees(self) -> "Loss":
        """A loss with the same minimum, whose second derivative is fit to divide by."""
        return self

    def adapted(self, fit: Fit) -> Self:
        """This loss with its scale, if it has one, taken from the current residuals."""
        return self

    @property
    def longest_step(self) -> float:
        """How far Newton's step may move a leaf, before the learning rate."""
        return math.inf

    @property
    def is_in_target_units(self) -> bool:
        """Of the score, which is otherwise a logarithm of some kind."""
        return self.power > 0 or (self.task == "regression" and self.inverse_link(1) == "identity")

    @property
    def unlike_on_gpu(self) -> str:
        """Why a GPU cannot give this loss the CPU's bits, if it cannot."""
        if not is_ours(type(self)):
            return "a GPU may round its formula differently"
        return "it compares rows with each other" if self.compares_rows else ""

    def passes(self, outputs: int) -> list[Setting]:
        """What to run its evaluation with: once for each output, or once for all."""
        count = 1 if self.evaluation(outputs).is_joint else outputs
        return [Setting(output, *self.parameters(output)) for output in range(count)]

    def differentiate(self, fit: Fit, space: Workspace) -> float:
        """Store the derivatives in `fit`, and return the weighted loss, summed over the rows."""
        return self.total(self.tally(fit, space), len(fit.scores))

    def tally(self, fit: Fit, space: Workspace) -> Array:
        """As `differentiate`, but the loss is left as integers, to which other rows' can be added."""
        space.tallies.fill(0)
        evaluation = self.evaluation(len(fit.scores))
        for setting in self.passes(len(fit.scores)):
            evaluation.run(fit, setting, space)
        return space.tallies.sum(axis=0, keepdims=True)

    def total(self, tally: Array, outputs: int) -> float:
        return tally_total(tally) / (1 if self.evaluation(outputs).is_joint else outputs)

    def gradient_exponent(self, scale: TargetScale) -> int:
        """The power of two that turns training's gradients into the caller's units."""
        return scale.exponent * max(0, self.power - 1)

    def in_units(self, loss: Any, scale: TargetScale) -> Any:
        with np.errstate(over="ignore"):
            return np.ldexp(loss, self.power * scale.exponent)

    def report(self, mean_loss: float, scale: TargetScale) -> float:
        """The mean loss as users know it: half a mean square is given as a root mean square."""
        return float(scale.restore(math.sqrt(2 * mean_loss) if self.power == 2 else mean_loss))
