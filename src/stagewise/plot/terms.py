"""Pictures of a model's terms: one tree, or the curves of a componentwise model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stagewise.data.encodings import NUMBER, Categories, Ordered
from stagewise.data.thresholds import last_rounding_to
from stagewise.explain.columns import names_with_derived
from stagewise.explain.nodes import forest_of
from stagewise.model.curves import Curves
from stagewise.model.forest import EVERY_OUTPUT
from stagewise.plot.canvas import column_names, grid, one_axes, output_of, plain
from stagewise.runtime.jit import Array

_MAX_CATEGORIES_IN_SPLIT = 3
_MAX_CURVES = 6
_MAX_BARS = 15
_MAX_LABELS = 10


def tree(model: Any, index: int = 0, *, max_depth: int = 3, ax: Any = None) -> Any:
    """The tree at `index`, down to `max_depth`. Leaves show what they add to the raw score."""
    check_is_fitted(model)
    names = list(map(plain, names_with_derived(model.model_)))
    forest = forest_of(model.model_)
    if index not in range(len(forest)):
        raise ValueError(f"index must be from 0 to {len(forest) - 1}, not {index!r}.")
    nodes = forest[index]
    first = forest.tree_starts[index]
    n_leaves = 0
    category_sides = dict(forest.goes_right(model.model_.category_counts()))
    outputs = model.output_names_
    output = forest.tree_outputs[index]
    values = forest.leaf_numbers()[first:]
    positions: dict[int, tuple[float, int]] = {}

    def lay_out(node: int, depth: int) -> float:
        nonlocal n_leaves
        left = nodes["left"][node]
        if left and depth < max_depth:
            x = (lay_out(left, depth + 1) + lay_out(left + 1, depth + 1)) / 2
        else:
            x = n_leaves
            n_leaves += 1
        positions[int(node)] = x, -depth
        return x

    lay_out(0, 0)
    deepest = -min(y for _, y in positions.values())
    ax = one_axes(ax, (max(4, 1.3 * n_leaves), 1 + 1.1 * deepest))
    for node, (x, y) in positions.items():
        left = int(nodes["left"][node])
        if left and left in positions:
            feature = nodes["column"][node]
            encoding = model.model_.schema.encodings.get(feature, NUMBER)
            text = _split_text(names[feature], nodes[node], encoding, category_sides.get(first + node))
            for child, answer in ((left, "yes"), (left + 1, "no")):
                child_x, child_y = positions[child]
                ax.plot([x, child_x], [y, child_y], color="0.6", linewidth=1)
                answer += ", missing" * bool(nodes["missing_left"][node] == (child == left))
                ax.text((x + child_x) / 2, y - 0.5, answer, **_style("white", "none", 7))
        elif left:
            text = "…"
        elif output == EVERY_OUTPUT:
            vector = forest.vectors.reshape(-1, model.model_.n_outputs)[int(values[node])]
            text = f"{plain(outputs[vector.argmax()] if outputs else '', 12)}\n{vector.max():+.3g}"
        else:
            text = f"{values[node] * model.score_factor_:+.3g}"
        ax.text(x, y, text, **_style("#e6eef7" if left else "#fdebd7", "0.5", 8))
    ax.set(xlim=(-0.6, n_leaves - 0.4), ylim=(-deepest - 0.3, 0.3))
    if outputs:
        number = np.searchsorted(forest.round_starts(len(outputs)), index, "right")
        shown = (
            "each leaf's largest step" if output == EVERY_OUTPUT else f"the score of {plain(outputs[output])}"
        )
        ax.set_title(f"round {number}: {shown}")
    ax.set_axis_off()
    return ax


def _style(fill: str, edge: str, size: int) -> dict[str, Any]:
    box = {"boxstyle": "round", "facecolor": fill, "edgecolor": edge}
    return {"ha": "center", "va": "center", "fontsize": size, "bbox": box}


def _split_text(name: str, node: Any, encoding: Any, goes_right: Any) -> str:
    if goes_right is not None:
        left = [plain(encoding.levels[code], 12) for code in np.flatnonzero(~goes_right[1:])]
        more = f" +{len(left) - _MAX_CATEGORIES_IN_SPLIT}" if len(left) > _MAX_CATEGORIES_IN_SPLIT else ""
        return f"{name} in\n{', '.join(left[:_MAX_CATEGORIES_IN_SPLIT])}{more}"
    threshold = node["threshold"]
    if threshold == np.inf:
        return f"{name}\nis present"
    if isinstance(encoding, Categories):
        return f"{name}\n≤ {plain(encoding.levels[max(0, int(threshold))], 12)}"
    if isinstance(encoding, Ordered) and encoding.steps:
        threshold = encoding.steps[min(int(threshold), len(encoding.steps) - 1)][0]
    elif abs(threshold) < 1e38 and threshold == last_rounding_to(rounded := np.float32(threshold)):
        # It was moved to the end of a float32's range, so show the zero or whole hour that it stood for.
        hour = round(threshold / 3600) * 3600
        is_hour = encoding.kind == "date" and np.float32(hour) == rounded
        threshold = hour if is_hour else float(rounded)
    shown = np.datetime64(int(threshold), "s") if encoding.kind == "date" else f"{threshold:.4g}"
    return f"{name}\n≤ {shown}"


def curves(
    model: Any, columns: Sequence[str | int] | None = None, *, label: Any = None, axes: Any = None
) -> Array:
    """What each column adds to the score, on one scale: by default, the six columns that gained most.

    With three or more classes, `label` says whose score to show.
    """
    if not isinstance(model.model_.terms, Curves):
        raise ValueError(
            "curves needs a model fitted with estimator=sw.learners.Linear() or Spline(). "
            "For any other model, use sw.plot.partial_dependence."
        )
    names = column_names(model)
    schema = model.model_.schema
    output = output_of(model, label)
    if columns is None:
        shares = model.feature_importances_
        count = max(1, min(_MAX_CURVES, np.count_nonzero(shares)))
        positions = np.argsort(-shares, kind="stable")[:count].tolist()
    else:
        positions = [schema.position_of(column) for column in columns]
    found = [model.curve(schema.names[position] if schema.names else position) for position in positions]
    across = len(positions) if axes is not None or len(positions) <= 4 else 3
    axes = grid(axes, math.ceil(len(positions) / across), across, sharey=True)
    for ax, position, (values, effects) in zip(axes.flat, positions, found, strict=False):
        effects = effects.reshape(len(values), -1)[:, output]
        ax.axhline(0, color="0.8", linewidth=1)
        if values.dtype == object:
            largest = np.argsort(-np.abs(effects), kind="stable")[:_MAX_BARS]
            shown = np.sort(
                [category for category in largest if values[category] is not None or effects[category]]
            )
            ticks = ["missing" if category is None else plain(category, 12) for category in values[shown]]
            ax.bar(range(len(shown)), effects[shown], tick_label=ticks)
            ax.tick_params(axis="x", labelrotation=45 * (len(shown) > 3))
        else:
            is_date = getattr(schema.encodings.get(position), "kind", None) == "date"
            ax.plot(values[:-1].astype("M8[s]") if is_date else values[:-1], effects[:-1])
            ax.tick_params(axis="x", labelrotation=45 * is_date)
            if abs(effects[-1]) > 0:
                ax.axhline(effects[-1], color="C1", linestyle=":", label="missing")
                ax.legend()
        ax.set_xlabel(names[position])
    for ax in axes.flat[len(positions) :]:
        ax.set_visible(False)
    for ax in axes[:, 0]:
        ax.set_ylabel("added to the score")
    return axes


def paths(model: Any, *, label: Any = None, ax: Any = None) -> Any:
    """Each column's slope, round by round; with splines or categories, how often it has been chosen."""
    names = column_names(model)
    output = output_of(model, label)
    selected = model.selected_.reshape(model.n_estimators_, -1)[:, output]
    chosen = np.array(list(dict.fromkeys(selected.tolist())))
    has_slopes = hasattr(model, "coef_") and (model.model_.schema.category_counts()[chosen] < 0).all()
    if has_slopes:
        lines = model.coef_path_.reshape(len(selected), -1, len(names))[:, output, chosen]
    else:
        lines = np.cumsum(selected[:, None] == chosen, axis=0)
    ax = one_axes(ax)
    for rank, (position, line) in enumerate(zip(chosen, lines.T, strict=True)):
        style = {"label": names[position]} if rank < _MAX_LABELS else {"color": "0.7", "linewidth": 1}
        ax.plot(np.append(0, line), **style)
    ax.set(xlabel="round", ylabel="coefficient" if has_slopes else "times chosen")
    ax.legend(title="in order of entry", loc="upper left", bbox_to_anchor=(1, 1))
    return ax
