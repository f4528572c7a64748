"""`plot_importance` and `plot_metric`."""

from collections.abc import Mapping, Sequence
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
    xlabel: str | None = "Feature importance",
    ylabel: str | None = "Features",
    importance_type: str = "auto",
    max_num_features: int | None = None,
    ignore_zero: bool = True,
    figsize: tuple[float, float] | None = None,
    dpi: int | None = None,
    grid: bool = True,
    precision: int = 3,
    **style: Any,
) -> Any:
    """Of a `Booster` or a fitted estimator. Returns the axes."""
    kind = getattr(booster, "importance_type", "split") if importance_type == "auto" else importance_type
    booster = getattr(booster, "booster_", booster)
    pairs = zip(booster.feature_name(), booster.feature_importance(kind).tolist(), strict=True)
    scores = {name: score for name, score in pairs if score or not ignore_zero}
    ax = ax or new_axes(figsize=figsize, dpi=dpi)
    template = "{v}" if kind == "split" else f"{{v:.{precision}f}}"
    importance_bars(ax, scores, max_num_features, template, height=height, **style)
    return label_axes(ax, grid, xlim=xlim, ylim=ylim, title=title, xlabel=xlabel, ylabel=ylabel)


def plot_metric(
    booster: Any,
    metric: str | None = None,
    dataset_names: Sequence[str] | None = None,
    ax: Any = None,
    *,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Metric during training",
    xlabel: str | None = "Iterations",
    ylabel: str | None = None,
    figsize: tuple[float, float] | None = None,
    dpi: int | None = None,
    grid: bool = True,
) -> Any:
    """Of a fitted estimator, or the dict that `record_evaluation` filled. Returns the axes."""
    history = getattr(booster, "evals_result_", booster)
    if not isinstance(history, Mapping) or not history:
        raise ValueError(
            "plot_metric needs an estimator fitted with eval_set, or the dict of record_evaluation."
        )
    ax = ax or new_axes(figsize=figsize, dpi=dpi)
    for name in dataset_names or history:
        metric = metric or next(iter(history[name]))
        ax.plot(history[name][metric], label=name)
    ax.legend()
    return label_axes(ax, grid, xlim=xlim, ylim=ylim, title=title, xlabel=xlabel, ylabel=ylabel or metric)
