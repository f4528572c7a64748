"""Each loss of the Newton trees, with a target that suits it and rises with a signal."""

import math
from typing import Any, NamedTuple

import numpy as np

import stagewise as sw
from stagewise.losses import AFT, Custom, Quantile, Tweedie
from tables import labels_from


class Case(NamedTuple):
    kind: Any
    loss: Any
    target: str

    def data(self, signal):
        """`y`, and the other arguments of `fit`."""
        rng, rows = np.random.default_rng(1), len(signal)
        z = (signal - signal.mean()) / signal.std()
        if self.target == "time":
            return np.ceil(50 * rng.exponential(np.exp(-z))), {"event": rng.random(rows) < 0.7}
        if self.target == "grade":
            return labels_from(z, 4), {"qid": rng.integers(0, rows // 12, rows)}
        return {
            "number": 100 + 7 * z,
            "columns": np.column_stack([z, np.exp(z)]),
            "count": rng.poisson(np.exp(z)),
            "amount": rng.gamma(4, 30 * np.exp(z)),
            "two": np.where(z > 0, "yes", "no"),
            "three": labels_from(z, 3),
            "labels": np.column_stack([z > -0.5, z > 0.5]),
        }[self.target], {}


CASES = {
    **{
        name: Case(sw.BoostRegressor, name, "number")
        for name in ("squared_error", "absolute_error", "huber", "tukey")
    },
    "quantile": Case(sw.BoostRegressor, Quantile(0.7), "number"),
    "band": Case(sw.BoostRegressor, Quantile([0.2, 0.5, 0.8]), "number"),
    "two outputs": Case(sw.BoostRegressor, "huber", "columns"),
    "poisson": Case(sw.BoostRegressor, "poisson", "count"),
    "tweedie": Case(sw.BoostRegressor, Tweedie(1.3), "count"),
    "gamma": Case(sw.BoostRegressor, "gamma", "amount"),
    "custom": Case(sw.BoostRegressor, Custom(lambda y, mu: mu - y * math.log(mu), link="log"), "count"),
    "custom kink": Case(sw.BoostRegressor, Custom(lambda y, f: 2 * (y - f) if y > f else f - y), "number"),
    "log_loss": Case(sw.BoostClassifier, "log_loss", "two"),
    "exponential": Case(sw.BoostClassifier, "exponential", "two"),
    "multiclass": Case(sw.BoostClassifier, "log_loss", "three"),
    "multi-label": Case(sw.BoostClassifier, "log_loss", "labels"),
    "aft": Case(sw.BoostSurvival, "aft", "time"),
    "weibull": Case(sw.BoostSurvival, AFT("weibull"), "time"),
    "cox": Case(sw.BoostSurvival, "cox", "time"),
    "lambdamart": Case(sw.BoostRanker, "lambdamart", "grade"),
    "rankboost": Case(sw.BoostRanker, "rankboost", "grade"),
}
COMPARING_ROWS = ["cox", "lambdamart", "rankboost"]
