"""Which rows to hold out."""

import math

import numpy as np

from stagewise.auto.candidates import is_vast
from stagewise.boosting.problem import Boundaries, Task
from stagewise.learners.base import random_key
from stagewise.model.baseline import SURVIVAL_LINKS
from stagewise.runtime.hashing import row_lots
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import lots_for, mapped, on_each, summed

_PARTS, _PARTS_IF_MANY, _MANY_ROWS = 5, 10, 100_000
_ENOUGH_HELD_OUT, _ENOUGH_GROUPS = 2000, 300
_INNER_FOLDS = 16
# Periods are dealt to the folds in turn. If a fold were one period, its statistics would tell the time.
_INNER_PERIODS = 128
_GROUPS_PER_CLASS = 10  # with fewer, the groups are not stratified
_MAX_PERSISTING_SHARE = 0.05
_FEWEST_TO_SPARE_SOME = 10  # chance could hold out the whole of a smaller class


def split_rows(
    rows: int, classes: Array | None, boundaries: Boundaries, share: float, key: int, part: int = 0
) -> tuple[Array, Array]:
    """Masks of the training rows, and of about a share that is held out: the latest, or whole groups, or some
    of every class. The parts of one key do not overlap.

    Where groups last over time, the latest rows of some groups are held out from the earlier rows of others.
    """
    groups, times = boundaries.groups, boundaries.times
    if _groups_persist(boundaries):
        assert groups is not None and times is not None
        is_latest = _latest_rows(times, max(share, 1 / _PARTS))
        is_new = _held_out_groups(groups, classes, max(share, 1 / _PARTS), key, part)
        return ~is_latest & ~is_new, is_latest & is_new
    if times is not None:
        held_out = _latest_rows(times, share)
    elif groups is not None:
        held_out = _held_out_groups(groups, classes, share, key, part)
    else:
        held_out = _stratified_rows(rows, classes, share, key, part)
    return ~held_out, held_out


def _groups_persist(boundaries: Boundaries) -> bool:
    """Whether many of the latest rows are of groups that have earlier rows too."""
    groups, times = boundaries.groups, boundaries.times
    if groups is None or times is None:
        return False
    is_latest = _latest_rows(times, 1 / _PARTS)
    has_earlier = mapped(np.isin, groups, _distinct(groups[np.flatnonzero(~is_latest)]))
    return bool((has_earlier & is_latest).sum() > _MAX_PERSISTING_SHARE * is_latest.sum())


def _latest_rows(times: Array, share: float) -> Array:
    if not times.any():
        raise ValueError("time_order is the same for every row, so there are no later rows to validate on.")
    stops = np.cumsum(_sizes(times))
    return times >= max(1, stops.searchsorted(math.ceil((len(times) - 1) * (1 - share)), side="right"))


def _stratified_rows(rows: int, classes: Array | None, share: float, key: int, part: int) -> Array:
    """The only row of its class is in no part."""
    lots = row_lots(key, rows)
    order = np.argsort(lots, kind="stable") if classes is None else np.lexsort((lots, classes))
    steps = np.floor((np.arange(rows + 1) + part) * share + 1e-9)
    held_out = np.empty(rows, bool)
    held_out[order] = np.diff(steps) > 0
    return held_out if classes is None else held_out & (np.bincount(classes)[classes] > 1)


def _held_out_groups(groups: Array, classes: Array | None, share: float, key: int, part: int) -> Array:
    if (count := len(distinct := _distinct(groups))) == 1:
        raise ValueError(
            "All rows are in one group or query, so none can be held out. Set n_estimators, or pass X_val."
        )
    group_classes = None
    if classes is not None and count >= _GROUPS_PER_CLASS * (int(classes.max()) + 1):
        lowest = np.min(on_each(_lowest_classes, groups, classes, distinct[-1] + 1), axis=0)
        group_classes = lowest[distinct]
    is_held_out = _stratified_rows(count, group_classes, max(share, 1 / count), key, part)
    return mapped(np.isin, groups, distinct[is_held_out])


def _lowest_classes(groups: Array, classes: Array, count: int) -> Array:
    lowest = np.full(count, np.iinfo(np.intp).max)
    np.minimum.at(lowest, groups, classes)
    return lowest


def _distinct(groups: Array) -> Array:
    return np.unique(np.concatenate(on_each(np.unique, groups)))


def _held_out_by_lot(target: Array, classes: Array | None, share: float, key: int, part: int) -> Array:
    """Each row's own lot decides, with no sort: among so many rows, chance spreads the classes evenly."""
    lots = lots_for(target, key)
    held_out = (lots >= part * share) & (lots < (part + 1) * share)
    if classes is None:
        return held_out
    return held_out & mapped(np.take, _sizes(classes) >= _FEWEST_TO_SPARE_SOME, classes)


def _sizes(codes: Array) -> Array:
    return summed(np.bincount, codes, None, int(codes.max()) + 1)


def strata(task: Task, target: Array) -> Array | None:
    """What a holdout should spread evenly: classes, or events."""
    if task.link in SURVIVAL_LINKS:
        return (target > 0).astype(np.intp)
    return target if task.classes is not None and target.ndim == 1 else None


def holdouts(
    target: Array, classes: Array | None, boundaries: Boundaries, seed: int
) -> list[tuple[Array, Array]]:
    """(Training rows, held-out rows): one split, or on a small table several, whose losses are averaged."""
    rows, key = len(target), random_key("holdout", seed)
    parts = _PARTS_IF_MANY if rows >= _MANY_ROWS else _PARTS
    splits = []
    for part in range(_split_count(rows, classes, boundaries, parts)):
        if is_vast(rows) and boundaries.groups is None and boundaries.times is None:
            held_out = _held_out_by_lot(target, classes, 1 / parts, key, part)
            train = ~held_out
        else:
            train, held_out = split_rows(rows, classes, boundaries, 1 / parts, key, part)
        if train.any() and held_out.any():
            splits.append((np.flatnonzero(train), np.flatnonzero(held_out)))
    return splits


def _split_count(rows: int, classes: Array | None, boundaries: Boundaries, parts: int) -> int:
    groups_persist = _groups_persist(boundaries)
    if boundaries.times is not None and not groups_persist:
        return 1
    # With a rare class, it is the rows outside the commonest class that tell models apart.
    telling = rows if classes is None else min(rows, 1 + 10 * (rows - int(_sizes(classes).max())))
    if boundaries.groups is None:
        return min(parts, math.ceil(_ENOUGH_HELD_OUT * parts / telling))
    # A group's rows are alike, so they tell less than as many others would, but more than one does.
    groups = len(_distinct(boundaries.groups))
    effective_rows = telling * math.sqrt(groups / rows) / (_PARTS if groups_persist else 1)
    wanted = parts * max(_ENOUGH_GROUPS / groups, _ENOUGH_HELD_OUT / effective_rows)
    return min(_PARTS if groups_persist else parts, groups, math.ceil(wanted))


def inner_folds(rows: int, boundaries: Boundaries, seed: int) -> Array:
    """Each row's fold, for cross-fitting. Rows of one group, or else of one short period, share a fold."""
    lots = row_lots(random_key("inner folds", seed), rows)
    if boundaries.groups is not None:
        lots = lots[boundaries.groups]
    elif boundaries.times is not None:
        sizes = np.bincount(boundaries.times)
        earlier_rows = (np.cumsum(sizes) - sizes)[boundaries.times]
        return earlier_rows * _INNER_PERIODS // rows % _INNER_FOLDS
    return (lots * _INNER_FOLDS).astype(np.intp)
