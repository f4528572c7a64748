"""Serving beside XGBoost and CatBoost: batches, single rows, a new process, and the first fit.

The libraries take turns and the best wall-clock time counts. A ratio is the peer's time over ours.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost

import datasets
import speed
import stagewise as sw

ROWS, ROWS_TO_FIT, SINGLE_ROWS = 50_000, 5_000, 2_000
FEWER_FOR_XGBOOST = 20  # single rows, as it takes so much longer over each
TABLES = {  # and the rounds that give 500 trees, of depth 6
    "dense": (lambda: datasets.dense(ROWS, 28, 2), 500),
    "flights": (lambda: tuple(part[:ROWS] for part in datasets.flights_as_numbers()), 500),
    "multiclass": (lambda: datasets.dense(ROWS, 16, 10), 50),
    "wide": (lambda: datasets.dense(ROWS, 500, 0), 500),
    "sparse": (lambda: datasets.words(ROWS, 5_000), 500),
}
MAX_COLUMNS_A_TREE = 100  # of a wide table; otherwise the peers' fits would take most of the run
NEW_PROCESS = {
    "stagewise": "import stagewise; stagewise.load('model.sw').predict_one(row)",
    "serving": "import stagewise.serving; stagewise.serving.load('model.sw').predict_one(row)",
    "xgboost": "import xgboost; m = xgboost.XGBClassifier(); m.load_model('model.ubj'); m.predict([row])",
}
FIRST_FIT = """
import time
import numpy as np
from stagewise import BoostClassifier
X = np.random.default_rng(0).normal(size=(5000, 8))
model = BoostClassifier(n_estimators=2)
for step in (lambda: model.fit(X, X[:, 0] > 0), lambda: model.predict(X), lambda: model.predict_one(X[0])):
    began = time.perf_counter()
    step()
    print(time.perf_counter() - began)
"""


def race(jobs: dict[str, Callable[[], Any]], turns: int) -> pd.Series:
    return pd.DataFrame(
        [{name: timeit.timeit(job, number=1) for name, job in jobs.items()} for _ in range(turns)]
    ).min()


def fitted(library: str, X: Any, y: np.ndarray, rounds: int, threads: int) -> Any:
    model = speed.build(
        library, "Regressor" if y.dtype.kind == "f" else "Classifier", rounds, 6, None, threads
    )
    if X.shape[1] > MAX_COLUMNS_A_TREE:
        share = max(0.1, MAX_COLUMNS_A_TREE / X.shape[1])
        model.set_params(**{"rsm" if library == "catboost" else "colsample_bytree": share})
    return model.fit(X[:ROWS_TO_FIT], y[:ROWS_TO_FIT])


def method(model: Any, suffix: str = "") -> Callable[..., Any]:
    return getattr(model, ("predict_proba" if hasattr(model, "predict_proba") else "predict") + suffix)


def in_batches(models: dict[str, Any], X: Any, threads: int) -> dict[str, float]:
    jobs = {name: lambda model=model: method(model)(X) for name, model in models.items()}
    if "catboost" in models:
        jobs["catboost"] = lambda: method(models["catboost"])(X, thread_count=threads)
    times = race(jobs, 4)
    ratios = {f"vs {name}": each / times["stagewise"] for name, each in times.drop("stagewise").items()}
    return {
        "trees": len(models["stagewise"].model_.terms),
        "ns a row": 1e9 * times["stagewise"] / X.shape[0],
        **ratios,
    }


def one_by_one(models: dict[str, Any], X: Any) -> dict[str, float]:
    """A frame's rows are dicts for us, and frames of one row for XGBoost. It gets one thread, its best."""
    ours, theirs = method(models["stagewise"], "_one"), method(models["xgboost"].set_params(n_jobs=1))
    rows = X[:SINGLE_ROWS].to_dict("records") if isinstance(X, pd.DataFrame) else list(X[:SINGLE_ROWS])
    tables = [X[row : row + 1] for row in range(SINGLE_ROWS // FEWER_FOR_XGBOOST)]
    times = race({"ours": lambda: [*map(ours, rows)], "theirs": lambda: [*map(theirs, tables)]}, 3)
    return {
        "one row, us": 1e6 * times["ours"] / SINGLE_ROWS,
        "one row vs xgboost": FEWER_FOR_XGBOOST * times["theirs"] / times["ours"],
    }


def plain_models(threads: int) -> dict[str, dict[str, float]]:
    figures = {}
    for name, (make, rounds) in TABLES.items():
        X, y = make()
        models = {each: fitted(each, X, y, rounds, threads) for each in ("stagewise", "xgboost", "catboost")}
        figures[name] = in_batches(models, X, threads) | ({} if name == "sparse" else one_by_one(models, X))
        if name == "dense":
            frame = pd.DataFrame(X).add_prefix("x")
            models = {each: fitted(each, frame, y, rounds, threads) for each in ("stagewise", "xgboost")}
            figures["dense, by name"] = in_batches(models, frame, threads) | one_by_one(models, frame)
    return figures


def automatic_models(threads: int) -> dict[str, dict[str, float]]:
    """Against 1,000 of XGBoost's trees. Numbers alone are its quickest case, and categories its slowest."""
    figures = {}
    for name in ("concrete", "churn", "diamonds"):
        X, y = datasets.REAL[name]()
        is_number = y.dtype.kind == "f"
        peer = (xgboost.XGBRegressor if is_number else xgboost.XGBClassifier)(
            n_estimators=1000, max_depth=6, learning_rate=0.05, enable_categorical=True, n_jobs=threads
        )
        ours = (sw.BoostRegressor if is_number else sw.BoostClassifier)(n_jobs=threads)
        models = {"stagewise": ours.fit(X, y), "xgboost": peer.fit(X, y)}
        new = X.sample(20_000, replace=True, random_state=0)
        figures[f"automatic, {name}"] = in_batches(models, new, threads) | one_by_one(models, new)
    return figures


def python(program: str, folder: str, **variables: str) -> str:
    """With bytecode cached, as an install has it."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", **variables}
    command = [sys.executable, "-c", program]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=True
    ).stdout


def report_new_process(threads: int) -> None:
    X, y = TABLES["dense"][0]()
    with tempfile.TemporaryDirectory() as folder:
        fitted("stagewise", X, y, 500, threads).save(Path(folder, "model.sw"))
        fitted("xgboost", X, y, 500, threads).save_model(Path(folder, "model.ubj"))
        programs = {name: f"row = {X[0].tolist()}; {program}" for name, program in NEW_PROCESS.items()}
        times = race({name: lambda text=text: python(text, folder) for name, text in programs.items()}, 5)
    print("Seconds for a new process to load a model and predict a row:", times.round(2).to_dict())


def report_first_fit() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for state in ("empty", "full"):
            fit, batch, one = map(float, python(FIRST_FIT, folder, NUMBA_CACHE_DIR=folder).split())
            print(f"Cache {state}: first fit {fit:.2f} s, predict {batch:.2f} s, predict_one {one:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    threads = parser.parse_args().threads
    table = pd.DataFrame.from_dict(plain_models(threads) | automatic_models(threads), orient="index")
    print(table.to_string(float_format="{:.2f}".format, na_rep=""), flush=True)
    report_new_process(threads)
    report_first_fit()
