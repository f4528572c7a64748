"""The automatic fit on large and odd tables, and how fast its models predict. Two threads."""

import timeit
from typing import Any

import catboost
import numpy as np
import xgboost
from sklearn.metrics import log_loss

import datasets
import stagewise as sw


def seconds(job: Any, *arguments: Any, repeat: int = 1) -> float:
    return min(timeit.repeat(lambda: job(*arguments), number=1, repeat=repeat))


def report_fit(label: str, model: Any, table: datasets.Labelled, rows: int) -> None:
    X, y = table
    took, known = seconds(model.fit, X[:rows], y[:rows]), np.isin(y[rows:], y[:rows])
    loss = log_loss(y[rows:][known], model.predict_proba(X[rows:][known]), labels=np.unique(y[:rows]))
    print(f"{label:30} {took:6.1f} s, log loss {loss:.4f} (uniform {np.log(len(set(y))):.4f})", flush=True)


def report_prediction(label: str, model: Any, X: Any, y: np.ndarray, new: Any) -> None:
    kind = xgboost.XGBRegressor if y.dtype.kind == "f" else xgboost.XGBClassifier
    peer = kind(n_estimators=1000 // (1 if y.dtype.kind == "f" or y.max() == 1 else y.max() + 1))
    peer.set_params(max_depth=6, learning_rate=0.05, enable_categorical=True, n_jobs=2).fit(X, y)
    ratio = seconds(peer.predict, new, repeat=3) / seconds(model.predict, new, repeat=3)
    print(
        f"{label:30} {len(model.model_.terms):5} trees predict {ratio:.1f} times as fast as XGBoost's 1,000"
    )


if __name__ == "__main__":
    for classes in (2, 3):  # compile
        sw.BoostClassifier(n_jobs=2).fit(*datasets.dense(20_000, 5, classes))
    for rows, columns, classes in ((20, 4, 2), (200, 2000, 2), (10_000, 16, 100), (1_000_000, 28, 2)):
        table, ours = (
            datasets.dense(rows + max(2000, rows // 5), columns, classes),
            sw.BoostClassifier(n_jobs=2),
        )
        report_fit(f"{rows:,} x {columns:,}, {classes} classes", ours, table, rows)
    peer = catboost.CatBoostClassifier(thread_count=2, verbose=0, allow_writing_files=False)
    report_fit("  CatBoost on the same", peer, table, rows)
    report_prediction("1,000,000 x 28", ours, table[0][:100_000], table[1][:100_000], table[0][rows:])
    for name in ("ames", "concrete", "diamonds", "churn", "flights", "digits", "hpc"):
        X, y = datasets.REAL[name]()
        y = np.asarray(y)
        ours = (sw.BoostRegressor if y.dtype.kind == "f" else sw.BoostClassifier)(n_jobs=2).fit(X, y)
        report_prediction(name, ours, X, y, X.sample(100_000, replace=True, random_state=0))
