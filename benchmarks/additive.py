"""The additive models against interpret's EBM, with the same number of pairs. One thread, a 75/25 split."""

import time
from typing import Any

import interpret.glassbox
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import datasets
import stagewise as sw

TABLES = datasets.AMOUNTS | {name: datasets.REAL[name] for name in ("credit", "churn", "lending", "hpc")}
PAIRS = (0, 5)


def score(library: str, pairs: int, frame: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    kind = "Regressor" if y.dtype.kind == "f" else "Classifier"
    model: Any
    if library == "stagewise":
        model = getattr(sw, f"Additive{kind}")(pairs=pairs, n_jobs=1)
    else:
        model = getattr(interpret.glassbox, f"ExplainableBoosting{kind}")(interactions=pairs, n_jobs=1)
    train, test, y_train, y_test = train_test_split(frame, y, random_state=0)
    began = time.process_time()
    model.fit(train, y_train)
    seconds = time.process_time() - began
    if kind == "Regressor":
        return {"loss": root_mean_squared_error(y_test, model.predict(test)), "seconds": seconds}
    return {"loss": log_loss(y_test, model.predict_proba(test)), "seconds": seconds}


if __name__ == "__main__":
    for name in ("concrete", "credit", "hpc"):  # compile
        score("stagewise", 1, *TABLES[name]())
    ratios = {}
    for name, make in TABLES.items():
        table = make()
        for pairs in PAIRS:
            ours, theirs = (pd.Series(score(library, pairs, *table)) for library in ("stagewise", "ebm"))
            ratios[pairs, name] = ours / theirs
    results = pd.DataFrame(ratios).T.sort_index(level=0, sort_remaining=False)
    print("stagewise's over EBM's, by the number of pairs", results.round(3), sep="\n")
    print("Geometric means", np.exp(np.log(results).groupby(level=0).mean()).round(3), sep="\n")
