"""`plot_importance`."""

from collections.abc import Mapping
from typing import Any

from stagewise.compat.plotting import importance_bars, label_axes, new_axes


def plot_importance(
    booster: Any,
    ax: Any = None,
    *,
    height: float = 0.2,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str = "{v:g}",
    **style: Any,
) -> Any:
    """Of a `Booster`, a fitted estimator or a dict of scores. Returns the axes."""
    if hasattr(booster, "get_booster"):
        booster = booster.get_booster()
    scores = booster if isinstance(booster, Mapping) else booster.get_score(importance_type=importance_type)
    ax = ax or new_axes()
    importance_bars(
        ax, scores, max_num_features, values_format if show_values else None, height=height, **style
    )
    return label_axes(ax, grid, xlim=xlim, ylim=ylim, title=title, xlabel=xlabel, ylabel=ylabel)
