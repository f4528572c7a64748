"""Dropping the derived features that trees hardly use. They would cost time, and puzzle a reader."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from stagewise.backends.base import bin_dataset
from stagewise.backends.cpu import CpuBackend
from stagewise.boosting.monitor import Monitor
from stagewise.boosting.result import TrainResult
from stagewise.boosting.train import train
from stagewise.dataset import Dataset
from stagewise.features.base import Proposal, Tier
from stagewise.model.forest import Forest
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool

_MAX_ROUNDS = 30
_BINS = 32
_MIN_GAIN_SHARE = 0.004
_MAX_KEPT = 24


def screened(
    proposals: Sequence[Proposal],
    pilot: TrainResult,
    dataset: Dataset,
    rows: Array,
    pool: ThreadPool,
    deadline: float,
) -> list[Proposal]:
    """By their gain in a short booster on these rows. Those below `Tier.COMMON` are kept in any case.

    So are a linear model's inputs, under a time order: trees can find a group's level without them, but
    the linear model cannot.
    """
    is_in_time_order = dataset.times is not None
    doubtful = [
        index
        for index, proposal in enumerate(proposals)
        if proposal.tier >= Tier.COMMON and not (is_in_time_order and proposal.linear_outputs)
    ]
    if not doubtful:
        return list(proposals)
    X = np.asarray(dataset.X)
    with np.errstate(over="ignore"):
        derived = [proposal.cross_fit(X, rows)[1].astype(np.float32) for proposal in proposals]
    table = np.concatenate([X[rows].T, *derived]).T
    category_counts = np.full(table.shape[1], -1)
    category_counts[: pilot.task.schema.width] = pilot.task.schema.category_counts()
    category_counts[[column for proposal in proposals for column in proposal.replaced_columns]] = 0

    backend = CpuBackend(pool)
    sample = dataset.without_features().take(rows)._replace(X=table)
    sample = bin_dataset(sample, category_counts, dataset.binning.params._replace(max_bin=_BINS), backend)
    params = dataclasses.replace(
        pilot.params,
        n_estimators=min(len(pilot.rounds) // 2 + 1, _MAX_ROUNDS),
        early_stopping_rounds=None,
        colsample_bynode=1.0,
    )
    result = train(params, pilot.task, [sample], backend, Monitor(began=0.0, deadline=deadline))
    forest = result.model().terms
    assert isinstance(forest, Forest)
    # Each tree counts alike, or the first few would drown what the later ones find.
    tree_gains = forest.per_node(np.add.reduceat(forest.nodes["gain"], forest.tree_starts[:-1]))
    gains = np.bincount(forest.nodes["column"], forest.nodes["gain"] / (tree_gains + 1e-300), table.shape[1])
    firsts = np.cumsum([0, *(proposal.n_outputs for proposal in proposals)])[:-1]
    shares = np.add.reduceat(gains[X.shape[1] :], firsts) / (gains.sum() or 1)

    best = sorted(doubtful, key=lambda index: -shares[index])[:_MAX_KEPT]
    dropped = set(doubtful) - {index for index in best if shares[index] >= _MIN_GAIN_SHARE}
    return [proposal for index, proposal in enumerate(proposals) if index not in dropped]
