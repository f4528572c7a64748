"""The boosting loop: forward stagewise additive modelling (Friedman, Hastie and Tibshirani, 2000).

Each round adds one term to the model: F_m = F_{m-1} + learning_rate * step_m * h_m. A method is its choice of
loss, base learner h and step rule; `booster.py` makes that choice.
"""

from collections.abc import Sequence

from stagewise.backends.base import Backend
from stagewise.boosting.booster import Booster
from stagewise.boosting.monitor import Monitor, Recorder
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.steps import Step
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset
from stagewise.losses.base import Loss


def train(
    params: BoosterParams, task: Task, datasets: Sequence[Dataset], backend: Backend, monitor: Monitor
) -> TrainResult:
    """Boost on one dataset. Given several folds, it boosts on each in step, and stops by their mean loss.

    The result then has the first fold's terms.
    """
    boosters = [
        Booster(params, task, dataset, backend, keeps_terms=fold == 0)
        for fold, dataset in enumerate(datasets)
    ]
    with Recorder(monitor, boosters) as recorder:
        for round_number in range(task.first_round, params.n_estimators):
            for booster in boosters:
                # The loss's gradients and Hessians at the current scores, for every output.
                loss = booster.compute_gradients()
                recorder.before_round(booster, loss, round_number)
                step = add_round(booster, loss, round_number, params.learning_rate)
                if step.is_useless and round_number > 0:
                    return recorder.result()

            # One pass over the rows gives this round's loss, and the gradients for the next.
            results = [booster.finish_round() for booster in boosters]
            if recorder.after_round(round_number, results) or step.is_last:
                break
        return recorder.result()


def add_round(booster: Booster, loss: Loss, round_number: int, learning_rate: float) -> Step:
    """Fit a learner to each output's gradients, and add it to the model. Returns the last one's step."""
    for output in booster.outputs:
        gradients = booster.gradients(round_number, output)
        learner = booster.base_learner.fit(gradients)
        step = booster.step_rule(learner, gradients, loss)
        learner.scale(learning_rate * step.size * step.class_factor)
        booster.add(learner, step)
    return step
