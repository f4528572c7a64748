"""Training on two one-thread Dask workers, and from Parquet files: speed, traffic and memory. Linux only.

At full size the Parquet part needs about 6 GB of temporary disk space.
"""

import argparse
import importlib.util
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster, wait
from sklearn.metrics import log_loss

import datasets
import stagewise as sw
from speed import build, megabytes
from stagewise.backends.distributed.workers import WorkerExecutor

COLUMNS, PARTITIONS, ROWS_PER_FILE, TEST_ROWS = 28, 8, 1_000_000, 100_000


def distributed_model(library: str, rounds: int, depth: int) -> Any:
    local = build(library, "Classifier", rounds, depth, None, 1)
    if library == "xgboost":
        from xgboost import collective, dask

        loopback = collective.Config(tracker_host_ip="127.0.0.1")
        return dask.DaskXGBClassifier(**local.get_params(), coll_cfg=loopback)
    if library == "lightgbm":
        from lightgbm import DaskLGBMClassifier

        return DaskLGBMClassifier(**local.get_params(), tree_learner="data")
    return local


def on_workers(client: Client, *arrays: np.ndarray) -> list[Any]:
    """Half of the partitions on each worker, as if they had read them."""
    addresses, spread = sorted(client.nthreads()), []
    for array in arrays:
        blocks = []
        for index, part in enumerate(np.array_split(array, PARTITIONS)):
            future = client.scatter(
                part, workers=[addresses[index % len(addresses)]], hash=False, direct=True
            )
            blocks.append(da.from_delayed(future, part.shape, part.dtype))
        spread.append(da.concatenate(blocks).persist())
    wait(spread)
    return spread


def timed_fit(model: Any, *table: Any) -> float:
    began = time.perf_counter()
    model.fit(*table)
    return time.perf_counter() - began


def speed(client: Client, rows: int, rounds: int, depth: int, repeat: int) -> None:
    X, y = datasets.dense(rows + TEST_ROWS, COLUMNS, 2)
    test, table = (X[rows:], y[rows:]), (X[:rows], y[:rows])
    small, spread = on_workers(client, X[:20_000], y[:20_000]), on_workers(client, *table)
    local = build("stagewise", "Classifier", 2, depth, None, 2).fit(X[:20_000], y[:20_000])
    alone = min(timed_fit(local.set_params(n_estimators=rounds), *table) for _ in range(repeat))
    print(f"\n{rows:,} rows by {COLUMNS}, {rounds} trees of depth {depth}")
    print(f"{'stagewise, two threads':24}{alone:7.1f} s")
    for library in filter(importlib.util.find_spec, ("stagewise", "xgboost", "lightgbm")):
        distributed_model(library, 2, depth).fit(*small)
        model = distributed_model(library, rounds, depth)
        seconds = min(timed_fit(model, *spread) for _ in range(repeat if library == "stagewise" else 1))
        probabilities = np.asarray(model.predict_proba(da.from_array(test[0], chunks=-1)))
        note = f", the same bits: {np.array_equal(probabilities, local.predict_proba(test[0]))}" * (
            library == "stagewise"
        )
        print(
            f"{library + ', two workers':24}{seconds:7.1f} s, {seconds / alone:.2f} times the first, "
            f"log loss {log_loss(test[1], probabilities):.4f}{note}",
            flush=True,
        )


def traffic(client: Client, sizes: list[int], shapes: list[dict[str, int]]) -> None:
    """The pickled sizes of a tree's requests and answers, averaged over rounds 2 to 11."""
    exchange, counts, marks = WorkerExecutor._exchange, np.zeros(3), []

    def counting(executor: WorkerExecutor, handles: list[Any], request: Any) -> list[Any]:
        answers = exchange(executor, handles, request)
        counts[:] += (
            1,
            len(cloudpickle.dumps(request)),
            len(cloudpickle.dumps(answers)) / max(1, len(handles)),
        )
        return answers

    WorkerExecutor._exchange = counting
    print("\nFor each tree: round trips, and kB to and from each worker")
    for rows in sizes:
        spread = on_workers(client, *datasets.dense(rows, COLUMNS, 2))
        for shape in shapes:
            sw.BoostClassifier(
                n_estimators=11, callbacks=[lambda _: marks.append(counts.copy())], **shape
            ).fit(*spread)
            trips, sent, received = (marks[-1] - marks[-11]) / 10
            print(
                f"{rows:>12,} rows, {shape!s:20}{trips:6.1f}{sent / 1e3:9.0f}{received / 1e3:9.0f}",
                flush=True,
            )
    WorkerExecutor._exchange = exchange


def write_files(folder: Path, rows: int) -> list[Path]:
    """Each file has the same rows, with fresh noise in their features."""
    X, y = datasets.dense(min(ROWS_PER_FILE, rows // 10), COLUMNS, 2)
    rng, paths = np.random.default_rng(0), [folder / f"{index}.parquet" for index in range(rows // len(y))]
    for path in paths:
        columns = {f"x{at}": X[:, at] + rng.random(len(y), np.float32) / 8 for at in range(COLUMNS)}
        pq.write_table(pa.table(columns | {"y": y}), path, use_dictionary=False)
    return paths


def fit_files(paths: list[Path], rounds: int, depth: int) -> tuple[int, float, float]:
    """In a fresh process, whose peak of memory counts whole."""
    table = sw.scan_parquet(paths[:1])
    build("stagewise", "Classifier", 2, depth, None, 2).fit(table.drop("y"), table["y"])
    table = sw.scan_parquet(paths)
    seconds = timed_fit(build("stagewise", "Classifier", rounds, depth, None, 2), table.drop("y"), table["y"])
    return len(table), seconds, megabytes("VmHWM") * 2**20


def parquet(rows: int, rounds: int, depth: int) -> None:
    print(f"\nFrom Parquet, {rounds} trees of depth {depth}, two threads")
    with tempfile.TemporaryDirectory() as folder:
        paths = write_files(Path(folder), rows)
        for some in (paths[: len(paths) // 10], paths):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                count, seconds, peak = pool.submit(fit_files, some, rounds, depth).result()
            print(
                f"{count:>12,} rows{seconds:7.1f} s, {seconds / count * 1e6:.2f} s a million; peak "
                f"{peak / 1e6:,.0f} MB, {peak / (4 * COLUMNS * count):.0%} of the table as float32",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="of speed, traffic and parquet; by default all")
    parser.add_argument("--size", type=float, default=1.0, help="of the full 4 and 30 million rows")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--depth", type=int, default=8)
    parser.add_argument("--repeat", type=int, default=2)
    options = parser.parse_args()
    parts, rows = options.parts or ["speed", "traffic", "parquet"], round(4_000_000 * options.size)
    if {"speed", "traffic"} & set(parts):
        with (
            LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as cluster,
            Client(cluster) as client,
        ):
            if "speed" in parts:
                speed(client, rows, options.rounds, options.depth, options.repeat)
            if "traffic" in parts:
                traffic(client, [rows // 10, rows], [{"max_depth": 6}, {"max_depth": 8}, {"max_leaves": 63}])
    if "parquet" in parts:
        parquet(round(30_000_000 * options.size), options.rounds, options.depth)


if __name__ == "__main__":
    main()
