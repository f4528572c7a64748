"""How a classifier's probabilities stand to the truth."""

import functools
from typing import Any

import numpy as np
from sklearn.metrics import roc_curve

from stagewise.data.targets import class_codes, label_marks
from stagewise.explain.columns import number_for_people
from stagewise.plot.canvas import BLUE, plain
from stagewise.report.blocks import HALF, WHOLE, Block, Table, chart
from stagewise.report.case import Case, Miss, equal_groups, group_means, largest
from stagewise.report.numbers import draw_diagonal
from stagewise.runtime.jit import Array

_MOST_CLASSES, _MOST_LABELS, _GROUPS, _ROWS_PER_GROUP = 12, 30, 10, 15
_SQUARE = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


def checks(case: Case) -> list[Block]:
    truth, chances, classes = _truth(case), case.predictions, case.estimator.classes_
    if truth.ndim == 2:
        return [_calibration(case, chances, truth, "of a label"), _label_counts(case, truth)]
    chosen = chances.argmax(axis=1)
    if len(classes) != 2:
        calibration = _calibration(case, chances.max(axis=1), chosen == truth, "of the likeliest class")
        return [_confusion(case, truth, chosen), calibration]
    blocks = [_calibration(case, chances[:, 1], truth, f"of {classes[1]}"), _confusion(case, truth, chosen)]
    if np.ptp(truth):
        note = f"What is caught, and what is flagged wrongly, as the threshold for {classes[1]} falls."
        blocks.append(chart("ROC curve", note, functools.partial(_draw_roc, case, truth)))
        note = "The less the two classes overlap, the better the model tells them apart."
        blocks.append(
            chart("Probabilities by actual class", note, functools.partial(_draw_spread, case, truth))
        )
    return blocks


def misses(case: Case, most: int) -> tuple[str, list[Miss]]:
    truth, chances, found = _truth(case), case.predictions, []
    lead = "The rows where the model gave the truth the least chance."
    if truth.ndim == 2:
        sizes = np.where(truth, -case.scores, case.scores)
        for row in np.argsort(-sizes.max(axis=1), kind="stable")[:most].tolist():
            label = int(sizes[row].argmax())
            actual = f"{case.targets[label]} {truth[row, label]}"
            found.append(Miss(row, actual, f"a chance of {chances[row, label]:.1%}", label))
        return lead, found
    classes = case.estimator.classes_
    for row in largest(-np.log(np.maximum(chances[np.arange(len(case)), truth], 1e-300)), most):
        predicted = f"{classes[chances[row].argmax()]} ({chances[row].max():.1%})"
        rival = int(np.where(np.arange(len(classes)) == truth[row], -1, chances[row]).argmax())
        contrast = (rival, int(truth[row])) if len(classes) > 2 else (0, None)
        found.append(Miss(row, str(classes[truth[row]]), predicted, *contrast))
    return lead, found


def _truth(case: Case) -> Array:
    if case.rows.target.ndim == 2:
        return label_marks(case.rows.target, "The target")
    return class_codes(case.rows.target, case.estimator.classes_, "The target").astype(np.intp)


def _calibration(case: Case, chances: Array, happened: Array, of: str) -> Block:
    weights = np.repeat(case.weights, chances.size // len(case))
    groups = equal_groups(chances.ravel(), min(_GROUPS, 1 + chances.size // _ROWS_PER_GROUP))

    def draw(ax: Any) -> None:
        ax.plot(*(group_means(groups, each.ravel(), weights) for each in (chances, happened)), marker="o")
        ax.set(xlabel=f"predicted probability {plain(of)}", ylabel="share that turned out so", **_SQUARE)
        draw_diagonal(ax)

    note = "Rows are grouped by their probability. On the diagonal, a 70% chance comes true 70% of the time."
    return chart("Calibration", note, draw)


def _confusion(case: Case, truth: Array, chosen: Array) -> Table:
    classes = case.estimator.classes_
    commonest = np.argsort(-np.bincount(truth, case.weights, len(classes)), kind="stable")
    kept, places = np.sort(commonest[:_MOST_CLASSES]), np.full(len(classes), _MOST_CLASSES)
    places[kept] = range(len(kept))
    names = [*map(str, classes[kept]), *["(the others)"] * (len(classes) > len(kept))]
    counts = np.zeros((len(names), len(names)))
    np.add.at(counts, (places[truth], places[chosen]), case.weights)
    is_wide, heads = len(names) > 5, names
    if is_wide and max(map(len, names)) > 6:  # the names would not fit along the top
        heads = [f"#{number}" for number in range(1, len(names) + 1)]
        names = [f"{head} {name}" for head, name in zip(heads, names, strict=True)]
    return Table(
        "Confusion",
        f"{_counted(case)} by their actual class, down the side, and the likeliest, along the top.",
        ["actual \\ predicted", *heads],
        [[name, *map(number_for_people, own)] for name, own in zip(names, counts, strict=True)],
        shades=(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)).tolist(),
        width=WHOLE if is_wide else HALF,
    )


def _label_counts(case: Case, truth: Array) -> Table:
    outcomes = 2 * (1 - truth) + (case.scores <= 0)
    return Table(
        "Confusion",
        f"{_counted(case)} for each label, which is predicted where its probability is above a half.",
        ["label", "found", "missed", "false alarm", "rightly absent"],
        [
            [name, *map(number_for_people, np.bincount(own, case.weights, 4))]
            for name, own in zip(case.targets[:_MOST_LABELS], outcomes.T, strict=False)
        ],
    )


def _counted(case: Case) -> str:
    return "The weight of the rows" if "sample_weight" in case.rows.others else "Rows"


def _draw_roc(case: Case, truth: Array, ax: Any) -> None:
    false, true, _ = roc_curve(truth, case.scores[:, 0], sample_weight=case.weights)
    ax.plot(false, true, color=BLUE)
    ax.set(xlabel="false positive rate", ylabel="true positive rate", **_SQUARE)
    draw_diagonal(ax)


def _draw_spread(case: Case, truth: Array, ax: Any) -> None:
    classes = case.estimator.classes_
    for code, name in enumerate(classes):
        weights = case.weights * (truth == code)
        shares, edges = np.histogram(case.predictions[:, 1], 20, (0, 1), weights=weights / weights.sum())
        ax.stairs(shares, edges, fill=True, alpha=0.55, label=plain(name))
    ax.set(xlabel=f"predicted probability of {plain(classes[1])}", ylabel="share of the class")
    ax.legend()
