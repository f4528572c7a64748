import os
from typing import Any

from stagewise.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from stagewise.estimators.base import Facts
from stagewise.estimators.gradient import GradientBoostingClassifier, GradientBoostingRegressor
from stagewise.estimators.newton import BoostClassifier, BoostRegressor
from stagewise.estimators.parameters import parameters_from_json
from stagewise.estimators.ranker import BoostRanker
from stagewise.estimators.survival import BoostSurvival
from stagewise.model.file import read_model

KINDS: dict[str, tuple[Any, Any]] = {  # a regressor and a classifier
    "newton": (BoostRegressor, BoostClassifier),
    "gradient": (GradientBoostingRegressor, GradientBoostingClassifier),
    "adaboost": (AdaBoostRegressor, AdaBoostClassifier),
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a file written by an estimator's `save`, as that kind of estimator. It runs no code from the file.

    Raises ValueError if the file is truncated, altered, foreign, or from a newer stagewise.
    """
    model, notes = read_model(path)
    try:
        kinds = [BoostRanker, BoostSurvival, *(kind for pair in KINDS.values() for kind in pair)]
        kind = {kind.__name__: kind for kind in kinds}[notes["class"]]
        return kind(**parameters_from_json(notes["parameters"]))._adopt(model, Facts(**notes["facts"]))
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is altered or corrupt: its estimator cannot be rebuilt ({error!r})."
        ) from error
