"""The chart of importances that XGBoost and LightGBM both draw."""

from collections.abc import Mapping
from typing import Any

from stagewise.runtime.extras import require_extra


def new_axes(**figure: Any) -> Any:
    require_extra("Plotting", "plot", "matplotlib")
    from matplotlib import pyplot

    return pyplot.subplots(**figure)[1]


def label_axes(ax: Any, grid: bool, **properties: Any) -> Any:
    ax.set(**{name: value for name, value in properties.items() if value is not None})
    ax.grid(grid)
    return ax


def importance_bars(
    ax: Any, scores: Mapping[str, float], count: int | None, template: str | None, **style: Any
) -> None:
    """The highest `count`, from the top down. `template` formats each one's value, `v`."""
    if not scores:
        raise ValueError("The model has no splits, so there are no importances to plot.")
    names = sorted(scores, key=scores.__getitem__)[-(count or 0) :]
    bars = ax.barh(range(len(names)), [scores[name] for name in names], **style)
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.margins(x=0.15)
    if template:
        ax.bar_label(bars, [template.format(v=scores[name]) for name in names], padding=3)
