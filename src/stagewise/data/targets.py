"""Checking targets and weights, and taking their units away."""

import dataclasses
import math
import sys
from typing import Any, Self

import narwhals as nw
import numpy as np

from stagewise.data.cells import is_missing
from stagewise.data.column import read_column
from stagewise.data.matrix import dense, issparse, to_host
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded, on_each, rowwise
from stagewise.runtime.sums import values_up_to
from stagewise.runtime.warning import warn_caller

_MAX_WEIGHT_RATIO = 1e15  # times the median; beyond it the other rows vanish from any sum
MAX_CLASSES = 10_000
_MANY_CLASSES = 1000
_MIN_ROWS_PER_CLASS = 2  # on average, where there are many
_NOT_CLASSES = "If they are amounts, use a regressor; if they are ids, y is the wrong column."
UNWEIGHTED = np.empty(0, np.float32)


def read_vector(values: Any, argument: str, rows: int) -> Array:
    """One value for each row, with None or NaN where it is missing."""
    if values is None:
        raise ValueError(f"Fitting requires {argument} to be passed, but the target {argument} is None.")
    if isinstance(values, str):
        raise ValueError(f"{argument} takes each row's value, not a column's name: pass X[{values!r}].")
    if issparse(values):
        raise TypeError(f"{argument} is sparse; pass it as a dense vector.")
    vector = _to_numpy(values)
    if vector.ndim == 2 and vector.shape[1] == 1:
        from sklearn.exceptions import DataConversionWarning

        message = f"A column-vector {argument} was passed when a 1d array was expected. It is read as one."
        warn_caller(message, DataConversionWarning)
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise ValueError(
            f"{argument} should be a 1d array with one value per row, but has shape {vector.shape}."
        )
    if len(vector) != rows:
        raise ValueError(
            f"{argument} has {len(vector)} values, but there are {rows} rows (inconsistent lengths)."
        )
    if vector.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {argument} holds complex numbers.")
    return vector


def read_columns(values: Any, argument: str, rows: int) -> Array:
    """One value for each row, or a table of several."""
    if values is None:
        return read_vector(values, argument, rows)
    array = _to_numpy(dense(values))
    if array.ndim != 2 or array.shape[1] == 0:
        return read_vector(array, argument, rows)
    first = read_vector(array[:, 0], argument, rows)
    return first if array.shape[1] == 1 else array


def _to_numpy(values: Any) -> Any:
    if isinstance(values, Sharded):
        return values
    values = to_host(values)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.array(values.tolist(), object)
    if nw.dependencies.is_polars_series(values):
        values = values.to_arrow()
    pa = sys.modules.get("pyarrow")
    if pa and isinstance(values, pa.Array | pa.ChunkedArray):
        is_coded = pa.types.is_dictionary(values.type)
        return (values.cast(values.type.value_type) if is_coded else values).to_numpy(zero_copy_only=False)
    vector = np.asarray(values)
    if vector.dtype.kind == "T":
        return vector.astype(object)
    # NumPy turns a list of text and NaN, or of text and numbers, all into text.
    if vector.dtype.kind == "U" and isinstance(values, list | tuple) and set(map(type, values)) != {str}:
        return np.asarray(values, object)
    return vector


@rowwise
def finite_numbers(vector: Array, argument: str) -> Array:
    if vector.ndim == 2:
        return np.stack([finite_numbers(column, argument) for column in vector.T]).T
    if vector.dtype.kind not in "fiub":
        column = read_column(vector, argument)
        if column.kind not in ("number", "boolean"):
            example = f" such as {column.texts[0]!r}" if column.texts else ""
            raise ValueError(f"{argument} must be numeric, but has {column.kind} values{example}.")
        vector = column.values
    numbers = vector.astype(np.float64, copy=False)
    _refuse_missing(~np.isfinite(numbers), argument)
    return numbers


def _refuse_missing(is_bad: Array, argument: str) -> None:
    if is_bad.any():
        raise ValueError(
            f"{argument} is missing (NaN) or infinite in {is_bad.sum()} of {len(is_bad)} rows. "
            "Drop or fill them."
        )


def read_weights(values: Any, argument: str, rows: int) -> Array | None:
    if values is None:
        return None
    values = np.full(rows, values) if np.isscalar(values) else values
    weights = finite_numbers(read_vector(values, argument, rows), argument)
    if (weights < 0).any():
        raise ValueError(f"{argument} has negative weights, such as {weights.min():g}.")
    if not weights.any():
        raise ValueError(f"{argument} is all zero; at least one weight must be positive.")
    return weights


def relative_weights(weights: Array | None, argument: str) -> tuple[Array, float]:
    """The weights in units of their median, and that median. If most are zero, it is the others' median."""
    if weights is None:
        return UNWEIGHTED, 1.0
    median = values_up_to(weights, (len(weights) - 1) // 2)[1] or float(np.median(weights[weights > 0]))
    if float(weights.max()) / _MAX_WEIGHT_RATIO > median:
        raise ValueError(
            f"{argument} has a weight of {weights.max():g}, too large beside the median of {median:g}: "
            f"the limit is {_MAX_WEIGHT_RATIO:g} times the median."
        )
    return (weights / median).astype(np.float32), median


@dataclasses.dataclass(frozen=True)
class TargetScale:
    """Training sees `target / 2**exponent - origin`, which lies within (-1, 1)."""

    exponent: int = 0
    origin: float = 0.0

    @classmethod
    def of(cls, target: Array) -> Self:
        low = float(target.min())
        high = float(target.max())
        exponent = math.frexp(max(-low, high))[1]
        return cls(exponent, math.ldexp(min(max(0.0, low), high), -exponent))

    def apply(self, target: Array) -> Array:
        return np.ldexp(target, -self.exponent) - self.origin

    def restore(self, differences: Any) -> Any:
        return np.ldexp(differences, self.exponent)


def _holds_number_objects(labels: Array) -> bool:
    number = int | float | np.number | np.bool_
    return labels.dtype.kind == "O" and all(isinstance(label, number) for label in labels.flat)


def learn_classes(labels: Array) -> Array:
    """The sorted, distinct labels."""
    classes = _distinct_labels(labels, "y")
    if _holds_number_objects(classes):
        classes = np.array(classes.tolist())
    if classes.dtype.kind == "f" and (fractions := classes[classes != np.floor(classes)]).size:
        raise ValueError(
            f"Unknown label type: y is continuous, with values such as {fractions[0]:g}. "
            "Use a regressor, or give the classes as integers or text."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. {_NOT_CLASSES}")
    if len(classes) > max(_MANY_CLASSES, len(labels) / _MIN_ROWS_PER_CLASS):
        raise ValueError(f"y has {len(classes):,} classes in only {len(labels):,} rows. {_NOT_CLASSES}")
    return classes


def _distinct_labels(labels: Array, argument: str) -> Array:
    if isinstance(labels, Sharded):
        labels = np.concatenate(on_each(_distinct_labels, labels, argument))
    if labels.dtype.kind != "O":
        if labels.dtype.kind in "fmM":
            _refuse_missing(~np.isfinite(labels), argument)
        # Asking for counts makes NumPy sort, which for numbers is faster than its hashing.
        return np.unique(labels, return_counts=True)[0] if labels.dtype.kind in "iubf" else np.unique(labels)
    distinct = set(labels.tolist())
    if any(map(is_missing, distinct)):
        _refuse_missing(np.array([is_missing(label) for label in labels]), argument)
    try:
        return np.fromiter(sorted(distinct), object, len(distinct))
    except TypeError:
        kinds = " and ".join(sorted({type(label).__name__ for label in distinct}))
        raise TypeError(f"The class labels in {argument} mix {kinds}; give them all one type.") from None


def id_codes(ids: Any, argument: str) -> Any:
    """Numbers for ids of any type, in order of first appearance, so that renaming them changes nothing."""
    if isinstance(ids, Sharded):
        return ids.numbering.id_codes(ids, argument)
    if ids.dtype.kind == "O":
        seen: dict[Any, int] = {}
        codes = np.fromiter((seen.setdefault(label, len(seen)) for label in ids), np.int64, len(ids))
        _refuse_missing(np.array([is_missing(label) for label in seen])[codes], argument)
        return codes
    if ids.dtype.kind in "fmM":
        _refuse_missing(~np.isfinite(ids), argument)
    _, firsts, codes = np.unique(ids, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[codes]


@rowwise
def label_indicators(labels: Array, argument: str) -> Array:
    indicators = labels.astype(float) if _holds_number_objects(labels) else labels
    if indicators.dtype.kind not in "fiub" or not np.isin(indicators, (0, 1)).all():
        raise ValueError(
            f"A 2-D {argument} marks each row's labels, so it must hold only 0 and 1. For several columns of "
            "classes, fit a model to each, or use scikit-learn's MultiOutputClassifier."
        )
    return indicators.astype(np.uint8)


@rowwise
def class_codes(labels: Array, classes: Array, argument: str) -> Array:
    """Each label's position among the classes."""
    positions = {label: position for position, label in enumerate(classes.tolist())}
    distinct = _distinct_labels(labels, argument)
    if classes.dtype.kind in "mM" and distinct.dtype.kind == classes.dtype.kind:
        labels = labels.astype(classes.dtype)
        distinct = distinct.astype(classes.dtype)
    if unknown := [label for label in distinct.tolist() if label not in positions]:
        raise ValueError(
            f"{argument} has the label {unknown[0]!r}, which is not a class of the training rows."
        )
    code_type = np.uint8 if len(classes) <= 256 else np.int32
    if labels.dtype.kind == "O":
        return np.fromiter(map(positions.__getitem__, labels), code_type, len(labels))
    codes = np.array([positions[label] for label in distinct.tolist()], code_type)
    return codes[distinct.searchsorted(labels)]


def read_times(values: Array, argument: str) -> Array:
    if values.dtype.kind in "mM":
        raise ValueError(
            f"{argument} holds dates or durations. Give it as numbers, such as days since the start."
        )
    times = finite_numbers(values, argument)
    if (times < 0).any():
        raise ValueError(
            f"{argument} has negative values, such as {times.min():g}. Times count from each row's start; "
            "censored rows are marked by event=0, not by a sign."
        )
    return times


def read_events(values: Array, argument: str) -> Array:
    events = finite_numbers(values, argument)
    if (strays := events[(events != 0) & (events != 1)]).size:
        raise ValueError(
            f"{argument} must be 1 (or True) where the event happened and 0 where the row was censored, "
            f"but has the value {strays[0]:g}."
        )
    return events == 1
