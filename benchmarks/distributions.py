"""The normal distribution against NGBoost with early stopping, and each family's coverage on generated rows.

One thread, a 75/25 split. NGBoost takes only numbers, so it gets indicators for the categories.
"""

import argparse
import time
from typing import Any

import ngboost
import numpy as np
import pandas as pd
import scipy
from sklearn.model_selection import train_test_split

import datasets
import stagewise as sw

# Each family's true distribution, from a signal and a spread of about 1.
FAMILIES = {
    "normal": lambda signal, spread: scipy.stats.norm(50 + 10 * signal, 5 * spread),
    "lognormal": lambda signal, spread: scipy.stats.lognorm(spread / 3, scale=np.exp(3 + signal / 2)),
    "student_t": lambda signal, spread: scipy.stats.t(4, 50 + 10 * signal, 5 * spread),
    "gamma": lambda signal, spread: scipy.stats.gamma(6 / spread**2, scale=np.exp(signal / 2) * spread**2),
    "negative_binomial": lambda signal, spread: scipy.stats.nbinom(
        6 / spread**2, 1 / (1 + np.exp(3 + signal / 2) * spread**2 / 6)
    ),
}


def score(library: str, frame: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    if library == "ngboost":
        frame = pd.get_dummies(frame, dtype=float)
        frame = frame.fillna(frame.median()).to_numpy(float)
    train, test, y_train, y_test = train_test_split(frame, y, random_state=0)
    began = time.process_time()
    model: Any
    if library == "ngboost":
        model = ngboost.NGBRegressor(
            n_estimators=5000, early_stopping_rounds=50, verbose=False, random_state=0
        )
        model.fit(train, y_train)
        predicted = model.pred_dist(test, max_iter=model.best_val_loss_itr + 1).dist
    else:
        model = sw.BoostRegressor(loss=sw.losses.Distribution("normal"), n_jobs=1)
        model.fit(train, y_train)
        predicted = model.predict_distribution(test)
    seconds = time.process_time() - began
    z = (y_test - predicted.mean()) / predicted.std()
    crps = predicted.std() * (z * scipy.special.erf(z / 2**0.5) + 2 * scipy.stats.norm.pdf(z) - np.pi**-0.5)
    return {"log likelihood": predicted.logpdf(y_test).mean(), "CRPS": crps.mean(), "seconds": seconds}


def against_ngboost() -> None:
    score("stagewise", *datasets.AMOUNTS["concrete"]())  # compile
    print(f"{'':12}{'rows':>8}{'gain in log likelihood':>24}{'CRPS over theirs':>18}{'time over theirs':>18}")
    for name, make in datasets.AMOUNTS.items():
        frame, y = make()
        ours, theirs = (pd.Series(score(library, frame, y)) for library in ("stagewise", "ngboost"))
        gain = (ours - theirs)["log likelihood"]
        ratios = ours / theirs
        print(f"{name:12}{len(y):8,}{gain:24.3f}{ratios['CRPS']:18.3f}{ratios['seconds']:18.3f}", flush=True)


def coverage(rows: int) -> None:
    """By the share of the interval that each value falls in, which suits counts too."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (rows + 50_000, 8))
    signal = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + (X[:, 3] > 0) - 0.5
    spread = np.exp(0.7 * X[:, 4] + 0.4 * (X[:, 0] > 0) - 0.2)
    fifths = pd.qcut(spread[rows:], 5, labels=False)
    for family, truth in FAMILIES.items():
        y = truth(signal, spread).rvs(random_state=1)
        model = sw.BoostRegressor(loss=sw.losses.Distribution(family)).fit(X[:rows], y[:rows])
        predicted = model.predict_distribution(X[rows:])
        levels = rng.uniform(predicted.cdf(y[rows:] - 1e-9), predicted.cdf(y[rows:]))
        for width in (0.5, 0.9):
            is_inside = pd.Series(np.abs(levels - 0.5) < width / 2)
            by_fifth = " ".join(f"{share:.1%}" for share in is_inside.groupby(fifths).mean())
            print(
                f"{family:18}{width:.0%} interval: {is_inside.mean():.1%}; by fifth of the spread: {by_fifth}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["ngboost", "coverage"])
    parser.add_argument("--rows", type=int, default=10_000, help="to train on, for the coverage")
    arguments = parser.parse_args()
    if arguments.part == "ngboost":
        against_ngboost()
    else:
        coverage(arguments.rows)
