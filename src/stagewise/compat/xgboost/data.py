"""`DMatrix`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import narwhals as nw
import numpy as np
import scipy

from stagewise.compat.data import Data, query_sizes, refuse_path
from stagewise.compat.settings import refusal
from stagewise.compat.table import CodedTable
from stagewise.data.matrix import issparse
from stagewise.data.schema import ImportQuirks, Schema
from stagewise.runtime.jit import Array


class _Table(CodedTable):
    def _learn_schema(self) -> Schema:
        learnt = super()._learn_schema()
        schema = dataclasses.replace(learnt, quirks=ImportQuirks(absent_is_missing=True))
        # A dense table has no absent entries, so it need not be encoded again.
        if self._encoded is not None and self._encoded[0] is learnt and not issparse(self.table.numbers):
            self._encoded = (schema, self._encoded[1])
        return schema


class DMatrix(Data):
    """A table with its labels and weights. It is binned by the first fit, and later fits reuse the bins.

    `silent` and `nthread` are not read, since nothing is printed or binned here. Nor is
    `enable_categorical`: category columns are always taken.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        enable_categorical: bool = True,
        **others: Any,
    ) -> None:
        refuse_path(data)
        if unsupported := [name for name, value in others.items() if value is not None]:
            raise refusal(*(f"{name}. Leave it out." for name in unsupported))
        self._missing = missing_marker(missing)
        self.cached = _Table(as_float32(data, missing), feature_names=feature_names)
        self._feature_types: Sequence[str] | None = None
        if feature_types is not None:
            self.feature_types = feature_types
        self.set_info(label=label, weight=weight, base_margin=base_margin, group=group, qid=qid)
        if label is not None:
            self.labels()  # so that a mistake shows here

    @property
    def feature_types(self) -> Sequence[str] | None:
        return self._feature_types

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        """One text stands for every column."""
        if isinstance(types, str):
            types = [types] * self.num_col()
        if types is not None and len(types) != self.num_col():
            raise ValueError(f"feature_types must give a type for each of the {self.num_col()} columns.")
        categorical = [
            position for position, kind in enumerate(() if types is None else types) if kind == "c"
        ]
        self._change(_feature_types=types, cached=self.cached.with_categorical(categorical))

    @property
    def feature_names(self) -> list[str] | None:
        return self.cached.table.names

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self.cached = self.cached.renamed(names)

    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
    ) -> None:
        group = group if qid is None else query_sizes(qid)
        given = {"label": label, "weight": weight, "offset": base_margin, "group": group}
        self._change(**{name: np.array(values) for name, values in given.items() if values is not None})

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        self.set_info(group=group)

    def get_label(self) -> Array:
        return _float32s(None if self.label is None else self.labels())

    def get_weight(self) -> Array:
        return _float32s(self.weight)

    def get_base_margin(self) -> Array:
        return _float32s(self.offset)

    def get_group(self) -> Array:
        return np.array([] if self.group is None else self.group, np.uint32)

    def num_row(self) -> int:
        return self.n_rows

    def num_col(self) -> int:
        return self.cached.table.width

    def slice(self, rindex: Any, allow_groups: bool = False) -> Self:
        """`allow_groups` is not read: the rows always keep their queries."""
        return self.take(rindex)

    def _unflattened(self, values: Array) -> Array:
        return values.reshape(self.n_rows, -1)


class QuantileDMatrix(DMatrix):
    """The same here: any `DMatrix` is evaluated in the bins of the training rows, so `ref` is not needed."""

    def __init__(
        self, *arguments: Any, ref: DMatrix | None = None, max_bin: int | None = None, **named: Any
    ) -> None:
        super().__init__(*arguments, **named)
        self.max_bin = max_bin


def missing_marker(missing: float | None) -> float | None:
    """The number that stands for a missing value, if one does."""
    return None if missing is None or np.isnan(missing) else float(missing)


def as_float32(data: Any, missing: float | None) -> Any:
    """A copy with NaN for `missing`, and XGBoost's precision, so that its format holds every threshold."""
    has_marker = missing_marker(missing) is not None
    if isinstance(frame := nw.from_native(data, pass_through=True), nw.DataFrame):
        numbers = [name for name, dtype in frame.schema.items() if dtype.is_numeric()]
        columns = [frame.get_column(name).cast(nw.Float32) for name in numbers]
        if has_marker:
            columns = [
                column.zip_with((column != missing).fill_null(True), column * np.nan) for column in columns
            ]
        return (frame.with_columns(columns) if columns else frame.clone()).to_native()
    if issparse(data):
        matrix = scipy.sparse.csr_array(data).astype(np.float32)
        values = matrix.data
    else:
        matrix = np.asarray(data)
        if matrix.dtype.kind not in "fiub":
            return data
        values = matrix = matrix.astype(np.float32)
    if has_marker:
        values[values == np.float32(missing)] = np.nan
    return matrix


def _float32s(values: Any) -> Array:
    return np.array([] if values is None else values, np.float32)
