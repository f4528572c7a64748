"""Finding whether the target drifts along a date, a counter, or the order of the rows."""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy

from stagewise.backends.base import bin_dataset
from stagewise.backends.cpu import CpuBackend
from stagewise.boosting.monitor import Monitor
from stagewise.boosting.params import NEWTON_DEFAULTS
from stagewise.boosting.task import Task
from stagewise.boosting.train import train
from stagewise.data.binning import BinParams
from stagewise.data.encodings import Categories, Encoding
from stagewise.data.schema import Schema
from stagewise.data.targets import TargetScale
from stagewise.dataset import Dataset
from stagewise.losses import SquaredError
from stagewise.runtime.cache import working_clock
from stagewise.runtime.hashing import derive_seed, row_uniforms
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.structure.sample import RowSample, target_columns

_MIN_ROWS = 100
_MIN_DATES = 4
_MIN_COUNTER_VALUES = 20
_MIN_TIES = 0.75
LATEST_SHARE = 0.2
_LAST_BIN_SHARE = 0.01
_MIN_SORTED_STEPS = 0.9
_MIN_SORTED_DATES = 0.75  # in longitudinal data, the date falls back with each new entity
_MIN_TIMESTAMP = 1e7  # such as seconds since 1970, or 20240131
_MIN_KNOWN_CLASSES = 0.9  # the share of the latest rows whose class the earlier rows have
_BLOCK_SIZES = (4, 16, 64, 256, 1024)
_MIN_BLOCKS = 8
_MAX_P_VALUE = 1e-5
_MIN_RESIDUAL_CORRELATION = 0.1
_MIN_UNEXPLAINED = 0.005  # of the target's variance; below this, residuals are only the steps of the trees
_RESIDUAL_PARAMS = dataclasses.replace(
    NEWTON_DEFAULTS, n_estimators=40, learning_rate=0.3, growth="leafwise", max_depth=None, max_leaves=16
)
_RESIDUAL_BINS = BinParams(max_bin=255)


class TimeOrder(NamedTuple):
    feature: int | None  # its index in the sample, or None if only the rows' order tells the time
    is_sorted: bool  # the rows come in that order


def find_time_order(
    sample: RowSample, groups: Array, category_counts: Array, pool: ThreadPool
) -> TimeOrder | None:
    """`groups` has a code for each row of the sample. A group's rows may be alike whatever the time."""
    if len(sample.rows) < _MIN_ROWS:
        return None
    targets = target_columns(sample.target, sample.has_classes)
    if by_date := _order_by_date(sample, targets, groups):
        return by_date
    rows = _without_runs(np.arange(len(groups)), groups)
    correlations = np.array([_serial_correlation(column) for column in targets[rows].T])
    if not correlations.any() or _is_sorted_by_target(sample.take(rows)):
        return None
    counter = _sorted_number(sample)
    if counter is not None and _counts_periods(sample.values[:, counter]):
        return TimeOrder(counter, is_sorted=True)
    # A table that is only sorted by its features has neighbours with alike targets, but unlike residuals.
    target = targets[rows, correlations.argmax()]
    residuals = _residuals(sample.values[rows], target, category_counts[sample.features], pool)
    if residuals.var() < _MIN_UNEXPLAINED * target.var():
        return None
    is_serial = _serial_correlation(residuals) >= _MIN_RESIDUAL_CORRELATION
    return TimeOrder(counter, is_sorted=True) if is_serial else None


def max_edges_of_rising_features(sample: RowSample, times: Array) -> dict[int, float]:
    """By position, for each feature that rises with time: a value that only the latest rows are above.

    Every later row falls in such a feature's last bin. Were that as narrow as the others, the noise of a few
    rows would set the level of every forecast.
    """
    count = round(_LAST_BIN_SHARE * len(times))
    if count == 0:
        return {}
    is_latest = times >= np.sort(times)[-count]
    max_edges = {}
    for feature in np.flatnonzero(~sample.is_categorical):
        values = sample.values[:, feature]
        edge = np.fmin.reduce(values[is_latest])
        if 0 < np.count_nonzero(values >= edge) <= 2 * np.count_nonzero(is_latest):
            max_edges[int(sample.features[feature])] = float(edge)
    return max_edges


def _order_by_date(sample: RowSample, targets: Array, groups: Array) -> TimeOrder | None:
    """Of the dates that the target depends on, the one that the rows follow best, or else the strongest."""
    tie_breakers = row_uniforms(derive_seed("ties"), groups.max() + 1)[groups]
    found = []
    for feature in np.flatnonzero(sample.is_date).tolist():
        dates = sample.values[:, feature]
        dated = np.flatnonzero(np.isfinite(dates))
        if 2 * len(dated) < len(dates) or len(np.unique(dates[dated])) < _MIN_DATES:
            continue
        rows = _without_runs(dated[np.lexsort((tie_breakers[dated], dates[dated]))], groups)
        correlation = max(_serial_correlation(column) for column in targets[rows].T)
        if correlation > 0 and _can_hold_out_the_latest(sample.take(rows)):
            sorted_share = _sorted_share(dates[dated])
            found.append((sorted_share * (sorted_share >= _MIN_SORTED_DATES), correlation, feature))
    if not found:
        return None
    sorted_share, _, feature = max(found)
    return TimeOrder(feature, is_sorted=sorted_share > 0)


def _without_runs(order: Array, groups: Array) -> Array:
    """The rows in that order, but for those that follow a row of their own group."""
    return order[np.diff(groups[order], prepend=-1) != 0]


def _serial_correlation(values: Array) -> float:
    """The greatest correlation within blocks of neighbours, by analysis of variance; 0 if insignificant."""
    greatest = 0.0
    for size in _BLOCK_SIZES:
        count = len(values) // size
        if count < _MIN_BLOCKS:
            break
        blocks = values[: count * size].reshape(count, size)
        between = size * blocks.mean(axis=1).var(ddof=1)
        within = blocks.var(axis=1, ddof=1).mean()
        # A rare class has a long tail, which makes the variance between blocks less certain.
        deviations = blocks.ravel() - blocks.mean()
        kurtosis = np.square(np.square(deviations)).mean() / (deviations.var() ** 2 or 1)
        freedom = (count - 1) / (1 + max(0, kurtosis - 3) / size)
        if between > within * scipy.special.fdtri(freedom, count * (size - 1), 1 - _MAX_P_VALUE):
            greatest = max(greatest, (between - within) / (between + (size - 1) * within))
    return greatest


def _sorted_share(values: Array) -> float:
    """Of the steps between unequal neighbours, those that go the commoner way."""
    rises = int(np.count_nonzero(values[1:] > values[:-1]))
    falls = int(np.count_nonzero(values[1:] < values[:-1]))
    return max(rises, falls) / max(1, rises + falls)


def _is_sorted_by_target(sample: RowSample) -> bool:
    target = sample.target.reshape(len(sample.rows), -1)[:, 0]
    changes = int(np.count_nonzero(target[1:] != target[:-1]))
    has_few_runs = changes < len(np.unique(target)) < len(target) / 2
    is_monotone = _sorted_share(target) >= _MIN_SORTED_STEPS
    return has_few_runs or is_monotone or not _can_hold_out_the_latest(sample)


def _can_hold_out_the_latest(sample: RowSample) -> bool:
    """The latest rows can judge a classifier only if they have several classes, and few that are new."""
    if not sample.has_classes:
        return True
    earlier, latest = np.split(sample.target, [round((1 - LATEST_SHARE) * len(sample.rows))])
    return len(np.unique(latest)) > 1 and float(np.isin(latest, earlier).mean()) >= _MIN_KNOWN_CLASSES


def _sorted_number(sample: RowSample) -> int | None:
    """The feature with the most values, of those that never fall, and the timestamps that never rise."""
    earlier = sample.values[:-1]
    later = sample.values[1:]
    is_newest_first = (later <= earlier).all(axis=0) & (later[-1] >= _MIN_TIMESTAMP)
    is_sorted = ((later >= earlier).all(axis=0) | is_newest_first) & ~sample.is_categorical
    steps = (later != earlier).sum(axis=0) * is_sorted
    return int(steps.argmax()) if steps.max() >= _MIN_COUNTER_VALUES else None


def _counts_periods(values: Array) -> bool:
    """Whole numbers, or ones that many rows share, such as 2019.25. A sorted measurement is neither."""
    return bool((values == np.floor(values)).all() or np.mean(values[1:] == values[:-1]) >= _MIN_TIES)


def _residuals(values: Array, target: Array, category_counts: Array, pool: ThreadPool) -> Array:
    """Of a small booster, which learns the features' plain effects and little noise."""
    encodings: dict[int, Encoding] = {
        position: Categories(("",) * count, "text")
        for position, count in enumerate(category_counts)
        if count >= 0
    }
    schema = Schema(values.shape[1], None, encodings)
    task = Task("regression", schema, SquaredError(), 1, None, TargetScale(), 1.0)
    backend = CpuBackend(pool)
    dataset = Dataset(np.ascontiguousarray(target), X=values)
    dataset = bin_dataset(dataset, category_counts, _RESIDUAL_BINS, backend)
    model = train(_RESIDUAL_PARAMS, task, [dataset], backend, Monitor(working_clock())).model()
    return target - model.score_encoded(values, pool.threads)[:, 0]
