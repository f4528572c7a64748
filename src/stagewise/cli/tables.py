"""A file's columns, typed for training or as a model expects them."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.cells import Spelling
from stagewise.cli.files import DataFile
from stagewise.data.encodings import NUMBER, Categories, Ordered
from stagewise.data.schema import Schema


def features_for(schema: Schema, file: DataFile, spelling: Spelling, target: str | None) -> Any:
    """The model's columns, read as they were in training, so that a code such as 007 stays a code."""
    names = schema.names or [name for name in file.columns if name != target]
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


def labelled_rows(features: Any, target: Any, name: str) -> tuple[Any, Any]:
    """Leave out the rows that have no target, and say how many."""
    if pa.types.is_dictionary(target.type):
        target = target.dictionary_decode()
    present = pc.invert(pc.is_null(target, nan_is_null=True))
    if present.true_count == 0:
        raise ValueError(f"There are no rows with a value in the target column {name!r}.")
    if present.false_count:
        print(
            f"Left out {present.false_count:,} of {len(target):,} rows, "
            f"whose {name!r} is blank or spelt as a gap, such as NA."
        )
        features, target = features.filter(present), target.filter(present)
    return features, np.asarray(target)
