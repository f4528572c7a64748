"""A schema in XGBoost's terms: names, types, and a code for each level."""

import re
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from stagewise.data.encodings import Categories, Coded
from stagewise.data.schema import Schema
from stagewise.data.table import Table
from stagewise.model.xgboost_format import INTEGER_TYPES
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded

_MOST_CODES = 2**24  # XGBoost keeps a code in a float32
_MOST_LISTED_CODES = 2**16


def refusal(what: str, remedy: str = "Use to_onnx.") -> ValueError:
    return ValueError(f"XGBoost's format cannot hold {what}. {remedy}")


def category_dtypes(table: Table, schema: Schema) -> dict[str, str]:
    """By position, the integer type of each of a training table's categorical columns that has one.

    XGBoost refuses a table whose categories have another type than the model's, even a narrower one.
    """
    if table.labels is None or isinstance(table, Sharded):
        return {}
    dtypes = {}
    for position, encoding in schema.encodings.items():
        if isinstance(encoding, Categories) and encoding.source == "number":
            dtype = _dtype_of_values(table.source(position))
            if dtype in INTEGER_TYPES:
                dtypes[str(position)] = dtype
    return dtypes


def _dtype_of_values(column: Any) -> str:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return str(column.type.value_type if pa.types.is_dictionary(column.type) else column.type)
    if nw.dependencies.is_pandas_series(column) and column.dtype == "category":
        column = column.cat.categories
    # The nullable and Arrow-backed types of pandas name the NumPy type that they stand for.
    return str(getattr(column.dtype, "numpy_dtype", column.dtype))


class XGBoostColumns:
    """XGBoost takes a plain number for a code, and recodes a table's categories by their stored names.

    So that both work, a level that is a small whole number is its own code.
    """

    def __init__(self, schema: Schema, used: Array) -> None:
        self._schema, self.names = schema, schema.names or []
        self._codes: dict[int, Array] = {}
        self._names: dict[int, list[Any]] = {}
        if name := next((name for name in self.names if re.search(r"[\[\]<\x00-\x1f]", name)), None):
            raise refusal(f"the column name {name!r}, with [, ], < or a control character", "Rename it.")
        for position, encoding in schema.encodings.items():
            described = f"column {self.names[position]!r}" if self.names else f"column {position}"
            if isinstance(encoding, Categories) and encoding.is_ordered:
                if position in used:
                    raise refusal(
                        f"thresholds on the ordered categories of {described}",
                        "Fit on their codes, or use to_onnx.",
                    )
            elif isinstance(encoding, Categories):
                if not self._learn(position, encoding) and position in used:
                    raise refusal(
                        f"the categories of {described}: they must be text, or whole numbers "
                        f"(in an array, from 0 to {_MOST_CODES - 1:,})"
                    )
            elif encoding.kind in ("date", "duration") and position in used:
                raise refusal(
                    f"the {encoding.kind}s in {described}", "Fit on them as numbers, or use to_onnx."
                )
        kinds = ["c" if position in self._codes else "float" for position in range(schema.width)]
        self.types = kinds if self._codes or self.names else []

    def _learn(self, position: int, encoding: Categories) -> bool:
        """False if XGBoost has no such categories."""
        levels = encoding.levels[:-1] if isinstance(encoding, Coded) else encoding.levels
        is_whole = encoding.source == "number" and all(re.fullmatch(r"-?\d{1,18}", each) for each in levels)
        if not (is_whole or encoding.source == "text"):
            return False
        names: list[Any] = list(map(int, levels) if is_whole else levels)
        most = _MOST_LISTED_CODES if self.names else _MOST_CODES
        if isinstance(encoding, Coded):
            codes, names = list(encoding.codes), names * encoding.is_named
        elif is_whole and all(0 <= name < most for name in names):
            codes, names = names, list(range(max(names, default=0) + 1)) if self.names else []
        elif is_whole and not self.names:
            return False
        else:
            codes = list(range(len(names)))
        self._codes[position], self._names[position] = np.array(codes, int), names
        return True

    def split(self, position: int, goes_right: Array, absent_is_zero: bool) -> tuple[list[int], bool, bool]:
        """The codes that XGBoost sends right; whether the sides swap; whether missing goes to our left.

        XGBoost sends an unknown code left, so that must be the side of our unknown levels.
        """
        encoding, codes = self._schema.encodings[position], self._codes[position]
        unknown = goes_right[-1 if isinstance(encoding, Coded) else 0]
        levels, missing = goes_right[1 : len(codes) + 1], goes_right[0]
        if absent_is_zero:
            missing = levels[codes == 0][0] if 0 in codes else unknown
        return sorted(codes[levels != unknown].tolist()), bool(unknown), not missing

    def names_of_codes(self, category_dtypes: Mapping[str, str]) -> dict[str, Any]:
        """Text is stored as Arrow does, but in signed bytes. XGBoost finds a name by its sorted place."""
        stored: list[dict[str, Any]] = []
        order: list[int] = []
        segments = [0] * any(self._names.values())
        for position in range(self._schema.width if segments else 0):
            names = self._names.get(position, [])
            if names and isinstance(names[0], int):
                dtype = category_dtypes.get(str(position), "int64")
                stored.append({"type": INTEGER_TYPES[dtype], "values": names})
            else:
                names = [np.frombuffer(name.encode(), np.int8).tolist() for name in names]
                offsets = np.cumsum([0, *map(len, names)]).tolist() if names else []
                stored.append({"offsets": offsets, "values": [byte for name in names for byte in name]})
            order += sorted(range(len(names)), key=names.__getitem__)
            segments.append(len(order))
        return {"enc": stored, "feature_segments": segments, "sorted_idx": order}
