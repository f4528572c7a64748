"""One fit for each kind of new row that the table's structure calls for, joined by gates."""

import dataclasses
from collections.abc import Callable
from typing import Any

from stagewise.auto.feature_columns import FeatureColumns
from stagewise.backends.base import Backend, bin_dataset
from stagewise.boosting.monitor import Monitor
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.data.binning import BinParams
from stagewise.dataset import Dataset
from stagewise.model.gates import Gate, KnownValues, WithinSpan, features_of, gated
from stagewise.runtime.shards import Sharded
from stagewise.structure.diagnostics import structure_diagnostics
from stagewise.structure.found import Regime, Structure


def fit_regimes(
    fit: Callable[[Dataset, Monitor], TrainResult],
    params: BoosterParams,
    task: Task,
    dataset: Dataset,
    structure: Structure,
    backend: Backend,
    monitor: Monitor,
    may_derive: bool,
) -> TrainResult:
    """`fit` validates by its dataset's groups and times, and grows boosters like `params`."""

    def allows(gate: Gate) -> bool:
        """A gate is a split in every tree, and makes its features interact with all the others."""
        return (
            params.estimator is None
            and params.method != "additive"
            and task.init_model is None
            and not monitor.trace
            and not params.grows_stumps
            and task.constraints.interactions is None
            and task.constraints.signs.keys().isdisjoint(features_of(gate))
            and (may_derive or not isinstance(gate, KnownValues))
        )

    regimes = structure.regimes(allows)
    needs_table = (
        may_derive
        or task.link.is_distribution
        or params.method == "additive"
        or dataset.has_declared_text
        or params.estimator is not None
        or task.init_model is not None
    )
    # All are binned first, because shards let go of their table when boosting begins.
    datasets = [_dataset_for(regime, task, dataset, backend, needs_table) for regime in regimes]
    if needs_table and isinstance(dataset.X, Sharded):
        datasets = _with_table_kept(datasets, dataset)
    results: list[TrainResult] = []
    # The regime that is most like the training rows comes first, since its booster can stand alone.
    for remaining in range(len(datasets), 0, -1):
        result = fit(datasets[remaining - 1], monitor.with_time_share(1 / remaining))
        if results and result.was_stopped and len(result.rounds) == 1:
            break  # the callback wants the whole fit to end
        results.insert(0, result)
    regimes = regimes[-len(results) :]

    models = [result.model() for result in results]
    gates = [regime.gate for regime in regimes if regime.gate]
    model = gated(gates, models) if gates else models[0]
    diagnostics = structure_diagnostics(
        task, dataset.target, structure, regimes, dataset.validation is not None
    )
    headline_index = _headline(structure, regimes)
    headline = results[headline_index]
    if headline.search is None:
        # A single booster's history has an entry for each of the model's rounds.
        longest = max(results, key=lambda result: len(result.rounds))
        return dataclasses.replace(longest, combined_model=model, diagnostics=diagnostics)
    estimates = list(map(_estimate, regimes, results))
    estimates.insert(0, estimates.pop(headline_index))
    search = headline.search | {"estimates": estimates}
    return dataclasses.replace(
        results[-1], combined_model=model, held_out=headline.held_out, search=search, diagnostics=diagnostics
    )


def _dataset_for(
    regime: Regime, task: Task, dataset: Dataset, backend: Backend, needs_table: bool
) -> Dataset:
    if regime.hidden_features or regime.max_edges:
        params = BinParams(dataset.binning.params.max_bin, regime.hidden_features, regime.max_edges)
        dataset = bin_dataset(dataset, task.schema.category_counts(), params, backend)
    if not needs_table:
        dataset = dataset.without_table()
    return dataset._replace(groups=regime.groups, times=regime.times)


def _with_table_kept(datasets: list[Dataset], sharded: Dataset) -> list[Dataset]:
    """In encoded form, to derive features from."""
    X = FeatureColumns.of(sharded.X)
    X_val = sharded.validation and FeatureColumns.of(sharded.validation.X)
    return [
        dataset._replace(X=X, validation=dataset.validation and dataset.validation._replace(X=X_val))
        for dataset in datasets
    ]


def _headline(structure: Structure, regimes: list[Regime]) -> int:
    """The regime whose estimate stands for the model's."""
    # Whoever shuffled the rows is more likely to predict within their dates than after them.
    is_shuffled = structure.times is not None and not structure.times.is_sorted
    return 1 if is_shuffled and isinstance(regimes[0].gate, WithinSpan) else 0


def _estimate(regime: Regime, result: TrainResult) -> dict[str, Any]:
    assert result.search is not None
    figures = {name: result.search[name] for name in ("loss", "constant_loss", "held_out_rows")}
    return {"rows": regime.name, **figures, "rounds": result.model().rounds}
