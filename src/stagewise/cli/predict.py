"""`stagewise predict`."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from stagewise.cli.files import check_output, print_remarks, read_data
from stagewise.cli.output import write_csv, write_parquet
from stagewise.cli.roles import model_roles, read_roles, target_names
from stagewise.cli.tables import features_for
from stagewise.estimators.loading import load
from stagewise.files.cells import decoded
from stagewise.files.reading import DataFile, Purpose
from stagewise.runtime.files import replacing
from stagewise.runtime.jit import Array

_CELLS_PER_BATCH = 2**19
_NARROW, _MOST_GROWTH = 512, 16
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".arff", ".gz", ".zip")


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output
    if output is None:
        write_csv(_tables(load(arguments.model), arguments), sys.stdout.buffer)
        return
    check_output(output, *arguments.data, arguments.model)
    if (suffix := output.suffix.lower()) in _NOT_WRITTEN:
        raise ValueError(f"Predictions are written as .csv, .tsv or .parquet, not as {suffix}.")
    tables = _tables(load(arguments.model), arguments)
    with replacing(output) as stream:
        if suffix == ".parquet":
            rows = write_parquet(tables, stream)
        else:
            rows = write_csv(tables, stream, "\t" if suffix == ".tsv" else ",")
    print(f"Wrote {rows:,} predictions to {output}.", file=sys.stderr)


def _tables(estimator: Any, arguments: argparse.Namespace) -> Iterator[Any]:
    roles = model_roles(estimator, arguments)
    # Each batch costs something for each column, so a wide table gets larger ones.
    growth = min(1 + estimator.model_.schema.width // _NARROW, _MOST_GROWTH)
    purpose = Purpose(batch_cells=_CELLS_PER_BATCH * growth, keeps_missing_rows=True)
    for file in read_data(arguments, estimator, purpose):
        kept = list(dict.fromkeys(map(file.find, arguments.keep)))
        features = features_for(
            estimator.model_.schema, file, [*target_names(estimator), *roles.values()], kept
        )
        columns = _predictions(estimator, features, read_roles(roles, file).get("offset"), arguments.times)
        if taken := columns.keys() & kept:
            raise ValueError(f"--keep {min(taken)} would clash with the output's column of that name.")
        yield pa.table(columns | {name: _as_given(file, name) for name in kept})
    print_remarks(file, sys.stderr)


def _as_given(file: DataFile, name: str) -> Any:
    """Text formats give text, since a later batch may hold other kinds of value than the first."""
    column = decoded(file.columns[name])
    return column.cast(pa.large_string()) if file.is_text else column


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
        likeliest = model.classes[values.argmax(axis=1)]
        columns = {"prediction": likeliest} | _named("probability", model.classes, values)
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
    chances = estimator.predict_survival(features, times, offset)
    return columns | _named("survival", [f"{time:.15g}" for time in times], chances)


def _named(kind: str, names: Any, values: Array) -> dict[str, Array]:
    return {f"{kind}_{name}": column for name, column in zip(names, values.T, strict=True)}
