"""Training time for each loss that a peer has: 200,000 rows by 28, 100 trees of depth 6, two threads."""

import functools
import math
import sys
import timeit
from typing import Any

import catboost
import hessboost
import lightgbm
import numpy as np
import xgboost

import datasets
import stagewise as sw

ROWS, QUERY_ROWS, LEVELS = 200_000, 50, [0.05, 0.5, 0.95]
COMMON: dict[str, Any] = {"n_estimators": 100, "learning_rate": 0.1, "max_depth": 6, "reg_lambda": 1}
POISSON = sw.losses.Custom(lambda y, mu: mu - y * math.log(mu), link="log")
LOSSES: dict[str, tuple[Any, ...]] = {  # the target; our loss, XGBoost's, LightGBM's and CatBoost's
    "absolute": ("number", "absolute_error", "reg:absoluteerror", "l1", "MAE"),
    "huber": ("number", "huber", "reg:pseudohubererror", "huber", "Huber:delta=2"),
    "quantile": ("number", "quantile", "reg:quantileerror", "quantile", "Quantile:alpha=0.9"),
    "band": (
        "number",
        sw.losses.Quantile(LEVELS),
        "reg:quantileerror",
        None,
        "MultiQuantile:alpha=0.05,0.5,0.95",
    ),
    "poisson": ("count", "poisson", "count:poisson", "poisson", "Poisson"),
    "custom poisson": ("count", POISSON, None, None, None),
    "gamma": ("amount", "gamma", "reg:gamma", "gamma", None),
    "tweedie": ("count", "tweedie", "reg:tweedie", "tweedie", "Tweedie:variance_power=1.5"),
    "lambdamart": ("grade", "lambdamart", "rank:ndcg", "lambdarank", "LambdaMart"),
    "cox": ("time", "cox", "survival:cox", None, None),  # CatBoost's takes the square of the rows
    "aft": ("time", "aft", "survival:aft", None, "SurvivalAft"),
}


def fits(name: str, X: np.ndarray, signal: np.ndarray) -> dict[str, Any]:
    kind, ours, by_xgboost, by_lightgbm, by_catboost = LOSSES[name]
    rng, mean, rows = np.random.default_rng(0), np.exp(signal / 4), len(X)
    y = {"number": signal, "count": rng.poisson(mean), "grade": np.digitize(signal, [0, 1.5, 3])}.get(kind)
    y = rng.gamma(2, mean) if y is None else y
    event, queries = rng.random(rows) < 0.7, np.arange(rows) // QUERY_ROWS
    estimator, extra = {
        "grade": (sw.BoostRanker, {"qid": queries}),
        "time": (sw.BoostSurvival, {"event": event}),
    }.get(kind, (sw.BoostRegressor, {}))

    def as_xgboost(library: Any, **more: Any) -> None:
        labels: dict[str, Any] = {
            "aft": {"label_lower_bound": y, "label_upper_bound": np.where(event, y, np.inf)},
            "cox": {"label": np.where(event, y, -y)},
            "lambdamart": {"label": y, "qid": queries},
        }.get(name, {"label": y})
        levels = {"quantile": {"quantile_alpha": 0.9}, "band": {"quantile_alpha": LEVELS}}.get(name, {})
        settings = {
            "objective": by_xgboost,
            "eta": 0.1,
            "max_depth": 6,
            "max_bin": 255,
            "nthread": 2,
            **levels,
        }
        if library is xgboost:
            matrix = xgboost.QuantileDMatrix(X, max_bin=255, nthread=2, **labels)
        else:
            matrix = library.DMatrix(X, **labels)
        library.train(settings | more, matrix, 100)

    def with_lightgbm() -> None:
        model = lightgbm.LGBMModel(objective=by_lightgbm, num_leaves=64, n_jobs=2, verbose=-1, **COMMON)
        model.fit(X, y, group=np.bincount(queries) if kind == "grade" else None)

    def with_catboost() -> None:
        quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 2}
        labels = np.column_stack([y, np.where(event, y, -1)]) if kind == "time" else y
        model = catboost.CatBoost({"loss_function": by_catboost, **COMMON, **quiet})
        model.fit(X, labels, group_id=queries if kind == "grade" else None)

    peers = {
        "xgboost": by_xgboost and functools.partial(as_xgboost, xgboost),
        "hessboost": by_xgboost and functools.partial(as_xgboost, hessboost),
        "hessboost-quantized": by_xgboost
        and functools.partial(as_xgboost, hessboost, use_quantized_grad=True),
        "lightgbm": by_lightgbm and with_lightgbm,
        "catboost": by_catboost and with_catboost,
    }
    return {
        "stagewise": lambda: estimator(loss=ours, n_jobs=2, **COMMON).fit(X, y, **extra),
        **{peer: fit for peer, fit in peers.items() if fit},
    }


if __name__ == "__main__":
    table = datasets.dense(ROWS, 28, 0)
    for loss in sys.argv[1:] or LOSSES:
        fits(loss, *(part[:20_000] for part in table))["stagewise"]()  # compile
        seconds = {
            name: min(timeit.repeat(fit, number=1, repeat=2)) for name, fit in fits(loss, *table).items()
        }
        own = seconds.pop("stagewise")
        print(
            f"{loss:15}{own:5.2f} s",
            *(f"{peer} {each / own:.2f}x" for peer, each in seconds.items()),
            flush=True,
        )
