"""`stagewise report`."""

import argparse
from pathlib import Path

from stagewise.cli.evaluate import read_labelled
from stagewise.cli.files import check_output
from stagewise.cli.scores import compare_scores
from stagewise.estimators.loading import load
from stagewise.report.case import Case
from stagewise.report.page import Source, render
from stagewise.runtime.files import replacing


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.output, arguments.model, *arguments.data)
    estimator = load(arguments.model)
    file, names, rows = read_labelled(estimator, arguments)
    scores = estimator._scores(rows.features, rows.others.get("offset"))
    metrics = compare_scores(estimator, rows, ", ".join(map(repr, names)), scores)
    source = Source(arguments.model.name, Path(file.path).name, file.rows, rows.positions + 1)
    page = render(Case(estimator, rows, scores, names), metrics, source)
    with replacing(arguments.output) as output:
        output.write(page.encode(errors="replace"))  # a file's name need not be valid Unicode
    print(f"Wrote {arguments.output}.")
