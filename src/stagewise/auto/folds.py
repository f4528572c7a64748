"""Which rows to hold out."""

import numpy as np

from stagewise.auto.candidates import is_vast
from stagewise.boosting.problem import Boundaries, Problem
from stagewise.learners.base import random_key
from stagewise.model.baseline import SURVIVAL_LINKS
from stagewise.runtime.hashing import row_lots
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import lots_for, mapped, on_each, summed

_PARTS, _PARTS_IF_MANY, _MANY_ROWS = 5, 10, 100_000
_ENOUGH_HELD_OUT, _ENOUGH_GROUPS = 2000, 300
_FEWEST_TO_SPARE_SOME = 10  # chance could hold out the whole of a smaller class


def held_out_rows(
    rows: int, classes: Array | None, boundaries: Boundaries, share: float, key: int, part: int = 0
) -> Array:
    """A mask of about a share of the rows: the latest, or whole groups, or some of every class.

    The parts of one key do not overlap. The only row of its class is in none.
    """
    if (times := boundaries.times) is not None:
        if not times.any():
            raise ValueError(
                "time_order is the same for every row, so there are no later rows to validate on."
            )
        return times >= max(1, np.quantile(times, 1 - share, method="higher"))
    if boundaries.groups is not None:
        return _held_out_groups(boundaries.groups, share, key, part)
    lots = row_lots(key, rows)
    order = np.argsort(lots, kind="stable") if classes is None else np.lexsort((lots, classes))
    steps = np.floor((np.arange(rows + 1) + part) * share + 1e-9)
    held_out = np.empty(rows, bool)
    held_out[order] = np.diff(steps) > 0
    return held_out if classes is None else held_out & (np.bincount(classes)[classes] > 1)


def _held_out_groups(groups: Array, share: float, key: int, part: int) -> Array:
    if (count := len(distinct := _distinct(groups))) == 1:
        raise ValueError(
            "All rows are in one group or query, so none can be held out. Set n_estimators, or pass X_val."
        )
    is_held_out = held_out_rows(count, None, Boundaries(), max(share, 1 / count), key, part)
    return mapped(np.isin, groups, distinct[is_held_out])


def _distinct(groups: Array) -> Array:
    return np.unique(np.concatenate(on_each(np.unique, groups)))


def _held_out_by_lot(target: Array, classes: Array | None, share: float, key: int, part: int) -> Array:
    """Each row's own lot decides, with no sort: among so many rows, chance spreads the classes evenly."""
    lots = lots_for(target, key)
    held_out = (lots >= part * share) & (lots < (part + 1) * share)
    if classes is None:
        return held_out
    return held_out & mapped(np.take, _class_sizes(classes) >= _FEWEST_TO_SPARE_SOME, classes)


def _class_sizes(classes: Array) -> Array:
    return summed(np.bincount, classes, None, int(classes.max()) + 1)


def strata(problem: Problem) -> Array | None:
    """What a holdout should spread evenly: classes, or events."""
    task, target = problem.task, problem.train.target
    if task.link in SURVIVAL_LINKS:
        return (target > 0).astype(np.intp)
    return target if task.classes is not None and target.ndim == 1 else None


def holdouts(
    target: Array, classes: Array | None, boundaries: Boundaries, seed: int
) -> list[tuple[Array, Array]]:
    """(Training rows, held-out rows): one split, or on a small table several, whose losses are averaged."""
    rows, key = len(target), random_key("holdout", seed)
    parts = _PARTS_IF_MANY if rows >= _MANY_ROWS else _PARTS
    if boundaries.groups is None:
        # With a rare class, it is the rows outside the commonest class that tell models apart.
        telling = rows if classes is None else min(rows, 1 + 10 * (rows - int(_class_sizes(classes).max())))
        count = 1 if boundaries.times is not None else min(parts, -(-_ENOUGH_HELD_OUT * parts // telling))
    else:  # a group's rows are alike, so they tell less than as many others would
        groups = len(_distinct(boundaries.groups))
        count = min(parts, groups, -(-_ENOUGH_GROUPS * parts // groups))
    if is_vast(rows) and boundaries.groups is None and boundaries.times is None:
        masks = [_held_out_by_lot(target, classes, 1 / parts, key, part) for part in range(count)]
    else:
        masks = [held_out_rows(rows, classes, boundaries, 1 / parts, key, part) for part in range(count)]
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks if mask.any() and not mask.all()]
