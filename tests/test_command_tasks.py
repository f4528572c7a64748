"""Each task through the command gives the library's model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import stagewise as sw
from tables import labels_from, numbers
from test_command import predictions

X, SIGNAL = (each.round(3) for each in numbers(400, 3))
FEATURES, ROWS = pd.DataFrame(X, columns=list("abc")), np.arange(400)
COUNTS, WEIGHTS, YEARS = (
    np.random.default_rng(0).poisson(np.exp(SIGNAL / 3)),
    ROWS % 3 / 2,
    (1 + ROWS % 4) / 4,
)
QUERIES, EVENTS = np.array([f"0{each % 20}" for each in ROWS]), ROWS % 3 > 0
TASKS = {
    "--loss poisson --exposure years --weight w --increasing a": (
        {"y": COUNTS, "years": YEARS, "w": WEIGHTS},
        sw.BoostRegressor(loss="poisson", monotone_constraints={"a": 1}),
        {"offset": np.log(YEARS), "sample_weight": WEIGHTS},
        "deviance",
    ),
    "--loss tweedie --variance-power 1.2 --offset o --groups g": (
        {"y": COUNTS, "o": YEARS, "g": QUERIES},
        sw.BoostRegressor(loss=sw.losses.Tweedie(1.2)),
        {"offset": YEARS, "groups": QUERIES},
        "total/actual",
    ),
    "--loss quantile --alpha 0.1,0.5,0.9 --time-order t --interact a,b": (
        {"y": SIGNAL, "t": ROWS},
        sw.BoostRegressor(loss=sw.losses.Quantile([0.1, 0.5, 0.9]), interaction_constraints=[["a", "b"]]),
        {"time_order": ROWS},
        "in the band",
    ),
    "--qid q": ({"y": labels_from(SIGNAL, 3), "q": QUERIES}, sw.BoostRanker(), {"qid": QUERIES}, "NDCG@10"),
    "--event e --loss aft --distribution weibull": (
        {"y": (9 - SIGNAL).round(3), "e": EVENTS},
        sw.BoostSurvival(loss=sw.losses.AFT("weibull")),
        {"event": EVENTS},
        "concordance",
    ),
    "--loss mine.py:loss": (
        {"y": SIGNAL},
        sw.BoostRegressor(loss=sw.losses.Custom(lambda y, f: abs(y - f))),
        {},
        "MAE",
    ),
}


@pytest.mark.parametrize("rounds", [None, 5])
@pytest.mark.parametrize("flags", TASKS)
def test_a_task(run, flags, rounds):
    columns, model, arguments, metric = TASKS[flags]
    Path("mine.py").write_text("import stagewise as sw\nloss = sw.losses.Custom(lambda y, f: abs(y - f))")
    FEATURES.assign(**columns).to_csv("d.csv", index=False)
    words = [
        *flags.split(),
        "--learning-rate",
        0.5,
        *(["--n-estimators", rounds] if rounds else ["--effort", "low"]),
    ]
    status, out, err = run("train", "d.csv", "--target", "y", "-o", "m.sw", *words)
    assert (status, metric in out) == (0, True), err
    model = clone(model).set_params(**({"n_estimators": rounds} if rounds else {"effort": "low"}))
    features = FEATURES.assign(t=ROWS) if "time_order" in arguments else FEATURES
    model.set_params(learning_rate=0.5).fit(features, columns["y"], **arguments)
    expected = model.predict(features, arguments.get("offset"))
    np.testing.assert_allclose(
        predictions(run, "m.sw", "d.csv")["prediction"], expected if expected.ndim == 1 else expected[:, 1]
    )
    assert metric in run("evaluate", "m.sw", "d.csv")[1]


def test_several_targets_and_survival_times(run):
    FEATURES.assign(big=SIGNAL > 3, odd=EVENTS).to_csv("d.csv", index=False)
    assert (
        run("train", "d.csv", "--target", "big", "--target", "odd", "-o", "m.sw", "--n-estimators", 9)[0] == 0
    )
    assert list(predictions(run, "m.sw", "d.csv")) == [
        "prediction_big",
        "prediction_odd",
        "probability_big",
        "probability_odd",
    ]
    assert "AUC" in run("evaluate", "m.sw", "d.csv")[1]
    FEATURES.assign(t=9 - SIGNAL, e=EVENTS).to_csv("d.csv", index=False)
    assert run("train", "d.csv", "--target", "t", "--event", "e", "-o", "m.sw", "--method", "linear")[0] == 0
    curves = predictions(run, "m.sw", "d.csv", "--times", "5,7.5")[["survival_5", "survival_7.5"]]
    np.testing.assert_allclose(curves, sw.load("m.sw").predict_survival(FEATURES, [5, 7.5]))


def test_resuming(run):
    FEATURES.assign(y=COUNTS, years=YEARS).to_csv("d.csv", index=False)
    train, flags = (
        ["train", "d.csv", "--target", "y", "--n-estimators"],
        ["--loss", "poisson", "--exposure", "years"],
    )
    run(*train, 8, "-o", "whole.sw", *flags)
    run(*train, 4, "-o", "m.sw", *flags, "--checkpoint", 2)
    assert run(*train, 8, "-o", "m.sw", "--resume", "m.sw")[0] == 0
    assert predictions(run, "m.sw", "d.csv").equals(predictions(run, "whole.sw", "d.csv"))


def test_the_time_column_stays_a_feature_and_roles_name_their_gaps(run):
    days = np.arange(200)
    pd.DataFrame({"day": days, "shop": ["a", "b", "c", None] * 50, "y": days / 7}).to_csv(
        "d.csv", index=False
    )
    train = ("train", "d.csv", "--target", "y", "--n-estimators", 3, "-o")
    assert run(*train, "m.sw", "--time-order", "day")[0] == 0
    assert sw.load("m.sw").feature_names_in_.tolist() == ["day", "shop"]
    assert "--groups column 'shop' is missing in 50 rows" in run(*train, "m.sw", "--groups", "shop")[2]
    assert "named like a table" in run(*train, "sales.xlsx")[2]
