"""One tree, as boxes and lines."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stagewise.data.encodings import NUMBER, Categories, Ordered
from stagewise.data.singles import last_rounding_to
from stagewise.explain.columns import names_with_derived
from stagewise.explain.leaves import forest_of
from stagewise.model.forest import EVERY_OUTPUT
from stagewise.plot.canvas import one_axes, plain

_MOST_LEVELS = 3


def tree(model: Any, index: int = 0, *, max_depth: int = 3, ax: Any = None) -> Any:
    """The tree at `index`, down to `max_depth`. Leaves show what they add to the score."""
    check_is_fitted(model)
    names, forest = list(map(plain, names_with_derived(model.model_))), forest_of(model.model_)
    if index not in range(len(forest)):
        raise ValueError(f"index must be from 0 to {len(forest) - 1}, not {index!r}.")
    nodes, first, ends = forest[index], forest.tree_starts[index], 0
    sides = dict(forest.goes_right(model.model_.level_counts()))
    outputs, output, values = model._output_names(), forest.tree_outputs[index], forest.leaf_numbers()[first:]
    places: dict[int, tuple[float, int]] = {}

    def place(node: int, depth: int) -> float:
        nonlocal ends
        if nodes["left"][node] and depth < max_depth:
            x = (place(nodes["left"][node], depth + 1) + place(nodes["left"][node] + 1, depth + 1)) / 2
        else:
            x, ends = ends, ends + 1
        places[int(node)] = x, -depth
        return x

    place(0, 0)
    deepest = -min(y for _, y in places.values())
    ax = one_axes(ax, (max(4, 1.3 * ends), 1 + 1.1 * deepest))
    for node, (x, y) in places.items():
        left = int(nodes["left"][node])
        if left and left in places:
            encoding = model.model_.schema.encodings.get(nodes["column"][node], NUMBER)
            text = _question(names[nodes["column"][node]], nodes[node], encoding, sides.get(first + node))
            for child, answer in ((left, "yes"), (left + 1, "no")):
                child_x, child_y = places[child]
                ax.plot([x, child_x], [y, child_y], color="0.6", linewidth=1)
                answer += ", gap" * bool(nodes["missing_left"][node] == (child == left))
                ax.text((x + child_x) / 2, y - 0.5, answer, **_style("white", "none", 7))
        elif left:
            text = "…"
        elif output == EVERY_OUTPUT:
            vector = forest.vectors.reshape(-1, len(model.model_.start))[int(values[node])]
            text = f"{plain(outputs[vector.argmax()] if outputs else '', 12)}\n{vector.max():+.3g}"
        else:
            text = f"{values[node] * model._score_factor():+.3g}"
        ax.text(x, y, text, **_style("#e6eef7" if left else "#fdebd7", "0.5", 8))
    ax.set(xlim=(-0.6, ends - 0.4), ylim=(-deepest - 0.3, 0.3))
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


def _question(name: str, node: Any, encoding: Any, goes_right: Any) -> str:
    if goes_right is not None:
        left = [plain(encoding.levels[code], 12) for code in np.flatnonzero(~goes_right[1:])]
        more = f" +{len(left) - _MOST_LEVELS}" if len(left) > _MOST_LEVELS else ""
        return f"{name} in\n{', '.join(left[:_MOST_LEVELS])}{more}"
    threshold = node["threshold"]
    if threshold == np.inf:
        return f"{name}\nis present"
    if isinstance(encoding, Categories):
        return f"{name}\n≤ {plain(encoding.levels[max(0, int(threshold))], 12)}"
    if isinstance(encoding, Ordered) and encoding.steps:
        threshold = encoding.steps[min(int(threshold), len(encoding.steps) - 1)][0]
    elif abs(threshold) < 1e38 and threshold == last_rounding_to(single := np.float32(threshold)):
        # It was moved to the end of a float32's range, so show the zero or whole hour that it stood for.
        hour = round(threshold / 3600) * 3600
        is_hour = encoding.kind == "date" and np.float32(hour) == single
        threshold = hour if is_hour else float(single)
    shown = np.datetime64(int(threshold), "s") if encoding.kind == "date" else f"{threshold:.4g}"
    return f"{name}\n≤ {shown}"
