"""How a regressor's predictions stand to the truth."""

from functools import partial
from typing import Any

import numpy as np

from stagewise.data.targets import finite_numbers
from stagewise.explain.columns import number_for_people
from stagewise.links import SORTED
from stagewise.losses import AbsoluteError
from stagewise.plot.canvas import BLUE, GREY, RED, plain
from stagewise.report import distributions
from stagewise.report.amounts import amount_blocks, rates_of
from stagewise.report.blocks import Block, chart, draw_diagonal
from stagewise.report.gains import TOP_SHARE
from stagewise.report.scored_data import MAX_DOTS, RowError, ScoredData, equal_groups, group_means, largest
from stagewise.report.verdicts import Headline, Verdict, against_baseline, bias_in_words, brief, percent
from stagewise.runtime.jit import Array

_MAX_OUTPUTS = 4
_GROUPS = 15
_ROWS_PER_GROUP = 20
_DOTS = {"s": 9, "linewidths": 0, "alpha": 0.45, "rasterized": True}


def verdict(data: ScoredData) -> Verdict:
    metrics = data.metrics
    if "CRPS" in metrics:
        return distributions.verdict(data, _columns(data)[0][:, 0])
    if "in the band" in metrics or "pinball" in metrics:
        return _verdict_for_quantiles(data)
    actual, predicted = _columns(data)
    if _predicts_median(data):
        _, error, baseline = metrics["MAE"]
        covered = np.average((actual <= predicted).mean(axis=1), weights=data.weights)
        sentences = [
            f"The model's mean error (MAE) is {brief(error)}, which is {against_baseline(error, baseline)}.",
            "It predicts the median, so half of the rows should be at or below it, and "
            f"{percent(covered)} are.",
        ]
        return Verdict(sentences, [data.headline("MAE"), data.headline("RMSE")])
    name = "deviance" if "deviance" in metrics else "RMSE"
    _, error, baseline = metrics[name]
    described = "misfit (deviance)" if name == "deviance" else "typical error (RMSE)"
    sentences = [f"The model's {described} is {brief(error)}, which is {against_baseline(error, baseline)}."]
    headlines = [data.headline(score) for score in (name, "MAE", "R2") if score in metrics]
    if actual.shape[1] > 1:
        sentences.append(f"That is the mean over its {actual.shape[1]} targets, whatever their units.")
        return Verdict(sentences, headlines)

    rates = rates_of(data, actual[:, 0])
    lowest, highest = rates.means(rates.deciles())[0][[0, -1]]
    if rates.deciles().any():
        sentences.append(
            f"Where it predicts most, {data.targets[0]} averages {brief(highest)}{rates.unit}, against "
            f"{brief(lowest)} where it predicts least."
        )
    truth, expected = (
        np.average(values, weights=rates.exposures) for values in (rates.actual, rates.expected)
    )
    size = abs(truth) if name == "deviance" else baseline
    sentences.append(
        f"Its predictions average {brief(expected)}{rates.unit}, and the truth {brief(truth)}"
        f"{bias_in_words(rates.expected - rates.actual, rates.exposures, size)}."
    )
    if name == "deviance" and truth > 0:  # for rare events, the size of an error says little
        lift = rates.gains().recall_at(TOP_SHARE) / TOP_SHARE
        headlines[1:] = [
            Headline(f"lift in the top {TOP_SHARE:.0%}", f"{lift:.1f}", "baseline 1"),
            Headline("actual over expected", f"{truth / expected:.3f}", "should be 1"),
        ]
    return Verdict(sentences, headlines)


def _predicts_median(data: ScoredData) -> bool:
    loss = data.estimator.loss
    return loss == AbsoluteError.name or isinstance(loss, AbsoluteError)


def _verdict_for_quantiles(data: ScoredData) -> Verdict:
    pinballs = [score for name, score in data.metrics.items() if name.startswith("pinball")]
    loss, baseline = np.mean([(score.model, score.constant) for score in pinballs], axis=0)
    levels = data.estimator.get_loss().levels
    if "in the band" in data.metrics and len(levels) > 1:
        covered = data.metrics["in the band"].model
        wanted = levels[-1] - levels[0]
        place = "in the band"
        actual, predicted = _columns(data)
        too_low, too_high = (
            np.average(is_outside, weights=data.weights) - share
            for is_outside, share in (
                (actual[:, 0] > predicted[:, -1], 1 - levels[-1]),
                (actual[:, 0] < predicted[:, 0], levels[0]),
            )
        )
        sentence = (
            f"Its bands should hold {percent(wanted)} of the rows, and hold {percent(covered)}, so they "
            f"{distributions.intervals_in_words(data, wanted, too_low, too_high)}."
        )
    else:
        covered = next(score.model for name, score in data.metrics.items() if name.startswith("coverage"))
        wanted = levels[0]
        place = "at or below it"
        sentence = f"{percent(wanted)} of the rows should be at or below it, and {percent(covered)} are."
    return Verdict(
        [
            f"The model's pinball loss is {brief(loss)}, which is {against_baseline(loss, baseline)}.",
            sentence,
        ],
        [
            Headline("pinball loss", brief(loss), f"baseline {brief(baseline)}"),
            Headline(place, percent(covered), f"should be {percent(wanted)}"),
        ],
    )


def diagnostics(data: ScoredData) -> list[Block]:
    actual, predicted = _columns(data)
    if data.estimator.model_.link is SORTED:
        note = "Rows in the order of their predictions. Red ones fell outside the outer quantiles."
        band = chart("The band and the truth", note, partial(_draw_band, data, actual[:, 0], predicted))
        note = "Each quantile should have its own share of the rows at or below it."
        return [band, chart("Calibration", note, partial(_draw_coverage, data, actual[:, 0], predicted))]
    blocks = distributions.coverage_blocks(data, actual[:, 0]) if "CRPS" in data.metrics else []
    is_one_mean = actual.shape[1] == 1 and "pinball" not in data.metrics and not _predicts_median(data)
    # Where most targets are 0, a dot for each row shows nothing.
    outputs = 0 if is_one_mean and np.mean(actual == 0) > 0.5 else _MAX_OUTPUTS
    for name, *pair in list(zip(data.targets, actual.T, predicted.T, strict=True))[:outputs]:
        suffix = f": {name}" * (len(data.targets) > 1)
        note = "A perfect model would put every row on the diagonal."
        blocks.append(
            chart(f"Actual against predicted{suffix}", note, partial(_draw_pairs, data, name, *pair))
        )
        note = "What was left over. A line that strays from zero shows where predictions run high or low."
        blocks.append(chart(f"Residuals{suffix}", note, partial(_draw_residuals, data, *pair)))
    return [*blocks, *amount_blocks(data, rates_of(data, actual[:, 0]))] if is_one_mean else blocks


def worst_errors(data: ScoredData, most: int) -> tuple[str, list[RowError]]:
    actual, predicted = _columns(data)
    found = []
    if data.estimator.model_.link is SORTED:
        beyond = np.maximum(predicted[:, 0] - actual[:, 0], actual[:, 0] - predicted[:, -1])
        for row in largest(beyond, most):
            band = " to ".join(map(number_for_people, predicted[row, [0, -1]]))
            output = 0 if actual[row, 0] < predicted[row, 0] else predicted.shape[1] - 1
            found.append(RowError(row, number_for_people(actual[row, 0]), band, output))
        return "The rows farthest outside their band.", found
    spreads = np.abs(actual - np.median(actual, axis=0)).mean(axis=0)
    sizes = np.abs(actual - predicted) / np.where(spreads > 0, spreads, 1)
    for row in largest(sizes.max(axis=1), most):
        output = int(sizes[row].argmax())
        truth = f"{data.targets[output]} " * (len(data.targets) > 1) + number_for_people(actual[row, output])
        found.append(RowError(row, truth, number_for_people(predicted[row, output]), output))
    return "The rows whose predictions were farthest from the truth.", found


def _columns(data: ScoredData) -> tuple[Array, Array]:
    actual = finite_numbers(data.rows.target, "The target")
    return actual.reshape(len(data), -1), data.predictions.reshape(len(data), -1)


def _draw_pairs(data: ScoredData, name: str, actual: Array, predicted: Array, ax: Any) -> None:
    shown = data.sample(MAX_DOTS)
    ax.scatter(predicted[shown], actual[shown], color=BLUE, **_DOTS)
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    draw_diagonal(ax)
    ax.set(xlabel="predicted", ylabel=f"actual {plain(name)}", **limits)


def _draw_residuals(data: ScoredData, actual: Array, predicted: Array, ax: Any) -> None:
    shown = data.sample(MAX_DOTS)
    residuals = actual - predicted
    groups = equal_groups(predicted, min(_GROUPS, 1 + len(data) // _ROWS_PER_GROUP))
    ax.axhline(0, color=GREY, linewidth=1, linestyle="--")
    ax.scatter(predicted[shown], residuals[shown], color=BLUE, **_DOTS)
    means = (group_means(groups, values, data.weights) for values in (predicted, residuals))
    ax.plot(*means, color=RED, marker=".", label="mean")
    ax.set(xlabel="predicted", ylabel="actual less predicted")
    ax.legend()


def _draw_band(data: ScoredData, actual: Array, predicted: Array, ax: Any) -> None:
    shown = data.sample(400)
    shown = shown[predicted[shown].mean(axis=1).argsort()]
    actual = actual[shown]
    low = predicted[shown, 0]
    high = predicted[shown, -1]
    x = np.arange(len(shown))
    ax.fill_between(x, low, high, color=BLUE, alpha=0.22, linewidth=0, step="mid")
    ax.scatter(x, actual, 9, np.where((actual < low) | (actual > high), RED, BLUE), linewidths=0)
    ax.set(xlabel=f"{len(shown):,} rows", ylabel=plain(data.targets[0]), xticks=[])


def _draw_coverage(data: ScoredData, actual: Array, predicted: Array, ax: Any) -> None:
    shares = np.average(actual[:, None] <= predicted, axis=0, weights=data.weights)
    ax.plot(data.estimator.output_names_, shares, marker="o")
    ax.set(xlabel="quantile", ylabel="share of rows at or below it", xlim=(0, 1), ylim=(0, 1))
    draw_diagonal(ax)
