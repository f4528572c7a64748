"""Axes and labels."""

import collections
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from sklearn.utils.validation import check_is_fitted

from stagewise.data.schema import names_of
from stagewise.explain.columns import cell_text
from stagewise.explain.explanation import output_position
from stagewise.runtime.jit import Array

BLUE = "#2a78b5"
RED = "#d1435b"
GREY = "#9aa3ad"
SLANT = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}  # for crowded tick labels


def one_axes(ax: Any, size: tuple[float, float] = (6, 3.6)) -> Any:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def grid(axes: Any, rows: int, columns: int, size: tuple[float, float] = (3.4, 2.6), **sharing: Any) -> Array:
    if axes is None:
        figure_size = size[0] * columns, size[1] * rows
        figure = plt.figure(figsize=figure_size, layout="constrained")
        return figure.subplots(rows, columns, squeeze=False, **sharing)
    if np.size(axes) != rows * columns:
        raise ValueError(f"axes must hold {rows} by {columns} axes, not {np.size(axes)}.")
    return np.reshape(axes, (rows, columns))


def plain(text: object, longest: int = 40) -> str:
    """A user's text, which matplotlib must not read as mathematics or, in a legend, hide."""
    text = "".join(char if char.isprintable() else " " for char in str(text))  # an SVG cannot hold the others
    text = text if len(text) <= longest else text[: longest - 1] + "…"
    return " " * text.startswith("_") + text.replace("$", r"\$")


def column_names(model: Any) -> list[str]:
    check_is_fitted(model)
    return list(map(plain, names_of(model.model_.schema)))


def output_of(model: Any, label: Any) -> int:
    """The position among the model's outputs of a class, which must be named if there are three or more."""
    names = model.output_names_
    return 0 if names is None else output_position(names, label)


def lay_out_x(ax: Any, cells: Array, most_categories: int = 20) -> tuple[Array, Array]:
    """Lay a column's decoded values along the x axis. Returns each one's x, and which are shown.

    Only the commonest categories are shown, and no missing number or date.
    """
    if cells.dtype != object:
        if cells.dtype.kind == "M":
            locator = AutoDateLocator(minticks=3, maxticks=7)
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        else:
            ax.locator_params(axis="x", nbins=5)
        return cells, np.isfinite(cells)
    commonest = [category for category, _ in collections.Counter(cells.tolist()).most_common(most_categories)]
    categories = sorted(commonest, key=lambda category: (category is None, str(category)))
    labels = [plain(cell_text(category), 16) for category in categories]
    ax.set_xticks(range(len(categories)), labels, **SLANT if len(labels) * max(map(len, labels)) > 24 else {})
    ax.set_xlim(-0.6, len(categories) - 0.4)
    order = {category: position for position, category in enumerate(categories)}
    x = np.array([order.get(cell, np.nan) for cell in cells], float)
    return x, np.isfinite(x)
