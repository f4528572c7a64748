"""What each part of the automatic fit is worth: the loss and CPU time without it, over those with it."""

import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import datasets
from accuracy import score
from stagewise.auto.candidates import Candidate, candidates


def racing(change: Callable[[list[Candidate]], list[Candidate]]) -> Any:
    return mock.patch("stagewise.estimators.newton.candidates", lambda *given: change(candidates(*given)))


def hiding(kind: str) -> Any:
    return racing(
        lambda all: [each._replace(derived=tuple(own for own in each.derived if own != kind)) for each in all]
    )


def with_effort(effort: str) -> Any:
    return mock.patch("stagewise.estimators.newton.Boost._effort", lambda _: effort)


VARIANTS = {
    "normal": contextlib.nullcontext(),
    "effort='low'": with_effort("low"),
    "effort='high'": with_effort("high"),
    "no derived columns": racing(lambda all: [each._replace(derived=()) for each in all]),
    "no statistics by one column": hiding("Lookup"),
    "no statistics by combinations": mock.patch("stagewise.auto.choice._MOST_COMBINATIONS", 0),
    "no arithmetic": hiding("Arithmetic"),
    "no linear model": hiding("Projection"),
    "no random cuts": racing(lambda all: [each for each in all if each.name != "random cuts"]),
    "no small trees": racing(lambda all: [each for each in all if each.name != "small trees"]),
}

if __name__ == "__main__":
    tables, normal = {name: make() for name, make in datasets.REAL.items()}, None
    for name in ("concrete", "credit", "hpc"):  # compile each loss first
        score("stagewise", *tables[name])
    for variant, patched in VARIANTS.items():
        with patched:
            figures = pd.DataFrame({name: score("stagewise", *table) for name, table in tables.items()}).T
        normal = figures if normal is None else normal
        ratios = figures / normal
        loss, seconds = np.exp(np.log(ratios).mean())
        worst = f"{ratios['loss'].max():.3f} ({ratios['loss'].idxmax()})"
        print(f"{variant:32} loss {loss:.3f}, at worst {worst}; time {seconds:.2f}", flush=True)
