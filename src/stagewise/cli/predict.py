"""`stagewise predict`, which reads, predicts and writes a batch at a time."""

import argparse
import csv
import io
import itertools
import re
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from stagewise import load
from stagewise.cli.files import check_output, print_messages, read_data
from stagewise.cli.rows import features_for, model_roles, read_roles, target_names
from stagewise.files.cells import decoded
from stagewise.files.reading import DataFile, Purpose
from stagewise.links import SORTED
from stagewise.runtime.files import replacing
from stagewise.runtime.jit import Array

_CELLS_PER_BATCH = 2**19
_NARROW_WIDTH = 512
_MAX_GROWTH = 16
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".arff", ".gz", ".zip")
_FORMULA = re.compile(r"\s*([=@]|[-+](?!\d*[.,]?\d*([eE][-+]?\d+)?$))|[\t\n]")


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output
    if output is None:
        _write_csv(_tables(load(arguments.model), arguments), sys.stdout.buffer)
        return
    check_output(output, *arguments.data, arguments.model)
    if (suffix := output.suffix.lower()) in _NOT_WRITTEN:
        raise ValueError(f"Predictions are written as .csv, .tsv or .parquet, not as {suffix}.")
    tables = _tables(load(arguments.model), arguments)
    with replacing(output) as stream:
        if suffix == ".parquet":
            rows = _write_parquet(tables, stream)
        else:
            rows = _write_csv(tables, stream, "\t" if suffix == ".tsv" else ",")
    print(f"Wrote {rows:,} predictions to {output}.", file=sys.stderr)


def _tables(estimator: Any, arguments: argparse.Namespace) -> Iterator[Any]:
    roles = model_roles(estimator, arguments)
    schema = estimator.model_.schema
    # Each batch costs something for each column, so a wide table gets larger ones.
    growth = min(1 + schema.width // _NARROW_WIDTH, _MAX_GROWTH)
    purpose = Purpose(batch_cells=_CELLS_PER_BATCH * growth, keeps_missing_rows=True)
    for file in read_data(arguments, estimator, purpose):
        kept = list(dict.fromkeys(map(file.find, arguments.keep)))
        features = features_for(estimator.model_, file, [*target_names(estimator), *roles.values()], kept)
        columns = _predictions(estimator, features, read_roles(roles, file).get("offset"), arguments.times)
        if taken := columns.keys() & kept:
            raise ValueError(f"--keep {min(taken)} would clash with the output's column of that name.")
        yield pa.table(columns | {name: _as_given(file, name) for name in kept})
    print_messages(file, sys.stderr)


def _as_given(file: DataFile, name: str) -> Any:
    """Text formats give text, since a later batch may hold other kinds of value than the first."""
    column = decoded(file.columns[name])
    return column.cast(pa.large_string()) if file.is_text else column


def _predictions(
    estimator: Any, features: Any, offset: Array | None, times: list[float] | None
) -> dict[str, Array]:
    model = estimator.model_
    scores = estimator.raw_scores(features, offset)
    values = model.inverse_link(scores)
    outputs = target_names(estimator)
    if model.link is SORTED:
        levels = estimator.get_loss().levels
        middle = values[:, np.abs(np.subtract(levels, 0.5)).argmin()]
        columns = {"prediction": middle} | _named("quantile", levels, values)
    elif model.classes is not None and not model.is_multilabel:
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
    survival = estimator.predict_survival(features, times, offset)
    return columns | _named("survival", [f"{time:.15g}" for time in times], survival)


def _named(kind: str, names: Any, values: Array) -> dict[str, Array]:
    return {f"{kind}_{name}": column for name, column in zip(names, values.T, strict=True)}


def _write_parquet(tables: Iterator[Any], stream: BinaryIO) -> int:
    """Returns the number of rows."""
    first = next(tables)
    rows = 0
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
            rows += table.num_rows
    return rows


def _write_csv(tables: Iterator[Any], stream: BinaryIO, separator: str = ",") -> int:
    """Returns the number of rows."""
    rows = 0
    for number, table in enumerate(tables):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        if number == 0:
            writer.writerow(map(_escaped, table.column_names))
        writer.writerows(zip(*map(_cells, table.columns), strict=True))
        stream.write(text.getvalue().encode())
        rows += table.num_rows
    return rows


def _cells(column: Any) -> list[Any]:
    column = decoded(column.combine_chunks())
    if pa.types.is_floating(column.type) and not column.null_count:
        return column.to_numpy().tolist()
    return [_escaped(cell) if isinstance(cell, str) else cell for cell in column.to_pylist()]


def _escaped(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    text = text.replace("\r", "\n")  # some Pythons write a lone return unquoted, which would start a row
    return f"'{text}" if _FORMULA.match(text) else text
