"""AdaBoost.R2 (Drucker, 1997). It predicts a weighted median, not a sum, so it has its own loop."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from stagewise.backends.base import Backend
from stagewise.backends.cpu import in_memory
from stagewise.boosting.booster import Booster
from stagewise.boosting.monitor import Monitor, Recorder
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.steps import Step
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset
from stagewise.runtime.hashing import derive_seed
from stagewise.runtime.jit import Array

R2_LOSSES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda errors: errors,
    "square": np.square,
    "exponential": lambda errors: 1 - np.exp(-errors),
}


def train_adaboost_r2(
    params: BoosterParams, task: Task, datasets: Sequence[Dataset], backend: Backend, monitor: Monitor
) -> TrainResult:
    """Each round fits the target itself, on a resample that favours the rows that were predicted worst."""
    [dataset] = datasets
    booster = Booster(params, task, dataset, backend)
    weights = dataset.weights_or_ones()
    weights /= weights.sum()
    total_alpha = 0.0
    with Recorder(monitor, [booster]) as recorder:
        for round_number in range(params.n_estimators):
            # From scores of zero, the pseudo-residuals of squared error are the target.
            for state in booster.states:
                in_memory(state).buffers.raw_scores.fill(0)
            booster.state.compute_gradients(task.loss)
            recorder.before_round(booster, task.loss, round_number, weights)
            random = np.random.default_rng(derive_seed("resample", params.seed, round_number))
            resample = random.multinomial(dataset.n_rows, weights).astype(np.float32)
            learner = booster.base_learner.fit(booster.gradients(round_number, 0)._replace(resample=resample))

            errors = np.abs(learner.training_predictions() - dataset.target)
            is_perfect = errors.max() <= 1e-6 * np.ptp(dataset.target)
            losses = (
                np.zeros_like(errors) if is_perfect else R2_LOSSES[params.algorithm](errors / errors.max())
            )
            error = float((weights * losses).sum())
            if error >= 0.5 and round_number > 0:
                break
            alpha = 0.0  # for a useless first learner, whose weight makes no difference
            if error < 0.5:
                alpha = math.log1p(-error) - math.log(error) if error else total_alpha + 1
            total_alpha += alpha
            booster.add(learner, Step(alpha, error=error))
            result = booster.finish_round()
            if recorder.after_round(round_number, [result]) or not 0 < error < 0.5:
                break
            weights = np.maximum(
                weights * np.exp(params.learning_rate * alpha * (losses - losses.max())), 1e-300
            )
            weights /= weights.sum()
        return recorder.result()
