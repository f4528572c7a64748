"""`stagewise.load`: from a model file, ours or another library's, to a fitted estimator."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from stagewise.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from stagewise.estimators.additive import AdditiveClassifier, AdditiveRegressor
from stagewise.estimators.gradient import GradientBoostingClassifier, GradientBoostingRegressor
from stagewise.estimators.newton import BoostClassifier, BoostRanker, BoostRegressor
from stagewise.estimators.parameters import parameters_from_json
from stagewise.estimators.survival import BoostSurvival
from stagewise.importers.imported import Imported
from stagewise.importers.reading import read_foreign
from stagewise.model.file import read_model
from stagewise.model.model import FitInfo
from stagewise.runtime.warning import warn_caller

NEWTON_BY_TASK = {"regression": BoostRegressor, "classification": BoostClassifier, "ranking": BoostRanker}
# By method: a regressor and a classifier.
KINDS: dict[str, tuple[Any, Any]] = {
    "newton": (BoostRegressor, BoostClassifier),
    "gradient": (GradientBoostingRegressor, GradientBoostingClassifier),
    "additive": (AdditiveRegressor, AdditiveClassifier),
    "adaboost": (AdaBoostRegressor, AdaBoostClassifier),
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a file written by an estimator's `save`, as that kind of estimator. It runs no code from the file.

    It also opens XGBoost's JSON and LightGBM's text models; see `docs/moving-in.md`. Raises ValueError if the
    file is truncated, altered, in any other format, or from a newer stagewise.
    """
    with Path(path).open("rb") as file:
        if imported := read_foreign(path, file):
            for remark in imported.remarks:
                warn_caller(f"{path} {remark}")
            return adopted(imported)
        model, notes = read_model(path, file)
    try:
        kinds = [BoostRanker, BoostSurvival, *(kind for pair in KINDS.values() for kind in pair)]
        kind = {kind.__name__: kind for kind in kinds}[notes["class"]]
        return kind(**parameters_from_json(notes["parameters"])).set_model(model)
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is altered or corrupt: its estimator cannot be rebuilt ({error!r})."
        ) from error


def adopted(imported: Imported) -> Any:
    """Another library's model, in the estimator of ours that suits it."""
    model = imported.model
    task, _, loss = imported.objective
    estimator = NEWTON_BY_TASK[task](n_estimators=model.rounds, loss=loss)
    info = FitInfo(
        history={"train": []},
        metric=estimator.get_loss().metric,
        chosen_params={"n_estimators": model.rounds},
        has_text_names=model.schema.names is not None,
        constant=imported.constant.tolist(),
        maker=imported.maker,
        category_dtypes=imported.category_dtypes,
    )
    return estimator.set_model(dataclasses.replace(model, info=info))
