"""Axes and labels."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from sklearn.utils.validation import check_is_fitted

from stagewise.runtime.jit import Array


def one_axes(ax: Any, size: tuple[float, float] = (6, 3.6)) -> Any:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def grid(axes: Any, rows: int, columns: int, size: tuple[float, float] = (3.4, 2.6), **sharing: Any) -> Array:
    if axes is None:
        figure_size = size[0] * columns, size[1] * rows
        return plt.subplots(
            rows, columns, figsize=figure_size, layout="constrained", squeeze=False, **sharing
        )[1]
    if np.size(axes) != rows * columns:
        raise ValueError(f"axes must hold {rows} by {columns} axes, not {np.size(axes)}.")
    return np.reshape(axes, (rows, columns))


def plain(text: object, longest: int = 40) -> str:
    """A user's text, which matplotlib must not read as mathematics or, in a legend, hide."""
    text = str(text)
    text = text if len(text) <= longest else text[: longest - 1] + "…"
    return " " * text.startswith("_") + text.replace("$", r"\$")


def column_names(model: Any) -> list[str]:
    check_is_fitted(model)
    return [
        plain(name) for name in model.model_.schema.names or (f"x{i}" for i in range(model.n_features_in_))
    ]


def output_of(model: Any, label: Any) -> int:
    """The position among the model's scores of a class, which must be named if there are three or more."""
    if len(model.model_.start) == 1:
        return 0
    classes = model.classes_.tolist()
    if label not in classes:
        raise ValueError(f"label must be one of the classes {classes}, not {label!r}.")
    return classes.index(label)
