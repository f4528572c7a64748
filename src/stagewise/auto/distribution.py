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
from stagewise.boosting.base_score import best_base_score, best_spread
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
    residual_rows = _at_locations(held_out, locations, task.n_outputs)
    if validation := dataset.validation:
        at_locations = _at_locations(
            validation.without_table(), _locations(location, validation), task.n_outputs
        )
        residual_rows = residual_rows._replace(validation=at_locations)
    spread_task = task.with_hessian_units(residual_rows, backend.pool)
    base_score = best_spread(task.loss, residual_rows, backend.pool)
    for_spread: dict[str, Any] = {"first_output": 1, "base_score": base_score.tolist()}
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
        is_max_bin_set=True,
        is_thorough=False,
        wanted_held_out_rows=WANTED_RESIDUALS,
    )
    return _with_record(with_location(spread), location, validation or held_out, backend)


def _for_location(task: Task, dataset: Dataset, backend: Backend) -> tuple[Task, Dataset]:
    distribution = task.loss
    assert isinstance(distribution, Distribution)
    loss = _LOCATION_LOSSES[distribution.definition.location_loss]()
    scale = TargetScale.of(distribution.location_target(dataset.target)) if loss.power else TargetScale()

    offset = None if dataset.offset is None else np.ldexp(dataset.offset[:, :1], -scale.exponent)
    target = scale.apply(distribution.location_target(dataset.target))
    # Even with validation rows it holds out folds, since the spread is to be trained on their residuals.
    dataset = dataset._replace(target=target, offset=offset, validation=None)
    task = dataclasses.replace(task, loss=loss, n_outputs=1, scale=scale, metrics=())
    return task.with_hessian_units(dataset, backend.pool), dataset


def _at_locations(rows: Dataset, locations: Array, n_outputs: int) -> Dataset:
    """With these as the first column of the offset. They have the caller's own offset in them."""
    offset = np.zeros((rows.n_rows, n_outputs)) if rows.offset is None else rows.offset.copy()
    offset[:, 0] = locations
    return rows._replace(offset=offset)


def _locations(location: TrainResult, rows: Dataset) -> Array:
    model = location.model()
    X: Any = by_row(rows.X)
    scores = model.score_encoded(model.with_text(X, rows.texts) if model.text_columns else X, None)[:, 0]
    return scores + (0 if rows.offset is None else rows.offset[:, 0])


def _held_out_rows(location: TrainResult, dataset: Dataset) -> tuple[Dataset, Array]:
    """The rows that the location's fit held out, and its predictions for them. They keep their groups."""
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
    if result.search is None or location.search is None:
        return result
    scored = held_out if result.held_out is None else held_out.take(np.flatnonzero(result.held_out.mask))
    scored = scored.with_capped_weights()
    at_constant = GradientBuffers.at_constant(scored, result.base_score)
    constant_loss = result.task.loss.differentiate(at_constant, Workspace.of(backend.pool))
    of_location = [
        candidate | {"name": f"location, by {location.task.loss.metric}: {candidate['name']}"}
        for candidate in location.search["candidates"]
    ]
    search = result.search | {
        "constant_loss": constant_loss / scored.total_weight(),
        "derived": location.search["derived"],
        "candidates": [*of_location, *result.search["candidates"]],
    }
    held_out_by_both = None
    if location.held_out is not None and result.held_out is not None:
        mask = location.held_out.mask.copy()
        mask[location.held_out.mask] = result.held_out.mask
        held_out_by_both = result.held_out._replace(mask=mask)
    return dataclasses.replace(
        result, search=search, held_out=held_out_by_both, params=location.params, rounds=location.rounds
    )
