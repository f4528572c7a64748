"""A file's columns, typed for training or as a model expects them."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from stagewise.cli.roles import Labelled, labelled_rows
from stagewise.data.cells import Kind
from stagewise.data.encodings import NUMBER, Categories, Ordered
from stagewise.data.schema import Schema
from stagewise.files.cells import as_levels, convert, infer
from stagewise.files.libsvm import sparse_features, with_dense_features
from stagewise.files.reading import DataFile
from stagewise.model.model import Model

_KIND_OF_LABELS: dict[str, Kind] = {"b": "boolean", "M": "date", "O": "text", "U": "text", "S": "text"}


def features_for(schema: Schema, file: DataFile, others: Sequence[str], ids: Sequence[str] = ()) -> Any:
    """The model's columns, read as they were in training, so that a code such as 007 stays a code."""
    if file.matrix is not None and schema.names is None:
        return sparse_features(file, schema.width)
    file = with_dense_features(file, schema.names)
    names = schema.names_among(file.columns) or [
        name for name in file.columns if name not in others and name not in file.index
    ]
    if schema.names is None and len(names) != schema.width:
        names = [name for name in names if name not in ids]
    if len(names) != schema.width:
        raise ValueError(
            f"The model was trained on {schema.width} unnamed columns, which are matched by position, "
            f"but {file.path} has {len(names)}."
        )
    columns: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for position, name in enumerate(names):
        source, encoding = file.find(name), schema.encodings.get(position, NUMBER)
        if sources.setdefault(source, name) != name:
            raise ValueError(
                f"The model needs both {sources[source]!r} and {name!r}, but {file.path} has one."
            )
        if isinstance(encoding, Categories):
            columns[name] = as_levels(file, source, encoding)
        elif isinstance(encoding, Ordered):
            columns[name] = convert(file, source, encoding.kind, encoding.notation)
        else:
            columns[name] = pa.nulls(file.rows)
    return pa.table(columns)


def rows_for(model: Model, names: list[str], roles: dict[str, str], file: DataFile) -> Labelled:
    """A file's labelled rows, read as they were in training. `names` are the targets'."""
    is_one_column = model.link == "sorted" or (model.classes is not None and model.link != "probabilities")
    if len(names) != (wanted := 1 if is_one_column else len(model.start)):
        raise ValueError(f"The model needs {wanted} --target columns, not {len(names)}.")
    targets = {}
    for name in names:
        if model.classes is None:
            targets[name] = convert(file, name, "number")
        elif is_one_column:
            kind = _KIND_OF_LABELS.get(model.classes.dtype.kind, "number")
            labels = Categories(tuple(model.classes.astype(str).tolist()), kind, is_exact=True)
            targets[name] = as_levels(file, name, labels)
        else:
            targets[name] = infer(file, name)
    features = features_for(model.schema, file, [*names, *roles.values()])
    return labelled_rows(features, targets, roles, file)
