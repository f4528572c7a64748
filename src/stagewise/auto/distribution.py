"""The automatic fit of a distribution, in two stages.

A booster's residuals on its own training rows are too small, the more so the better it fits. So the location
is fitted first, by the whole automatic fit, and the spread is then fitted to its held-out residuals.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from stagewise import losses
from stagewise.auto.candidates import Candidate
from stagewise.auto.search import fit_automatic
from stagewise.backends.base import Backend
from stagewise.boosting.base_score import best_base_score
from stagewise.boosting.monitor import Monitor
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.data.matrix import by_row
from stagewise.data.targets import TargetScale
from stagewise.dataset import Dataset
from stagewise.losses import Distribution
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.model.editing import with_more_outputs
from stagewise.runtime.jit import Array

WANTED_RESIDUALS = 100_000
_LOCATION_TIME_SHARE = 0.75
_LOCATION_LOSSES = {
    loss.name: loss for loss in (losses.SquaredError, losses.Huber, losses.Gamma, losses.Poisson)
}


def fit_distribution(
    fit_location: Callable[[Task, Dataset, Monitor], TrainResult],
    spread_candidates: Callable[[Task, Dataset], list[Candidate]],
    task: Task,
    dataset: Dataset,
    backend: Backend,
    monitor: Monitor,
) -> TrainResult:
    location_task, location_dataset = _for_location(task, dataset, backend)

    def as_distribution(result: TrainResult) -> object:
        """For a callback that wants the model so far, which has a constant spread."""
        return monitor.make_estimator(_joined(result, task, constant[1:]))

    constant = best_base_score(task.loss, dataset, task.n_outputs, backend.pool)
    first_monitor = dataclasses.replace(
        monitor.with_time_share(_LOCATION_TIME_SHARE), make_estimator=as_distribution
    )
    location = fit_location(location_task, location_dataset, first_monitor)
    if location.search is None:  # there were too few rows to hold any out
        return _joined(location, task, constant[1:])

    held_out, locations = _held_out_rows(location, dataset)
    offset = (
        np.zeros((held_out.n_rows, task.n_outputs)) if held_out.offset is None else held_out.offset.copy()
    )
    offset[:, 0] = locations  # which have the caller's offset in them
    residual_rows = held_out._replace(offset=offset)
    spread_task = task.with_hessian_units(residual_rows, backend.pool)
    base_score = best_base_score(task.loss, residual_rows, task.n_outputs, backend.pool)
    for_spread: dict[str, Any] = {"first_output": 1, "base_score": [0.0, *base_score[1:]]}
    candidates = [
        candidate._replace(params=dataclasses.replace(candidate.params, **for_spread))
        for candidate in spread_candidates(spread_task, residual_rows)
    ]

    def with_location(result: TrainResult) -> TrainResult:
        model = with_more_outputs(location.model(), result.model())
        return dataclasses.replace(result, combined_model=model, base_score=constant)

    last_monitor = dataclasses.replace(
        monitor, make_estimator=lambda result: monitor.make_estimator(with_location(result))
    )
    spread = fit_automatic(
        candidates,
        spread_task,
        residual_rows,
        backend,
        last_monitor,
        True,
        False,
        WANTED_RESIDUALS,
    )
    return _with_record(with_location(spread), location, held_out, backend)


def _for_location(task: Task, dataset: Dataset, backend: Backend) -> tuple[Task, Dataset]:
    distribution = task.loss
    assert isinstance(distribution, Distribution)
    loss = _LOCATION_LOSSES[distribution.definition.location_loss]()
    scale = TargetScale.of(distribution.location_target(dataset.target)) if loss.power else TargetScale()

    def converted(rows: Dataset) -> Dataset:
        offset = None if rows.offset is None else np.ldexp(rows.offset[:, :1], -scale.exponent)
        target = scale.apply(distribution.location_target(rows.target))
        return rows._replace(
            target=target, offset=offset, validation=rows.validation and converted(rows.validation)
        )

    dataset = converted(dataset)
    task = dataclasses.replace(task, loss=loss, n_outputs=1, scale=scale, metrics=())
    return task.with_hessian_units(dataset, backend.pool), dataset


def _held_out_rows(location: TrainResult, dataset: Dataset) -> tuple[Dataset, Array]:
    """And their held-out locations. They will be divided again at random, but by whole groups."""
    if dataset.validation is not None:
        rows = dataset.validation
        model = location.model()
        X: Any = by_row(rows.X)
        scores = model.score_encoded(model.with_text(X, rows.texts) if model.text_columns else X, None)[:, 0]
        return rows.without_table(), scores + (0 if rows.offset is None else rows.offset[:, 0])
    assert location.held_out is not None
    chosen = np.flatnonzero(location.held_out.mask)
    groups = None if dataset.groups is None or not np.ptp(dataset.groups[chosen]) else dataset.groups[chosen]
    return dataset.without_table().take(chosen)._replace(groups=groups), location.held_out.raw_scores[:, 0]


def _joined(location: TrainResult, task: Task, spread: Array) -> TrainResult:
    """With a constant spread."""
    model = location.model()
    base_score = np.append(model.base_score, spread)
    constant_model = dataclasses.replace(model, base_score=np.append(0, spread), link=task.link)
    joined = with_more_outputs(model, constant_model)
    return dataclasses.replace(
        location, task=task, base_score=base_score, combined_model=joined, held_out=None
    )


def _with_record(
    result: TrainResult, location: TrainResult, held_out: Dataset, backend: Backend
) -> TrainResult:
    """`search_` lists both stages' candidates, and its estimate is the whole distribution's."""
    if result.search is None or result.held_out is None or location.search is None:
        return result
    scored = held_out.take(np.flatnonzero(result.held_out.mask)).with_capped_weights()
    at_constant = GradientBuffers.at_constant(scored, result.base_score)
    search = result.search | {
        "constant_loss": result.task.loss.differentiate(at_constant, Workspace.of(backend.pool))
        / scored.total_weight(),
        "derived": location.search["derived"],
        "candidates": [*location.search["candidates"], *result.search["candidates"]],
    }
    scored_twice = None
    if location.held_out is not None:
        mask = location.held_out.mask.copy()
        mask[location.held_out.mask] = result.held_out.mask
        scored_twice = result.held_out._replace(mask=mask)
    return dataclasses.replace(result, search=search, held_out=scored_twice, params=location.params)
