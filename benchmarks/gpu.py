"""Training on a GPU, beside our CPU path and XGBoost's GPU path, where that is installed.

Each fit starts from a NumPy table in the host's memory, so uploading and binning are counted. A small
fit comes first, to compile and to start the device. The best repeat counts; the CPU runs once.
"""

import argparse
import functools
import importlib.util
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import log_loss

import datasets
import stagewise as sw

WORKLOADS = {  # rows, columns, depth and leaves
    "tall": (10_000_000, 28, 8, None),
    "wide": (1_000_000, 500, 8, None),
    "small": (100_000, 28, 6, None),
    "leafwise": (1_000_000, 28, None, 255),
}
SETTINGS = {"learning_rate": 0.1, "reg_lambda": 1, "min_child_weight": 1, "max_bin": 255}
TEST_ROWS = 500_000


def contenders(depth: int | None, leaves: int | None, with_cpu: bool) -> dict[str, Callable[..., Any]]:
    growth = "leafwise" if leaves else "depthwise"
    ours = functools.partial(
        sw.BoostClassifier, max_depth=depth, max_leaves=leaves, growth=growth, **SETTINGS
    )
    makers = {"stagewise cuda": functools.partial(ours, device="cuda")}
    if importlib.util.find_spec("xgboost"):
        import xgboost

        if xgboost.build_info()["USE_CUDA"]:
            shape = {"max_depth": depth or 0, "max_leaves": leaves or 0}
            policy = "lossguide" if leaves else "depthwise"
            makers["xgboost cuda"] = functools.partial(
                xgboost.XGBClassifier, device="cuda", grow_policy=policy, **shape, **SETTINGS
            )
    if with_cpu:
        makers["stagewise cpu"] = ours
    return makers


def best_time(job: Callable[..., Any], repeats: int, *arguments: Any) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        began, result = time.perf_counter(), job(*arguments)
        times.append(time.perf_counter() - began)
    return min(times), result


def run(name: str, trees: int, repeats: int, with_cpu: bool) -> None:
    rows, columns, depth, leaves = WORKLOADS[name]
    X, y = datasets.dense(rows + TEST_ROWS, columns, 2)
    ours = None
    for label, make in contenders(depth, leaves, with_cpu).items():
        make(n_estimators=2).fit(X[:20_000], y[:20_000])
        seconds, model = best_time(
            make(n_estimators=trees).fit, 1 if "cpu" in label else repeats, X[:rows], y[:rows]
        )
        probabilities = model.predict_proba(X[rows:])
        ours = ours or (seconds, probabilities)
        line = f"{name:8} {label:15} {seconds:7.2f} s {seconds / ours[0]:6.2f}x"
        line += f"  loss {log_loss(y[rows:], probabilities):.5f}"
        if "cpu" in label:
            line += f"  same bits as on the GPU: {np.array_equal(probabilities, ours[1])}"
        elif importlib.util.find_spec("cupy"):
            import cupy

            resident = cupy.asarray(X[:rows])
            seconds = best_time(make(n_estimators=trees).fit, repeats, resident, y[:rows])[0]
            line += f"  from CuPy: fit {seconds:.2f} s,"
            line += f" predict {best_time(model.predict_proba, 2, resident)[0]:.2f} s"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--trees", type=int, default=500)
    parser.add_argument("--repeat", type=int, default=2)
    parser.add_argument("--no-cpu", action="store_true")
    options = parser.parse_args()
    for workload in options.workloads:
        run(workload, options.trees, options.repeat, not options.no_cpu)
