"""AdaBoost and Friedman's gradient boosting beside scikit-learn's, at the same settings, in CPU seconds."""

import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.metrics import log_loss, mean_absolute_error, mean_pinball_loss, root_mean_squared_error

import datasets
import stagewise as sw

TRAINING_ROWS = 15_000
REGRESSION = {
    "squared_error": root_mean_squared_error,
    "absolute_error": mean_absolute_error,
    "huber": mean_absolute_error,
    "quantile": lambda y, predictions: mean_pinball_loss(y, predictions, alpha=0.9),
}


def diamonds(classes: int) -> datasets.Labelled:
    """Few columns with few distinct values: the kind of table on which scikit-learn is quickest."""
    frame, price = datasets.REAL["diamonds"]()
    frame = frame.assign(**{name: frame[name].cat.codes for name in frame.select_dtypes("category")})
    order = np.random.default_rng(0).permutation(len(price))
    y = np.digitize(price, np.quantile(price, np.arange(1, classes) / classes)) if classes else price
    return frame.to_numpy(np.float32)[order], y[order]


def compare(kind: str, settings: dict[str, Any], X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    getattr(sw, kind)(**settings, n_estimators=2).fit(X[:500], y[:500])  # loads the kernels
    seconds, losses = [], []
    for home in (sw, ensemble):
        began = time.process_time()
        model = getattr(home, kind)(**settings, n_estimators=100, random_state=0).fit(
            X[:TRAINING_ROWS], y[:TRAINING_ROWS]
        )
        seconds.append(time.process_time() - began)
        X_test, y_test = X[TRAINING_ROWS:], y[TRAINING_ROWS:]
        if kind == "GradientBoostingClassifier":
            losses.append(log_loss(y_test, model.predict_proba(X_test)))
        elif kind == "AdaBoostClassifier":
            losses.append(1 - model.score(X_test, y_test))
        else:
            losses.append(REGRESSION[settings["loss"]](y_test, model.predict(X_test)))
    return {
        "seconds": seconds[0],
        "speed-up": seconds[1] / seconds[0],
        "loss / theirs": losses[0] / losses[1],
    }


if __name__ == "__main__":
    cases = [
        *(("GradientBoostingRegressor", {"loss": loss}, 0) for loss in REGRESSION),
        *(("GradientBoostingClassifier", {"loss": loss}, 2) for loss in ("log_loss", "exponential")),
        ("GradientBoostingClassifier", {"loss": "log_loss"}, 3),
        *(("AdaBoostClassifier", {}, classes) for classes in (2, 3, 10)),
    ]
    tables = {"generated": lambda classes: datasets.dense(50_000, 10, classes), "diamonds": diamonds}
    results = {
        (name, settings.get("loss", "AdaBoost"), classes): compare(kind, settings, *table(classes))
        for name, table in tables.items()
        for kind, settings, classes in cases
    }
    print(
        pd.DataFrame(results)
        .T.rename_axis(["table", "loss", "classes"])
        .to_string(float_format="{:.3f}".format)
    )
