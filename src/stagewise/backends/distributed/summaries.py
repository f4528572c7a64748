"""Learning a sharded table's encodings from each column's distinct values, and how many rows have each."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from stagewise.data.cells import Kind, Notation, Zone
from stagewise.data.column import Column, joined_zone, rows_per_level
from stagewise.data.encodings import Empty, Encoding, Ordered
from stagewise.data.inference import learn_encoding, learn_ranks
from stagewise.data.schema import unusual_positions
from stagewise.data.table import Table
from stagewise.runtime.jit import Array

_MAX_DISTINCT = 2**22
_MICROSECONDS_APART = 2.0**32  # below so many seconds, float64 tells whole microseconds apart


@dataclasses.dataclass(frozen=True)
class ColumnSummary:
    """What some partitions have in one column."""

    name: str
    kind: Kind | None  # None if they have only missing values
    zone: Zone = ""
    categorical: bool = False
    values: pa.Table | None = None  # each distinct value, where it is first listed, and its rows
    order: tuple[str, ...] = ()  # of an ordered categorical type, if the partitions agree on it
    may_lose_precision: bool = False  # float64 may merge some of its values, which have not been listed


Summaries = dict[int, ColumnSummary]  # by the column's position


def summarise(table: Table, partition: int, declared: set[int], to_list: set[int]) -> Summaries:
    """Of the columns that may need an encoding; or of those in `to_list`, with their values listed."""
    summaries = {}
    for position in to_list or unusual_positions(table, declared):
        column = table.column(position)
        name = table.describe(position)
        if column.is_empty():
            summary = ColumnSummary(name, None)
        elif column.kind == "text" or column.categorical or position in declared | to_list:
            values = _value_counts(column, partition)
            summary = ColumnSummary(name, column.kind, column.zone, column.categorical, values, column.order)
        else:
            summary = ColumnSummary(name, column.kind, column.zone, may_lose_precision=_may_merge(column))
        summaries[position] = summary
    return summaries


def merged(answers: Iterable[Summaries]) -> Summaries:
    by_column: dict[int, list[ColumnSummary]] = {}
    for summaries in answers:
        for position, summary in summaries.items():
            by_column.setdefault(position, []).append(summary)
    return {position: _merge(summaries) for position, summaries in by_column.items()}


def to_encoding(summary: ColumnSummary, is_declared: bool, is_monotone: bool) -> Encoding:
    if summary.kind is None:
        return Empty()
    if summary.values is None:
        return Ordered(summary.kind, notation=Notation.for_zone(summary.zone))
    column, repeats = to_column(summary)
    if is_monotone and column.order:
        return learn_ranks(column)
    return learn_encoding(column, is_declared or summary.categorical, summary.name, repeats)


def to_column(summary: ColumnSummary) -> tuple[Column, Array]:
    """The distinct values that a summary lists, and how many rows have each."""
    if summary.kind is None or summary.values is None:
        return Column("number", np.empty(0)), np.empty(0, np.int64)
    listed = summary.values.sort_by("first")
    listed = listed.filter(listed["rows"].to_numpy() > 0)
    if summary.kind == "text":
        column = Column("text", np.arange(len(listed), dtype=float), texts=listed["text"].to_pylist())
    else:
        values = listed["value"].to_numpy()
        remainders = listed["remainder"].to_numpy()
        column = Column(summary.kind, values, remainders if remainders.any() else None)
    return dataclasses.replace(column, zone=summary.zone, order=summary.order), listed["rows"].to_numpy()


def _may_merge(column: Column) -> bool:
    if column.remainders is None:
        return False
    present = ~np.isnan(column.values)
    values = column.values[present]
    if np.abs(values).max() >= _MICROSECONDS_APART:
        return True
    microseconds = (values - np.trunc(values) + column.remainders[present]) * 1e6
    return bool((np.abs(microseconds - np.round(microseconds)) > 1e-4).any())


def _value_counts(column: Column, partition: int) -> pa.Table:
    if column.kind == "text":
        texts, codes = column.levels()
        keys = {"text": pa.array(texts, pa.large_string())}
        rows = rows_per_level(texts, codes)
    else:
        distinct, rows = np.unique(column.exact()[~np.isnan(column.values)], return_counts=True)
        keys = {"value": distinct.real + 0.0, "remainder": distinct.imag + 0.0}
    return pa.table({**keys, "first": (partition << 32) + np.arange(len(rows)), "rows": rows})


def _merge(summaries: list[ColumnSummary]) -> ColumnSummary:
    name = summaries[0].name
    filled = [summary for summary in summaries if summary.kind]
    if len(kinds := {(summary.kind, summary.categorical) for summary in filled}) > 1:
        described = " and ".join(sorted(f"{'categorical ' * is_coded}{kind}" for kind, is_coded in kinds))
        raise TypeError(f"Column {name} has {described} values in different partitions. Give it one type.")
    if not filled:
        return summaries[0]
    first = dataclasses.replace(
        filled[0],
        may_lose_precision=any(summary.may_lose_precision for summary in filled),
        zone=joined_zone({summary.zone for summary in filled}),
        order=filled[0].order if len({summary.order for summary in filled}) == 1 else (),
    )
    if first.values is None:
        return first
    listed = pa.concat_tables(summary.values for summary in filled)
    listed = listed.take(np.arange(len(listed)))  # a copy: Arrow complains of the network's unaligned buffers
    by_value = listed.group_by(listed.column_names[:-2], use_threads=False)
    pooled = by_value.aggregate([("first", "min"), ("rows", "sum")])
    pooled = pooled.rename_columns({"first_min": "first", "rows_sum": "rows"})
    if len(pooled) > _MAX_DISTINCT:
        raise ValueError(
            f"Column {name} has over {_MAX_DISTINCT:,} distinct values that must be listed, which is the "
            "limit for a table in partitions. Drop it, or give it as floats or as dates in microseconds."
        )
    return dataclasses.replace(first, values=pooled)
