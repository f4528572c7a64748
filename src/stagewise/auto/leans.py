"""Which way each row pulls a model. Derived columns are chosen and fitted by this, so any loss will do."""

from typing import NamedTuple

import numpy as np

from stagewise.boosting.plain import Job
from stagewise.boosting.problem import capped_weights
from stagewise.boosting.start import best_start
from stagewise.learners.base import random_key
from stagewise.losses.evaluation import Workspace
from stagewise.runtime.hashing import row_lots
from stagewise.runtime.jit import Array

_MOST_MODELS = 8


class Leans(NamedTuple):
    """Weighted negative gradients and Hessians, [output, row], each of mean size 1."""

    pulls: Array
    masses: Array

    def take(self, rows: Array) -> "Leans":
        return Leans(self.pulls[:, rows], self.masses[:, rows])


def constant_leans(job: Job) -> Leans:
    task, sample = job.problem.task, job.problem.train
    return leans_at(job, sample.fit_at(best_start(task.loss, sample, task.outputs, job.team)).scores)


def leans_at(job: Job, scores: Array) -> Leans:
    """The derivatives at some scores. Many outputs are mixed down to a few."""
    fit = job.problem.train.fit_at(np.zeros(0)).moved_to(scores)
    job.problem.task.loss.for_newton_trees().adapted(fit).differentiate(fit, Workspace.of(job.team))
    weights = fit._replace(weights=capped_weights(fit.weights)).every_weight()
    pulls, masses = -fit.gradients * weights, fit.hessians * weights
    if not job.problem.task.loss.has_newton_step:
        masses = np.tile(weights, (len(pulls), 1))
    if len(pulls) > _MOST_MODELS:
        signs = np.sign(row_lots(random_key("mixture"), _MOST_MODELS * len(pulls)) - 0.5).reshape(
            _MOST_MODELS, -1
        )
        pulls = np.array([(own[:, None] * pulls).sum(axis=0) for own in signs])
        masses = np.tile(masses.sum(axis=0), (_MOST_MODELS, 1))
    return Leans(pulls / (np.abs(pulls).mean() or 1), masses / (masses.mean(axis=1, keepdims=True) + 1e-300))
