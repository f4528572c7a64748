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
from stagewise.cli.roles import model_roles, read_roles, target_names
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
    roles = model_roles(estimator, arguments)
    features = features_for(
        estimator.model_.schema, file, spelling, [*target_names(estimator), *roles.values()]
    )
    columns = _predictions(
        estimator, features, read_roles(roles, file, spelling).get("offset"), arguments.times
    )

    if output is None:
        _write_csv(columns, sys.stdout.buffer)
        return
    with replacing(output) as stream:
        if output.suffix == ".parquet":
            pyarrow.parquet.write_table(pa.table(columns), stream)
        else:
            _write_csv(columns, stream)
    print(f"Wrote {file.rows:,} predictions to {output}.", file=sys.stderr)


def _predictions(
    estimator: Any, features: Any, offset: Array | None, times: list[float] | None
) -> dict[str, Array]:
    model, scores = estimator.model_, estimator._scores(features, offset)
    values, outputs = model.predictions(scores), target_names(estimator)
    if model.link == "sorted":
        levels = estimator._loss().levels
        middle = values[:, np.abs(np.subtract(levels, 0.5)).argmin()]
        columns = {"prediction": middle} | _named("quantile", levels, values)
    elif model.classes is not None and model.link != "probabilities":
        columns = {"prediction": model.classes[values.argmax(axis=1)]} | _named(
            "probability", model.classes, values
        )
    elif values.ndim == 1:
        columns = {"prediction": values}
    else:
        names = outputs if len(outputs) == values.shape[1] else range(values.shape[1])
        columns = _named("prediction", names, values if model.classes is None else (scores > 0).astype(int))
        columns |= {} if model.classes is None else _named("probability", names, values)
    if times is None:
        return columns
    if model.baseline is None:
        raise ValueError("--times is for a survival model, trained with --event.")
    return columns | _named(
        "survival", [f"{time:.15g}" for time in times], estimator.predict_survival(features, times, offset)
    )


def _named(kind: str, names: Any, values: Array) -> dict[str, Array]:
    return {f"{kind}_{name}": column for name, column in zip(names, values.T, strict=True)}


def _write_csv(columns: dict[str, Array], stream: BinaryIO) -> None:
    text = io.TextIOWrapper(stream, encoding="utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for first in range(0, len(next(iter(columns.values()))), _ROWS_PER_WRITE):
        writer.writerows(
            zip(*(_cells(each[first : first + _ROWS_PER_WRITE]) for each in columns.values()), strict=True)
        )
    text.detach()


def _cells(values: Array) -> list[Any]:
    """A label that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    if values.dtype.kind in "fiub":
        return values.tolist()
    return [f"'{label}" if _FORMULA.match(label) else label for label in np.asarray(values, str).tolist()]
