"""`stagewise evaluate`."""

import argparse

from stagewise.cli.cells import Spelling
from stagewise.cli.files import read_file
from stagewise.cli.roles import model_roles, target_names
from stagewise.cli.scores import print_scores
from stagewise.cli.tables import rows_for
from stagewise.estimators.loading import load


def run(arguments: argparse.Namespace) -> None:
    estimator, file = load(arguments.model), read_file(arguments.data, arguments.skip_rows)
    if not (wanted := arguments.target or target_names(estimator)):
        raise ValueError("The model does not know its target's name. Pass --target COLUMN.")
    names, spelling = (
        [file.find(each) for each in wanted],
        Spelling(arguments.decimal_comma, arguments.date_format),
    )
    rows, shown = (
        rows_for(estimator.model_, names, model_roles(estimator, arguments), file, spelling),
        ", ".join(map(repr, names)),
    )
    print(f"Scores for {shown} on {len(rows.target):,} rows of {file.path}:")
    print_scores(estimator, rows, shown)
