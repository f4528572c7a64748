"""How a fit's time and memory grow with ten times the job, and its speed with a second thread."""

import timeit
import tracemalloc
from typing import Any

import numpy as np
import pandas as pd

import datasets
import stagewise as sw
from speed import in_new_process, installed


def table(rows: int = 100_000, columns: int = 20, classes: int = 2, levels: int = 0) -> datasets.Labelled:
    X, y = datasets.dense(rows, columns, classes)
    if levels:
        codes = np.random.default_rng(0).integers(0, levels, (4, rows))
        X = pd.DataFrame(X).assign(**{f"c{at}": pd.Categorical(own) for at, own in enumerate(codes)})
        y = y ^ (codes[0] % 5 == 0)
    return X, y


def cost(**shape: Any) -> np.ndarray:
    """Seconds, and the peak of bytes allocated."""
    (X, y), model = table(**shape), sw.BoostClassifier(n_estimators=20, n_jobs=2)
    tracemalloc.start()
    model.fit(X, y)
    tracemalloc.reset_peak()
    before = tracemalloc.get_traced_memory()[0]  # with whatever compiling left
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1] - before
    tracemalloc.stop()
    return np.array([min(timeit.repeat(lambda: model.fit(X, y), number=1, repeat=2)), peak])


if __name__ == "__main__":
    for name, size in {"rows": 200_000, "columns": 50, "classes": 5, "levels": 1000}.items():
        seconds, memory = cost(**{name: 10 * size}) / cost(**{name: size})
        print(f"{name:8} {size:,} to {10 * size:,}: time x {seconds:.1f}, memory x {memory:.1f}", flush=True)
    for workload in ("tall", "wide"):
        for library in installed(["stagewise", "lightgbm-quantized", "bonsai"]):
            one, two = (in_new_process(library, workload, threads)["fit s"] for threads in (1, 2))
            print(f"{workload} {library:20} two threads are {one / two:.2f} times as fast as one", flush=True)
