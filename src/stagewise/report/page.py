"""Putting the page together."""

from collections.abc import Mapping
from typing import NamedTuple

from stagewise.data.fingerprint import Overlap, overlap
from stagewise.explain.columns import number_for_people
from stagewise.explain.markup import templates
from stagewise.report import classes, numbers, queries, times
from stagewise.report.blocks import WHOLE, Section, Table
from stagewise.report.case import Case
from stagewise.report.making import making_section
from stagewise.report.reasons import column_sections, errors_section
from stagewise.runtime.jit import Array
from stagewise.version import __version__

_MOST_MISSES = 6
_TASKS = {"regression": numbers, "classification": classes, "ranking": queries, "survival": times}
_MEANINGS = {  # by the first word of a metric's name
    "RMSE": "The typical error, counting large ones most. Lower is better.",
    "MAE": "The mean size of an error. Lower is better.",
    "R2": "The share of the variance that is explained. 1 is perfect.",
    "deviance": "The misfit, for counts and amounts. Lower is better.",
    "total/actual": "The predictions' total over the true one. 1 is right.",
    "pinball": "The quantile's loss. Lower is better.",
    "coverage": "The share of rows at or below the prediction. It should equal the quantile.",
    "in": "The share of rows between the outer quantiles.",
    "log": "How surprising the truth was to the model. Lower is better.",
    "accuracy": "The share of rows predicted rightly. 1 is perfect.",
    "AUC": "How often a positive row outranks a negative one. 0.5 is chance.",
    "NDCG": "How near a query's first rows come to the best order. 1 is perfect.",
    "MAP": "How early the relevant rows come. 1 is perfect.",
    "concordance": "How often the row that failed first had the higher risk. 0.5 is chance.",
}


class Source(NamedTuple):
    """The files, by their names alone, since the page will travel."""

    model: str
    data: str
    rows: int  # in the file
    numbers: Array  # of the rows that were scored, from 1


def render(case: Case, metrics: Mapping[str, tuple[float, float]], source: Source) -> str:
    """`metrics` has the model's figure and then the constant's."""
    estimator, task = case.estimator, _TASKS[case.estimator._KIND]
    known = estimator._facts.fingerprint
    seen: Overlap | None = known and overlap(known, estimator._encode(case.rows.features))
    scores = Table(
        "Scores",
        "The baseline ignores every column, and always predicts what was best in training.",
        ["metric", "meaning", "model", "baseline"],
        [
            [name, _MEANINGS.get(name.replace("@", " ").split()[0], ""), *map(number_for_people, pair)]
            for name, pair in metrics.items()
        ],
        2,
        width=WHOLE,
    )
    weighted = " They are weighted." * ("sample_weight" in case.rows.others)
    lead, misses = task.misses(case, _MOST_MISSES)
    sections = [
        Section("How good it is", f"On {len(case):,} rows.{weighted}", [scores, *task.checks(case)]),
        *column_sections(case),
        errors_section(case, lead, misses, source.numbers),
        making_section(estimator),
    ]
    return (
        templates("stagewise.report")
        .get_template("page.html")
        .render(
            targets=case.targets,
            task=estimator._KIND,
            source=source,
            seen=seen,
            headlines=list(metrics.items())[:4],
            search=estimator.search_,
            metric=estimator.metric_,
            sections=sections,
            version=__version__,
        )
    )
