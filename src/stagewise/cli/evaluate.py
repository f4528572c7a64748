"""`stagewise evaluate`: a model's scores on labelled rows, beside those of its best constant."""

import argparse
from typing import Any

from stagewise import load
from stagewise.cli.files import print_messages, read_file
from stagewise.cli.rows import find_targets, model_roles, rows_for, target_names
from stagewise.files.reading import DataFile, LabelledRows, listed
from stagewise.report.scores import score_rows, with_known_labels
from stagewise.runtime.jit import Array


def run(arguments: argparse.Namespace) -> None:
    estimator = load(arguments.model)
    file, names, rows = read_labelled(estimator, arguments)
    rows, remark = with_known_labels(rows, estimator.model_.classes)
    if remark:
        print(remark)
    print(f"Scores for {listed(names)} on {len(rows.target):,} rows of {file.path}:")
    print_scores(estimator, rows, names)


def read_labelled(estimator: Any, arguments: argparse.Namespace) -> tuple[DataFile, list[str], LabelledRows]:
    """The data file, the names of its targets, and its rows as the estimator expects them."""
    file = read_file(arguments, estimator)
    print_messages(file)
    names = find_targets(file, arguments.target or target_names(estimator))
    rows = rows_for(estimator.model_, names, model_roles(estimator, arguments), file)
    print_messages(file)
    return file, names, rows


def print_scores(
    estimator: Any, rows: LabelledRows, names: list[str], raw_scores: Array | None = None
) -> None:
    scores = score_rows(estimator, rows, names, raw_scores)
    width = max(9, *(len(score.metric.name) for score in scores)) + 1
    print(f"  {'':{width}}{'model':>12}{'constant':>12}")
    for score in scores:
        print(f"  {score.metric.name:{width}}{score.model:12.5g}{score.constant:12.5g}")
