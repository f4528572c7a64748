"""SHAP values beside XGBoost's `pred_contribs`, for the same trees: XGBoost grows them, and both explain.

python benchmarks/explain.py [THREADS]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import xgboost

import datasets
import stagewise as sw

TRAINING_ROWS = 50_000
CASES = {  # columns, classes, rows to explain, and XGBoost's settings
    "depth 3": (20, 0, 20_000, {"n_estimators": 300, "max_depth": 3}),
    "depth 6": (28, 2, 5_000, {"n_estimators": 200, "max_depth": 6}),
    "depth 10": (28, 0, 1_000, {"n_estimators": 100, "max_depth": 10}),
    "255 leaves": (
        28,
        0,
        1_000,
        {"n_estimators": 100, "max_depth": 0, "max_leaves": 255, "grow_policy": "lossguide"},
    ),
    "200 columns": (200, 0, 5_000, {"n_estimators": 100, "max_depth": 6}),
    "5 classes": (20, 5, 2_000, {"n_estimators": 50, "max_depth": 6}),
}


def best_of_three(explain: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    seconds = []
    for _ in range(3):
        began, values = time.perf_counter(), explain()
        seconds.append(time.perf_counter() - began)
    return min(seconds), values


def compare(columns: int, classes: int, rows: int, settings: dict, threads: int) -> dict[str, float]:
    X, y = datasets.dense(TRAINING_ROWS, columns, classes)
    kind = xgboost.XGBClassifier if classes else xgboost.XGBRegressor
    theirs = kind(**settings, learning_rate=0.1, n_jobs=threads).fit(X, y).get_booster()
    with tempfile.TemporaryDirectory() as folder:
        theirs.save_model(path := Path(folder, "model.json"))
        ours = sw.load(path).set_params(n_jobs=threads)
    matrix = xgboost.DMatrix(X[:rows])
    our_seconds, values = best_of_three(lambda: ours.explain(X[:rows]).values)
    their_seconds, wanted = best_of_three(lambda: theirs.predict(matrix, pred_contribs=True)[..., :-1])
    return {
        "rows": rows,
        "stagewise, s": our_seconds,
        "XGBoost, s": their_seconds,
        "speed-up": their_seconds / our_seconds,
        "largest difference": np.abs(np.moveaxis(values, 1, -1) - wanted).max(),
    }


if __name__ == "__main__":
    threads = int(sys.argv[1]) if len(sys.argv) > 1 else joblib.cpu_count()
    print(f"XGBoost {xgboost.__version__}, {threads} threads")
    results = {name: compare(*case, threads) for name, case in CASES.items()}
    print(pd.DataFrame(results).T.to_string(float_format="{:.5g}".format))
