"""How a classifier's probabilities stand to the truth."""

from functools import partial
from typing import Any

import numpy as np

from stagewise.data.targets import class_codes, label_indicators
from stagewise.explain.columns import number_for_people
from stagewise.metrics.orders import roc_auc
from stagewise.plot.canvas import BLUE, plain
from stagewise.report.blocks import HALF, WHOLE, Block, Table, chart, draw_diagonal, show_percentages
from stagewise.report.gains import TOP_SHARE, Gains
from stagewise.report.scored_data import RowError, ScoredData, equal_groups, group_means, largest
from stagewise.report.scores import class_of_interest
from stagewise.report.thresholds import PositiveClass, threshold_charts, threshold_table, which_of
from stagewise.report.verdicts import Headline, Verdict, bias_in_words, brief, percent
from stagewise.runtime.jit import Array

_MAX_CLASSES = 12
_MAX_LABELS = 30
_GROUPS = 10
_ROWS_PER_GROUP = 15
_POINTS = 400
_MIN_BALANCED_SHARE = 0.25  # of two classes
_NOTABLE_GAP = 0.03  # in AUC
_MIN_CASES = 10
_GRADES = {0.9: "very good", 0.75: "good", 0.65: "fair", 0.5: "weak", 0: "worse than chance"}  # by AUC


def verdict(data: ScoredData) -> Verdict:
    positives = _positive_classes(data)
    if not positives:
        sentence = (
            "Every row here has the same label, so they cannot show whether the model tells classes apart."
        )
        return Verdict([sentence], [data.headline("log loss"), data.headline("accuracy")])
    if len(data.estimator.classes_) == 2 and data.rows.target.ndim == 1:
        return _verdict_for_two(data, positives[0])

    is_multilabel = data.rows.target.ndim == 2
    auc = float(np.mean([positive.auc for positive in positives]))
    worst = min(positives, key=lambda positive: positive.auc)
    best_auc = max(positive.auc for positive in positives)
    subject = "the labels" if is_multilabel else "the classes"
    sentences = [
        f"On average the model is {_grade(data, positives)} at picking out {subject}: its AUC is "
        f"{brief(auc)}, where 0.5 is chance and 1 is perfect."
    ]
    if is_multilabel or best_auc - worst.auc > _NOTABLE_GAP:
        sentences.append(f"At its hardest, {worst.name}, it is {_grade(data, [worst])} ({brief(worst.auc)}).")
    if is_multilabel:
        return Verdict(
            sentences, list(map(data.headline, ["AUC", "AP", "log loss"])), _caution(data, positives)
        )
    is_balanced = min(positive.rate for positive in positives) * len(positives) >= 2 * _MIN_BALANCED_SHARE
    accuracy = data.metrics["accuracy" if is_balanced else "balanced accuracy"]
    opening = "Its" if is_balanced else "With every class counting equally, its"
    sentences.append(
        f"{opening} likeliest class is right for {percent(accuracy.model)} of rows, against "
        f"{percent(accuracy.constant)} for always choosing the commonest in training."
    )
    headlines = list(map(data.headline, [accuracy.metric.name, "AUC", "log loss"]))
    return Verdict(sentences, headlines, _caution(data, positives))


def diagnostics(data: ScoredData) -> list[Block]:
    truth = _truth(data)
    probabilities = data.predictions
    positives = _positive_classes(data)
    blocks = (
        [threshold_table(positives[0], _counted(data)), *threshold_charts(positives)] if positives else []
    )
    if truth.ndim == 2:
        calibration = _calibration(data, probabilities, truth, "of a label")
        return [*blocks, calibration, _by_class(data, positives), _label_counts(data, truth)]
    chosen = probabilities.argmax(axis=1)
    confusion = _confusion(data, truth, chosen)
    if len(data.estimator.classes_) != 2 or not positives:
        calibration = _calibration(data, probabilities.max(axis=1), chosen == truth, "of the likeliest class")
        return (
            [confusion, _by_class(data, positives), *blocks, calibration]
            if positives
            else [confusion, calibration]
        )

    [positive] = positives
    blocks.append(_calibration(data, positive.probabilities, positive.is_positive, f"of {positive.name}"))
    note = "What is caught, and what is flagged wrongly, as the threshold falls."
    blocks.append(chart("ROC curve", note, partial(_draw_roc, positive.gains)))
    note = "The less the two classes overlap, the better the model tells them apart."
    blocks.append(chart("Probabilities by actual class", note, partial(_draw_spread, data, positive)))
    # A rare class is seldom the likelier of the two, however good the model is.
    return [*blocks, confusion] if positive.rate >= _MIN_BALANCED_SHARE else blocks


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


def _positive_classes(data: ScoredData) -> list[PositiveClass]:
    """The rarest first. Of two classes, only the one of interest."""
    truth = _truth(data)
    if truth.ndim == 2:
        named = {label: (name, truth[:, label] > 0) for label, name in enumerate(data.targets)}
    else:
        classes = data.estimator.classes_
        codes = [class_of_interest(truth, data.weights)] if len(classes) == 2 else np.unique(truth).tolist()
        named = {code: (f"{data.targets[0]} = {classes[code]}", truth == code) for code in codes}
    positives = []
    for column, (name, is_positive) in named.items():
        if is_positive.any() and not is_positive.all():
            probabilities = data.predictions[:, column]
            gains = Gains.of(probabilities, data.weights, data.weights * is_positive)
            auc = roc_auc(is_positive, probabilities, data.weights)
            positives.append(PositiveClass(name, is_positive, probabilities, gains, auc))
    return sorted(positives, key=lambda positive: positive.rate)


def _verdict_for_two(data: ScoredData, positive: PositiveClass) -> Verdict:
    sentences = [
        f"The model is {_grade(data, [positive])} at picking out rows with {positive.name}: it rates "
        f"such a row above another {percent(positive.auc)} of the time, where chance would give 50%."
    ]
    if positive.rate < _MIN_BALANCED_SHARE:
        cases = (
            "cases"
            if data.is_weighted or positive.is_positive.sum() == 1
            else f"{positive.is_positive.sum():,} cases"
        )
        sentences.append(
            f"The {TOP_SHARE:.0%} of rows that it rates highest hold {percent(positive.lift * TOP_SHARE)} of "
            f"the {cases}, which is {positive.lift:.1f} times the usual rate."
        )
        lift = Headline(f"lift in the top {TOP_SHARE:.0%}", f"{positive.lift:.1f}", "baseline 1")
        headlines = [data.headline("AUC"), lift, data.headline("AP")._replace(name="average precision")]
    else:
        accuracy = data.metrics["accuracy"]
        sentences.append(
            f"Its likelier class is right for {percent(accuracy.model)} of rows, against "
            f"{percent(accuracy.constant)} for always choosing the commoner in training."
        )
        headlines = [data.headline("AUC"), data.headline("accuracy")]
    errors = positive.probabilities - positive.is_positive
    expected = np.average(positive.probabilities, weights=data.weights)
    sentences.append(
        f"Its probabilities average {percent(expected)}, and {percent(positive.rate)} of the rows are cases"
        f"{bias_in_words(errors, data.weights, positive.rate)}."
    )
    return Verdict(sentences, [*headlines, data.headline("log loss")], _caution(data, [positive]))


def _grade(data: ScoredData, positives: list[PositiveClass]) -> str:
    """Of their mean AUC. Within two standard errors of chance (Mann and Whitney, 1947), it shows nothing."""
    auc = np.mean([positive.auc for positive in positives])
    sides = [
        data.weights[rows] for positive in positives for rows in (positive.is_positive, ~positive.is_positive)
    ]
    variance = sum(np.square(side / side.sum()).sum() for side in sides) / 12
    standard_error = np.sqrt(variance) / len(positives)
    # Calling a model worse than chance sends people looking for a mistake, so it takes more evidence.
    if -3 * standard_error < auc - 0.5 < 2 * standard_error:
        return "not clearly better than chance"
    return next(grade for least, grade in _GRADES.items() if auc >= least)


def _caution(data: ScoredData, positives: list[PositiveClass]) -> str:
    if _grade(data, positives) == _GRADES[0]:
        return "Check that the labels mean the same here as in training: they may be swapped."
    rarest = min(positives, key=lambda positive: positive.is_positive.sum())
    if rarest.is_positive.sum() < _MIN_CASES:
        return f"Too few rows have {rarest.name} to judge the model on them: {rarest.is_positive.sum()}."
    return ""


def _by_class(data: ScoredData, positives: list[PositiveClass]) -> Table:
    is_multilabel = data.rows.target.ndim == 2
    highest = data.predictions.max(axis=1)
    rows = []
    for positive in positives[:_MAX_LABELS]:
        is_chosen = positive.probabilities > 0.5 if is_multilabel else positive.probabilities == highest
        precision = (
            percent(np.average(positive.is_positive, weights=data.weights * is_chosen))
            if is_chosen.any()
            else ""
        )
        recall = percent(np.average(is_chosen, weights=data.weights * positive.is_positive))
        rows.append([positive.name, percent(positive.rate), precision, recall, f"{positive.auc:.3f}"])
    rule = "its probability is above a half" if is_multilabel else "it is the likeliest"
    note = f"{which_of(positives, _MAX_LABELS)}Precision and recall are of choosing each where {rule}."
    return Table(
        "Precision and recall by class", note, ["", "share of rows", "precision", "recall", "AUC"], rows
    )


def _calibration(data: ScoredData, probabilities: Array, is_positive: Array, subject: str) -> Block:
    weights = np.repeat(data.weights, probabilities.size // len(data))
    groups = equal_groups(probabilities.ravel(), min(_GROUPS, 1 + probabilities.size // _ROWS_PER_GROUP))

    def draw(ax: Any) -> None:
        means = [group_means(groups, values.ravel(), weights) for values in (probabilities, is_positive)]
        ax.plot(*means, marker="o")
        ax.set(xlabel=f"predicted probability {plain(subject)}", ylabel="share that turned out so")
        low = np.min(means)
        high = np.max(means)
        margin = 0.06 * (high - low) or 0.01
        ax.set(xlim=(low - margin, high + margin), ylim=(low - margin, high + margin))
        show_percentages(ax)
        draw_diagonal(ax)

    note = "Rows are grouped by their probability. On the diagonal, a probability comes true just that often."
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
    return "The weight of the rows" if data.is_weighted else "Rows"


def _draw_roc(gains: Gains, ax: Any) -> None:
    false_alarms = gains.flagged - gains.caught
    shown = np.unique(np.linspace(0, len(false_alarms) - 1, _POINTS).astype(int))
    ax.plot(
        *(np.append(0, counts[shown] / counts[-1]) for counts in (false_alarms, gains.caught)), color=BLUE
    )
    ax.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    draw_diagonal(ax)


def _draw_spread(data: ScoredData, positive: PositiveClass, ax: Any) -> None:
    edges = np.histogram_bin_edges(positive.probabilities, 25, (0, positive.probabilities.max()))
    for name, is_member in (("the other rows", ~positive.is_positive), (positive.name, positive.is_positive)):
        weights = data.weights * is_member
        shares = np.histogram(positive.probabilities, edges, weights=weights / weights.sum())[0]
        ax.stairs(shares, edges, fill=True, alpha=0.55, label=plain(name))
    ax.set(xlabel=f"predicted probability of {plain(positive.name)}", ylabel="share of the class")
    ax.legend()
