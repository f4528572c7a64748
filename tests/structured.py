"""Generated tables whose rows repeat, belong to customers, or run in time order."""

import numpy as np
import pandas as pd

FEATURES = ["income", "balance", "age", "plan"]


def customers(count, seed=0):
    """One row for each customer, and a target with as much noise as signal."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "income": rng.lognormal(10, 0.5, count),
            "balance": rng.normal(0, 1000, count),
            "age": rng.uniform(20, 80, count),
            "plan": rng.choice(["basic", "plus", "gold"], count),
        }
    )
    signal = 2 * np.log(frame["income"]) - 20 + np.sin(frame["age"] / 10) + (frame["plan"] == "gold")
    return frame, signal.to_numpy() + rng.normal(0, 1.3, count)


def repeated(frame, originals, wobble=0.0, seed=0):
    """The rows at `originals`, with noise of so many standard deviations in every number."""
    rng = np.random.default_rng(seed)
    copies = frame.iloc[originals].reset_index(drop=True)
    for name in frame.select_dtypes("number"):
        copies[name] += wobble * frame[name].std() * rng.normal(size=len(copies))
    return copies


def snapshots(count, months=4, seed=0):
    """Several rows for each customer, shuffled. The balance moves, and the target stays."""
    frame, y = customers(count, seed)
    rng = np.random.default_rng(seed)
    order = rng.permutation(count * months)
    originals = order // months
    rows = repeated(frame, originals).assign(customer=[f"c{seed}-{number}" for number in originals])
    rows["balance"] += rng.normal(0, 20, len(rows))
    return rows, y[originals]


def daily(days, per_day=10, seed=0):
    """Rows in the order of their dates. Each day has a level of its own, which no feature foretells."""
    rng = np.random.default_rng(seed)
    day = np.arange(days * per_day) // per_day
    frame, y = customers(len(day), seed)
    frame["date"] = pd.Timestamp("2022-01-01") + pd.to_timedelta(day, "D")
    return frame, y + rng.normal(0, 2, days)[day]


def found(model):
    """The kinds of structure that the fit reported."""
    return [
        diagnostic["kind"]
        for diagnostic in model.diagnostics_
        if diagnostic["kind"] not in ("unused columns", "trend")
    ]
