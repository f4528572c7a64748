"""`stagewise evaluate`."""

import argparse

from stagewise.cli.cells import Spelling
from stagewise.cli.files import read_file
from stagewise.cli.scores import print_scores
from stagewise.cli.tables import features_for, labelled_rows
from stagewise.estimators.loading import load

_KIND_OF_LABELS = {"b": "boolean", "M": "date", "O": "text", "U": "text", "S": "text"}


def run(arguments: argparse.Namespace) -> None:
    estimator, file = load(arguments.model), read_file(arguments.data, arguments.skip_rows)
    if not (wanted := arguments.target or estimator.target_name_):
        raise ValueError("The model does not know its target's name. Pass --target COLUMN.")
    name, classes = file.find(wanted), estimator.model_.classes
    spelling = Spelling(arguments.decimal_comma, arguments.date_format)
    target = file.columns[name]
    if file.is_text:
        kind = "number" if classes is None else _KIND_OF_LABELS.get(classes.dtype.kind, "number")
        target = spelling.convert(target, kind, name, () if classes is None else classes.astype(str).tolist())
    features, target = labelled_rows(
        features_for(estimator.model_.schema, file, spelling, name), target, name
    )
    print(f"Scores for {name!r} on {len(target):,} rows of {file.path}:")
    print_scores(estimator, features, target, name)
