"""What a loss must provide. `CONTRIBUTING.md` shows how to add one.

A loss L(y, F) compares a row's target y with its raw score F. Boosting needs its gradient and Hessian by F,
the constant F at which it is least, and the inverse link that turns F into a prediction (Friedman, 2001).
"""

import dataclasses
import math
from typing import Any, ClassVar, Literal, Self

import numpy as np

from stagewise.data.targets import TargetScale
from stagewise.links import IDENTITY, Link, link_named
from stagewise.losses.evaluation import Evaluation, FormulaArguments, GradientBuffers, Workspace
from stagewise.runtime.jit import Array, is_ours
from stagewise.runtime.sums import EXPONENTS, pool_tallies, tally_total

TaskKind = Literal["regression", "classification", "ranking", "survival"]
LossTerms = tuple[float, float, float]  # what a formula gives for a row: its loss, gradient and Hessian


class TargetError(ValueError):
    """One row's target is outside the loss's domain. A caller that dropped rows can correct its number."""

    def __init__(self, problem: str, row: int, remedy: str) -> None:
        super().__init__(problem, row, remedy)
        self.row = row

    def __str__(self) -> str:
        return f"{self.args[0]} in row {self.row} (counting from 0). {self.args[2]}"


@dataclasses.dataclass(frozen=True)
class Loss:
    """The base of every loss. A subclass needs `evaluation`, and `best_constant` or `guesses`."""

    name: ClassVar[str] = "custom"
    task: ClassVar[TaskKind] = "regression"  # which estimators take it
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

    def evaluation(self, n_outputs: int) -> Evaluation:
        """The compiled pass over the rows, usually `pointwise(formula)`."""
        raise NotImplementedError

    def parameters(self, output: int) -> tuple[float, float]:
        """The last two arguments of its formula: one that shapes it, and one that scales it."""
        return 0.0, 0.0

    def best_constant(self, target: Array, weights: Array, n_outputs: int = 1) -> Array:
        """The raw score, for each output, at which the loss is least. Empty weights are equal ones."""
        raise NotImplementedError

    def guesses(self, target: Array, weights: Array) -> list[Any]:
        """In place of `best_constant`, where to search for it from: each a number, or one for each output."""
        return []

    def n_outputs(self, target: Array, classes: Array | None) -> int:
        """Raw scores a row: one for each column of the target, or for each of three or more classes."""
        if target.ndim == 2:
            return target.shape[1]
        return len(classes) if classes is not None and len(classes) > 2 else 1

    def inverse_link(self, n_outputs: int) -> Link | str:
        """What turns raw scores into predictions: a `Link`, or the name of one."""
        return IDENTITY

    def get_link(self, n_outputs: int) -> Link:
        link = self.inverse_link(n_outputs)
        return link_named(link) if isinstance(link, str) else link

    def check_target(self, target: Array, argument: str) -> None:
        """Raise if a value is outside the loss's domain."""

    def suited_to(self, target: Array, classes: Array | None) -> "Loss":
        """The loss to train with, given the training target."""
        return self

    def for_newton_trees(self) -> "Loss":
        """A loss with the same minimum, whose Hessian is safe to divide by."""
        return self

    def adapted(self, buffers: GradientBuffers) -> Self:
        """This loss with its scale, if it has one, taken from the current residuals."""
        return self

    @property
    def longest_step(self) -> float:
        """The limit on a leaf's Newton step, before the learning rate."""
        return math.inf

    def longest_step_of(self, output: int) -> float:
        """The same, where the outputs differ."""
        return self.longest_step

    @property
    def is_in_target_units(self) -> bool:
        """Of the raw score, which is otherwise a logarithm of some kind."""
        return self.power > 0 or (self.task == "regression" and self.get_link(1) is IDENTITY)

    def has_target_units(self, output: int) -> bool:
        """The same, where the outputs differ."""
        return self.is_in_target_units

    def is_constrained(self, output: int) -> bool:
        """Whether monotone constraints apply to this raw score."""
        return True

    @property
    def unlike_on_gpu(self) -> str:
        """Why a GPU cannot give this loss the CPU's bits, if it cannot."""
        if not is_ours(type(self)):
            return "a GPU may round its formula differently"
        return "it compares rows with each other" if self.compares_rows else ""

    def passes(self, n_outputs: int) -> list[FormulaArguments]:
        """What to run its evaluation with: once for each output, or once for all."""
        count = 1 if self.evaluation(n_outputs).is_joint else n_outputs
        return [FormulaArguments(output, *self.parameters(output)) for output in range(count)]

    def differentiate(self, buffers: GradientBuffers, workspace: Workspace) -> float:
        """Store the derivatives in `buffers`, and return the weighted loss, summed over the rows."""
        return self.total(self.tally(buffers, workspace), len(buffers.raw_scores))

    def tally(self, buffers: GradientBuffers, workspace: Workspace) -> Array:
        """As `differentiate`, but the loss is left as integers, to which other rows' can be added."""
        evaluation = self.evaluation(len(buffers.raw_scores))
        for arguments in self.passes(len(buffers.raw_scores)):
            evaluation.run(buffers, arguments, workspace)
        pooled = np.zeros((1, EXPONENTS), np.int64)
        pool_tallies(workspace.tallies, pooled)
        return pooled

    def total(self, tally: Array, n_outputs: int) -> float:
        return tally_total(tally) / (1 if self.evaluation(n_outputs).is_joint else n_outputs)

    def gradient_exponent(self, scale: TargetScale) -> int:
        """The power of two that turns training's gradients into the caller's units."""
        return scale.exponent * max(0, self.power - 1)

    def in_units(self, loss: Any, scale: TargetScale) -> Any:
        with np.errstate(over="ignore"):
            return np.ldexp(loss, self.power * scale.exponent)

    def report(self, mean_loss: float, scale: TargetScale) -> float:
        """The mean loss as users know it: half a mean square is given as a root mean square."""
        return float(scale.restore(math.sqrt(2 * mean_loss) if self.power == 2 else mean_loss))
