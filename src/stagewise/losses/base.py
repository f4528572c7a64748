"""What a loss must provide."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, Self

import numpy as np

from stagewise.data.targets import TargetScale
from stagewise.losses.evaluation import Evaluation, Fit, Workspace
from stagewise.runtime.jit import Array
from stagewise.runtime.sums import tally_total


@dataclasses.dataclass(frozen=True)
class Loss(abc.ABC):
    name: ClassVar[str]
    metric: ClassVar[str]  # what `report` gives
    power: ClassVar[int] = 0  # the loss is in the target's units to this power
    has_newton_step: ClassVar[bool] = True  # if not, a leaf's best value is its residuals' best constant
    # Training starts from a loss of about 1, and float32 derivatives would overflow soon after this.
    diverges_at: ClassVar[float] = 1e20

    @abc.abstractmethod
    def best_constant(self, target: Array, weights: Array, outputs: int = 1) -> Array:
        """The score, for each output, at which the loss is least. Empty weights are equal ones."""

    def evaluation(self, outputs: int) -> Evaluation:
        raise NotImplementedError

    @property
    def parameter(self) -> float:
        """The third argument of its formula."""
        return 0.0

    def link(self, outputs: int) -> str:
        """The name of the function that turns scores into predictions."""
        return "identity"

    def adapted(self, fit: Fit) -> Self:
        """This loss with its scale, if it has one, taken from the current residuals."""
        return self

    def differentiate(self, fit: Fit, space: Workspace) -> float:
        """Store the derivatives in `fit`, and return the weighted sum of the loss."""
        space.tallies.fill(0)
        self.evaluation(len(fit.scores))(fit, self.parameter, space)
        return tally_total(space.tallies)

    def in_units(self, loss: Any, scale: TargetScale) -> Any:
        with np.errstate(over="ignore"):
            return np.ldexp(loss, self.power * scale.exponent)

    def report(self, mean_loss: float, scale: TargetScale) -> float:
        """The mean loss as users know it: half a mean square is given as a root mean square."""
        return float(scale.restore(math.sqrt(2 * mean_loss) if self.power == 2 else mean_loss))
