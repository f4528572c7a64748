"""`stagewise evaluate`: a model's scores on labelled rows, beside those of its best constant."""

import argparse
from typing import Any

import numpy as np

from stagewise import load
from stagewise.cli.files import print_messages, read_file
from stagewise.cli.rows import find_targets, model_roles, rows_for, target_names
from stagewise.files.reading import DataFile, LabelledRows, listed, quoted
from stagewise.report.scores import score_rows
from stagewise.runtime.jit import Array

_MIN_KNOWN_SHARE = 0.95


def run(arguments: argparse.Namespace) -> None:
    estimator = load(arguments.model)
    file, names, rows = read_labelled(estimator, arguments)
    print(f"Scores for {listed(names)} on {len(rows.target):,} rows of {file.path}:")
    print_scores(estimator, rows, names)


def read_labelled(estimator: Any, arguments: argparse.Namespace) -> tuple[DataFile, list[str], LabelledRows]:
    """The data file, the names of its targets, and its rows as the estimator expects them."""
    file = read_file(arguments, estimator)
    print_messages(file)
    names = find_targets(file, arguments.target or target_names(estimator))
    rows = rows_for(estimator.model_, names, model_roles(estimator, arguments), file)
    print_messages(file)
    return file, names, _with_known_labels(rows, estimator.model_.classes)


def _with_known_labels(rows: LabelledRows, classes: Array | None) -> LabelledRows:
    """The model gives no probability to a class that training lacked, so such rows have no log loss."""
    if classes is None or rows.target.ndim == 2:
        return rows
    if "O" in (classes.dtype.kind, rows.target.dtype.kind):
        known = set(classes.tolist())
        is_known = np.array([label in known for label in rows.target.tolist()])
    else:
        is_known = np.isin(rows.target, classes)
    # With many unknown, the scores of the rest would flatter the model, so scoring is left to refuse them.
    if is_known.all() or is_known.mean() < _MIN_KNOWN_SHARE:
        return rows
    example = rows.target[~is_known][:1].tolist()[0]
    print(
        f"Left out {np.sum(~is_known):,} of {len(is_known):,} rows, whose label is not a class of the model, "
        f"such as {quoted(example)}. The model gets all of those wrong."
    )
    return rows.take(is_known)


def print_scores(
    estimator: Any, rows: LabelledRows, names: list[str], raw_scores: Array | None = None
) -> None:
    scores = score_rows(estimator, rows, names, raw_scores)
    width = max(9, *(len(score.metric.name) for score in scores)) + 1
    print(f"  {'':{width}}{'model':>12}{'constant':>12}")
    for score in scores:
        print(f"  {score.metric.name:{width}}{score.model:12.5g}{score.constant:12.5g}")
