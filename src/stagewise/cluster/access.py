"""The way in to sharded tables. It imports Dask only for a caller who has."""

import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from stagewise.cluster.crew import Crew
from stagewise.data.table import Table
from stagewise.runtime.jit import Array


def is_partitioned(table: Any) -> bool:
    """Whether it is a Dask collection, or Parquet files that are read in batches."""
    if _is_parquet(table):
        return True
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(table)


def new_crew(tables: Sequence[Mapping[str, Any]], n_jobs: int | None) -> Crew:
    """For some tables, each with the arguments that go with it. The first says where the shards are."""
    first, *others = (next(iter(arguments.values())) for arguments in tables)
    if any(_is_parquet(each) != _is_parquet(first) for each in others):
        raise TypeError(
            "X and X_val must both be Dask collections or both Parquet files, or X_val in memory."
        )
    has_queries = "qid" in tables[0]
    if _is_parquet(first):
        from stagewise.cluster import batches, parquet

        partitions = [each for own in tables for each in parquet.partitions_of(own)]
        if not first.on_cluster:
            return batches.BatchCrew(partitions, n_jobs, has_queries)
    check_dask()
    from stagewise.cluster import collections, workers

    if _is_parquet(first):
        delayed = list(map(collections.delayed_whole, partitions))
    else:
        delayed = [each for own in tables for each in collections.partitions_of(own)]
    return workers.WorkerCrew(delayed, n_jobs, has_queries)


def by_partition(function: Callable[..., Sequence[Array]], owner: Any, X: Any, offset: Any) -> list[Any]:
    """The arrays that `function(owner, X, offset)` gives: lazy ones for a Dask collection."""
    if not _is_parquet(X):
        from stagewise.cluster import collections

        return collections.by_partition(function, owner, X, offset)
    from stagewise.cluster.parquet import partitions_of

    results = []
    for batch in partitions_of({"X": X} | ({} if offset is None else {"offset": offset})):
        own = np.asarray(joined([batch["offset"]])) if _is_parquet(offset) else offset
        results.append(function(owner, joined([batch["X"]]), own))
    return [np.concatenate(pieces) for pieces in zip(*results, strict=True)]


def joined(pieces: Sequence[Any]) -> Any:
    """The partitions of a table, as one in memory."""
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    if isinstance(pieces[0], Table):
        return pa.concat_tables(
            pa.table([*map(each.source, range(each.width))], each.names) for each in pieces
        )
    from dask.dataframe.dispatch import concat

    return concat(list(pieces))


def check_dask() -> None:
    if not all(map(importlib.util.find_spec, ("dask", "distributed"))):
        raise ImportError(
            "A cluster needs dask[distributed]. Install stagewise with its dask extra: pip install '.[dask]'."
        )


def _is_parquet(table: Any) -> bool:
    module = sys.modules.get("stagewise.cluster.parquet")
    return module is not None and isinstance(table, module.ParquetTable)
