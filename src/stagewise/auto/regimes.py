"""One fit for each kind of new row that the table's structure calls for, joined by gates."""

import dataclasses
from collections.abc import Callable
from typing import Any

from stagewise.auto.candidates import grows_stumps
from stagewise.boosting.booster import Plan
from stagewise.boosting.plain import Job, Outcome
from stagewise.boosting.problem import Problem
from stagewise.model.gates import Gate, KnownValues, WithinSpan, features_of, gated
from stagewise.model.model import Model
from stagewise.runtime.cache import working_clock
from stagewise.runtime.shards import Sharded
from stagewise.structure.diagnostics import structure_diagnostics
from stagewise.structure.found import Regime, Structure


def fit_regimes(
    job: Job, structure: Structure, plan: Plan, fit: Callable[[Job], Outcome], may_derive: bool
) -> Outcome:
    """`fit` validates by its problem's boundaries, and grows boosters like `plan`."""
    task = job.problem.task
    regimes = structure.regimes(lambda gate: _allows(job, plan, may_derive, gate))
    needs_table = may_derive or getattr(plan, "estimator", None) is not None or task.previous is not None
    # All are binned first, because shards let go of their table when boosting begins.
    problems = [_problem_for(job, regime, needs_table) for regime in regimes]
    outcomes: list[Outcome] = []
    # The regime that is most like the training rows comes first, since its booster can stand alone.
    for remaining in range(len(problems), 0, -1):
        outcome = fit(
            with_time_share(dataclasses.replace(job, problem=problems[remaining - 1]), 1 / remaining)
        )
        if outcomes and outcome.was_stopped and len(outcome.run.stages) == 1:
            break  # the callback wants the whole fit to end
        outcomes.insert(0, outcome)
    regimes = regimes[-len(outcomes) :]

    models = [outcome.model or outcome.run.model(task) for outcome in outcomes]
    gates = [regime.gate for regime in regimes if regime.gate]
    headline_index = _headline(structure, regimes)
    headline = outcomes[headline_index]
    diagnostics = structure_diagnostics(
        task, job.problem.train.target, structure, regimes, job.problem.validation is not None
    )
    model = gated(gates, models) if gates else models[0]
    if headline.search is None:
        # A single booster's history has an entry for each of the model's rounds.
        longest = max(outcomes, key=lambda outcome: len(outcome.run.stages))
        return longest._replace(model=model, diagnostics=diagnostics)
    estimates = list(map(_estimate, regimes, outcomes, models))
    estimates.insert(0, estimates.pop(headline_index))
    return outcomes[-1]._replace(
        model=model,
        held_out=headline.held_out,
        search=headline.search | {"estimates": estimates},
        diagnostics=diagnostics,
    )


def with_time_share(job: Job, share: float) -> Job:
    """A job that may take that share of the time that is left."""
    monitor = job.monitor
    if monitor.time_limit is None:
        return job
    time_limit = monitor.time_limit - (1 - share) * max(0, monitor.deadline - working_clock())
    return dataclasses.replace(job, monitor=dataclasses.replace(monitor, time_limit=time_limit))


def _allows(job: Job, plan: Plan, may_derive: bool, gate: Gate) -> bool:
    """A gate is a split in every tree, and makes its features interact with all the others."""
    task = job.problem.task
    return (
        getattr(plan, "estimator", None) is None
        and task.previous is None
        and not job.trace
        and not grows_stumps(plan)
        and task.constraints.interactions is None
        and task.constraints.signs.keys().isdisjoint(features_of(gate))
        and (may_derive or not isinstance(gate, KnownValues))
    )


def _problem_for(job: Job, regime: Regime, needs_table: bool) -> Problem:
    problem = job.problem.restricted(regime.hidden_features, regime.max_edges, job.team.threads)
    if not needs_table or isinstance(problem.train.target, Sharded):
        problem = problem.without_table()
    return dataclasses.replace(problem, boundaries=regime.boundaries)


def _headline(structure: Structure, regimes: list[Regime]) -> int:
    """The regime whose estimate stands for the model's."""
    # Whoever shuffled the rows is more likely to predict within their dates than after them.
    is_shuffled = structure.times is not None and not structure.times.is_sorted
    return 1 if is_shuffled and isinstance(regimes[0].gate, WithinSpan) else 0


def _estimate(regime: Regime, outcome: Outcome, model: Model) -> dict[str, Any]:
    assert outcome.search is not None
    figures = {name: outcome.search[name] for name in ("loss", "constant_loss", "held_out_rows")}
    return {"rows": regime.name, **figures, "rounds": model.rounds}
