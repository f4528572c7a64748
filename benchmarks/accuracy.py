"""Test loss at each library's defaults, on real tables. One thread, a seeded 75/25 split."""

import importlib.util
import time
from typing import Any

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import KFold, train_test_split

import datasets
import stagewise as sw

# The others would add much to the run's time.
BAGGED = ("concrete", "wage", "caravan", "cells", "churn", "credit", "lending")


class BaggedCatBoost:
    """The mean of eight fold models, each stopped early on its fold: close to TabArena's default CatBoost."""

    def __init__(self, model: Any) -> None:
        self._model = model.set_params(iterations=10_000, learning_rate=0.05, early_stopping_rounds=100)

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> None:
        self._models = []
        for train, held_out in KFold(8, shuffle=True, random_state=0).split(X):
            model = self._model.copy().set_params(random_seed=len(self._models))
            self._models.append(model.fit(X.iloc[train], y[train], eval_set=(X.iloc[held_out], y[held_out])))

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return np.mean([model.predict(X) for model in self._models], axis=0)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return np.mean([model.predict_proba(X) for model in self._models], axis=0)


def defaults(library: str, kind: str, frame: pd.DataFrame) -> tuple[Any, pd.DataFrame]:
    """An estimator with only the settings that it needs to run, and the table as it needs it."""
    coded = frame.select_dtypes("category").columns.tolist()
    if library == "bagged catboost":
        model, frame = defaults("catboost", kind, frame)
        return BaggedCatBoost(model), frame
    if library == "catboost":
        quiet = {"verbose": 0, "allow_writing_files": False}
        frame = frame.assign(**{name: frame[name].cat.codes for name in coded})
        return getattr(catboost, "CatBoost" + kind)(cat_features=coded, thread_count=1, **quiet), frame
    if library == "chimeraboost":
        frame = frame.assign(**{name: frame[name].cat.codes for name in coded})
        model = getattr(importlib.import_module(library), "ChimeraBoost" + kind)
        return model(cat_features=coded or None, thread_count=1), frame
    if library == "lightgbm":
        return getattr(lightgbm, "LGBM" + kind)(n_jobs=1, verbose=-1), frame
    if library == "xgboost":
        return getattr(xgboost, "XGB" + kind)(n_jobs=1, enable_categorical=True), frame
    return getattr(sw, "Boost" + kind)(n_jobs=1), frame


def score(library: str, frame: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    is_regression = y.dtype.kind == "f"
    model, frame = defaults(library, "Regressor" if is_regression else "Classifier", frame)
    train, test, y_train, y_test = train_test_split(
        frame, y, random_state=0, stratify=None if is_regression else y
    )
    began = time.process_time()
    model.fit(train, y_train)
    seconds = time.process_time() - began
    if is_regression:
        return {"loss": root_mean_squared_error(y_test, model.predict(test)), "seconds": seconds}
    probabilities = model.predict_proba(test)
    figures = {"loss": log_loss(y_test, probabilities), "seconds": seconds}
    if probabilities.shape[1] == 2:
        figures["1 - AUC"] = 1 - roc_auc_score(y_test, probabilities[:, 1])
    return figures


if __name__ == "__main__":
    in_numba = ["stagewise", *["chimeraboost"] * bool(importlib.util.find_spec("chimeraboost"))]
    for library in in_numba:
        for name in ("concrete", "credit", "hpc"):  # compile each loss first
            score(library, *datasets.REAL[name]())
    libraries = [*in_numba, "lightgbm", "xgboost", "catboost"]
    libraries.append("bagged catboost")
    results = {}
    for name, make in datasets.REAL.items():
        frame, y = make()
        for library in libraries:
            if library != "bagged catboost" or name in BAGGED:
                results[name, library] = score(library, frame, y)
    for measure, values in pd.DataFrame(results).T.items():
        table = values.unstack().dropna(how="all")
        ratios = table[libraries[1:]].rdiv(table["stagewise"], axis=0)
        summary = {"median": ratios.median(), "tables below 1": (ratios < 1).sum()}
        summary["geometric mean"] = np.exp(np.log(ratios).mean())
        print(f"\nstagewise's {measure} over each peer's")
        print(pd.concat([ratios, pd.DataFrame(summary).T]).to_string(float_format="{:.3f}".format))
