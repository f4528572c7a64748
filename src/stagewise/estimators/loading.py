import os
from pathlib import Path
from typing import Any

from stagewise.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from stagewise.estimators.facts import Facts
from stagewise.estimators.gradient import GradientBoostingClassifier, GradientBoostingRegressor
from stagewise.estimators.newton import BoostClassifier, BoostRegressor
from stagewise.estimators.parameters import parameters_from_json
from stagewise.estimators.ranker import BoostRanker
from stagewise.estimators.survival import BoostSurvival
from stagewise.foreign.imported import Imported
from stagewise.foreign.reading import read_foreign
from stagewise.model.file import read_model
from stagewise.runtime.warning import warn_caller

KINDS: dict[str, tuple[Any, Any]] = {  # a regressor and a classifier
    "newton": (BoostRegressor, BoostClassifier),
    "gradient": (GradientBoostingRegressor, GradientBoostingClassifier),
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
            return _adopted(imported)
        model, notes = read_model(path, file)
    try:
        kinds = [BoostRanker, BoostSurvival, *(kind for pair in KINDS.values() for kind in pair)]
        kind = {kind.__name__: kind for kind in kinds}[notes["class"]]
        return kind(**parameters_from_json(notes["parameters"]))._adopt(model, Facts(**notes["facts"]))
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is altered or corrupt: its estimator cannot be rebuilt ({error!r})."
        ) from error


def _adopted(imported: Imported) -> Any:
    model, (task, _, loss) = imported.model, imported.objective
    kind = {"regression": BoostRegressor, "classification": BoostClassifier, "ranking": BoostRanker}[task]
    estimator, has_names = kind(n_estimators=model.rounds, loss=loss), model.schema.names is not None
    chosen, constant = {"n_estimators": model.rounds}, imported.constant.tolist()
    facts = Facts(
        {"train": []}, estimator._loss().metric, chosen, has_names, None, constant, {}, maker=imported.maker
    )
    return estimator._adopt(model, facts._replace(category_dtypes=imported.category_dtypes))
