"""Putting the page together."""

import html
import os
import warnings
from typing import Any, NamedTuple

from stagewise.explain.columns import number_for_people
from stagewise.explain.markup import templates
from stagewise.files.reading import LabelledRows
from stagewise.report import classification, ranking, regression, survival
from stagewise.report.blocks import WHOLE, Section, Table
from stagewise.report.cautions import few_rows_caution, training_rows_caution
from stagewise.report.drift import drift_section, drift_warning, drifts
from stagewise.report.explanations import column_sections, errors_section
from stagewise.report.rating import rating_section
from stagewise.report.scored_data import ScoredData
from stagewise.report.scores import with_known_labels
from stagewise.report.training import training_section
from stagewise.runtime.files import replacing
from stagewise.runtime.warning import warn_caller
from stagewise.version import __version__

_MAX_ERRORS = 6
_TASKS = {
    "regression": regression,
    "classification": classification,
    "ranking": ranking,
    "survival": survival,
}


class Source(NamedTuple):
    """Files go by their names alone, since the page will travel."""

    model: str
    data: str | None  # None for a table in memory
    rows: int  # with any that were left out


class Report:
    """One HTML page, which runs no script and fetches nothing. A notebook shows it."""

    html: str
    """The whole page."""
    verdict: str
    """Its opening sentences, and any reasons to doubt them."""

    def __init__(self, page: str, verdict: str) -> None:
        self.html = page
        self.verdict = verdict

    def save(self, path: str | os.PathLike[str]) -> None:
        """An existing file is replaced whole or not at all."""
        with replacing(path) as file:
            file.write(self.html.encode(errors="replace"))  # a name need not be valid Unicode

    def __repr__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        """In a frame, so that its style and the notebook's stay apart. Its links must stay in that frame."""
        page = html.escape(self.html.replace("<head>", '<head><base href="about:srcdoc">', 1))
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe title="Report" sandbox style="{style}" srcdoc="{page}"></iframe>'


def make_report(estimator: Any, rows: LabelledRows, targets: list[str], source: Source) -> Report:
    """Each section reads the table again, so a warning about it is passed on just once."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        known_rows, remark = with_known_labels(rows, estimator.model_.classes)
        n_unlabelled = source.rows - len(rows.target)
        report = _render(ScoredData(estimator, known_rows, targets), source, n_unlabelled, remark)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        warn_caller(message)
    return report


def _render(data: ScoredData, source: Source, n_unlabelled: int, remark: str) -> Report:
    estimator = data.estimator
    task = _TASKS[estimator.task]
    scores = data.metrics.values()
    verdict = task.verdict(data)
    drift = drifts(data)
    of_training_rows = training_rows_caution(data)
    possible = (of_training_rows, remark, few_rows_caution(data) or verdict.caution, drift_warning(drift))
    cautions = [caution for caution in possible if caution]
    rows = [
        [f"{metric.name}: {metric.meaning}", number_for_people(model), number_for_people(constant)]
        for metric, model, constant in scores
    ]
    note = "The baseline ignores every column, and always predicts what was best in training."
    table = Table("Scores", note, ["metric", "model", "baseline"], rows, width=WHOLE)
    weighted = " They are weighted." if data.is_weighted else ""
    lead, errors = task.worst_errors(data, _MAX_ERRORS)
    is_from_file = source.data is not None
    row_numbers = data.rows.positions + (1 if is_from_file else 0)
    numbering = "Rows count from 1, below the header." if is_from_file else "Rows count from 0."
    sections = [
        Section("How good it is", f"On {len(data):,} rows.{weighted}", [*task.diagnostics(data), table]),
        drift_section(data, drift),
        *([rating_section(data)] if estimator.model_.rating else []),
        *column_sections(data),
        errors_section(data, lead, errors, row_numbers, numbering),
        training_section(estimator),
    ]
    template = templates("stagewise.report").get_template("page.html")
    page = template.render(
        targets=data.targets,
        task=estimator.task,
        source=source,
        has_fingerprint=bool(estimator.model_.info.fingerprint),
        has_training_rows=bool(of_training_rows),
        n_unlabelled=n_unlabelled,
        n_rows=len(data),
        verdict=verdict,
        cautions=cautions,
        diagnostics=estimator.diagnostics_,
        sections=sections,
        version=__version__,
    )
    return Report(page, " ".join([*verdict.sentences, *cautions]))
