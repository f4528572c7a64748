"""Pictures of SHAP values (Lundberg and Lee, 2017) and of partial dependence (Friedman, 2001).

With several classes, quantiles or outputs, `label` says which to show.
"""

from typing import Any

import numpy as np
import scipy.stats
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap

from stagewise.explain.columns import cell_text, codes_at, number_for_people, position_in
from stagewise.explain.effects import PartialDependence
from stagewise.explain.explanation import Explanation, output_position
from stagewise.plot.canvas import BLUE, GREY, RED, lay_out_x, one_axes, plain
from stagewise.runtime.jit import Array

_LOW_TO_HIGH = LinearSegmentedColormap.from_list("rising", [BLUE, "#9467bd", RED]).with_extremes(bad=GREY)
_WORDS_IN_LABEL = 3
_MAX_DOTS = 3000
_SWARM_BINS = 80
_MAX_COLOURED_CATEGORIES = 9
_MAX_OUTPUTS = 7


def beeswarm(explanation: Explanation, *, most: int = 12, label: Any = None, ax: Any = None) -> Any:
    """A dot for each row and column, coloured by its value. Categories and missing values are grey."""
    explanation = _one_output(explanation, label)
    top = np.argsort(-explanation.importances(), kind="stable")[: _at_least_one(most)][::-1]
    shown = _thinned(explanation)
    ax = one_axes(ax, (7, 1.2 + 0.36 * max(3, len(top))))
    span = float(np.ptp(shown.values[:, top])) or 1.0
    ax.axvline(0, color="0.8", linewidth=1, zorder=0)
    for height, position in enumerate(top):
        values = shown.values[:, position]
        shades = _LOW_TO_HIGH(_ranks(shown, position))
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
    """How one row's raw score is reached from the base value, from the bottom up."""
    explanation = _one_output(explanation, label)
    if row not in range(-len(explanation), len(explanation)):
        raise ValueError(f"row must be from 0 to {len(explanation) - 1}, not {row!r}.")
    one = explanation[row]
    values = one.values[0]
    base = float(one.base_values[0])
    order = np.argsort(-np.abs(values), kind="stable")
    top, rest = np.split(order, [len(order) if len(order) <= _at_least_one(most) else most - 1])
    labels = [_cell_label(one, column) for column in top]
    labels += [f"{len(rest):,} other columns"] * bool(len(rest))
    steps = np.append(values[top], values[rest].sum())[: len(labels)][::-1]
    ends = base + np.cumsum(steps)
    heights = np.arange(len(steps))

    ax = one_axes(ax, (7, 1.3 + 0.32 * len(steps)))
    ax.barh(heights, steps, 0.66, ends - steps, color=np.where(steps < 0, BLUE, RED), tick_label=labels[::-1])
    ax.vlines(ends[:-1], heights[:-1] - 0.33, heights[1:] + 0.33, "0.6", linewidth=0.7)
    beside = {"xytext": (4, 0), "textcoords": "offset points", "va": "center", "fontsize": "small"}
    for height, step, end in zip(heights, steps, ends, strict=True):
        ax.annotate("+" * bool(step > 0) + number_for_people(step), (max(end, end - step), height), **beside)
    low = min(base, ends.min())
    high = max(base, ends.max())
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
    ax = one_axes(ax)
    cells = shown.column_at(position)
    values = shown.values[:, position]
    x, is_shown = lay_out_x(ax, cells)
    if cells.dtype == object:
        x = x + np.random.default_rng(0).uniform(-0.25, 0.25, len(x))
    elif (is_missing := np.isnan(cells)).any():
        marks = {"marker": 1, "color": GREY, "transform": ax.get_yaxis_transform(), "label": "missing"}
        ax.plot(np.zeros(is_missing.sum()), values[is_missing], linestyle="", **marks)
        ax.update_datalim(np.column_stack([values, values]), updatex=False)
    ax.axhline(0, color="0.8", linewidth=1, zorder=0)
    dots = _dots(len(shown))
    title = None
    if other is None:
        ax.scatter(x[is_shown], values[is_shown], color=BLUE, **dots)
    elif (groups := shown.column_at(other)).dtype != object:
        ax.scatter(x[is_shown], values[is_shown], c=_LOW_TO_HIGH(_ranks(shown, other)[is_shown]), **dots)
        _colour_bar(ax, plain(shown.feature_names[other]))
    else:
        texts = np.array(list(map(cell_text, groups)), object)
        title = plain(shown.feature_names[other], 20)
        categories, counts = np.unique(texts, return_counts=True)
        for category in np.sort(categories[np.argsort(-counts, kind="stable")[:_MAX_COLOURED_CATEGORIES]]):
            in_category = is_shown & (texts == category)
            ax.scatter(x[in_category], values[in_category], label=plain(category, 20), **dots)
            is_shown = is_shown & ~in_category
        if is_shown.any():
            ax.scatter(x[is_shown], values[is_shown], color="0.8", label="the others", zorder=0.5, **dots)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(title=title, fontsize="small", markerscale=1.5)
    ax.set(xlabel=plain(shown.feature_names[position]), ylabel=_effect(shown))
    return ax


def partial_dependence(
    effect: PartialDependence, *, curves: int = 50, label: Any = None, ax: Any = None
) -> Any:
    """The average prediction against a column, over the `curves` of some single rows.

    With several classes, quantiles or outputs, it shows their averages, unless `label` picks one.
    """
    _check_type(effect, PartialDependence, "partial_dependence(...)")
    individual = effect.individual
    average = effect.average
    names = effect.output_names
    scale = effect.scale
    if names and label is not None:
        output = output_position(names, label)
        individual = individual[..., output]
        average = average[:, output]
        names = None
        scale = f"{scale} ({label})"
    ax = one_axes(ax)
    is_category = effect.values.dtype == object
    x, is_shown = lay_out_x(ax, effect.values, len(effect.values))
    shown = np.flatnonzero(is_shown)[np.argsort(x[is_shown], kind="stable")]
    style: Any = {"marker": "o", "linestyle": ""} if is_category or len(shown) == 1 else {"linewidth": 2.2}
    if names is None:
        rows = np.random.default_rng(0).permutation(len(individual))[:curves]
        ax.plot(x[shown], individual[rows][:, shown].T, color=GREY, linewidth=0.6, alpha=0.45)
        lines = [(average, BLUE, "average")]
    else:
        moved = np.sort(np.argsort(-np.ptp(average, axis=0), kind="stable")[:_MAX_OUTPUTS])
        lines = [
            (average[:, output], f"C{turn}", plain(names[output], 16)) for turn, output in enumerate(moved)
        ]
    for heights, colour, name in lines:
        ax.plot(x[shown], heights[shown], color=colour, label=name, **style)
    if not is_category and (is_missing := np.isnan(effect.values)).any():
        for heights, colour, _ in lines:
            ax.axhline(heights[is_missing.argmax()], color=colour, linestyle=":", linewidth=1.2)
        ax.plot([], [], color=BLUE if names is None else "0.3", linestyle=":", label="if missing")
    ax.set(xlabel=plain(effect.column), ylabel=plain(scale))
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0, "frameon": False}
    ax.legend(fontsize="small", ncols=2, handlelength=1.2, columnspacing=1, **above)
    return ax


def _cell_label(one: Explanation, position: int) -> str:
    """Of a single row. A text is shown by the words that did most to move the score its way."""
    name = plain(one.feature_names[position], 24)
    if one.text_rows and position in one.text_rows.texts:
        words, effects = one.text_rows.word_effects(0, position)
        pushes = effects[:, 0] * np.sign(one.values[0, position])
        strongest = [words[index] for index in np.argsort(-pushes, kind="stable") if pushes[index] > 0]
        if strongest:
            return f"{name} has {plain(', '.join(strongest[:_WORDS_IN_LABEL]), 28)}"
    return f"{name} = {plain(cell_text(one.column_at(position)[0]), 20)}"


def _check_type(result: Any, expected: type, call: str) -> None:
    if not isinstance(result, expected):
        raise TypeError(f"This plot takes the result of model.{call}, not a {type(result).__name__}.")


def _one_output(explanation: Explanation, label: Any) -> Explanation:
    _check_type(explanation, Explanation, "explain(X)")
    if not len(explanation):
        raise ValueError("The explanation has no rows to draw.")
    return explanation.of(label)


def _at_least_one(most: int) -> int:
    if most < 1:
        raise ValueError(f"most must be at least 1, not {most}.")
    return most


def _thinned(explanation: Explanation) -> Explanation:
    """More dots would only hide each other."""
    if len(explanation) <= _MAX_DOTS:
        return explanation
    return explanation[np.random.default_rng(0).choice(len(explanation), _MAX_DOTS, replace=False)]


def _dots(count: int) -> dict[str, Any]:
    return {"s": 14 if count < 400 else 8, "linewidths": 0, "alpha": 0.8, "rasterized": count > 200}


def _effect(explanation: Explanation) -> str:
    return f"effect on: {plain(explanation.scale, 60)}"


def _ranks(explanation: Explanation, position: int) -> Array:
    """From 0 to 1, so that a few extreme values do not take all the colour; NaN where there is no order."""
    if explanation.schema.category_counts()[position] >= 0:
        return np.full(len(explanation), np.nan)
    ranks = scipy.stats.rankdata(codes_at(explanation.schema, explanation.data, position), nan_policy="omit")
    low = np.fmin.reduce(ranks)
    high = np.fmax.reduce(ranks)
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
