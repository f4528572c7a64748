"""Partial dependence, with individual curves."""

from typing import Any

import numpy as np

from stagewise.explain.effects import PartialDependence
from stagewise.explain.explanation import output_position
from stagewise.plot.canvas import BLUE, GREY, horizontal, one_axes, plain

_MOST_OUTPUTS = 7


def partial_dependence(
    effect: PartialDependence, *, curves: int = 50, label: Any = None, ax: Any = None
) -> Any:
    """The average prediction against a column, over the `curves` of some single rows.

    With several classes, quantiles or outputs, it shows their averages, unless `label` picks one.
    """
    if not isinstance(effect, PartialDependence):
        raise TypeError(
            f"This plot takes the result of model.partial_dependence(...), not a {type(effect).__name__}."
        )
    individual, average, names, scale = effect.individual, effect.average, effect.output_names, effect.scale
    if names and label is not None:
        output = output_position(names, label)
        individual = individual[..., output]
        average = average[:, output]
        names = None
        scale = f"{scale} ({label})"
    ax, has_levels = one_axes(ax), effect.values.dtype == object
    x, has_place = horizontal(ax, effect.values, len(effect.values))
    shown = np.flatnonzero(has_place)[np.argsort(x[has_place], kind="stable")]
    style: dict[str, Any] = (
        {"marker": "o", "linestyle": ""} if has_levels or len(shown) == 1 else {"linewidth": 2.2}
    )
    if names is None:
        rows = np.random.default_rng(0).permutation(len(individual))[:curves]
        ax.plot(x[shown], individual[rows][:, shown].T, color=GREY, linewidth=0.6, alpha=0.45)
        lines = [(average, BLUE, "average")]
    else:
        moved = np.sort(np.argsort(-np.ptp(average, axis=0), kind="stable")[:_MOST_OUTPUTS])
        lines = [(average[:, each], f"C{turn}", plain(names[each], 16)) for turn, each in enumerate(moved)]
    for heights, colour, name in lines:
        ax.plot(x[shown], heights[shown], color=colour, label=name, **style)
    gaps = [] if has_levels else np.flatnonzero(np.isnan(effect.values))[:1].tolist()
    for gap in gaps:
        for heights, colour, _ in lines:
            ax.axhline(heights[gap], color=colour, linestyle=":", linewidth=1.2)
        ax.plot([], [], color=BLUE if names is None else "0.3", linestyle=":", label="if missing")
    ax.set(xlabel=plain(effect.column), ylabel=plain(scale))
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0, "frameon": False}
    ax.legend(fontsize="small", ncols=2, handlelength=1.2, columnspacing=1, **above)
    return ax
