"""How long a model's SQL is, how long it takes to write, and how long DuckDB takes to score 100,000 rows."""

import time

import duckdb
import numpy as np

import datasets
import stagewise as sw

if __name__ == "__main__":
    for name in ("diamonds", "churn", "hpc"):
        X, y = datasets.REAL[name]()
        kind = sw.BoostRegressor if np.asarray(y).dtype.kind == "f" else sw.BoostClassifier
        rows = X.sample(100_000, replace=True, random_state=0)
        for label, model in {"100 rounds": kind(n_estimators=100), "default": kind()}.items():
            model.fit(X, y)
            began = time.perf_counter()
            query = model.to_sql("rows")
            written = time.perf_counter()
            with duckdb.connect() as database:
                scores = database.register("rows", rows).execute(query).df().iloc[:, -1]
            scored = time.perf_counter()
            expected = model.predict(rows) if kind is sw.BoostRegressor else model.predict_proba(rows)[:, -1]
            print(
                f"{name:9} {label:11} {len(query) / 1e6:5.2f} MB, written in {written - began:4.1f} s, "
                f"run in {scored - written:5.1f} s, largest difference {np.abs(scores - expected).max():.0e}",
                flush=True,
            )
