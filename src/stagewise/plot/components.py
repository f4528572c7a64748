"""Pictures of a componentwise model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stagewise.model.curves import Curves
from stagewise.plot.canvas import column_names, grid, one_axes, output_of, plain
from stagewise.runtime.jit import Array

_MOST_CURVES, _MOST_LEVELS, _MOST_LABELS = 6, 15, 10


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
    names, schema, output = column_names(model), model.model_.schema, output_of(model, label)
    if columns is None:
        shares = model.feature_importances_
        count = max(1, min(_MOST_CURVES, np.count_nonzero(shares)))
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
            largest = np.argsort(-np.abs(effects), kind="stable")[:_MOST_LEVELS]
            shown = np.sort([level for level in largest if values[level] is not None or effects[level]])
            ticks = ["missing" if level is None else plain(level, 12) for level in values[shown]]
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
    names, output = column_names(model), output_of(model, label)
    selected = model.selected_.reshape(model.n_estimators_, -1)[:, output]
    chosen = np.array(list(dict.fromkeys(selected.tolist())))
    has_slopes = hasattr(model, "coef_") and (model.model_.schema.level_counts()[chosen] < 0).all()
    if has_slopes:
        lines = model.coef_path_.reshape(len(selected), -1, len(names))[:, output, chosen]
    else:
        lines = np.cumsum(selected[:, None] == chosen, axis=0)
    ax = one_axes(ax)
    for rank, (position, line) in enumerate(zip(chosen, lines.T, strict=True)):
        style = {"label": names[position]} if rank < _MOST_LABELS else {"color": "0.7", "linewidth": 1}
        ax.plot(np.append(0, line), **style)
    ax.set(xlabel="round", ylabel="coefficient" if has_slopes else "times chosen")
    ax.legend(title="in order of entry", loc="upper left", bbox_to_anchor=(1, 1))
    return ax
