"""A model that serves by itself. For dicts and arrays it imports no scikit-learn, pandas or Arrow."""

import os
from pathlib import Path

from stagewise.model.file import read_model
from stagewise.model.model import Model

__all__ = ["Model", "load"]


def load(path: str | os.PathLike[str]) -> Model:
    """Open a file written by an estimator's `save`. It runs no code from the file.

    The model has `predict`, `predict_proba`, `predict_one` and `predict_proba_one`, with the estimator's
    results. Raises ValueError if the file is truncated, altered, in another format or from a newer stagewise.
    """
    with Path(path).open("rb") as file:
        return read_model(path, file)[0]
