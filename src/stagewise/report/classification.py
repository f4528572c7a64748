"""How a classifier's probabilities stand to the truth."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from stagewise.data.targets import class_codes, label_indicators
from stagewise.explain.columns import number_for_people
from stagewise.metrics.orders import roc_auc
from stagewise.plot.canvas import BLUE, plain
from stagewise.report.blocks import HALF, WHOLE, Block, Table, chart, draw_diagonal
from stagewise.report.gains import Gains
from stagewise.report.scored_data import RowError, ScoredData, equal_groups, group_means, largest
from stagewise.report.scores import class_of_interest
from stagewise.report.thresholds import TOP_SHARE, Event, threshold_charts, threshold_table
from stagewise.report.verdicts import Headline, Verdict, bias_in_words, percent
from stagewise.runtime.jit import Array

_MAX_CLASSES = 12
_MAX_LABELS = 30
_GROUPS = 10
_ROWS_PER_GROUP = 15
_POINTS = 400
_MIN_BALANCED_SHARE = 0.25  # of two classes
_GRADES = {0.9: "very good", 0.75: "good", 0.65: "fair", 0.5: "weak"}  # by AUC


def verdict(data: ScoredData) -> Verdict:
    events = _events(data)
    if not events:
        sentence = (
            "Every row here has the same label, so they cannot show whether the model tells classes apart."
        )
        return Verdict([sentence], [data.headline("log loss"), data.headline("accuracy")])
    if len(data.estimator.classes_) == 2 and data.rows.target.ndim == 1:
        return _verdict_for_two(data, events[0])

    is_multilabel = data.rows.target.ndim == 2
    aucs = [roc_auc(event.happened, event.probabilities, data.weights) for event in events]
    best = int(np.argmax(aucs))
    worst = int(np.argmin(aucs))
    grade = _grade(data, events[best], float(np.mean(aucs)))
    subject = "each label" if is_multilabel else "each class"
    sentences = [
        f"On average the model is {grade} at picking out {subject}: its AUC is {np.mean(aucs):.2f}, "
        "where 0.5 is chance and 1 is perfect.",
        f"It is best at {events[best].name} ({aucs[best]:.2f}) and worst at {events[worst].name} "
        f"({aucs[worst]:.2f}).",
    ]
    if is_multilabel:
        return Verdict(sentences, list(map(data.headline, ["AUC", "AP", "log loss"])))
    is_balanced = min(event.rate for event in events) * len(events) >= 2 * _MIN_BALANCED_SHARE
    accuracy = data.metrics["accuracy" if is_balanced else "balanced accuracy"]
    rows = "rows" if is_balanced else "an average class's rows"
    sentences.append(
        f"Its likeliest class is right for {percent(accuracy.model)} of {rows}, against "
        f"{percent(accuracy.constant)} for always choosing the commonest."
    )
    return Verdict(sentences, list(map(data.headline, [accuracy.metric.name, "AUC", "log loss"])))


def diagnostics(data: ScoredData) -> list[Block]:
    truth = _truth(data)
    probabilities = data.predictions
    events = _events(data)
    blocks = [threshold_table(events[0], _counted(data)), *threshold_charts(events)] if events else []
    if truth.ndim == 2:
        calibration = _calibration(data, probabilities, truth, "of a label")
        return [*blocks, calibration, _by_event(data, events), _label_counts(data, truth)]
    chosen = probabilities.argmax(axis=1)
    confusion = _confusion(data, truth, chosen)
    if len(data.estimator.classes_) != 2 or not events:
        calibration = _calibration(data, probabilities.max(axis=1), chosen == truth, "of the likeliest class")
        return (
            [confusion, _by_event(data, events), *blocks, calibration] if events else [confusion, calibration]
        )

    [event] = events
    blocks.append(_calibration(data, event.probabilities, event.happened, f"of {event.name}"))
    note = "What is caught, and what is flagged wrongly, as the threshold falls."
    blocks.append(chart("ROC curve", note, partial(_draw_roc, event.gains)))
    note = "The less the two classes overlap, the better the model tells them apart."
    blocks.append(chart("Probabilities by actual class", note, partial(_draw_spread, data, event)))
    # A rare class is seldom the likelier of the two, however good the model is.
    return [*blocks, confusion] if event.rate >= _MIN_BALANCED_SHARE else blocks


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


def _events(data: ScoredData) -> list[Event]:
    """The rarest first. Of two classes, only the one of interest."""
    truth = _truth(data)
    if truth.ndim == 2:
        named = {label: (name, truth[:, label] > 0) for label, name in enumerate(data.targets)}
    else:
        classes = data.estimator.classes_
        codes = [class_of_interest(truth, data.weights)] if len(classes) == 2 else np.unique(truth).tolist()
        named = {code: (f"{data.targets[0]} = {classes[code]}", truth == code) for code in codes}
    events = []
    for column, (name, happened) in named.items():
        if happened.any() and not happened.all():
            probabilities = data.predictions[:, column]
            gains = Gains.of(probabilities, data.weights, data.weights * happened)
            events.append(Event(name, happened, probabilities, gains))
    return sorted(events, key=lambda event: event.rate)


def _verdict_for_two(data: ScoredData, event: Event) -> Verdict:
    auc = data.metrics["AUC"].model
    sentences = [
        f"The model is {_grade(data, event, auc)} at picking out rows with {event.name}: it rates such a row "
        f"above another {percent(auc)} of the time, where chance would give 50%."
    ]
    if event.rate < _MIN_BALANCED_SHARE:
        cases = "cases" if data.is_weighted else f"{event.happened.sum():,} cases"
        sentences.append(
            f"The {TOP_SHARE:.0%} of rows that it rates highest hold "
            f"{percent(event.lift * TOP_SHARE)} of the "
            f"{cases}, which is {event.lift:.1f} times the usual rate."
        )
        lift = Headline(f"lift in the top {TOP_SHARE:.0%}", f"{event.lift:.1f}", "baseline 1")
        headlines = [data.headline("AUC"), lift, data.headline("AP")._replace(name="average precision")]
    else:
        accuracy = data.metrics["accuracy"]
        sentences.append(
            f"Its likelier class is right for {percent(accuracy.model)} of rows, against "
            f"{percent(accuracy.constant)} for always choosing the commoner."
        )
        headlines = [data.headline("AUC"), data.headline("accuracy")]
    errors = event.probabilities - event.happened
    expected = np.average(event.probabilities, weights=data.weights)
    sentences.append(
        f"Overall its probabilities {bias_in_words(errors, data.weights, event.rate)}: it expects "
        f"{percent(expected)} of rows to be cases, and {percent(event.rate)} are."
    )
    return Verdict(sentences, [*headlines, data.headline("log loss")])


def _grade(data: ScoredData, event: Event, auc: float) -> str:
    """An AUC within two standard errors of chance (Mann and Whitney, 1947) shows nothing."""
    weights = (data.weights[event.happened], data.weights[~event.happened])
    variance = sum(np.square(side).sum() / np.square(side.sum()) for side in weights) / 12
    if auc < 0.5 + 2 * np.sqrt(variance):
        return "not clearly better than chance"
    return next(grade for least, grade in _GRADES.items() if auc >= least)


def _by_event(data: ScoredData, events: list[Event]) -> Table:
    is_multilabel = data.rows.target.ndim == 2
    highest = data.predictions.max(axis=1)
    rows = []
    for event in events[:_MAX_LABELS]:
        is_chosen = event.probabilities > 0.5 if is_multilabel else event.probabilities == highest
        precision = (
            percent(np.average(event.happened, weights=data.weights * is_chosen)) if is_chosen.any() else ""
        )
        recall = percent(np.average(is_chosen, weights=data.weights * event.happened))
        auc = roc_auc(event.happened, event.probabilities, data.weights)
        rows.append([event.name, percent(event.rate), precision, recall, f"{auc:.2f}"])
    rule = "its probability is above a half" if is_multilabel else "it is the likeliest"
    note = f"The rarest first. Precision and recall are of choosing each where {rule}."
    return Table("One by one", note, ["", "share of rows", "precision", "recall", "AUC"], rows)


def _calibration(data: ScoredData, probabilities: Array, happened: Array, event: str) -> Block:
    weights = np.repeat(data.weights, probabilities.size // len(data))
    groups = equal_groups(probabilities.ravel(), min(_GROUPS, 1 + probabilities.size // _ROWS_PER_GROUP))

    def draw(ax: Any) -> None:
        means = [group_means(groups, values.ravel(), weights) for values in (probabilities, happened)]
        ax.plot(*means, marker="o")
        ax.set(xlabel=f"predicted probability {plain(event)}", ylabel="share that turned out so")
        low = np.min(means)
        high = np.max(means)
        margin = 0.06 * (high - low) or 0.01
        ax.set(xlim=(low - margin, high + margin), ylim=(low - margin, high + margin))
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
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


def _draw_spread(data: ScoredData, event: Event, ax: Any) -> None:
    edges = np.histogram_bin_edges(event.probabilities, 25, (0, event.probabilities.max()))
    for name, is_member in (("the other rows", ~event.happened), (event.name, event.happened)):
        weights = data.weights * is_member
        shares = np.histogram(event.probabilities, edges, weights=weights / weights.sum())[0]
        ax.stairs(shares, edges, fill=True, alpha=0.55, label=plain(name))
    ax.set(xlabel=f"predicted probability of {plain(event.name)}", ylabel="share of the class")
    ax.legend()
