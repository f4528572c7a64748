"""Training and prediction beside the peers that are installed, at matched settings. Linux only.

Each fit runs in a fresh process after a small warm-up fit, from the raw table, and the best repeat counts.
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import re
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import log_loss, root_mean_squared_error

import datasets

WORKLOADS = {  # the table, whose last fifth is for testing; rounds; depth; leaves
    "tall": (lambda: datasets.dense(1_250_000, 28, 2), 100, 8, None),
    "leafwise": (lambda: datasets.dense(1_250_000, 28, 2), 100, None, 255),
    "wide": (lambda: datasets.dense(62_500, 500, 0), 100, 6, None),
    "small": (lambda: datasets.dense(12_500, 20, 0), 500, 6, None),
    "flights": (datasets.flights_as_numbers, 500, 6, None),
    "multiclass": (lambda: datasets.dense(25_000, 16, 10), 100, 6, None),
    "sparse": (lambda: datasets.words(50_000, 5_000), 100, 6, None),
}
LIBRARIES = [
    "stagewise",
    "xgboost",
    "lightgbm",
    "lightgbm-quantized",
    "catboost",
    "bonsai",
    "hessboost",
    "hessboost-quantized",
]


def build(library: str, kind: str, rounds: int, depth: int | None, leaves: int | None, threads: int) -> Any:
    common = {
        "n_estimators": rounds,
        "learning_rate": 0.1,
        "reg_lambda": 1,
        "min_child_weight": 1,
        "n_jobs": threads,
    }
    growth = "leafwise" if leaves else "depthwise"
    as_xgboost = common | {
        "max_depth": depth or 0,
        "max_leaves": leaves or 0,
        "max_bin": 255,
        "grow_policy": "lossguide" if leaves else "depthwise",
    }
    package = library.split("-")[0]
    prefix, settings = {
        "stagewise": ("Boost", common | {"max_depth": depth, "max_leaves": leaves, "growth": growth}),
        "xgboost": ("XGB", as_xgboost),
        "hessboost": ("Hessboost", as_xgboost | {"params": {"use_quantized_grad": "quantized" in library}}),
        "lightgbm": (
            "LGBM",
            common
            | {"max_depth": depth or -1, "num_leaves": leaves or 2 ** (depth or 0), "min_child_samples": 1}
            | {"use_quantized_grad": "quantized" in library, "verbose": -1},
        ),
        "catboost": (
            "CatBoost",
            {"iterations": rounds, "learning_rate": 0.1, "depth": depth or 8, "thread_count": threads}
            | {"verbose": 0, "allow_writing_files": False},
        ),
        "bonsai": (
            "Bonsai",
            {"n_iters": rounds, "learning_rate": 0.1, "max_depth": depth or 32, "n_threads": threads}
            | {"max_leaves": leaves or 2 ** (depth or 0), "grower": growth},
        ),
    }[package]
    module = importlib.import_module("hessboost.sklearn" if package == "hessboost" else package)
    return getattr(module, prefix + kind)(**settings)


def megabytes(field: str) -> float:
    return int(re.findall(field + r":\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(library: str, workload: str, threads: int) -> dict[str, Any]:
    make, rounds, depth, leaves = WORKLOADS[workload]
    X, y = make()
    cut = len(y) * 4 // 5
    X, y, X_test, y_test = X[:cut], y[:cut], X[cut:], y[cut:]
    kind = "Regressor" if y.dtype.kind == "f" else "Classifier"
    build(library, kind, 2, depth, leaves, threads).fit(X[:5000], y[:5000])
    model = build(library, kind, rounds, depth, leaves, threads)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak of memory
    before = megabytes("VmRSS")
    fit = timeit.timeit(lambda: model.fit(X, y), "gc.enable()", number=1)
    extra = megabytes("VmHWM") - before
    predict, score = (
        (model.predict, root_mean_squared_error) if kind == "Regressor" else (model.predict_proba, log_loss)
    )
    return {
        "library": library,
        "fit s": fit,
        "extra MB": extra,
        "loss": score(y_test, predict(X_test)),
        "predict s": min(timeit.repeat(lambda: predict(X_test), number=1, repeat=3)),
    }


def in_new_process(library: str, workload: str, threads: int) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, library, workload, threads).result()


def installed(libraries: list[str]) -> list[str]:
    return [name for name in libraries if importlib.util.find_spec(name.split("-")[0])]


def draw(summary: pd.DataFrame, path: str) -> None:
    figure = Figure(figsize=(7, 2.9), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(summary.index, summary["fit vs it"], color="#2a6f97")
    labels = [f"{ratio:.1f}  {peer}" for ratio, peer in summary[["fit vs it", "fastest peer"]].to_numpy()]
    ax.bar_label(bars, labels, padding=4)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xlabel="Training speed, in times the fastest peer's", xlim=(0, 1.45 * summary["fit vs it"].max()))
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def compare(workload: str, threads: int, repeat: int) -> dict[str, Any]:
    able = [name for name in installed(LIBRARIES) if (name, workload) != ("bonsai", "sparse")]
    runs = [in_new_process(library, workload, threads) for library in able * repeat]
    table = pd.DataFrame(runs).groupby("library", sort=False).min()
    print(f"\n{workload}\n{table.to_string(float_format='{:.4g}'.format)}", flush=True)
    ours, peers = table.loc["stagewise"], table.drop("stagewise")
    as_good = peers[peers["loss"] <= 1.01 * peers["loss"].reindex(["xgboost", "lightgbm"]).max()]
    return {
        "fit s": ours["fit s"],
        "fastest peer": as_good["fit s"].idxmin(),
        "fit vs it": as_good["fit s"].min() / ours["fit s"],
        "fit vs XGBoost": peers["fit s"]["xgboost"] / ours["fit s"],
        "loss / XGBoost's": ours["loss"] / peers["loss"]["xgboost"],
        "predict vs XGBoost": peers["predict s"]["xgboost"] / ours["predict s"],
        "MB": ours["extra MB"],
        "leanest peer's MB": peers["extra MB"].min(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--chart", metavar="PNG", help="draw the README's chart")
    options = parser.parse_args()
    figures = {name: compare(name, options.threads, options.repeat) for name in options.workloads}
    summary = pd.DataFrame.from_dict(figures, orient="index")
    print("\n" + summary.to_string(float_format="{:.3f}".format))
    if options.chart:
        draw(summary, options.chart)
