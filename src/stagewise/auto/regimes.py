"""One automatic fit for each kind of new row that the table's structure calls for, joined by gates."""

import dataclasses
from collections.abc import Callable
from typing import Any

from stagewise.auto.candidates import grows_stumps, is_vast
from stagewise.boosting.booster import Plan
from stagewise.boosting.plain import Job, Outcome
from stagewise.model.gates import Gate, KnownValues, WithinSpan, features_of, switched
from stagewise.structure.diagnostics import structure_diagnostics
from stagewise.structure.found import Regime, Structure
from stagewise.structure.search import find_structure


def structure_of(job: Job) -> Structure:
    problem = job.problem
    has_validation = problem.validation is not None
    vast = is_vast(len(problem.train.target))
    return find_structure(problem.task, problem.train, problem.boundaries, has_validation, vast, job.team)


def allows_gate(job: Job, plan: Plan, may_derive: bool, gate: Gate) -> bool:
    """A gate is a split of a tree, and makes its feature interact with every other."""
    constraints = job.problem.task.constraints
    return (
        getattr(plan, "estimator", None) is None
        and not job.trace
        and not grows_stumps(plan)
        and constraints.interactions is None
        and constraints.signs.keys().isdisjoint(features_of(gate))
        and (may_derive or not isinstance(gate, KnownValues))
    )


def with_time_share(job: Job, share: float) -> Job:
    """A job that must end when that share of the time limit has passed."""
    time_limit = job.monitor.time_limit and job.monitor.time_limit * share
    return dataclasses.replace(job, monitor=dataclasses.replace(job.monitor, time_limit=time_limit))


def fit_regimes(
    job: Job, structure: Structure, regimes: list[Regime], fit: Callable[[Job], Outcome]
) -> Outcome:
    outcomes: list[Outcome] = []
    for number, regime in enumerate(regimes, 1):
        problem = job.problem.restricted(regime.hidden_features, regime.max_edges, job.team.threads)
        problem = dataclasses.replace(problem, boundaries=regime.boundaries)
        outcome = fit(with_time_share(dataclasses.replace(job, problem=problem), number / len(regimes)))
        outcomes.append(outcome._replace(model=outcome.model or outcome.run.model(job.problem.task)))
        if outcome.was_stopped:
            break
    regimes = regimes[: len(outcomes)]

    models: list[Any] = [outcome.model for outcome in outcomes]
    model = models[-1]
    for regime, failing in zip(regimes[-2::-1], models[-2::-1], strict=True):
        assert regime.gate is not None
        model = switched(regime.gate, failing, model)

    # Whoever shuffled the rows is more likely to predict within their dates than after them.
    is_shuffled = (
        isinstance(regimes[0].gate, WithinSpan) and structure.times and not structure.times.is_sorted
    )
    leader = len(outcomes) - 1 if is_shuffled else 0
    search = outcomes[leader].search
    if search is not None:
        estimates = list(map(_estimate, regimes, outcomes))
        search = search | {"estimates": [estimates.pop(leader), *estimates]}
    return outcomes[leader]._replace(
        model=model,
        search=search,
        diagnostics=structure_diagnostics(job.problem.task, job.problem.train.target, structure, regimes),
    )


def _estimate(regime: Regime, outcome: Outcome) -> dict[str, Any]:
    assert outcome.search is not None and outcome.model is not None
    figures = {name: outcome.search[name] for name in ("loss", "constant_loss", "held_out_rows")}
    return {"rows": regime.name, **figures, "rounds": outcome.model.rounds}
