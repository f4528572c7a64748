"""What the writer and the reader of XGBoost's format must agree on."""

import contextlib
import json
from collections.abc import Mapping

import numpy as np

from stagewise.runtime.jit import Array

# XGBoost's number for each type of integer category.
_INTEGER_NAMES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
INTEGER_TYPES = {name: number for number, name in enumerate(_INTEGER_NAMES, 9)}


def labels_to_attributes(classes: Array) -> dict[str, str]:
    """The format has no place for class labels, so they go among the booster's attributes, as text."""
    typed = np.array(classes.tolist()) if classes.dtype == object else classes
    dtype = typed.dtype.name if typed.dtype.kind in "biufM" else "str"
    return {"classes": json.dumps(classes.astype(str).tolist()), "classes_dtype": dtype}


def labels_from_attributes(attributes: Mapping[str, str]) -> Array | None:
    """None if there are none. Anyone may set an attribute, so `classes` need not be ours."""
    try:
        texts = json.loads(attributes["classes"])
    except (KeyError, ValueError):
        return None
    if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
        return None
    labels = np.array(texts, str)
    dtype = np.dtype(attributes.get("classes_dtype") or _likely_dtype(labels))
    if dtype.kind not in "biufMU":
        raise ValueError("its classes_dtype is not a type of label")
    return labels == "True" if dtype.kind == "b" else labels.astype(dtype)


def _likely_dtype(labels: Array) -> str:
    """For a file with no `classes_dtype`: the first type that spells its values as these labels."""
    if labels.tolist() == ["False", "True"]:
        return "bool"
    for dtype in ("int64", "float64"):
        with contextlib.suppress(OverflowError, ValueError):
            if np.array_equal(labels.astype(dtype).astype(str), labels):
                return dtype
    return "str"
