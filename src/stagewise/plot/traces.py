"""Round by round, from a model fitted with `trace=True`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from stagewise.data.design import column_of
from stagewise.data.encodings import NUMBER, Categories
from stagewise.data.targets import class_codes, finite_numbers, read_vector
from stagewise.plot.canvas import column_names, grid, output_of, plain
from stagewise.runtime.jit import Array

_DOTS = {"s": 7, "color": "0.6", "linewidths": 0}
_MESH = 200
_MAX_TICKS = 15


def rounds(
    model: Any,
    X: Any,
    y: Any,
    *,
    rounds: Sequence[int] | None = None,
    column: str | int = 0,
    label: Any = None,
    axes: Any = None,
) -> Array:
    """One row for each round: what the learner was fitted to, what it added, and the fit afterwards.

    `X` and `y` are the training data, and the horizontal axis is `column`. Rounds count from 1. With three
    or more classes, `label` says whose score to show.
    """
    encoded, target, chosen = _training_data(model, X, y, rounds, default=[1, 2, 3])
    position = model.model_.schema.position_of(column)
    output = output_of(model, label)
    x = column_of(encoded, position)
    order = np.argsort(x)
    encoding = model.model_.schema.encodings.get(position, NUMBER)
    if encoding.kind == "date":
        x = np.where(np.isnan(x), np.datetime64("NaT", "s"), np.nan_to_num(x).astype("M8[s]"))
    # With other columns at work, the fit is not a function of this one.
    style = {"linestyle": "-"} if encoded.shape[1] == 1 else {"linestyle": "", "marker": ".", "markersize": 3}
    is_classifier = model.model_.classes is not None
    if is_classifier:
        target = np.where(target == (output if model.model_.n_outputs > 1 else 1), 1, -1)

    def shown(values: Array) -> Array:
        return values if values.ndim == 1 else values[:, output]

    axes = grid(axes, len(chosen), 3, sharex=True, sharey="col")
    for number, (given, added, fit) in zip(chosen, axes, strict=True):
        snapshot = model.trace_[number - 1]
        dots = _DOTS | {"s": _DOTS["s"] * np.minimum(snapshot.weights * len(x), 30)}
        has_residuals = snapshot.residuals is not None
        given.scatter(x, shown(snapshot.residuals) if has_residuals else target, **dots)
        given.set_title(f"{number}: {'pseudo-residuals' if has_residuals else 'weighted targets'}")
        added.axhline(0, color="0.8", linewidth=1)
        added.plot(x[order], shown(snapshot.change)[order], color="C1", **style)
        added.set_title(f"{number}: the new learner, as added")
        fit.scatter(x, target, **_DOTS)
        fit.plot(x[order], shown(snapshot.scores)[order], color="C0", **style)
        fit.set_title(f"{number}: {'the score' if is_classifier else 'the fit'}")
    for ax in axes[-1]:
        ax.set_xlabel(column_names(model)[position])
        if isinstance(encoding, Categories) and len(encoding.levels) <= _MAX_TICKS:
            ax.set_xticks(range(len(encoding.levels)), [plain(level, 12) for level in encoding.levels])
        ax.tick_params(axis="x", labelrotation=0 if encoding.kind == "number" else 45)
    return axes


def point_weights(
    model: Any, X: Any, y: Any, *, rounds: Sequence[int] | None = None, axes: Any = None
) -> Array:
    """For a classifier on two columns: a round's weights as dot sizes, over the boundary after it."""
    names = column_names(model)
    if len(names) != 2 or model.model_.classes is None or (model.model_.schema.category_counts() >= 0).any():
        raise ValueError("point_weights needs a classifier that was fitted to two numeric columns.")
    encoded, codes, chosen = _training_data(model, X, y, rounds, default=[1, 2, 3, model.n_estimators_])
    points = np.array([column_of(encoded, position) for position in (0, 1)])
    mesh = np.meshgrid(*map(_mesh_axis, points))
    mesh_rows = np.column_stack([coordinates.ravel() for coordinates in mesh])
    stops = sorted(set(chosen))
    stages = dict(zip(stops, model.model_.scores_after(stops, mesh_rows, model.n_jobs), strict=True))
    colours = [f"C{code % 10}" for code in range(len(model.classes_))]
    axes = grid(axes, 1, len(chosen), (3, 3.1), sharex=True, sharey=True)[0]
    for number, ax in zip(chosen, axes, strict=True):
        regions = model.model_.inverse_link(stages[number]).argmax(axis=1).reshape(_MESH, _MESH)
        ax.contourf(*mesh, regions, levels=np.arange(len(colours) + 1) - 0.5, colors=colours, alpha=0.15)
        areas = model.trace_[number - 1].weights * min(1200, 60 * len(codes)) * max(1, len(codes) / 150)
        for code, name in enumerate(model.classes_):
            rows = codes == code
            style = {"label": plain(name), "linewidths": 0, "alpha": 0.8}
            ax.scatter(*points[:, rows], 2 + areas[rows], colours[code], **style)
        ax.set(title=f"round {number}", xlabel=names[0])
    axes[0].set_ylabel(names[1])
    for handle in axes[-1].legend(loc="upper left", bbox_to_anchor=(1, 1)).legend_handles:
        handle.set_sizes([30])
    return axes


def _mesh_axis(values: Array) -> Array:
    finite = values[np.isfinite(values)]
    margin = 0.1 * np.ptp(finite)
    return np.linspace(finite.min() - margin, finite.max() + margin, _MESH)


def _training_data(
    model: Any, X: Any, y: Any, chosen: Sequence[int] | None, default: list[int]
) -> tuple[Any, Array, list[int]]:
    encoded = model.model_.encode(X)
    if not getattr(model, "trace_", None):
        raise ValueError(
            "This plot needs a model fitted with trace=True. A saved model does not keep its trace."
        )
    if encoded.shape[0] != len(model.trace_[0].weights):
        raise ValueError(
            f"X has {encoded.shape[0]} rows, but the trace has {len(model.trace_[0].weights)}. "
            "Pass the rows trained on, in order and without those of weight zero; to stop early, use X_val."
        )
    last = len(model.trace_)
    chosen = np.unique(np.minimum(default, last)).tolist() if chosen is None else np.ravel(chosen).tolist()
    if not chosen or not all(1 <= number <= last for number in chosen):
        raise ValueError(f"rounds must be from 1 to {last}, not {chosen}.")
    vector = read_vector(y, "y", encoded.shape[0])
    classes = model.model_.classes
    target = finite_numbers(vector, "y") if classes is None else class_codes(vector, classes, "y")
    return encoded.tocsc() if scipy.sparse.issparse(encoded) else encoded, target, chosen
