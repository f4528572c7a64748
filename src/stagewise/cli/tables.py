"""A file's columns, typed for training or as a model expects them."""

import re
from typing import Any

import pyarrow as pa

from stagewise.cli.cells import Spelling
from stagewise.cli.files import DataFile
from stagewise.cli.roles import Labelled, labelled_rows
from stagewise.data.encodings import NUMBER, Categories, Ordered
from stagewise.data.schema import Schema
from stagewise.model.model import Model

_KIND_OF_LABELS = {"b": "boolean", "M": "date", "O": "text", "U": "text", "S": "text"}


def features_for(schema: Schema, file: DataFile, spelling: Spelling, others: list[str]) -> Any:
    """The model's columns, read as they were in training, so that a code such as 007 stays a code."""
    names = schema.names_among(file.columns) or [name for name in file.columns if name not in others]
    if len(names) != schema.width:
        raise ValueError(
            f"The model was trained on {schema.width} unnamed columns, which are matched by position, "
            f"but {file.path} has {len(names)}."
        )
    if schema.names is None and _look_like_data(names):
        raise ValueError(f"The first row of {file.path} holds numbers. It must be a header, with names.")
    columns = {}
    for position, name in enumerate(names):
        column, encoding = file.columns[file.find(name)], schema.encodings.get(position, NUMBER)
        if file.is_text and isinstance(encoding, Categories):
            column = spelling.convert(column, encoding.source, name, encoding.levels)
        elif file.is_text and isinstance(encoding, Ordered):
            column = spelling.convert(column, encoding.kind, name)
        columns[name] = column
    return pa.table(columns)


def _look_like_data(names: list[str]) -> bool:
    are_positions = names == [str(position) for position in range(len(names))]
    return not are_positions and all(re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", name) for name in names)


def rows_for(
    model: Model, names: list[str], roles: dict[str, str], file: DataFile, spelling: Spelling
) -> Labelled:
    """A file's labelled rows, read as they were in training. `names` are the targets'."""
    is_one_column = model.link == "sorted" or (model.classes is not None and model.link != "probabilities")
    if len(names) != (wanted := 1 if is_one_column else len(model.start)):
        raise ValueError(f"The model needs {wanted} --target columns, not {len(names)}.")
    targets = {name: file.columns[name] for name in names}
    for name, column in targets.items() if file.is_text else ():
        if model.classes is not None and is_one_column:
            kind = _KIND_OF_LABELS.get(model.classes.dtype.kind, "number")
            targets[name] = spelling.convert(column, kind, name, model.classes.astype(str).tolist())
        else:
            targets[name] = (
                spelling.convert(column, "number", name, ())
                if model.classes is None
                else spelling.infer(column, name)
            )
    features = features_for(model.schema, file, spelling, [*names, *roles.values()])
    return labelled_rows(features, targets, roles, file, spelling)
