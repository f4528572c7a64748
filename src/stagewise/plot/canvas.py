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

BLUE, RED, GREY = "#2a78b5", "#d1435b", "#9aa3ad"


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
    text = "".join(each if each.isprintable() else " " for each in str(text))  # an SVG cannot hold the others
    text = text if len(text) <= longest else text[: longest - 1] + "…"
    return " " * text.startswith("_") + text.replace("$", r"\$")


def column_names(model: Any) -> list[str]:
    check_is_fitted(model)
    return list(map(plain, names_of(model.model_.schema)))


def output_of(model: Any, label: Any) -> int:
    """The position among the model's scores of a class, which must be named if there are three or more."""
    names = model._output_names()
    return 0 if names is None else output_position(names, label)


def horizontal(ax: Any, cells: Array, most_levels: int = 20) -> tuple[Array, Array]:
    """Lay a column's decoded values along the x axis. Returns each one's place, and which have one.

    Only the commonest levels get a place; gaps among numbers and dates get none.
    """
    if cells.dtype != object:
        if cells.dtype.kind == "M":
            ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        else:
            ax.locator_params(axis="x", nbins=5)
        return cells, np.isfinite(cells)
    commonest = [level for level, _ in collections.Counter(cells.tolist()).most_common(most_levels)]
    levels = sorted(commonest, key=lambda level: (level is None, str(level)))
    labels = [plain(cell_text(level), 16) for level in levels]
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(levels)), labels, **slant if len(labels) * max(map(len, labels)) > 24 else {})
    ax.set_xlim(-0.6, len(levels) - 0.4)
    order = {level: place for place, level in enumerate(levels)}
    places = np.array([order.get(cell, np.nan) for cell in cells], float)
    return places, np.isfinite(places)
