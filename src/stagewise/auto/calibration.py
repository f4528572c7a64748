"""Moving a finished model's predictions, so that its quantiles or its totals come out right."""

import dataclasses

import numpy as np

from stagewise.auto.conformal import HeldOut, conformal_correction
from stagewise.auto.ground import Split
from stagewise.boosting.monitor import Scored
from stagewise.boosting.plain import Job
from stagewise.boosting.problem import Sample
from stagewise.boosting.start import best_start
from stagewise.losses import Gamma, Loss, Poisson, Tweedie
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import gathered
from stagewise.runtime.team import Team


def balancing_shifts(loss: Loss, sample: Sample, scores: Array, team: Team) -> Array:
    """Under a log link, what makes the predicted total the observed one; for a user's loss, what is best."""
    balanced = Poisson() if isinstance(loss, Gamma | Tweedie) else loss
    return best_start(balanced, sample._replace(offset=scores.T), len(scores), team)


def calibrated_quantiles(
    job: Job, model: Model, held_out: list[Scored], refit: Scored | None, splits: list[Split]
) -> tuple[Model, list[Array]]:
    """A quantile model after conformal calibration, and its held-out scores for each split."""
    problem = job.problem
    task = problem.task
    scores = task.predicting_scale(np.concatenate([split.scores.T for split in held_out]))
    target = task.predicting_scale(np.concatenate([split.sample.target for split in held_out]))
    target = np.broadcast_to(target.reshape(len(target), -1), scores.shape)
    weights = np.concatenate([split.sample.weights for split in held_out])

    # The latest rows may have a new level. The refit has learnt it, so the correction must not add it again.
    has_learnt_the_latest = refit is not None and problem.boundaries.times is not None
    learnt = np.zeros(1)
    if refit is not None and has_learnt_the_latest:
        refitted = np.concatenate([gathered(refit.scores.T[rows]) for _, rows in splits])
        learnt = (task.predicting_scale(refitted) - scores).mean(axis=0)
        if task.link == "sorted":  # the quantiles of a band share one level
            learnt = learnt.mean(keepdims=True)

    is_nonnegative = bool(task.predicting_scale(problem.train.target.min()) >= 0)
    correction = conformal_correction(
        task,
        HeldOut(target, weights, scores + learnt),
        is_nonnegative=is_nonnegative,
        may_mix_outputs=not task.constraints.signs and not job.trace,
        keeps_median=has_learnt_the_latest,
    )
    model = dataclasses.replace(correction.of_model(model), floor=0.0 if is_nonnegative else None)
    calibrated = task.scale.apply(correction.of_scores(scores)).T
    stops = np.cumsum([split.scores.shape[1] for split in held_out])
    return model, np.split(calibrated, stops[:-1], axis=1)
