"""Intervals, counts, ranking and survival at defaults, beside the peers' defaults, on real tables."""

from collections.abc import Iterator
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance
from sklearn.model_selection import GroupKFold, KFold

import datasets
import stagewise as sw
from stagewise.metrics.orders import concordance, ndcg

LEVELS = (0.05, 0.5, 0.95)
QUIET: dict[str, Any] = {"n_jobs": 1, "verbose": -1}


def folds(frame: pd.DataFrame, count: int = 4) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return KFold(count, shuffle=True, random_state=0).split(frame)


def band(frame: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    train, test = next(folds(frame))
    ours = sw.BoostRegressor(loss=sw.losses.Quantile(LEVELS), n_jobs=1).fit(frame.iloc[train], y[train])
    theirs = [lightgbm.LGBMRegressor(objective="quantile", alpha=level, **QUIET) for level in LEVELS]
    bands = {
        "stagewise": ours.predict(frame.iloc[test]).T,
        "lightgbm": [each.fit(frame.iloc[train], y[train]).predict(frame.iloc[test]) for each in theirs],
    }
    figures = {}
    for name, own in bands.items():
        figures[f"{name} covers"] = np.mean((own[0] <= y[test]) & (y[test] <= own[2]))
        losses = [mean_pinball_loss(y[test], own[at], alpha=level) for at, level in enumerate(LEVELS)]
        figures[f"{name} pinball"] = np.mean(losses)
    return figures


def counts(frame: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    exposure, (ours, theirs) = frame.pop("exposure").to_numpy(), np.empty((2, len(y)))
    for train, test in folds(frame):
        model = sw.BoostRegressor(loss="poisson", n_jobs=1)
        model.fit(frame.iloc[train], y[train], offset=np.log(exposure[train]))
        ours[test] = model.predict(frame.iloc[test], offset=np.log(exposure[test]))
        peer = lightgbm.LGBMRegressor(objective="poisson", **QUIET)
        peer.fit(frame.iloc[train], (y / exposure)[train], sample_weight=exposure[train])
        theirs[test] = peer.predict(frame.iloc[test]) * exposure[test]
    return {
        "stagewise deviance": mean_poisson_deviance(y, ours),
        "lightgbm deviance": mean_poisson_deviance(y, theirs),
        "stagewise total over observed": ours.sum() / y.sum(),
    }


def ranking(frame: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    queries, (ours, theirs) = pd.factorize(frame.pop("qid"))[0], np.empty((2, len(y)))
    for train, test in GroupKFold(4, shuffle=True, random_state=0).split(frame, groups=queries):
        model = sw.BoostRanker(n_jobs=1).fit(frame.iloc[train], y[train], qid=queries[train])
        ours[test] = model.predict(frame.iloc[test])
        train = train[np.argsort(queries[train], kind="stable")]
        sizes = np.unique(queries[train], return_counts=True)[1]
        peer = lightgbm.LGBMRanker(**QUIET).fit(frame.iloc[train], y[train], group=sizes)
        theirs[test] = peer.predict(frame.iloc[test])
    return {
        "stagewise NDCG@10": ndcg(y, ours, queries, None, 10),
        "lightgbm": ndcg(y, theirs, queries, None, 10),
    }


def survival(frame: pd.DataFrame, time: np.ndarray) -> dict[str, float]:
    event, figures = frame.pop("event").to_numpy() > 0, []
    signed = np.where(event, 1, -1) * (time + 1)  # XGBoost's way to mark censoring
    for train, test in folds(frame):
        X, peer = frame.iloc[train], {"objective": "survival:cox", "enable_categorical": True, "n_jobs": 1}
        lines = sw.BoostSurvival(estimator=sw.learners.Linear(), n_estimators=2000, n_jobs=1)
        models = {
            "stagewise concordance": sw.BoostSurvival(n_jobs=1).fit(X, time[train], event=event[train]),
            "linear Cox": lines.fit(X, time[train], event=event[train]),
            "xgboost": xgboost.XGBRegressor(**peer).fit(X, signed[train]),
        }
        risks = {name: model.predict(frame.iloc[test]).astype(float) for name, model in models.items()}
        figures.append({name: concordance(time[test], event[test], own, None) for name, own in risks.items()})
    return pd.DataFrame(figures).mean().to_dict()


def renamed(table: datasets.Labelled, **names: str) -> datasets.Labelled:
    return table[0].rename(columns=names), table[1]


def deaths() -> datasets.Labelled:
    frame, died = datasets.from_r("survival", "flchain", "death", ("chapter",))
    frame["exposure"] = (frame.pop("futime") + 1) / 365
    return frame, died


CASES = {
    "diamonds": (band, datasets.REAL["diamonds"]),
    "insteval": (band, datasets.REAL["insteval"]),
    "wages": (band, lambda: datasets.from_r("AER", "CPS1988", "wage")),
    "flchain, deaths by time watched": (counts, deaths),
    "lectures, by student": (
        ranking,
        lambda: renamed(datasets.from_r("lme4", "InstEval", "y", codes=("d", "dept")), s="qid"),
    ),
    "flchain": (
        survival,
        lambda: renamed(datasets.from_r("survival", "flchain", "futime", ("chapter",)), death="event"),
    ),
    "gbsg": (
        survival,
        lambda: renamed(datasets.from_r("survival", "gbsg", "rfstime", ("pid",)), status="event"),
    ),
}

if __name__ == "__main__":
    for case, (measure, load) in CASES.items():
        print(
            case, *(f"{name} {figure:.4g}" for name, figure in measure(*load()).items()), sep="; ", flush=True
        )
