"""`stagewise evaluate`."""

import argparse
from typing import Any

from stagewise.cli.files import print_remarks, read_file
from stagewise.cli.roles import Labelled, find_targets, model_roles, target_names
from stagewise.cli.scores import print_scores
from stagewise.cli.tables import rows_for
from stagewise.estimators.loading import load
from stagewise.files.reading import DataFile


def run(arguments: argparse.Namespace) -> None:
    estimator = load(arguments.model)
    file, names, rows = read_labelled(estimator, arguments)
    shown = ", ".join(map(repr, names))
    print(f"Scores for {shown} on {len(rows.target):,} rows of {file.path}:")
    print_scores(estimator, rows, shown)


def read_labelled(estimator: Any, arguments: argparse.Namespace) -> tuple[DataFile, list[str], Labelled]:
    """The data file, the names of its targets, and its rows as the estimator expects them."""
    file = read_file(arguments, estimator)
    print_remarks(file)
    names = find_targets(file, arguments.target or target_names(estimator))
    rows = rows_for(estimator.model_, names, model_roles(estimator, arguments), file)
    print_remarks(file)
    return file, names, rows
