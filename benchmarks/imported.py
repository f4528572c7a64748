"""Prediction with XGBoost's and LightGBM's models, by their makers and by us; and ours in onnxruntime.

python benchmarks/imported.py [ROWS]
"""

import sys
import tempfile
import timeit
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import xgboost
from sklearn.datasets import make_friedman1

import stagewise as sw

TREES = {"n_estimators": 300, "max_depth": 6}


def main(rows: int, folder: Path) -> None:
    X, y = make_friedman1(rows, 20, noise=1, random_state=0)
    train = X[:20_000], y[:20_000]
    xgb = xgboost.XGBRegressor(**TREES).fit(*train)
    lgb = lightgbm.LGBMRegressor(verbose=-1, **TREES).fit(*train)
    ours = sw.BoostRegressor(**TREES).fit(*train)
    xgb.save_model(folder / "xgb.json")
    lgb.booster_.save_model(folder / "lgb.txt")
    ours.to_onnx(folder / "ours.onnx")
    session = onnxruntime.InferenceSession(folder / "ours.onnx")
    pairs = {
        "XGBoost": (xgb.predict, sw.load(folder / "xgb.json").predict),
        "LightGBM": (lgb.predict, sw.load(folder / "lgb.txt").predict),
        "onnxruntime": (lambda table: session.run(None, {"X": table})[0], ours.predict),
    }
    print(f"{'':12}{'theirs, s':>10}{'ours, s':>10}{'largest difference / sd':>26}")
    for name, pair in pairs.items():
        seconds = [min(timeit.repeat(lambda each=each: each(X), number=1, repeat=3)) for each in pair]
        difference = np.abs(pair[0](X) - pair[1](X)).max() / y.std()
        print(f"{name:12}{seconds[0]:10.3f}{seconds[1]:10.3f}{difference:26.1e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 200_000, Path(folder))
