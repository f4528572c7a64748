"""The automatic fit on ever more rows of shops, items, dates and ratios. Two threads.

Give the numbers of rows as arguments. With --catboost, default CatBoost is fitted to each table too.
"""

import argparse
import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import root_mean_squared_error

import datasets
import stagewise as sw

SIZES = [190_000, 210_000, 475_000, 525_000, 1_900_000, 2_100_000, 3_000_000]


def with_calendar(frame: pd.DataFrame) -> pd.DataFrame:
    """The help that a careful user would give CatBoost."""
    day = frame["day"].dt
    return frame.assign(day=frame["day"].astype("int64"), weekday=day.day_of_week, yearday=day.day_of_year)


def report(label: str, model: Any, X: Any, y: np.ndarray, new: Any, truth: np.ndarray) -> None:
    began = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - began
    error = root_mean_squared_error(truth, model.predict(new))
    print(f"{len(y):>10,} rows  {label:10} {seconds:6.1f} s, error above the noise {error:.4f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=SIZES)
    parser.add_argument("--catboost", action="store_true")
    arguments = parser.parse_args()
    sw.BoostRegressor(n_jobs=2).fit(*datasets.sales(20_000)[:2])  # compile
    new, _, truth = datasets.sales(200_000, seed=1)
    X, y, _ = datasets.sales(max(SIZES + arguments.rows))
    for rows in arguments.rows:
        report("stagewise", sw.BoostRegressor(n_jobs=2), X[:rows], y[:rows], new, truth)
        if arguments.catboost:
            import catboost

            peer = catboost.CatBoostRegressor(
                cat_features=["shop", "item", "channel"], thread_count=2, verbose=0, allow_writing_files=False
            )
            report("CatBoost", peer, with_calendar(X[:rows]), y[:rows], with_calendar(new), truth)
