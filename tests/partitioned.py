"""Tables in partitions, and the comparison of two fits."""

import itertools

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np

from tables import labels_from, mixed


def whole_table(rows=3000, seed=0):
    """Features, and columns for every role. One shop and one class are only among the last rows."""
    frame, y = mixed(rows, seed)
    rng = np.random.default_rng(seed)
    frame.loc[rows - 9 :, "shop"] = "late"
    labels = np.array(["low", "middle", "high"], object)[labels_from(y, 3)]
    labels[-5:] = "rare"
    weights = rng.lognormal(0, 1, rows) * (rng.random(rows) > 0.1)
    weights[:40], weights[-1] = 0, 1e4
    return frame.assign(
        y=y,
        second=rng.normal(size=rows) + y,
        flag=y > np.median(y),
        label=labels,
        count=rng.poisson(np.exp(y / 8)),
        weight=weights,
        query=np.arange(rows) // 50 * 7 % rows,
        offset=rng.normal(0, 0.2, rows),
    )


FEATURES = ["a", "b", "c", "d", "shop", "street"]


def uneven_cuts(rows, partitions):
    """From four partitions on, the second is empty and the first has 30 rows."""
    inner = np.random.default_rng(partitions).integers(31, rows, partitions - 1)
    inner[: 2 * (partitions > 3)] = 30
    return [0, *sorted(inner.tolist()), rows]


def as_dask(table, cuts):
    if isinstance(cuts, int):
        cuts = uneven_cuts(len(table), cuts)
    if isinstance(table, np.ndarray):
        return da.from_array(table, chunks=(tuple(np.diff(cuts).tolist()), *[2] * (table.ndim - 1)))
    pieces = [dask.delayed(table.iloc[start:stop], pure=False) for start, stop in itertools.pairwise(cuts)]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(pieces, meta=table.iloc[:0])


def assert_same_bits(ours, local):
    mine, theirs = ours.model_, local.model_
    assert mine.schema == theirs.schema
    assert mine.base_score.tobytes() == theirs.base_score.tobytes()
    assert len(theirs.terms.nodes) > 3 * len(theirs.terms)
    for name, array in vars(theirs.terms).items():
        if isinstance(array, np.ndarray):
            assert getattr(mine.terms, name).tolist() == array.tolist(), name
    assert np.array_equal(mine.classes, theirs.classes)
    assert list(mine.transforms) == list(theirs.transforms)
    assert ours.history_ == local.history_
    assert ours.chosen_params_ == local.chosen_params_
    assert ours.search_ == local.search_
