"""Derived columns at serving time: one compiled pass, with the bits of each kind's own `values`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.matrix import dense
from stagewise.model.derived import (
    CALENDAR_PARTS,
    DAY,
    FARTHEST_DAY,
    OPERATIONS,
    Arithmetic,
    Calendar,
    Derived,
    Lookup,
    Projection,
    key_count,
)
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.team import Team, spread, thread_count

_STEP = np.dtype(
    [
        ("kind", np.int64),
        ("variant", np.int64),  # which operation or calendar part; for a lookup, the shift of its hash
        ("column", np.int64),  # the first that it fills
        ("width", np.int64),
        ("first_input", np.int64),
        ("stop_input", np.int64),
        ("buckets", np.int64),  # where a lookup's parts start
        ("keys", np.int64),
        ("statistics", np.int64),
    ]
)
_INPUT = np.dtype(
    [
        ("column", np.int64),
        ("first", np.int64),  # of its `numbers`: a lookup's edges, or a projection's bounds and slopes
        ("edges", np.int64),  # how many; -1 for a category
        ("places", np.int64),  # the kinds of value that a lookup tells apart
    ]
)
_ARITHMETIC, _CALENDAR, _LOOKUP, _PROJECTION = range(4)
_ADD, _SUBTRACT, _MULTIPLY = map(list(OPERATIONS).index, "+-*")
_TIME_OF_DAY, _DAY_OF_WEEK = map(list(CALENDAR_PARTS).index, ("time of day", "day of week"))
_PERIODS = {"day of month": ("M", 4800), "day of year": ("Y", 400)}
DAYS_IN_400_YEARS = 146_097  # after which the calendar repeats
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # the top bits of a key's product with this are its bucket
_LARGEST = float(np.finfo(float).max)
_BLOCK_ROWS, _CELLS_PER_THREAD = 1024, 2**17


class Plan(NamedTuple):
    steps: Array
    inputs: Array
    numbers: Array
    buckets: Array  # where each starts among its lookup's keys
    keys: Array  # by bucket
    statistics: Array  # [key, statistic], flat


class _Pile:
    """Arrays laid end to end."""

    def __init__(self, dtype: Any) -> None:
        self._parts, self._size = [np.empty(0, dtype)], 0

    def add(self, values: Any) -> int:
        """Returns where they start."""
        self._parts.append(np.asarray(values, self._parts[0].dtype).ravel())
        self._size += len(self._parts[-1])
        return self._size - len(self._parts[-1])

    def joined(self) -> Array:
        return np.concatenate(self._parts)


def first_days(part: str) -> Array:
    """Of the months, or years, in the 400 years from 1970."""
    unit, count = _PERIODS[part]
    return np.arange(count).astype(f"M8[{unit}]").astype("M8[D]").astype(float)


def plan_deriving(derived: Sequence[Derived], width: int) -> Plan:
    steps: list[tuple[int, ...]] = []
    inputs: list[tuple[int, ...]] = []
    piles = numbers, buckets, keys, statistics = [
        _Pile(of) for of in (float, np.uint32, np.int64, np.float32)
    ]
    for each in derived:
        details, variant, starts = [(0, 0, 0)] * len(each.columns), 0, (0, 0, 0)
        match each:
            case Arithmetic():
                kind, variant = _ARITHMETIC, list(OPERATIONS).index(each.operation)
            case Calendar():
                kind, variant = _CALENDAR, list(CALENDAR_PARTS).index(each.part)
                if each.part in _PERIODS:
                    details[0] = (numbers.add(firsts := first_days(each.part)), len(firsts), 0)
            case Lookup():
                kind, variant = _LOOKUP, 62 - len(each.keys).bit_length()  # most buckets are then empty
                details = [
                    (0, -1, key_count(cuts))
                    if isinstance(cuts, int)
                    else (numbers.add(cuts), len(cuts), key_count(cuts))
                    for cuts in each.cuts
                ]
                own = np.array(each.keys, np.int64)
                homes = ((own.view(np.uint64) * _SCATTER) >> np.uint64(variant)).astype(np.int64)
                order, sizes = np.argsort(homes), np.bincount(homes + 1, minlength=2 ** (64 - variant) + 1)
                table = np.array(each.statistics, np.float32).T[order]
                starts = (buckets.add(np.cumsum(sizes)), keys.add(own[order]), statistics.add(table))
            case Projection():
                pairs = zip(each.bounds, each.slopes, strict=True)
                kind, details = (
                    _PROJECTION,
                    [(numbers.add([*bounds, *slopes]), 0, 0) for bounds, slopes in pairs],
                )
        steps.append((kind, variant, width, each.width, len(inputs), len(inputs) + len(details), *starts))
        inputs += [(column, *rest) for column, rest in zip(each.columns, details, strict=True)]
        width += each.width
    return Plan(np.array(steps, _STEP), np.array(inputs, _INPUT), *(pile.joined() for pile in piles))


def with_derived(encoded: Any, plan: Plan, n_jobs: int | None) -> Array:
    """The table as doubles, followed by its derived columns."""
    rows, width = encoded.shape
    table = np.empty((width + plan.steps["width"].sum(), rows))
    table[:width] = dense(encoded).T
    useful = min(table.size // _CELLS_PER_THREAD, -(-rows // _BLOCK_ROWS))
    with Team(thread_count(n_jobs, useful)) as team:
        derive(team.board, plan, table)
    return table.T


@inline
def _count_below(numbers: Array, first: int, count: int, value: float) -> int:
    """Among `count` rising numbers, by halving with no branch on the value."""
    low = first
    while count > 1:
        half = count >> 1
        low += half * (numbers[np.uint64(low + half - 1)] < value)
        count -= half
    return low - first + (count > 0 and numbers[np.uint64(low)] < value)


@inline
def _combine(operation: int, a: float, b: float) -> float:
    a, b = a + 0.0, b + 0.0
    return (
        a + b
        if operation == _ADD
        else a - b
        if operation == _SUBTRACT
        else a * b
        if operation == _MULTIPLY
        else a / b
    )


@inline
def _calendar(part: int, seconds: float, periods: Record, numbers: Array) -> float:
    if not np.isfinite(seconds):
        return np.nan
    days, time = divmod(seconds, float(DAY))
    if part == _TIME_OF_DAY:
        return time
    if part == _DAY_OF_WEEK:
        return (days + 3) % 7
    day = int(min(max(days, -FARTHEST_DAY), FARTHEST_DAY)) % DAYS_IN_400_YEARS
    return day - numbers[periods.first + _count_below(numbers, periods.first, periods.edges, day + 0.5) - 1]


@inline
def _look_up(step: Record, plan: Plan, table: Array, start: int, stop: int) -> None:
    keys = table[step.column].view(np.int64)  # until the first statistic takes their place
    for row in span(start, stop):
        keys[row] = 0
    for index in span(step.first_input, step.stop_input):
        column, first, edges, places = (
            plan.inputs[index].column,
            plan.inputs[index].first,
            plan.inputs[index].edges,
            plan.inputs[index].places,
        )
        values = table[column]
        for row in span(start, stop):
            value = values[row]
            place = int(value) if edges < 0 else _count_below(plan.numbers, first, edges, value)
            keys[row] = keys[row] * places + (min(place, places - 1) if value == value else places - 1)
    buckets, known, shift = plan.buckets[step.buckets :], plan.keys[step.keys :], np.uint64(step.variant)
    statistics, column, width = plan.statistics[step.statistics :], step.column, step.width
    for row in span(start, stop):
        key, found = keys[row], -1
        bucket = (np.uint64(key) * _SCATTER) >> shift
        for entry in span(buckets[bucket], buckets[bucket + np.uint64(1)]):
            found = np.int64(entry) if known[entry] == key else found  # type: ignore[assignment]
        keys[row] = found
    for each in range(width - 1, -1, -1):  # a pass of its own, so that the loads overlap
        out = table[column + each]
        for row in span(start, stop):
            out[row] = statistics[np.uint64(keys[row] * width + each)] if keys[row] >= 0 else 0


@inline
def _project(step: Record, plan: Plan, table: Array, start: int, stop: int) -> None:
    sums = table[step.column : step.column + step.width]
    for model in span(0, len(sums)):
        for row in span(start, stop):
            sums[model, row] = 0
    for index in span(step.first_input, step.stop_input):
        values, numbers = table[plan.inputs[index].column], plan.numbers[plan.inputs[index].first :]
        low, centre, high, slopes = numbers[0], numbers[1], numbers[2], numbers[3:]
        for row in span(start, stop):
            value = values[row]
            centred = (min(max(value, low), high) / 2 - centre / 2) / (high / 2 - low / 2)
            centred = min(max(centred, -_LARGEST), _LARGEST) if value == value and centred == centred else 0.0
            for model in span(0, len(sums)):
                sums[model, row] += slopes[model] * centred
    for model in span(0, len(sums)):
        for row in span(start, stop):
            sums[model, row] = np.float32(sums[model, row])


@inline
def _derive_block(block: int, _: int, plan: Plan, table: Array) -> None:
    start, stop = block * _BLOCK_ROWS, min((block + 1) * _BLOCK_ROWS, table.shape[1])
    for index in span(0, len(plan.steps)):
        step = plan.steps[index]
        if step.kind == _LOOKUP:
            _look_up(step, plan, table, start, stop)
        elif step.kind == _PROJECTION:
            _project(step, plan, table, start, stop)
        else:
            first, kind, variant = plan.inputs[step.first_input], step.kind, step.variant
            a, b, out = (
                table[first.column],
                table[plan.inputs[step.stop_input - 1].column],
                table[step.column],
            )
            for row in span(start, stop):
                if kind == _ARITHMETIC:
                    out[row] = np.float32(_combine(variant, a[row], b[row]))
                else:
                    out[row] = np.float32(_calendar(variant, a[row], first, plan.numbers))


@kernel
def derive(board: Array, plan: Plan, table: Array) -> None:
    """Fill the derived columns of a [column, row] table."""
    spread(board, -(-table.shape[1] // _BLOCK_ROWS), _derive_block, (plan, table))
