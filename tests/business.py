"""Generated tables of reviews and of shops' sales, whose true signal is known."""

import numpy as np
import pandas as pd

LETTERS = list("abcdefghijklmnopqrstuvwxyz")
PRAISE = ["excellent", "wonderful", "delicious", "superb", "reliable", "lovely"]
BLAME = ["terrible", "dreadful", "broken", "disgusting", "useless", "awful"]


def reviews(rows, seed=0, words=10):
    """Each has a few words of praise or blame among others, and the signal is their balance."""
    rng = np.random.default_rng(seed)
    fillers = ["".join(word) for word in np.random.default_rng(99).choice(LETTERS, (300, 5))]
    opinions = rng.choice(PRAISE + BLAME, (rows, 3))
    cells = rng.permuted(np.hstack([opinions, rng.choice(fillers, (rows, words - 3))]), axis=1)
    price = rng.normal(size=rows)
    signal = 2 * np.isin(opinions, PRAISE).sum(axis=1) - 3 + 0.5 * price
    return pd.DataFrame({"review": list(map(" ".join, cells)), "price": price}), signal


def shops(days=730, flat_days=0, growth=1.35, count=16, season_size=0.1, seed=0):
    """The table, its sales, their means, and which rows are past. The others are the next 90 days."""
    rng = np.random.default_rng(seed)
    day = np.repeat(np.arange(days + 90), count)
    X = pd.DataFrame({"date": pd.Timestamp("2022-03-01") + pd.to_timedelta(day, "D")})
    X["shop"] = np.resize([f"shop {letter}" for letter in LETTERS[:count]], len(X))
    X["discount"] = rng.random(len(X))
    years = (np.minimum(day, days - flat_days) if flat_days else day) / 365
    level = np.resize(rng.lognormal(4, 0.5, count), len(X)) * np.resize(growth, len(X)) ** years
    season = 1 + season_size * np.sin(2 * np.pi * day / 365.25)
    mean = level * season * np.where(day % 7 == 4, 1.4, 1) * (1 + 0.3 * X["discount"].to_numpy())
    return X, rng.poisson(mean), mean, day < days
