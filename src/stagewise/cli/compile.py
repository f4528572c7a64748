"""`stagewise compile`: fill the kernel cache, by rehearsing every method on a small table."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse

import stagewise as sw
from stagewise.estimators.parameters import NAMED_LOSSES
from stagewise.families import FAMILIES
from stagewise.learners import Linear
from stagewise.losses import AFT, Distribution, Quantile
from stagewise.runtime import cache
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool

_ROWS = 600
_MORE_CLASSES_THAN_A_BYTE_HOLDS = 300
_TWO_ROUNDS: dict[str, Any] = {"n_estimators": 2}
_QUICK_SEARCH: dict[str, Any] = {"learning_rate": 1.0, "early_stopping_rounds": 1}


def run(_: argparse.Namespace) -> None:
    folders = [folder for folder, is_writable in cache.folders_for(ThreadPool.__init__) if is_writable]
    if not folders:
        raise OSError("No cache folder is writable. Run this as the install's owner, or set NUMBA_CACHE_DIR.")
    random = np.random.default_rng(0)
    X = random.uniform(1, 2, (_ROWS, 4))
    y = X[:, 0] * X[:, 1] + X[:, 2]
    with ThreadPool(2):  # which compiles its helpers' loop
        for model in (*_with_every_loss(X, y), *_by_every_method(X, y)):
            model.predict(X)
        _predict_and_explain(sw.BoostRegressor(**_QUICK_SEARCH).fit(X, y), X)
        near_copies = np.tile(X, (2, 1)) + random.normal(0, 0.001, (2 * _ROWS, 4))
        sw.BoostRegressor(effort="low", **_QUICK_SEARCH).fit(near_copies, np.tile(y, 2))
        _fit_with_derived_features(X, y)
        _fit_in_shards(X, y)
    if cache.failed_writes:
        raise cache.failed_writes[0]
    root = folders[0].parents[folders[0].name == "__pycache__"]  # each subpackage has a folder of its own
    print(f"The kernels are cached under {root}.")


def _classes(y: Array, count: int) -> Array:
    return y.argsort().argsort() * count // len(y)


def _losses(kind: Any) -> list[Any]:
    """The task's named losses, except `Distribution`, which not every estimator takes."""
    return [loss() for loss in NAMED_LOSSES.values() if loss.task == kind.task and loss is not Distribution]


def _with_every_loss(X: Array, y: Array) -> Iterator[Any]:
    for kind in (sw.BoostRegressor, sw.GradientBoostingRegressor):
        for loss in _losses(kind):
            yield kind(loss=loss, **_TWO_ROUNDS).fit(X, y, X_val=X, y_val=y)
    for loss in _losses(sw.GradientBoostingRegressor):
        yield sw.GradientBoostingRegressor(loss=loss, estimator=Linear(), **_TWO_ROUNDS).fit(X, y)
    for loss in _losses(sw.BoostRegressor):
        yield sw.BoostRegressor(loss=loss, **_TWO_ROUNDS).fit(X, np.c_[y, y])
    for family in FAMILIES:
        yield sw.BoostRegressor(loss=Distribution(family), **_TWO_ROUNDS).fit(X, np.ceil(y))
    yield sw.BoostRegressor(loss=Quantile([0.1, 0.9]), **_TWO_ROUNDS).fit(X, y)
    for classifier in (sw.BoostClassifier, sw.GradientBoostingClassifier):
        for loss in _losses(classifier):
            yield classifier(loss=loss, **_TWO_ROUNDS).fit(X, _classes(y, 2))
        for count in (3, _MORE_CLASSES_THAN_A_BYTE_HOLDS):
            yield classifier(n_estimators=1, max_depth=1).fit(X, _classes(y, count))
    yield sw.BoostClassifier(**_TWO_ROUNDS).fit(X, X > 1.5)
    for loss in _losses(sw.BoostRanker):
        queries = np.arange(_ROWS) // 10
        model = sw.BoostRanker(loss=loss, **_TWO_ROUNDS).fit(X, _classes(y, 3), qid=queries)
        model.score(X, _classes(y, 3), qid=queries)
        yield model
    for loss in (*_losses(sw.BoostSurvival), AFT("weibull")):
        model = sw.BoostSurvival(loss=loss, **_TWO_ROUNDS).fit(X, y, event=X[:, 3] > 1.2)
        model.score(X, y, event=X[:, 3] > 1.2)
        yield model


def _by_every_method(X: Array, y: Array) -> Iterator[Any]:
    for table in (X.astype(np.float32), scipy.sparse.csr_array(X)):
        yield sw.BoostRegressor(subsample=0.5, colsample_bytree=0.5, **_TWO_ROUNDS).fit(table, y, X[:, 3])
    for count in (2, 3):
        for algorithm in ("discrete", "real", "gentle", "logit"):
            yield sw.AdaBoostClassifier(algorithm=algorithm, **_TWO_ROUNDS).fit(X, _classes(y, count))
    yield sw.AdditiveRegressor(pairs=1, **_QUICK_SEARCH).fit(X, y)
    yield sw.AdaBoostRegressor(**_TWO_ROUNDS).fit(X, y)
    yield sw.BoostClassifier(**_QUICK_SEARCH).fit(X, _classes(y, 8))


def _fit_with_derived_features(X: Array, y: Array) -> None:
    """A date, a category and a text bring out the kernels of every kind of transform."""
    table = pa.table(
        {"date": (1000 * X[:, 0]).astype(int).astype("M8[D]"), "kind": _classes(y, 9).astype(str)}
    )
    table = table.append_column("note", pa.array([f"about {number:.2f} kg" for number in y]))
    model = sw.BoostRegressor(text_features=["note"], **_QUICK_SEARCH)
    model.fit(table, y, time_order=table["date"]).predict(table)
    sw.BoostRegressor(**_QUICK_SEARCH).fit(table.select(["date", "kind"]), y).predict(table)


def _fit_in_shards(X: Array, y: Array) -> None:
    """A fit from Parquet files has the kernels of one on a cluster."""
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(pa.table({"x": X[:, 0], "y": y}), Path(folder, "rows.parquet"))
        rows = sw.scan_parquet(folder)
        sw.BoostRegressor(**_TWO_ROUNDS).fit(rows.drop("y"), rows["y"])


def _predict_and_explain(model: Any, X: Array) -> None:
    model.predict_one(X[0])
    model.explain(X[:5])
    model.interactions(X[:5])
    model.apply(X[:5])
