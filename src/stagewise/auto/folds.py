"""Which rows to hold out."""

import math

import numpy as np

from stagewise.boosting.task import Task
from stagewise.dataset import Dataset, is_large
from stagewise.features.base import INNER_FOLDS
from stagewise.losses.quantile import Quantile
from stagewise.runtime.hashing import derive_seed, row_uniforms
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import mapped, on_each, summed, uniforms_for

Split = tuple[Array, Array]  # the training rows, and the held-out ones
Masks = tuple[Array, Array]  # of the same

_PARTS = 5
_USUAL_SPLITS = 3  # more would hardly choose better rounds or weights
_PLENTY_HELD_OUT = 20_000
_MIN_SHARE = 0.01
_MIN_LATEST_SHARE = 0.1  # a shorter span would say little of a forecast
_ENOUGH_HELD_OUT = 2000
_ENOUGH_GROUPS = 300  # or rows, if they are in no groups
_MAX_CUT_OFFS = 3
_EARLIER_SHARE = 0.15  # of the rows, after each cut-off but the latest
_MIN_ROWS_BEFORE_CUT_OFF = 200
# Periods are dealt to the folds in turn. If a fold were one period, its statistics would tell the time.
_INNER_PERIODS = 128
_GROUPS_PER_CLASS = 10  # with fewer, the groups are not stratified
_MAX_PERSISTING_SHARE = 0.05
_MIN_TO_SPARE_SOME = 10  # chance could hold out the whole of a smaller class


def split_rows(dataset: Dataset, classes: Array | None, share: float, seed: int, part: int = 0) -> Masks:
    """Masks of the training rows, and of about a share that is held out: the latest, or whole groups, or some
    of every class. The parts of one seed do not overlap.

    Where groups last over time, the latest rows of some groups are held out from the earlier rows of others.
    """
    groups = dataset.groups
    times = dataset.times
    if _groups_persist(dataset):
        assert groups is not None and times is not None
        is_latest = _latest_rows(times, max(share, 1 / _PARTS))
        is_new = _held_out_groups(groups, classes, max(share, 1 / _PARTS), seed, part)
        return ~is_latest & ~is_new, is_latest & is_new
    if times is not None:
        held_out = _latest_rows(times, share)
    elif groups is not None:
        held_out = _held_out_groups(groups, classes, share, seed, part)
    else:
        held_out = _stratified_rows(dataset.n_rows, classes, share, seed, part)
    return ~held_out, held_out


def _groups_persist(dataset: Dataset) -> bool:
    """Whether many of the latest rows are of groups that have earlier rows too."""
    groups = dataset.groups
    times = dataset.times
    if groups is None or times is None:
        return False
    is_latest = _latest_rows(times, 1 / _PARTS)
    has_earlier = mapped(np.isin, groups, _distinct(groups[np.flatnonzero(~is_latest)]))
    return bool((has_earlier & is_latest).sum() > _MAX_PERSISTING_SHARE * is_latest.sum())


def _latest_rows(times: Array, share: float) -> Array:
    if not times.any():
        raise ValueError("time_order is the same for every row, so there are no later rows to validate on.")
    stops = np.cumsum(sizes_of(times))
    return times >= max(1, stops.searchsorted(math.ceil((len(times) - 1) * (1 - share)), side="right"))


def _stratified_rows(rows: int, classes: Array | None, share: float, seed: int, part: int) -> Array:
    """The only row of its class is in no part."""
    uniforms = row_uniforms(seed, rows)
    order = np.argsort(uniforms, kind="stable") if classes is None else np.lexsort((uniforms, classes))
    steps = np.floor((np.arange(rows + 1) + part) * share + 1e-9)
    held_out = np.empty(rows, bool)
    held_out[order] = np.diff(steps) > 0
    return held_out if classes is None else held_out & (np.bincount(classes)[classes] > 1)


def _held_out_groups(groups: Array, classes: Array | None, share: float, seed: int, part: int) -> Array:
    if (count := len(distinct := _distinct(groups))) == 1:
        raise ValueError(
            "All rows are in one group or query, so none can be held out. Set n_estimators, or pass X_val."
        )
    group_classes = None
    if classes is not None and count >= _GROUPS_PER_CLASS * (int(classes.max()) + 1):
        lowest = np.min(on_each(_lowest_classes, groups, classes, distinct[-1] + 1), axis=0)
        group_classes = lowest[distinct]
    is_held_out = _stratified_rows(count, group_classes, max(share, 1 / count), seed, part)
    return mapped(np.isin, groups, distinct[is_held_out])


def _lowest_classes(groups: Array, classes: Array, count: int) -> Array:
    lowest = np.full(count, np.iinfo(np.intp).max)
    np.minimum.at(lowest, groups, classes)
    return lowest


def _distinct(groups: Array) -> Array:
    return np.unique(np.concatenate(on_each(np.unique, groups)))


def _held_out_at_random(target: Array, classes: Array | None, share: float, seed: int, part: int) -> Array:
    """A hash of each row's index decides, with no sort: among so many rows, the classes come out even."""
    uniforms = uniforms_for(target, seed)
    held_out = (uniforms >= part * share) & (uniforms < (part + 1) * share)
    if classes is None:
        return held_out
    return held_out & mapped(np.take, sizes_of(classes) >= _MIN_TO_SPARE_SOME, classes)


def sizes_of(codes: Array) -> Array:
    return summed(np.bincount, codes, None, int(codes.max()) + 1)


def strata(task: Task, target: Array) -> Array | None:
    """What a holdout should spread evenly: classes, or events."""
    if task.kind == "survival":
        return (target > 0).astype(np.intp)
    return target if task.classes is not None and target.ndim == 1 else None


def holdouts(
    dataset: Dataset, task: Task, seed: int, is_thorough: bool = False, wanted_rows: int = 0
) -> list[Masks]:
    """One split, or on a small table several, whose losses are averaged.

    With `wanted_rows`, there are as many as it takes to hold out so many rows, or all of them.
    """
    classes = strata(task, dataset.target)
    seed = derive_seed("holdout", seed)
    if dataset.times is not None and not _groups_persist(dataset):
        share = min(max(_PLENTY_HELD_OUT / dataset.n_rows, _MIN_LATEST_SHARE), 1 / _PARTS)
        # A quantile is calibrated by the level of the latest rows, which earlier ones would blur.
        return _cut_offs(dataset.times, share, 1 if isinstance(task.loss, Quantile) else _MAX_CUT_OFFS)
    # Quantiles and survival curves are calibrated by the held-out rows, so they need many.
    needs_many = is_thorough or isinstance(task.loss, Quantile) or task.kind == "survival"
    share, count = _share_and_count(dataset, classes, _PARTS if needs_many else _USUAL_SPLITS)
    if wanted_rows > share * count * dataset.n_rows:
        share = min(max(share, wanted_rows / dataset.n_rows), 1 / _PARTS)
        count = min(_PARTS, math.ceil(wanted_rows / (share * dataset.n_rows) - 1e-9))
    splits = []
    for part in range(count):
        if is_large(dataset.n_rows) and dataset.groups is None and dataset.times is None:
            held_out = _held_out_at_random(dataset.target, classes, share, seed, part)
            train = ~held_out
        else:
            train, held_out = split_rows(dataset, classes, share, seed, part)
        if train.any() and held_out.any():
            splits.append((train, held_out))
    return splits


def rows_of(masks: Masks) -> Split:
    return np.flatnonzero(masks[0]), np.flatnonzero(masks[1])


def _cut_offs(times: Array, share: float, most: int) -> list[Masks]:
    """The latest share of the rows; and if those are few, the rows after earlier cut-offs too."""
    is_later = _latest_rows(times, share)
    splits = [(~is_later, is_later)]
    for earlier in range(1, min(most, math.ceil(_ENOUGH_HELD_OUT / (share * len(times))))):
        is_after = _latest_rows(times, share + earlier * _EARLIER_SHARE)
        if (~is_after).sum() >= _MIN_ROWS_BEFORE_CUT_OFF:
            splits.append((~is_after, is_after & ~is_later))
        is_later = is_after
    return [(train, held_out) for train, held_out in splits if held_out.any()]


def _share_and_count(dataset: Dataset, classes: Array | None, usual_splits: int) -> tuple[float, int]:
    """The share of the rows that each split holds out, and the number of splits."""
    rows = dataset.n_rows
    # With a rare class, it is the rows outside the commonest class that tell models apart.
    telling: float = rows if classes is None else min(rows, 1 + 10 * (rows - int(sizes_of(classes).max())))
    groups = rows if dataset.groups is None else len(_distinct(dataset.groups))
    # A group's rows are alike, so they tell less than as many others would, but more than one does.
    telling *= math.sqrt(groups / rows) / (_PARTS if _groups_persist(dataset) else 1)
    share = min(max(_PLENTY_HELD_OUT / telling, _ENOUGH_GROUPS / groups, _MIN_SHARE), 1 / _PARTS)
    wanted_share = min(_ENOUGH_HELD_OUT / telling, usual_splits / _PARTS)
    needed_share = max(wanted_share, _ENOUGH_GROUPS / min(groups, telling))
    return share, min(_PARTS, groups, math.ceil(needed_share / share - 1e-9))


def inner_folds(dataset: Dataset, seed: int) -> Array:
    """Each row's fold, for cross-fitting. Rows of one group, or else of one short period, share a fold."""
    seed = derive_seed("inner folds", seed)
    if dataset.groups is not None:
        uniforms = mapped(np.take, row_uniforms(seed, int(dataset.groups.max()) + 1), dataset.groups)
    elif dataset.times is not None:
        sizes = sizes_of(dataset.times)
        periods = (np.cumsum(sizes) - sizes) * _INNER_PERIODS // dataset.n_rows
        return mapped(np.take, periods % INNER_FOLDS, dataset.times)
    else:
        uniforms = uniforms_for(dataset.target, seed)
    return (uniforms * INNER_FOLDS).astype(np.intp)
