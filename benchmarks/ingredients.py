"""What each part of the automatic fit is worth: the loss and CPU time without it, over those with it."""

import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import datasets
from accuracy import score
from stagewise.auto.candidates import Candidate, choose_candidates
from stagewise.features.arithmetic import Arithmetic
from stagewise.features.ridge import RidgeFeature
from stagewise.features.target_encoding import TargetEncoding


def racing(change: Callable[[list[Candidate]], list[Candidate]]) -> Any:
    return mock.patch(
        "stagewise.estimators.newton.choose_candidates", lambda *given: change(choose_candidates(*given))
    )


def without(kind: type) -> Any:
    return mock.patch.object(kind, "propose", lambda *_: [])


def with_effort(effort: str) -> Any:
    return mock.patch("stagewise.estimators.newton.Boost._effort", lambda _: effort)


VARIANTS = {
    "normal": contextlib.nullcontext(),
    "effort='low'": with_effort("low"),
    "effort='high'": with_effort("high"),
    "no neural network": racing(lambda all: [each for each in all if each.initial_model != "network"]),
    "no symmetric trees": racing(lambda all: [each for each in all if each.name != "derived features"]),
    "no lower rate in the refit": racing(lambda all: [each._replace(rate_divisor=1.0) for each in all]),
    "no target encodings": without(TargetEncoding),
    "no arithmetic": without(Arithmetic),
    "no ridge regression": without(RidgeFeature),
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
        loss, seconds = np.exp(np.log(ratios[["loss", "seconds"]]).mean())
        worst = f"{ratios['loss'].max():.3f} ({ratios['loss'].idxmax()})"
        print(f"{variant:32} loss {loss:.3f}, at worst {worst}; time {seconds:.2f}", flush=True)
