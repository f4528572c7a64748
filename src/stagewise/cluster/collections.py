"""Dask's frames and arrays, as lists of partitions."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import dask
import dask.array
import numpy as np


def partitions_of(arguments: Mapping[str, Any]) -> list[Any]:
    """A delayed `Partition` for each partition of the first argument. The others are cut like it."""
    (table_name, table), *others = arguments.items()
    pieces = {table_name: _pieces(table, table_name)}
    count = len(pieces[table_name])
    for name, values in others:
        if np.isscalar(values):
            pieces[name] = [values] * count
            continue
        if not dask.is_dask_collection(values):
            raise TypeError(
                f"{table_name} is a Dask collection, so {name} must be one too, with the same partitions, "
                f"not a {type(values).__name__}."
            )
        if _has_known_rows(table) and _has_known_rows(values):
            if len(values) != len(table):
                raise ValueError(f"{name} has {len(values):,} values, but there are {len(table):,} rows.")
            values = values.rechunk({0: table.chunks[0]})
        pieces[name] = _pieces(values, name)
        if len(pieces[name]) != count:
            raise ValueError(
                f"{name} has {len(pieces[name])} partitions, but {table_name} has {count}. Take both from "
                "one frame, or give them the same chunks."
            )
    return [
        dask.delayed(_partition, pure=False)(list(pieces), *own) for own in zip(*pieces.values(), strict=True)
    ]


def by_partition(function: Callable[..., Any], owner: Any, X: Any, offset: Any) -> Any:
    """A lazy array of `function(owner, X, offset)` for each partition. X's columns are checked now."""
    partitions = partitions_of({"X": X} | ({} if offset is None else {"offset": offset}))
    nothing = np.empty((0, X.shape[1]), X.dtype) if isinstance(X, dask.array.Array) else X._meta
    no_offset = offset if offset is None or np.isscalar(offset) else np.zeros((0, *offset.shape[1:]))
    form = function(owner, nothing, no_offset)
    shared = dask.delayed(owner, pure=False, traverse=False)  # so that each worker is sent it once
    rows = X.chunks[0] if isinstance(X, dask.array.Array) else [math.nan] * len(partitions)
    blocks = [
        dask.array.from_delayed(
            dask.delayed(_apply, pure=False)(function, shared, partition),
            (count, *form.shape[1:]),
            form.dtype,
        )
        for partition, count in zip(partitions, rows, strict=True)
    ]
    return dask.array.concatenate(blocks)


def _pieces(collection: Any, name: str) -> list[Any]:
    """The graphs are left as they are: optimised apart, a shuffled frame's X and y might not stay in step."""
    if isinstance(collection, dask.array.Array):
        if collection.ndim not in (1, 2):
            raise ValueError(f"{name} must have one or two axes, but has shape {collection.shape}.")
        whole_rows = (
            collection.rechunk({1: -1})
            if collection.ndim == 2 and collection.numblocks[1] > 1
            else collection
        )
        return list(whole_rows.to_delayed(optimize_graph=False).ravel())
    if not hasattr(collection, "divisions"):
        raise TypeError(f"{name} must be a Dask frame, series or array, not a {type(collection).__name__}.")
    return list(collection.to_delayed(optimize_graph=False))


def _has_known_rows(collection: Any) -> bool:
    return isinstance(collection, dask.array.Array) and not math.isnan(collection.shape[0])


def _partition(names: list[str], *pieces: Any) -> dict[str, Any]:
    return dict(zip(names, pieces, strict=True))


def _apply(function: Callable[..., Any], owner: Any, partition: Mapping[str, Any]) -> Any:
    return function(owner, partition["X"], partition.get("offset"))
