"""`stagewise report`."""

import argparse

import numpy as np

from stagewise.cli.cells import Spelling
from stagewise.cli.files import check_output, read_file
from stagewise.cli.roles import model_roles, target_names
from stagewise.cli.scores import compare_scores
from stagewise.cli.tables import rows_for
from stagewise.estimators.loading import load
from stagewise.report.case import Case
from stagewise.report.page import Source, render
from stagewise.runtime.files import replacing


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.output, arguments.model, arguments.data)
    estimator, file = load(arguments.model), read_file(arguments.data, arguments.skip_rows)
    if not (wanted := arguments.target or target_names(estimator)):
        raise ValueError("The model does not know its target's name. Pass --target COLUMN.")
    names, spelling = [file.find(each) for each in wanted], Spelling(arguments.decimal_comma, arguments.date_format)
    rows = rows_for(estimator.model_, names, model_roles(estimator, arguments), file, spelling)
    scores = estimator._scores(rows.features, rows.others.get("offset"))
    metrics = compare_scores(estimator, rows, ", ".join(map(repr, names)), scores)
    source = Source(arguments.model.name, arguments.data.name, file.rows, np.arange(len(scores)) + 1)
    page = render(Case(estimator, rows, scores, names), metrics, source)
    with replacing(arguments.output) as output:
        output.write(page.encode(errors="replace"))  # a file's name need not be valid Unicode
    print(f"Wrote {arguments.output}.")
