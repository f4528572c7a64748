"""How a classifier's probabilities stand to the truth."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import roc_curve

from stagewise.data.targets import class_codes, label_indicators
from stagewise.explain.columns import number_for_people
from stagewise.plot.canvas import BLUE, plain
from stagewise.report.blocks import HALF, WHOLE, Block, Table, chart, draw_diagonal
from stagewise.report.scored_data import RowError, ScoredData, equal_groups, group_means, largest
from stagewise.runtime.jit import Array

_MAX_CLASSES = 12
_MAX_LABELS = 30
_GROUPS = 10
_ROWS_PER_GROUP = 15
_SQUARE = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


def diagnostics(data: ScoredData) -> list[Block]:
    truth = _truth(data)
    probabilities = data.predictions
    classes = data.estimator.classes_
    if truth.ndim == 2:
        return [_calibration(data, probabilities, truth, "of a label"), _label_counts(data, truth)]
    chosen = probabilities.argmax(axis=1)
    if len(classes) != 2:
        calibration = _calibration(data, probabilities.max(axis=1), chosen == truth, "of the likeliest class")
        return [_confusion(data, truth, chosen), calibration]
    blocks = [
        _calibration(data, probabilities[:, 1], truth, f"of {classes[1]}"),
        _confusion(data, truth, chosen),
    ]
    if np.ptp(truth):
        note = f"What is caught, and what is flagged wrongly, as the threshold for {classes[1]} falls."
        blocks.append(chart("ROC curve", note, partial(_draw_roc, data, truth)))
        note = "The less the two classes overlap, the better the model tells them apart."
        blocks.append(chart("Probabilities by actual class", note, partial(_draw_spread, data, truth)))
    return blocks


def worst_errors(data: ScoredData, most: int) -> tuple[str, list[RowError]]:
    truth = _truth(data)
    probabilities = data.predictions
    found = []
    lead = "The rows where the model gave the truth the least probability."
    if truth.ndim == 2:
        sizes = np.where(truth, -data.scores, data.scores)
        for row in np.argsort(-sizes.max(axis=1), kind="stable")[:most].tolist():
            label = int(sizes[row].argmax())
            actual = f"{data.targets[label]} {truth[row, label]}"
            found.append(RowError(row, actual, f"a probability of {probabilities[row, label]:.1%}", label))
        return lead, found
    classes = data.estimator.classes_
    for row in largest(-np.log(np.maximum(probabilities[np.arange(len(data)), truth], 1e-300)), most):
        predicted = f"{classes[probabilities[row].argmax()]} ({probabilities[row].max():.1%})"
        rival = int(np.where(np.arange(len(classes)) == truth[row], -1, probabilities[row]).argmax())
        error = RowError(row, str(classes[truth[row]]), predicted)
        found.append(error._replace(output=rival, against=int(truth[row])) if len(classes) > 2 else error)
    return lead, found


def _truth(data: ScoredData) -> Array:
    if data.rows.target.ndim == 2:
        return label_indicators(data.rows.target, "The target")
    return class_codes(data.rows.target, data.estimator.classes_, "The target").astype(np.intp)


def _calibration(data: ScoredData, probabilities: Array, happened: Array, event: str) -> Block:
    weights = np.repeat(data.weights, probabilities.size // len(data))
    groups = equal_groups(probabilities.ravel(), min(_GROUPS, 1 + probabilities.size // _ROWS_PER_GROUP))

    def draw(ax: Any) -> None:
        means = [group_means(groups, values.ravel(), weights) for values in (probabilities, happened)]
        ax.plot(*means, marker="o")
        ax.set(xlabel=f"predicted probability {plain(event)}", ylabel="share that turned out so", **_SQUARE)
        draw_diagonal(ax)

    note = (
        "Rows are grouped by their probability. On the diagonal, a probability of 70% comes true that often."
    )
    return chart("Calibration", note, draw)


def _confusion(data: ScoredData, truth: Array, chosen: Array) -> Table:
    classes = data.estimator.classes_
    commonest = np.argsort(-np.bincount(truth, data.weights, len(classes)), kind="stable")
    kept = np.sort(commonest[:_MAX_CLASSES])
    positions = np.full(len(classes), _MAX_CLASSES)
    positions[kept] = range(len(kept))
    names = [*map(str, classes[kept]), *["(the others)"] * (len(classes) > len(kept))]
    counts = np.zeros((len(names), len(names)))
    np.add.at(counts, (positions[truth], positions[chosen]), data.weights)
    is_wide = len(names) > 5
    heads = names
    if is_wide and max(map(len, names)) > 6:  # the names would not fit along the top
        heads = [f"#{number}" for number in range(1, len(names) + 1)]
        names = [f"{head} {name}" for head, name in zip(heads, names, strict=True)]
    return Table(
        "Confusion",
        f"{_counted(data)} by their actual class, down the side, and the likeliest, along the top.",
        ["actual \\ predicted", *heads],
        [[name, *map(number_for_people, row)] for name, row in zip(names, counts, strict=True)],
        shades=(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)).tolist(),
        width=WHOLE if is_wide else HALF,
    )


def _label_counts(data: ScoredData, truth: Array) -> Table:
    outcomes = 2 * (1 - truth) + (data.scores <= 0)
    rows = [
        [name, *map(number_for_people, np.bincount(column, data.weights, 4))]
        for name, column in zip(data.targets[:_MAX_LABELS], outcomes.T, strict=False)
    ]
    note = f"{_counted(data)} for each label, which is predicted where its probability is above a half."
    return Table("Confusion", note, ["label", "found", "missed", "false alarm", "rightly absent"], rows)


def _counted(data: ScoredData) -> str:
    return "The weight of the rows" if "sample_weight" in data.rows.metadata else "Rows"


def _draw_roc(data: ScoredData, truth: Array, ax: Any) -> None:
    false_rate, true_rate, _ = roc_curve(truth, data.scores[:, 0], sample_weight=data.weights)
    ax.plot(false_rate, true_rate, color=BLUE)
    ax.set(xlabel="false positive rate", ylabel="true positive rate", **_SQUARE)
    draw_diagonal(ax)


def _draw_spread(data: ScoredData, truth: Array, ax: Any) -> None:
    classes = data.estimator.classes_
    for code, name in enumerate(classes):
        weights = data.weights * (truth == code)
        shares, edges = np.histogram(data.predictions[:, 1], 20, (0, 1), weights=weights / weights.sum())
        ax.stairs(shares, edges, fill=True, alpha=0.55, label=plain(name))
    ax.set(xlabel=f"predicted probability of {plain(classes[1])}", ylabel="share of the class")
    ax.legend()
