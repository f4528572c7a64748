"""Learning a sharded table's encodings from each column's distinct values, and how many rows have each."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from stagewise.data.cells import Kind, Notation, Zone
from stagewise.data.column import Column, joined_zone, rows_per_level
from stagewise.data.encodings import Empty, Encoding, Ordered
from stagewise.data.inference import learn_encoding, learn_ranks
from stagewise.data.schema import unusual_positions
from stagewise.data.table import Table
from stagewise.runtime.jit import Array

_MOST_DISTINCT = 2**22
_MICROSECONDS_APART = 2.0**32  # below so many seconds, doubles tell whole microseconds apart


@dataclasses.dataclass(frozen=True)
class Tally:
    """What some partitions have in one column."""

    name: str
    kind: Kind | None  # None if they have only gaps
    categorical: bool = False
    may_need_steps: bool = False  # doubles may merge some of its values, which have not been listed
    values: Any = None  # an Arrow table: each distinct value, where it is first listed, and its rows
    zone: Zone = ""
    order: tuple[str, ...] = ()  # of an ordered categorical type, if the partitions agree on it


def survey(table: Table, partition: int, declared: set[int], exactly: set[int]) -> dict[int, Tally]:
    """Of the columns that may need an encoding; or of those in `exactly`, with their values listed."""
    tallies = {}
    for position in exactly or unusual_positions(table, declared):
        column, name = table.column(position), table.describe(position)
        is_listed = column.kind == "text" or column.categorical or position in declared | exactly
        if column.is_empty():
            tallies[position] = Tally(name, None)
        elif is_listed:
            values = _list(column, partition)
            tallies[position] = Tally(
                name, column.kind, column.categorical, False, values, column.zone, column.order
            )
        else:
            tallies[position] = Tally(name, column.kind, may_need_steps=_may_merge(column), zone=column.zone)
    return tallies


def merged(surveys: Iterable[dict[int, Tally]]) -> dict[int, Tally]:
    by_column: dict[int, list[Tally]] = {}
    for tallies in surveys:
        for position, tally in tallies.items():
            by_column.setdefault(position, []).append(tally)
    return {position: _merge(tallies) for position, tallies in by_column.items()}


def to_encoding(tally: Tally, is_declared: bool, is_monotone: bool, name: str) -> Encoding:
    if tally.kind is None:
        return Empty()
    if tally.values is None:
        return Ordered(tally.kind, notation=Notation.for_zone(tally.zone))
    column, repeats = to_column(tally)
    if is_monotone and column.order:
        return learn_ranks(column)
    return learn_encoding(column, is_declared or tally.categorical, name, repeats)


def to_column(tally: Tally) -> tuple[Column, Array]:
    """The distinct values that a tally lists, and how many rows have each."""
    assert tally.kind is not None
    listed = tally.values.sort_by("first")
    listed = listed.filter(listed["rows"].to_numpy() > 0)
    if tally.kind == "text":
        column = Column("text", np.arange(len(listed), dtype=float), texts=listed["text"].to_pylist())
    else:
        values, remainders = listed["value"].to_numpy(), listed["remainder"].to_numpy()
        column = Column(tally.kind, values, remainders if remainders.any() else None)
    return dataclasses.replace(column, zone=tally.zone, order=tally.order), listed["rows"].to_numpy()


def _may_merge(column: Column) -> bool:
    if column.remainders is None:
        return False
    present = ~np.isnan(column.values)
    values = column.values[present]
    if np.abs(values).max() >= _MICROSECONDS_APART:
        return True
    microseconds = (values - np.trunc(values) + column.remainders[present]) * 1e6
    return bool((np.abs(microseconds - np.round(microseconds)) > 1e-4).any())


def _list(column: Column, partition: int) -> Any:
    keys: dict[str, Any]
    if column.kind == "text":
        texts, codes = column.levels()
        keys, rows = {"text": pa.array(texts, pa.large_string())}, rows_per_level(texts, codes)
    else:
        distinct, rows = np.unique(column.exact()[~np.isnan(column.values)], return_counts=True)
        keys = {"value": distinct.real + 0.0, "remainder": distinct.imag + 0.0}
    return pa.table({**keys, "first": (partition << 32) + np.arange(len(rows)), "rows": rows})


def _merge(tallies: list[Tally]) -> Tally:
    name, filled = tallies[0].name, [tally for tally in tallies if tally.kind]
    if len(kinds := {(tally.kind, tally.categorical) for tally in filled}) > 1:
        described = " and ".join(sorted(f"{'categorical ' * is_coded}{kind}" for kind, is_coded in kinds))
        raise TypeError(f"Column {name} has {described} values in different partitions. Give it one type.")
    if not filled:
        return tallies[0]
    first = dataclasses.replace(
        filled[0],
        may_need_steps=any(tally.may_need_steps for tally in filled),
        zone=joined_zone({tally.zone for tally in filled}),
        order=filled[0].order if len({tally.order for tally in filled}) == 1 else (),
    )
    if first.values is None:
        return first
    listed = pa.concat_tables(tally.values for tally in filled)
    listed = listed.take(np.arange(len(listed)))  # a copy: Arrow complains of the network's unaligned buffers
    pooled = listed.group_by(listed.column_names[:-2], use_threads=False).aggregate(
        [("first", "min"), ("rows", "sum")]
    )
    if len(pooled) > _MOST_DISTINCT:
        raise ValueError(
            f"Column {name} has over {_MOST_DISTINCT:,} distinct values that must be listed, which is the "
            "limit for a table in partitions. Drop it, or give it as floats or as dates in microseconds."
        )
    return dataclasses.replace(
        first, values=pooled.rename_columns({"first_min": "first", "rows_sum": "rows"})
    )
