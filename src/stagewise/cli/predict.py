"""`stagewise predict`."""

import argparse
import csv
import io
import re
import sys
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from stagewise.cli.cells import Spelling
from stagewise.cli.files import check_output, read_file
from stagewise.cli.tables import features_for
from stagewise.estimators.loading import load
from stagewise.runtime.files import replacing
from stagewise.runtime.jit import Array

_FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.]*$)")
_ROWS_PER_WRITE = 2**16


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output
    if output:
        check_output(output, arguments.data, arguments.model)
    estimator, file = load(arguments.model), read_file(arguments.data, arguments.skip_rows)
    spelling = Spelling(arguments.decimal_comma, arguments.date_format)
    features = features_for(estimator.model_.schema, file, spelling, estimator.target_name_)
    if estimator.model_.classes is not None:
        probabilities, classes = estimator.predict_proba(features), estimator.classes_
        columns = {"prediction": classes[probabilities.argmax(axis=1)]}
        columns |= {
            f"probability_{label}": each for label, each in zip(classes, probabilities.T, strict=True)
        }
    else:
        columns = {"prediction": estimator.predict(features)}

    if output is None:
        _write_csv(columns, sys.stdout.buffer)
        return
    with replacing(output) as stream:
        if output.suffix == ".parquet":
            pyarrow.parquet.write_table(pa.table(columns), stream)
        else:
            _write_csv(columns, stream)
    print(f"Wrote {file.rows:,} predictions to {output}.", file=sys.stderr)


def _write_csv(columns: dict[str, Array], stream: BinaryIO) -> None:
    text = io.TextIOWrapper(stream, encoding="utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for first in range(0, len(columns["prediction"]), _ROWS_PER_WRITE):
        writer.writerows(
            zip(*(_cells(each[first : first + _ROWS_PER_WRITE]) for each in columns.values()), strict=True)
        )
    text.detach()


def _cells(values: Array) -> list[Any]:
    """A label that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    if values.dtype.kind in "fiub":
        return values.tolist()
    return [f"'{label}" if _FORMULA.match(label) else label for label in np.asarray(values, str).tolist()]
