"""The way in to sharded tables. It imports Dask only for a caller who has."""

import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from stagewise.cluster.crew import Crew


def is_partitioned(table: Any) -> bool:
    """Whether it is a Dask collection, or Parquet files that are read in batches."""
    if _is_parquet(table):
        return True
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(table)


def new_crew(tables: Sequence[Mapping[str, Any]], n_jobs: int | None) -> Crew:
    """For some tables of one kind, each with the arguments that go with it."""
    kinds = [_is_parquet(next(iter(arguments.values()))) for arguments in tables]
    if any(kinds) and not all(kinds):
        raise TypeError(
            "X and X_val must both be Dask collections or both Parquet files, or X_val in memory."
        )
    if kinds[0]:
        from stagewise.cluster import batches, parquet

        return batches.BatchCrew([each for own in tables for each in parquet.partitions_of(own)], n_jobs)
    check_dask()
    from stagewise.cluster import collections, workers

    return workers.WorkerCrew([each for own in tables for each in collections.partitions_of(own)], n_jobs)


def by_partition(function: Callable[..., Any], owner: Any, X: Any, offset: Any) -> Any:
    """`function(owner, X, offset)`: lazily for a Dask collection, and a batch at a time for Parquet files."""
    if not _is_parquet(X):
        from stagewise.cluster import collections

        return collections.by_partition(function, owner, X, offset)
    from stagewise.cluster.parquet import joined, partitions_of

    results = []
    for batch in partitions_of({"X": X} | ({} if offset is None else {"offset": offset})):
        own = np.asarray(joined([batch["offset"]])) if _is_parquet(offset) else offset
        results.append(function(owner, joined([batch["X"]]), own))
    return np.concatenate(results)


def check_dask() -> None:
    if not all(map(importlib.util.find_spec, ("dask", "distributed"))):
        raise ImportError(
            "A cluster needs dask[distributed]. Install stagewise with its dask extra: pip install '.[dask]'."
        )


def _is_parquet(table: Any) -> bool:
    module = sys.modules.get("stagewise.cluster.parquet")
    return module is not None and isinstance(table, module.ParquetTable)
