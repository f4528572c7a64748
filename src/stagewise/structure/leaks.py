"""Finding a feature that alone all but gives the target away."""

import numpy as np

from stagewise.runtime.jit import Array
from stagewise.structure.sample import RowSample, target_columns

_MIN_ROWS = 100
_MIN_EXPLAINED = 0.95
_MIN_EXPLAINED_OF_CLASSES = 0.9  # as when about one row in forty has the wrong class
_ROWS_PER_BIN = 10
_MAX_ROWS = 2000


def revealing_features(sample: RowSample, groups: Array) -> dict[int, float]:
    """By position: the share of the target's variance that the feature explains in the other rows of a bin.

    One row stands for each of the `groups`, or an id would seem to explain the rows that repeat it.
    """
    rows = np.sort(np.unique(groups, return_index=True)[1])
    rows = rows[:: -(-len(rows) // _MAX_ROWS)]
    targets = target_columns(sample.target[rows], sample.has_classes)
    targets = np.ascontiguousarray((targets - targets.mean(axis=0)).T)
    total = np.square(targets).sum()
    if len(rows) < _MIN_ROWS or total == 0:
        return {}
    shares = {}
    for position, values, is_categorical in zip(
        sample.features.tolist(), sample.values[rows].T, sample.is_categorical, strict=True
    ):
        edges = np.unique(values) if is_categorical else np.sort(values)[_ROWS_PER_BIN - 1 :: _ROWS_PER_BIN]
        bins = edges.searchsorted(values)
        others = np.maximum(np.bincount(bins)[bins] - 1, 1)
        unexplained = 0.0
        for target in targets:
            means = (np.bincount(bins, target)[bins] - target) / others
            unexplained += np.square(target - means).sum()
        shares[position] = float(1 - unexplained / total)
    limit = _MIN_EXPLAINED_OF_CLASSES if sample.has_classes else _MIN_EXPLAINED
    return {position: share for position, share in shares.items() if share >= limit}
