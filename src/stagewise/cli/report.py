"""`stagewise report`."""

import argparse
from pathlib import Path

from stagewise import load
from stagewise.cli.evaluate import read_labelled, score_rows
from stagewise.cli.files import check_output
from stagewise.report.page import Source, render
from stagewise.report.scored_data import ScoredData
from stagewise.runtime.files import replacing


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.output, arguments.model, *arguments.data)
    estimator = load(arguments.model)
    file, names, rows = read_labelled(estimator, arguments)
    raw_scores = estimator.raw_scores(rows.features, rows.metadata.get("offset"))
    scores = score_rows(estimator, rows, names, raw_scores)
    source = Source(arguments.model.name, Path(file.path).name, file.rows, rows.positions + 1)
    page = render(ScoredData(estimator, rows, raw_scores, names), scores, source)
    with replacing(arguments.output) as output:
        output.write(page.encode(errors="replace"))  # a file's name need not be valid Unicode
    print(f"Wrote {arguments.output}.")
