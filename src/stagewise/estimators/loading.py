import os

from stagewise.estimators.base import Facts
from stagewise.estimators.classifier import BoostClassifier
from stagewise.estimators.regressor import BoostRegressor
from stagewise.model.file import read_model


def load(path: str | os.PathLike[str]) -> BoostRegressor | BoostClassifier:
    """Open a file written by an estimator's `save`. It runs no code from the file.

    Raises ValueError if the file is truncated, altered, foreign, or from a newer stagewise.
    """
    model, notes = read_model(path)
    try:
        kind = {"BoostRegressor": BoostRegressor, "BoostClassifier": BoostClassifier}[notes["class"]]
        estimator = kind(**notes["parameters"])
        return estimator._adopt(model, Facts(**notes["facts"]))
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is altered or corrupt: its estimator cannot be rebuilt ({error!r})."
        ) from error
