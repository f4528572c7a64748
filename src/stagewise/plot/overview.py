"""Learning curves, importances, and the losses side by side."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stagewise.losses import AbsoluteError, Exponential, Huber, LogLoss, Loss, Quantile, SquaredError, Tukey
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.plot.canvas import column_names, grid, one_axes, plain
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool


def learning_curves(model: Any, *, ax: Any = None) -> Any:
    """The training and validation loss after each round, with a dot at the best validation loss."""
    check_is_fitted(model)
    if not any(model.history_.values()):
        raise ValueError("This model has no history: it was not fitted by stagewise.")
    ax = one_axes(ax)
    for name in filter(model.history_.get, ("train", "validation")):
        curve = model.history_[name]
        (line,) = ax.plot(np.arange(1, len(curve) + 1), curve, label=name)
        if name == "validation":
            best = (np.nanargmax if model.metric_.startswith("NDCG") else np.nanargmin)(curve)
            ax.scatter(best + 1, curve[best], color=line.get_color(), zorder=3)
    ax.set(xlabel="round", ylabel=plain(model.metric_))
    ax.legend()
    return ax


def importances(model: Any, *, most: int = 15, ax: Any = None) -> Any:
    """The columns with the largest shares of the gain."""
    names = column_names(model)
    shares = model.feature_importances_
    top = np.argsort(-shares, kind="stable")[:most][::-1]
    ax = one_axes(ax, (6, 1 + 0.28 * len(top)))
    ax.barh(range(len(top)), shares[top], tick_label=[names[position] for position in top])
    ax.set(xlabel="share of gain")
    return ax


def losses(*, axes: Any = None) -> Array:
    """The regression losses against the residual, and the classification losses against the margin."""
    residual, margin = axes = grid(axes, 1, 2, (4.6, 3.4))[0]
    x = np.linspace(-3, 3, 241)
    for name, loss in {
        "squared": SquaredError(),
        "absolute": AbsoluteError(),
        "quantile 0.75": Quantile(0.75),
        "Huber, delta 1": Huber(deltas=(1.0,)),
        "Tukey, c 2": Tukey(deltas=(2.0,)),
    }.items():
        residual.plot(x, _values(loss, np.zeros(1), -x), label=name)
    residual.set(xlabel="residual, y - F", ylabel="loss", ylim=(0, 3))
    positive = np.ones(1, np.uint8)
    margin.plot(x, _values(Exponential(), positive, x), label="exponential")
    margin.plot(x, _values(LogLoss(), positive, 2 * x) / np.log(2), label="logistic, in bits")
    margin.step(x, x <= 0, "k:", label="misclassification")
    margin.set(xlabel="margin, y F", ylabel="loss", ylim=(-0.1, 6), xlim=(-2, 2))
    for ax in axes:
        ax.legend(loc="upper center" if ax is residual else "upper right")
    return axes


def _values(loss: Loss, target: Array, scores: Array) -> Array:
    space = Workspace.of(ThreadPool(1))
    unweighted = np.empty(0, np.float32)
    buffers = (GradientBuffers.at(target, unweighted, np.array([[score]])) for score in scores)
    return np.array([loss.differentiate(one_row, space) for one_row in buffers])
