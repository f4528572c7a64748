"""Pictures of SHAP values. With several classes, quantiles or outputs, `label` says which to show."""

from typing import Any

import numpy as np
import scipy.stats
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap

from stagewise.explain.columns import cell_text, codes_at, number_for_people, position_in
from stagewise.explain.explanation import Explanation
from stagewise.plot.canvas import BLUE, GREY, RED, horizontal, one_axes, plain
from stagewise.runtime.jit import Array

_LOW_TO_HIGH = LinearSegmentedColormap.from_list("low to high", [BLUE, "#9467bd", RED]).with_extremes(
    bad=GREY
)
_MOST_DOTS, _SWARM_BINS, _MOST_COLOURED_LEVELS = 3000, 80, 9


def beeswarm(explanation: Explanation, *, most: int = 12, label: Any = None, ax: Any = None) -> Any:
    """A dot for each row and column, coloured by the row's value there. Categories and gaps are grey."""
    explanation = _one_output(explanation, label)
    top = np.argsort(-explanation.importances(), kind="stable")[: _at_least_one(most)][::-1]
    shown, ax = _thinned(explanation), one_axes(ax, (7, 1.2 + 0.36 * max(3, len(top))))
    span = float(np.ptp(shown.values[:, top])) or 1.0
    ax.axvline(0, color="0.8", linewidth=1, zorder=0)
    for height, position in enumerate(top):
        values, shades = shown.values[:, position], _LOW_TO_HIGH(_ranks(shown, position))
        ax.scatter(values, height + _swarm(values / span), c=shades, **_dots(len(shown)))
    names = explanation.feature_names
    ax.set_yticks(range(len(top)), [plain(names[position], 28) for position in top])
    ax.set(xlabel=_effect(explanation), ylim=(-0.6, len(top) - 0.4))
    ax.locator_params(axis="x", nbins=6)
    _colour_bar(ax, "the column's value")
    return ax


def waterfall(
    explanation: Explanation, row: int = 0, *, most: int = 10, label: Any = None, ax: Any = None
) -> Any:
    """How one row's score is reached from the base value, from the bottom up."""
    explanation = _one_output(explanation, label)
    if row not in range(-len(explanation), len(explanation)):
        raise ValueError(f"row must be from 0 to {len(explanation) - 1}, not {row!r}.")
    one, names = explanation[row], explanation.feature_names
    values, base = one.values[0], float(one.base_values[0])
    order = np.argsort(-np.abs(values), kind="stable")
    top, rest = np.split(order, [len(order) if len(order) <= _at_least_one(most) else most - 1])
    labels = [f"{plain(names[each], 24)} = {plain(cell_text(one.column_at(each)[0]), 20)}" for each in top]
    labels += [f"{len(rest):,} other columns"] * bool(len(rest))
    steps = np.append(values[top], values[rest].sum())[: len(labels)][::-1]
    ends, heights = base + np.cumsum(steps), np.arange(len(steps))

    ax = one_axes(ax, (7, 1.3 + 0.32 * len(steps)))
    ax.barh(heights, steps, 0.66, ends - steps, color=np.where(steps < 0, BLUE, RED), tick_label=labels[::-1])
    ax.vlines(ends[:-1], heights[:-1] - 0.33, heights[1:] + 0.33, "0.6", linewidth=0.7)
    beside = {"xytext": (4, 0), "textcoords": "offset points", "va": "center", "fontsize": "small"}
    for height, step, end in zip(heights, steps, ends, strict=True):
        ax.annotate("+" * bool(step > 0) + number_for_people(step), (max(end, end - step), height), **beside)
    low, high = min(base, ends.min()), max(base, ends.max())
    for name, x, y in (("base", base, -0.9), ("this row", ends[-1], len(steps) - 0.1)):
        inwards = beside | {"xytext": (-4, 0), "ha": "right"} if x - low > high - x else beside
        ax.axvline(x, color="0.6", linewidth=0.8, linestyle=":", zorder=0)
        ax.annotate(f"{name}: {number_for_people(x)}", (x, y), **inwards, fontweight="bold")
    room = (high - low) or abs(high) or 1.0
    ax.set(xlim=(low - 0.04 * room, high + 0.3 * room), ylim=(-1.4, len(steps) + 0.4))
    ax.set_xlabel(plain(explanation.scale, 70))
    ax.locator_params(axis="x", nbins=6)
    return ax


def dependence(
    explanation: Explanation,
    column: str | int,
    *,
    color: str | int | None = None,
    label: Any = None,
    ax: Any = None,
) -> Any:
    """A column's SHAP values against its own. Colouring by another column shows how the two interact."""
    shown = _thinned(_one_output(explanation, label))
    position = position_in(shown.schema, column)
    other = None if color is None else position_in(shown.schema, color)
    ax, cells, values = one_axes(ax), shown.column_at(position), shown.values[:, position]
    x, has_place = horizontal(ax, cells)
    if cells.dtype == object:
        x = x + np.random.default_rng(0).uniform(-0.25, 0.25, len(x))
    elif (is_gap := np.isnan(cells)).any():
        marks = {"marker": 1, "color": GREY, "transform": ax.get_yaxis_transform(), "label": "missing"}
        ax.plot(np.zeros(is_gap.sum()), values[is_gap], linestyle="", **marks)
        ax.update_datalim(np.column_stack([values, values]), updatex=False)
    ax.axhline(0, color="0.8", linewidth=1, zorder=0)
    dots, title = _dots(len(shown)), None
    if other is None:
        ax.scatter(x[has_place], values[has_place], color=BLUE, **dots)
    elif (groups := shown.column_at(other)).dtype != object:
        ax.scatter(x[has_place], values[has_place], c=_LOW_TO_HIGH(_ranks(shown, other)[has_place]), **dots)
        _colour_bar(ax, plain(shown.feature_names[other]))
    else:
        texts, title = np.array(list(map(cell_text, groups)), object), plain(shown.feature_names[other], 20)
        levels, counts = np.unique(texts, return_counts=True)
        for level in np.sort(levels[np.argsort(-counts, kind="stable")[:_MOST_COLOURED_LEVELS]]):
            own = has_place & (texts == level)
            ax.scatter(x[own], values[own], label=plain(level, 20), **dots)
            has_place = has_place & ~own
        if has_place.any():
            ax.scatter(x[has_place], values[has_place], color="0.8", label="the others", zorder=0.5, **dots)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(title=title, fontsize="small", markerscale=1.5)
    ax.set(xlabel=plain(shown.feature_names[position]), ylabel=_effect(shown))
    return ax


def _one_output(explanation: Explanation, label: Any) -> Explanation:
    if not isinstance(explanation, Explanation):
        raise TypeError(
            f"This plot takes the result of model.explain(X), not a {type(explanation).__name__}."
        )
    if not len(explanation):
        raise ValueError("The explanation has no rows to draw.")
    return explanation.of(label)


def _at_least_one(most: int) -> int:
    if most < 1:
        raise ValueError(f"most must be at least 1, not {most}.")
    return most


def _thinned(explanation: Explanation) -> Explanation:
    """More dots would only hide each other."""
    if len(explanation) <= _MOST_DOTS:
        return explanation
    return explanation[np.random.default_rng(0).choice(len(explanation), _MOST_DOTS, replace=False)]


def _dots(count: int) -> dict[str, Any]:
    return {"s": 14 if count < 400 else 8, "linewidths": 0, "alpha": 0.8, "rasterized": count > 200}


def _effect(explanation: Explanation) -> str:
    return f"effect on: {plain(explanation.scale, 60)}"


def _ranks(explanation: Explanation, position: int) -> Array:
    """From 0 to 1, so that a few extreme values do not take all the colour; NaN where there is no order."""
    if explanation.schema.level_counts()[position] >= 0:
        return np.full(len(explanation), np.nan)
    ranks = scipy.stats.rankdata(codes_at(explanation.schema, explanation.data, position), nan_policy="omit")
    low, high = np.fmin.reduce(ranks), np.fmax.reduce(ranks)
    return (ranks - low) / (high - low) if high > low else ranks * 0 + 0.5


def _swarm(x: Array) -> Array:
    """Heights that stack the dots of one bin alternately above and below their line."""
    bins = np.round(x * _SWARM_BINS)
    order = np.lexsort((np.random.default_rng(0).random(len(x)), bins))
    turns = np.empty(len(x))
    turns[order] = np.arange(len(x)) - bins[order].searchsorted(bins[order])
    heights = np.ceil(turns / 2) * (1 - 2 * (turns % 2))
    return 0.4 * heights / max(5, np.abs(heights).max())


def _colour_bar(ax: Any, label: str) -> None:
    bar = ax.figure.colorbar(ScalarMappable(cmap=_LOW_TO_HIGH), ax=ax, aspect=40, pad=0.02)
    bar.set_ticks([0, 1], labels=["low", "high"])
    bar.set_label(label, labelpad=-12)
    bar.outline.set_visible(False)
