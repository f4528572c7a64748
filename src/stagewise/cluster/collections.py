"""Dask's frames and arrays, as lists of partitions."""

import math
import uuid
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


def delayed_whole(value: Any) -> Any:
    """Dask neither looks inside it nor hashes it, and sends it once however many tasks use it."""
    return dask.delayed(value, name=f"stagewise-{uuid.uuid4().hex}", traverse=False)


def by_partition(function: Callable[..., Any], owner: Any, X: Any, offset: Any) -> list[Any]:
    """A lazy array for each that `function(owner, X, offset)` gives. X's columns are checked now."""
    partitions = partitions_of({"X": X} | ({} if offset is None else {"offset": offset}))
    is_array = isinstance(X, dask.array.Array)
    no_offset = offset
    if dask.is_dask_collection(offset):
        no_offset = np.zeros((0, *offset.shape[1:]))
    forms = function(owner, np.empty((0, *X.shape[1:]), X.dtype) if is_array else X._meta, no_offset)
    shared, rows = delayed_whole(owner), X.chunks[0] if is_array else [math.nan] * len(partitions)
    results = [dask.delayed(_apply, pure=False)(function, shared, partition) for partition in partitions]
    return [
        dask.array.concatenate(
            [
                dask.array.from_delayed(result[index], (count, *form.shape[1:]), form.dtype)
                for result, count in zip(results, rows, strict=True)
            ]
        )
        for index, form in enumerate(forms)
    ]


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
