"""`stagewise evaluate`."""

import argparse
from typing import Any

import numpy as np

from stagewise.cli.files import print_remarks, read_file
from stagewise.cli.roles import Labelled, find_targets, model_roles, target_names
from stagewise.cli.scores import print_scores
from stagewise.cli.tables import rows_for
from stagewise.estimators.loading import load
from stagewise.files.reading import DataFile, quoted
from stagewise.runtime.jit import Array

_MIN_KNOWN_SHARE = 0.95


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
    return file, names, _with_known_labels(rows, estimator.model_.classes)


def _with_known_labels(rows: Labelled, classes: Array | None) -> Labelled:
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
