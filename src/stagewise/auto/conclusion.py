"""From the race's entries to one model, and a record of how it came about."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from stagewise.auto.blend import Panel
from stagewise.auto.calibration import balancing_shifts, calibrated_quantiles
from stagewise.auto.candidates import Candidate
from stagewise.auto.ground import Split
from stagewise.boosting.monitor import Run, Scored
from stagewise.boosting.plain import Job, Outcome
from stagewise.losses import Quantile
from stagewise.model.merge import merged
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded


class Entry(NamedTuple):
    candidate: Candidate
    search: Run
    seconds: float
    weights: Array = np.zeros(1)  # for each output
    final: Run | None = None  # if it is in the blend


def conclude(job: Job, entries: list[Entry], panel: Panel, splits: list[Split]) -> Outcome:
    task, members = job.problem.task, [(entry.final, entry.weights) for entry in entries if entry.final]
    lead = max((entry for entry in entries if entry.final), key=lambda entry: entry.weights.sum())
    assert lead.final is not None
    scores = panel.scores(
        [entry.search.held_out for entry in entries], np.array([entry.weights for entry in entries])
    )
    held_out = [each._replace(scores=own) for each, own in zip(lead.search.held_out, scores, strict=True)]
    fitted, shift = _blend_fitted(lead.final.fitted, members), np.zeros(task.outputs)
    if task.link == "exp":
        shift = balancing_shifts(task.loss, fitted.sample, fitted.scores, job.team)
    start = lead.final.start  # a member whose refit ran out of time has another
    start = task.predicting_scale(start + shift + sum(own * (run.start - start) for run, own in members))
    model = merged([run.model(task) for run, _ in members], np.array([own for _, own in members]), start)
    scores = [own + shift[:, None] for own in scores]
    if isinstance(task.loss, Quantile):
        model, scores = calibrated_quantiles(job, model, held_out, fitted, splits)

    record = _record(entries, panel, scores, model) | {"weighted": len(held_out[0].sample.weights) > 0}
    was_stopped = any(entry.search.was_stopped for entry in entries)
    outcome = Outcome(
        lead.final, lead.search.history, model, scored=fitted, search=record, was_stopped=was_stopped
    )
    if not splits or isinstance(splits[0][1], Sharded):
        return outcome
    rows, everyone = np.concatenate([held for _, held in splits]), job.problem.train
    in_order = np.concatenate(scores, axis=1)[:, rows.argsort()]
    return outcome._replace(
        held_out=(np.isin(np.arange(len(everyone.target)), rows), task.predicting_scale(in_order.T)),
        scored=Scored(everyone, lead.final.start, in_order) if len(rows) == len(everyone.target) else fitted,
    )


def _blend_fitted(lead: Any, members: list[tuple[Run, Array]]) -> Any:
    """The blend's scores on the rows that it was fitted to, if they were kept."""
    if lead is None or (len(members) == 1 and (members[0][1] == 1).all()):
        return lead
    constant = lead.sample.fit_at(lead.start).scores
    # A member whose refit ran out of time has other rows, so the rest stand in for it.
    alike = [
        (run.fitted.scores, own)
        for run, own in members
        if run.fitted and run.fitted.scores.shape == constant.shape
    ]
    change = sum(own[:, None] * (scores - constant) for scores, own in alike)
    share = sum(own.sum() for _, own in alike) / (sum(own.sum() for _, own in members) or 1)
    return lead._replace(scores=constant + change / (share or 1))


def _record(entries: list[Entry], panel: Panel, scores: list[Array], model: Model) -> dict[str, Any]:
    names = list(model.schema.names or (f"column {position}" for position in range(model.schema.width)))
    described = []
    for each in model.derived:
        described.append(each.describe([names[column] for column in each.columns]))
        names += described[-1:] * each.width
    return {
        "held_out_rows": sum(own.shape[1] for own in scores),
        "splits": len(scores),
        "loss": panel.loss(scores),
        "constant_loss": panel.loss(),
        "derived": described,
        "candidates": [
            {
                "name": entry.candidate.name,
                "loss": panel.loss([each.scores for each in entry.search.held_out]),
                "weight": float(entry.weights.mean()),
                "rounds": len((entry.final or entry.search).stages),
                "parameters": {
                    field.name: getattr(entry.candidate.plan, field.name)
                    for field in dataclasses.fields(entry.candidate.plan)
                    if field.name not in ("estimator", "trees")
                },
            }
            for entry in entries
        ],
    }
