"""Training and prediction with each feature and each kind of table, beside the fastest peer that has it.

Every library grows 100 trees on two threads, of depth 6 unless the case says otherwise.
"""

import argparse
import dataclasses
import functools
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import datasets
from speed import build, installed

COLUMNS = 24
LIKE_XGBOOST = ("xgboost", "hessboost", "hessboost-quantized")
LIGHTGBM = ("lightgbm", "lightgbm-quantized")
HISTOGRAM_PEERS = (*LIKE_XGBOOST, *LIGHTGBM)
EVERY_PEER = (*HISTOGRAM_PEERS, "bonsai")
PEER_SCRIPT = """
import pandas, {0} as library
X = pandas.read_csv("rows.csv")
y = X.pop("y")
settings = dict(objective="binary:logistic", eta=0.1, max_depth=6, max_bin=255, nthread=2)
library.train(settings, library.DMatrix(X, y), 100).save_model("model.json")
"""


def numbers(rows: int, classes: int = 2) -> datasets.Labelled:
    return datasets.dense(rows, COLUMNS, classes)


def with_missing(rows: int) -> datasets.Labelled:
    X, y = numbers(rows)
    X[np.random.default_rng(1).random(X.shape) < 0.2] = np.nan
    return X, y


def indicators(rows: int) -> datasets.Labelled:
    X, y = datasets.dense(rows, 100, 2)
    return (np.linspace(-1, 2, 100) < X).astype(np.float32), y


def with_categories(levels: int, as_text: bool, rows: int) -> datasets.Labelled:
    """Half of the columns are cut into levels, whose names do not follow their order."""
    X, y = numbers(rows)
    frame = pd.DataFrame(X).add_prefix("x")
    names = np.array([f"level {number}" for number in np.random.default_rng(1).permutation(levels)])
    for column in frame.columns[::2]:
        text = names[frame[column].rank(method="first").to_numpy(int) * levels // (rows + 1)]
        frame[column] = text if as_text else pd.Categorical(text)
    return frame, y


def held_by(convert: Callable[[pd.DataFrame], Any], rows: int) -> datasets.Labelled:
    X, y = numbers(rows)
    return convert(pd.DataFrame(X.astype(float)).add_prefix("x")), y


@dataclasses.dataclass
class Case:
    table: Callable[[int], datasets.Labelled] = numbers
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # in our names
    peers: tuple[str, ...] = HISTOGRAM_PEERS
    depth: int | None = 6
    leaves: int | None = None
    rounds: int = 100
    is_weighted: bool = False
    metric: str | None = None  # of a quarter as many validation rows, in XGBoost's spelling


CASES = {
    "plain": Case(peers=EVERY_PEER),
    "pandas": Case(functools.partial(held_by, pd.DataFrame), peers=EVERY_PEER),
    "polars": Case(functools.partial(held_by, pl.from_pandas), peers=EVERY_PEER),
    "Arrow": Case(functools.partial(held_by, pa.table), peers=("xgboost", *LIGHTGBM)),
    "missing values": Case(with_missing, peers=EVERY_PEER),
    "100 indicator columns": Case(indicators, peers=EVERY_PEER),
    "categories, 20 levels": Case(functools.partial(with_categories, 20, False)),
    "categories, 2,000 levels": Case(functools.partial(with_categories, 2000, False)),
    "text, 200 levels": Case(functools.partial(with_categories, 200, True)),
    "weights": Case(is_weighted=True, peers=EVERY_PEER),
    "half the rows": Case(settings={"subsample": 0.5}),
    "half the columns a tree": Case(settings={"colsample_bytree": 0.5}),
    "half the columns a node": Case(settings={"colsample_bynode": 0.5}),
    "L1 penalty": Case(settings={"reg_alpha": 2}),
    "monotone constraints": Case(settings={"monotone_constraints": (1, -1) + (0,) * (COLUMNS - 2)}),
    "validation loss": Case(metric="logloss"),
    "validation AUC": Case(metric="auc"),
    "30 classes": Case(functools.partial(numbers, classes=30), peers=EVERY_PEER, rounds=5),
    "stumps": Case(depth=1, peers=EVERY_PEER),
    "depth 12": Case(depth=12, peers=EVERY_PEER, rounds=25),
    "31 leaves": Case(depth=None, leaves=31, peers=EVERY_PEER),
    "symmetric trees": Case(settings={"growth": "symmetric"}, peers=("catboost",)),
}


def fit(library: str, case: Case, X: Any, y: np.ndarray) -> Any:
    model = build(library, "Classifier", case.rounds, case.depth, case.leaves, 2)
    arguments: dict[str, Any] = {}
    if case.settings and library != "catboost":
        model.set_params(**case.settings)
    if library in LIGHTGBM and "subsample" in case.settings:
        model.set_params(subsample_freq=1)
    if library == "xgboost":
        model.set_params(enable_categorical=True)
    if case.is_weighted:
        arguments["sample_weight"] = 0.5 + np.arange(len(y)) % 7 / 4
    if case.metric:
        X_val = X[: len(y) // 4].copy()
        y_val = y[: len(y) // 4]
        if library == "stagewise":
            model.set_params(eval_metric=None if case.metric == "logloss" else case.metric)
            arguments |= {"X_val": X_val, "y_val": y_val}
        elif library in LIGHTGBM:
            model.set_params(metric="binary_logloss" if case.metric == "logloss" else case.metric)
            arguments |= {"eval_set": [(X_val, y_val)]}
        else:
            model.set_params(eval_metric=case.metric)
            arguments |= {"eval_set": [(X_val, y_val)], "verbose": False}
    return model.fit(as_taken_by(library, X), y, **arguments)


def predict(library: str, model: Any, X: Any) -> None:
    model.predict_proba(as_taken_by(library, X))


def as_taken_by(library: str, X: Any) -> Any:
    """The peers take no text."""
    is_text = library != "stagewise" and isinstance(X, pd.DataFrame)
    text = X.select_dtypes(exclude=["number", "category"]).columns if is_text else ()
    return X.astype(dict.fromkeys(text, "category")) if len(text) else X


def ratio(seconds: dict[str, float]) -> str:
    ours = seconds.pop("stagewise")
    fastest = min(seconds, key=seconds.__getitem__)
    return f"{ours:.4f} s {seconds[fastest] / ours:5.2f}x {fastest:20}"


def compare(case: Case, rows: int, repeat: int) -> str:
    X, y = case.table(rows)
    predict("stagewise", fit("stagewise", dataclasses.replace(case, rounds=2), X, y), X)  # compiles
    fits: dict[str, float] = {}
    predictions = {}
    for library in ["stagewise", *installed(list(case.peers))] * repeat:
        began = time.perf_counter()
        try:
            model = fit(library, case, X, y)
        except lightgbm.basic.LightGBMError:  # its quantized mode sometimes fails one of its own checks
            continue
        fits[library] = min(time.perf_counter() - began, fits.get(library, np.inf))
        if library not in (*predictions, *LIGHTGBM):  # which predicts several times as slowly as the others
            job = functools.partial(predict, library, model, X)
            predictions[library] = min(timeit.repeat(job, number=1, repeat=2))
    return f"fit {ratio(fits)} predict {ratio(predictions)}"


def compare_commands(rows: int, repeat: int) -> str:
    """From a CSV file to a saved model, in a new process."""
    X, y = held_by(pd.DataFrame, rows)
    ours = "-m stagewise train rows.csv --target y --n-estimators 100 --max-depth 6 --n-jobs 2 -o model.sw"
    commands = {"stagewise": ours.split()}
    for library in installed(["xgboost", "hessboost"]):
        commands[library] = ["-c", PEER_SCRIPT.format(library)]
    with tempfile.TemporaryDirectory() as folder:
        X.assign(y=y).to_csv(Path(folder, "rows.csv"), index=False, float_format="%.5f")
        run = functools.partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        seconds = {
            library: min(
                timeit.repeat(functools.partial(run, [sys.executable, *words]), number=1, repeat=1 + repeat)
            )
            for library, words in commands.items()
        }
    return f"fit {ratio(seconds)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES, "the command"])
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000, 150_000])
    parser.add_argument("--repeat", type=int, default=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers remark on their own arguments
    for name in options.cases:
        measure = compare_commands if name == "the command" else functools.partial(compare, CASES[name])
        results = (measure(rows, options.repeat) for rows in options.rows)
        print(f"{name:26}", *results, sep=" | ", flush=True)
