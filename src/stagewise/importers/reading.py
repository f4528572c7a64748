"""Telling whose model a file is, and reading it."""

import os
import re
from io import BufferedReader

import numpy as np

from stagewise.importers.imported import Imported, UnsupportedError
from stagewise.importers.lightgbm import read_lightgbm
from stagewise.importers.xgboost import read_xgboost

_READERS = {
    rb'\s*\{\s*"(learner|version)"': ("XGBoost", read_xgboost),
    rb"tree\r?\n": ("LightGBM", read_lightgbm),
}
_SAVE_AS_JSON = "Load it in XGBoost, and save it with save_model('model.json')."
_RELATIVES = {
    rb"\{[LlIiU]\0*\x07learner|binf": f"is in one of XGBoost's binary formats. {_SAVE_AS_JSON}",
    # XGBoost 1.0 and earlier begin with 136 bytes of parameters, and then the objective's name.
    rb"(?s).{137}\0{7}(reg|binary|multi|rank|count|survival):": (
        f"is in XGBoost's oldest binary format. {_SAVE_AS_JSON}"
    ),
    rb'\s*\[\s*\{\s*"nodeid"|booster\[0\]': f"is an XGBoost dump, which lacks the objective. {_SAVE_AS_JSON}",
    rb'\s*\{\s*"name":\s*"tree"': "is a LightGBM dump. Save the booster with save_model('model.txt').",
    rb"CBM1": "is a CatBoost model, which stagewise does not read.",
}


def read_foreign(path: str | os.PathLike[str], file: BufferedReader) -> Imported | None:
    """None, with nothing read, if the file is no other library's model."""
    first_bytes = file.peek()
    for opening, advice in _RELATIVES.items():
        if re.match(opening, first_bytes):
            raise ValueError(f"{path} {advice}")
    for opening, (maker, read) in _READERS.items():
        if not re.match(opening, first_bytes):
            continue
        try:
            with np.errstate(all="ignore"):
                return read(file.read())
        except UnsupportedError as error:
            raise ValueError(f"{path} uses {error}. stagewise cannot run that {maker} model.") from error
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is damaged, or is not a model of {maker}'s: {reason}.") from error
    return None
