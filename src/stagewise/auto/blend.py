"""Weighing the candidates by their scores on held-out rows."""

import numpy as np
import scipy

from stagewise.boosting.monitor import Scored
from stagewise.boosting.problem import Task, capped_weights
from stagewise.losses.evaluation import Workspace
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team

_STEPS, _LEAST_SHARE, _HEAVIEST = 8, 0.07, 1.5
_FIRMNESS = 1e4  # of a sum that is held at 1
_PULL = 30.0  # towards equal weights; a weight's prior variance is its inverse


class Panel:
    """The held-out rows of every split, with each split's constant model."""

    def __init__(self, task: Task, held_out: list[Scored], team: Team, is_typical: bool) -> None:
        """Rows that are not `typical`, such as the latest, must not stretch or shrink the whole model."""
        self._is_typical = is_typical
        self._task, self._space = task, Workspace.of(team)
        samples = [each.sample._replace(weights=capped_weights(each.sample.weights)) for each in held_out]
        self._fits = [sample.fit_at(each.start) for sample, each in zip(samples, held_out, strict=True)]
        self._constants = [fit.scores.copy() for fit in self._fits]
        self._loss = task.loss.for_newton_trees().adapted(self._fits[0])

    def scores(self, members: list[list[Scored]], weights: Array) -> list[Array]:
        """Of a blend, for each split. `weights` is [member, output]."""
        return [
            constant
            + sum(
                own[:, None] * (member[split].scores - constant)
                for member, own in zip(members, weights, strict=True)
            )
            for split, constant in enumerate(self._constants)
        ]

    def loss(self, scores: list[Array] | None = None) -> float:
        """As users know it; with no scores, the constant model's."""
        total = weight = 0.0
        for fit, own in zip(self._fits, scores or self._constants, strict=True):
            total += self._loss.differentiate(fit._replace(scores=own), self._space)
            weight += fit.every_weight().sum()
        return self._task.loss.report(total / weight, self._task.scale)

    def weigh(self, members: list[list[Scored]]) -> Array:
        """[member, output], none negative. On typical rows their sum is free, which calibrates the blend."""
        kept = list(range(len(members)))
        while True:
            weights = self._solve([members[index] for index in kept])
            shares = (weights / (weights.sum(axis=0) + 1e-300)).max(axis=1)
            if len(kept) == 1 or shares.min() >= _LEAST_SHARE:
                break
            del kept[int(shares.argmin())]
        everyone = np.zeros((len(members), self._task.outputs))
        everyone[kept] = weights
        return everyone

    def _solve(self, members: list[list[Scored]]) -> Array:
        """Newton's method. Classes share their weights, and other outputs have their own."""
        count, outputs = len(members), self._task.outputs
        weights = np.full((count, outputs), 1 / count)
        together = (
            [slice(None)] if self._task.link == "softmax" else [slice(at, at + 1) for at in range(outputs)]
        )
        for _ in range(_STEPS):
            slopes, curvatures, noise = self._derivatives(members, weights)
            for own in together:
                now, curvature = weights[:, own][:, 0], curvatures[own].sum(axis=0)
                pull = (_PULL * noise[own].mean() + 1e-9 * curvature.trace() + 1e-300) * (
                    np.eye(count) - 0.99 / count
                )
                pull += (not self._is_typical) * _FIRMNESS * (curvature + pull).trace()
                root = np.linalg.cholesky(curvature + pull).T
                goal = np.linalg.solve(
                    root.T, curvature @ now - slopes[own].sum(axis=0) + pull @ np.full(count, 1 / count)
                )
                best = scipy.optimize.nnls(root / np.abs(root).max(), goal / np.abs(root).max())[0]
                excess = max(1.0, best.sum() / _HEAVIEST) if self._is_typical else best.sum()
                weights[:, own] = (best / excess)[:, None]
        return weights

    def _derivatives(self, members: list[list[Scored]], weights: Array) -> tuple[Array, Array, Array]:
        """By the weights, for each output; and the gradients' dispersion."""
        slopes = curvatures = squares = masses = np.zeros(1)
        for split, (fit, scores) in enumerate(zip(self._fits, self.scores(members, weights), strict=True)):
            self._loss.adapted(fit := fit._replace(scores=scores)).differentiate(fit, self._space)
            changes = np.array([member[split].scores - self._constants[split] for member in members])
            gradients, hessians = fit.gradients * fit.every_weight(), fit.hessians * fit.every_weight()
            slopes = slopes + np.einsum("mor,or->om", changes, gradients)
            curvatures = curvatures + np.einsum("mor,nor->omn", changes * hessians, changes)
            squares, masses = squares + np.square(gradients).sum(axis=1), masses + hessians.sum(axis=1)
        return slopes, curvatures, squares / (masses + 1e-300)
