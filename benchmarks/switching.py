"""Typical XGBoost and LightGBM scripts, run with the maker's module and then with ours in its place.

A script's time is all of it: reading the table, fitting, predicting and scoring.
"""

import argparse
import importlib
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import peer_scripts


def timed(function: Callable[..., float], *arguments: Any) -> tuple[float, float]:
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def tuning_loop(xgb: Any, train: peer_scripts.Rows, valid: peer_scripts.Rows, _: peer_scripts.Rows) -> float:
    """A random search of 30 fits on one DMatrix."""
    rng = np.random.default_rng(0)
    dtrain = xgb.DMatrix(train.X, train.label)
    evals = [(xgb.DMatrix(valid.X, valid.label), "valid")]
    losses = []
    for _ in range(30):
        params = {
            "objective": "binary:logistic",
            "eta": rng.uniform(0.1, 0.3),
            "max_depth": int(rng.integers(3, 9)),
            "min_child_weight": rng.uniform(1, 20),
            "subsample": rng.uniform(0.6, 1),
            "colsample_bytree": rng.uniform(0.6, 1),
        }
        booster = xgb.train(params, dtrain, 100, evals=evals, early_stopping_rounds=10, verbose_eval=False)
        losses.append(booster.best_score)
    return min(losses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", help="their names; by default, all")
    parser.add_argument("--rows", type=int, default=200_000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    small = peer_scripts.table(2000, 400)
    table = peer_scripts.table(arguments.rows, 50_000)
    print(f"{'':44}their time  speed-up  loss over theirs")
    for library, scripts in peer_scripts.SCRIPTS.items():
        theirs = importlib.import_module(library)
        ours = importlib.import_module(f"stagewise.compat.{library}")
        for script in [*scripts, *[tuning_loop] * (library == "xgboost")]:
            if arguments.scripts and script.__name__ not in arguments.scripts:
                continue
            script(ours, *small)  # compile
            their_loss, their_seconds = timed(script, theirs, *table)
            our_loss, our_seconds = timed(script, ours, *table)
            figures = (
                f"{their_seconds:8.2f} s {their_seconds / our_seconds:9.2f} {our_loss / their_loss:17.4f}"
            )
            print(f"{library:10}{script.__name__:34}{figures}", flush=True)
