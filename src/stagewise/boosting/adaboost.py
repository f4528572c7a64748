"""AdaBoost's step rules. Its weights need no code here: they are the rows' shares of the exponential loss."""

import dataclasses
import math

import numpy as np

from stagewise.backends.base import Gradients
from stagewise.backends.cpu import in_memory
from stagewise.boosting.steps import Step, class_factor
from stagewise.learners.base import FittedLearner
from stagewise.learners.estimator import FittedEstimator
from stagewise.learners.tree import FittedTree
from stagewise.learners.voting import VotingTree
from stagewise.losses.base import Loss

_CHANCE_MARGIN = 1e-10  # after an update the last learner's error is 1/2 only up to rounding
MAX_LOGIT_STEP = 4.0  # the bound that Friedman, Hastie and Tibshirani put on the working response


@dataclasses.dataclass
class DiscreteStep:
    """alpha = log((1 - error) / error) + log(classes - 1) (Freund and Schapire, 1997; Zhu et al., 2009)."""

    learning_rate: float
    n_classes: int
    total_alpha: float = 0.0

    def __call__(self, learner: FittedLearner, gradients: Gradients, loss: Loss) -> Step:
        assert isinstance(learner, VotingTree | FittedEstimator)
        error = learner.error
        is_useless = error >= 1 - 1 / self.n_classes - _CHANCE_MARGIN
        if is_useless:
            alpha = 0.0
        elif error == 0:  # alpha would be infinite; this is enough to outvote every earlier round
            odds = 2 * gradients.state.dataset.n_rows * (self.n_classes - 1)
            alpha = self.total_alpha + math.log(odds) / min(self.learning_rate, 1)
        else:
            alpha = math.log1p(-error) - math.log(error) + math.log(self.n_classes - 1)
        self.total_alpha += alpha
        is_last = is_useless or error == 0
        return Step(
            alpha, error=error, max_margin=self.learning_rate * alpha, is_last=is_last, is_useless=is_useless
        )


def confidence_step(learning_rate: float, learner: FittedLearner, gradients: Gradients, loss: Loss) -> Step:
    """Real and gentle AdaBoost (Schapire and Singer, 1999): the votes carry their own sizes."""
    assert isinstance(learner, VotingTree | FittedEstimator)
    votes = learning_rate * learner.votes
    max_margin = np.abs(votes).max() if votes.shape[1] == 1 else np.ptp(votes, axis=1).max()
    return Step(error=learner.error, max_margin=float(max_margin))


def logit_step(learning_rate: float, learner: FittedLearner, gradients: Gradients, loss: Loss) -> Step:
    """LogitBoost's bounded Newton step on the log loss. A tree has already taken one in each leaf."""
    buffers = in_memory(gradients.state).buffers
    values = learner.training_predictions()
    residuals = -buffers.gradients[gradients.output] * buffers.weights_or_ones()
    error = np.abs(residuals[residuals * values <= 0]).sum() / max(np.abs(residuals).sum(), 1e-300)
    size = 1.0
    if not isinstance(learner, FittedTree):
        curvature = (buffers.hessians[gradients.output] * buffers.weights_or_ones() * values**2).sum()
        max_size = MAX_LOGIT_STEP / max(np.abs(values).max(), 1e-150)
        size = float(np.clip((residuals * values).sum() / max(curvature, 1e-300), -max_size, max_size))
    factor = class_factor(len(buffers.raw_scores))
    max_margin = float(np.abs(learning_rate * size * factor * values).max())
    return Step(size, factor, error=float(error), max_margin=max_margin)
