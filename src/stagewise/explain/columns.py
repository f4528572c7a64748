"""From the model's columns and codes back to the caller's names and values."""

from typing import Any

import numpy as np

from stagewise.data.encodings import NUMBER, Categories, Ordered
from stagewise.data.schema import Schema, names_of
from stagewise.features.pipeline import describe_transforms
from stagewise.model.model import Model
from stagewise.runtime.jit import Array

_FARTHEST_SECOND = 2.0**43  # beyond any calendar, and within what microseconds can count


def position_in(schema: Schema, column: str | int) -> int:
    """Unnamed columns also answer to the names that they are shown by."""
    if schema.names is None and isinstance(column, str) and column in (names := names_of(schema)):
        return names.index(column)
    return schema.position_of(column)


def names_with_derived(model: Model) -> list[str]:
    names = names_of(model.schema)
    for transform, name in zip(model.transforms, describe_transforms(model.transforms, names), strict=True):
        outputs = range(transform.n_outputs)
        names += [name] if len(outputs) == 1 else [f"{name} [{output}]" for output in outputs]
    return names


def codes_at(schema: Schema, encoded: Any, position: int) -> Array:
    """One column of encoded rows, as doubles."""
    return schema.dense(encoded[:, [position]])[:, 0].astype(np.float64)


def unranked(schema: Schema, position: int, codes: Array) -> Array:
    """Numbers or seconds, where the column is encoded by rank."""
    encoding = schema.encodings.get(position)
    if not (isinstance(encoding, Ordered) and encoding.steps):
        return codes
    steps = np.array([*(step for step, _ in encoding.steps), np.nan])
    ranks = np.where(np.isfinite(codes), np.clip(codes, 0, len(steps) - 2), -1).astype(np.intp)
    return np.where(np.isfinite(codes), steps[ranks], codes)


def decoded(schema: Schema, position: int, codes: Array) -> Array:
    """Floats, dates, or objects for categories and booleans, with None if missing. Durations are seconds."""
    encoding = schema.encodings.get(position, NUMBER)
    if isinstance(encoding, Categories):
        return np.array([*encoding.levels, None], object)[np.nan_to_num(codes, nan=-1).astype(np.intp)]
    if encoding.kind == "boolean":
        return np.where(np.isnan(codes), np.array(None), codes > 0)
    numbers = unranked(schema, position, codes)
    if encoding.kind != "date":
        return numbers
    ticks = np.clip(np.nan_to_num(numbers.astype(float)), -_FARTHEST_SECOND, _FARTHEST_SECOND) * 1e6
    return np.where(np.isnan(numbers), np.datetime64("NaT", "us"), ticks.round().astype("M8[us]"))


def cell_text(cell: Any) -> str:
    """One decoded value, for people. A category that training did not see twice is missing to the model."""
    if cell is None:
        return "missing or new"
    if cell != cell:
        return "missing"
    if isinstance(cell, np.datetime64):
        return str(np.datetime_as_string(cell, "auto")).replace("T", " ")
    return number_for_people(cell) if isinstance(cell, float | np.floating) else str(cell)


def number_for_people(number: Any) -> str:
    """Four digits, but all of a whole part: 2024 and 31,250 rather than 3.125e+04."""
    if 1e3 <= abs(number) < 1e12:
        return f"{number:,.0f}" if abs(number) >= 1e4 else f"{number:.0f}"
    return f"{number + 0.0:.4g}"
