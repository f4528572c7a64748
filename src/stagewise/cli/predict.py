"""`stagewise predict`, which reads, predicts and writes a batch at a time."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from stagewise import load
from stagewise.cli.files import check_output, print_messages, read_data
from stagewise.cli.rows import features_for, model_roles, read_roles, target_names
from stagewise.cli.writing import check_table_name, write_csv, write_tables
from stagewise.families import family_of
from stagewise.files.cells import decoded
from stagewise.files.reading import DataFile, Purpose
from stagewise.links import SORTED
from stagewise.runtime.jit import Array

_CELLS_PER_BATCH = 2**19
_NARROW_WIDTH = 512
_MAX_GROWTH = 16


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output
    if output is None:
        write_csv(_tables(load(arguments.model), arguments), sys.stdout.buffer)
        return
    check_output(output, *arguments.data, arguments.model)
    check_table_name(output)
    rows = write_tables(_tables(load(arguments.model), arguments), output)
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
        columns = _predictions(estimator, features, read_roles(roles, file).get("offset"), arguments)
        if taken := columns.keys() & kept:
            raise ValueError(f"--keep {min(taken)} would clash with the output's column of that name.")
        yield pa.table(columns | {name: _as_given(file, name) for name in kept})
    print_messages(file, sys.stderr)


def _as_given(file: DataFile, name: str) -> Any:
    """Text formats give text, since a later batch may hold other kinds of value than the first."""
    column = decoded(file.columns[name])
    return column.cast(pa.large_string()) if file.is_text else column


def _predictions(
    estimator: Any, features: Any, offset: Array | None, arguments: argparse.Namespace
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
    if family := family_of(model.link):
        parameters = zip(family.parameters, family.values(scores), strict=True)
        columns |= {parameter.name: column for parameter, column in parameters if parameter.name != "mean"}
    if levels := arguments.quantiles:
        if family is None or not all(0 < level < 1 for level in levels):
            raise ValueError(
                "--quantiles takes levels between 0 and 1, for a model trained with --loss distribution."
            )
        columns |= _named("quantile", levels, family.distribution(scores).ppf(np.c_[levels]).T)
    if (times := arguments.times) is None:
        return columns
    if model.baseline is None:
        raise ValueError("--times is for a survival model, trained with --event.")
    survival = estimator.predict_survival(features, times, offset)
    return columns | _named("survival", [f"{time:.15g}" for time in times], survival)


def _named(kind: str, names: Any, values: Array) -> dict[str, Array]:
    return {f"{kind}_{name}": column for name, column in zip(names, values.T, strict=True)}
