"""Finding a feature that alone all but gives the target away."""

import numpy as np

from stagewise.runtime.jit import Array
from stagewise.structure.sample import RowSample, every_nth, target_columns

_MIN_ROWS = 100
_MIN_EXPLAINED = 0.95
_MIN_EXPLAINED_OF_CLASSES = 0.9  # as when about one row in forty has the wrong class
_ROWS_PER_BIN = 10
_MAX_ROWS = 2000


def revealing_features(sample: RowSample, groups: Array) -> dict[int, float]:
    """By position: the share of the target's variance that the feature explains in the other rows of a bin.

    One row stands for each of the `groups`, or an id would seem to explain the rows that repeat it.
    """
    rows = every_nth(np.sort(np.unique(groups, return_index=True)[1]), _MAX_ROWS)
    targets = target_columns(sample.target[rows], sample.has_classes)
    targets = np.ascontiguousarray((targets - targets.mean(axis=0)).T)
    targets = targets[np.ptp(targets, axis=1) > 0]
    totals = np.square(targets).sum(axis=1)
    if len(rows) < _MIN_ROWS or len(targets) == 0:
        return {}
    shares = {}
    for position, values, is_categorical in zip(
        sample.features.tolist(), sample.values[rows].T, sample.is_categorical, strict=True
    ):
        edges = np.unique(values) if is_categorical else np.sort(values)[_ROWS_PER_BIN - 1 :: _ROWS_PER_BIN]
        bins = edges.searchsorted(values)
        others = np.maximum(np.bincount(bins)[bins] - 1, 1)
        errors = np.empty(len(targets))
        for column, target in enumerate(targets):
            means = (np.bincount(bins, target)[bins] - target) / others
            errors[column] = np.square(target - means).sum()
        # Of several targets, it is enough to give one away.
        unexplained = errors.sum() / totals.sum() if sample.has_classes else (errors / totals).min()
        shares[position] = float(1 - unexplained)
    limit = _MIN_EXPLAINED_OF_CLASSES if sample.has_classes else _MIN_EXPLAINED
    return {position: share for position, share in shares.items() if share >= limit}
