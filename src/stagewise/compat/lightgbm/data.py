"""`Dataset`."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from stagewise.compat.data import Data, refuse_path
from stagewise.compat.settings import refusal, with_main_names
from stagewise.compat.table import CodedTable
from stagewise.data.encodings import Categories, Coded
from stagewise.data.schema import Schema, declared_positions
from stagewise.estimators.cached_table import CachedTable
from stagewise.export.lightgbm import feature_names
from stagewise.runtime.jit import Array


class _Table(CodedTable):
    def _learn_schema(self) -> Schema:
        schema = super()._learn_schema()
        declared = declared_positions(self.table, self._categorical_features, "categorical_feature")
        columns = self.category_columns()
        changed: dict[int, Categories] = {}
        for position, encoding in schema.encodings.items():
            if isinstance(encoding, Coded):
                # LightGBM splits by sets the columns that are listed, or with no list the unordered ones.
                is_ordered = position not in declared if declared else columns[position].cat.ordered
                if is_ordered:
                    changed[position] = dataclasses.replace(encoding, is_ordered=True)
            elif isinstance(encoding, Categories) and encoding.source == "number":
                # Where categories come as codes, a negative one is a missing value.
                levels = tuple(level for level in encoding.levels if not level.startswith("-"))
                if levels != encoding.levels:
                    changed[position] = dataclasses.replace(encoding, levels=levels)
        return dataclasses.replace(schema, encodings=schema.encodings | changed) if changed else schema


class Dataset(Data):
    """A table with its labels and weights. It is binned by the first fit, and later fits reuse the bins.

    Any set is evaluated in the bins of the training rows, so `reference` only lends its features' names.
    `free_raw_data` is not read: the rows are kept, since another `max_bin` needs them.
    """

    feature_name: Sequence[str] | str

    def __init__(
        self,
        data: Any,
        label: Any = None,
        reference: "Dataset | None" = None,
        weight: Any = None,
        group: Any = None,
        init_score: Any = None,
        feature_name: Sequence[str] | str = "auto",
        categorical_feature: Sequence[str | int] | str = "auto",
        params: Mapping[str, Any] | None = None,
        free_raw_data: bool = True,
        position: Any = None,
    ) -> None:
        refuse_path(data)
        if position is not None:
            raise refusal("position. Leave it out.")
        self.data = data
        self.label = label
        self.weight = weight
        self.group = group
        self.offset = init_score
        self.params = dict(params or {})
        self.feature_name = reference.feature_name if reference and _is_auto(feature_name) else feature_name
        self.categorical_feature = categorical_feature
        self._whole = self
        if _is_auto(categorical_feature):
            self.set_categorical_feature(
                with_main_names("lightgbm", self.params).get("categorical_feature", "auto")
            )

    @functools.cached_property
    def cached(self) -> CachedTable:
        names = None if _is_auto(self.feature_name) else self.feature_name
        return _Table(
            self.data, feature_names=names, categorical_features=_as_columns(self.categorical_feature)
        )

    def construct(self) -> Self:
        self.cached  # noqa: B018
        return self

    def create_valid(self, data: Any, label: Any = None, **others: Any) -> "Dataset":
        return Dataset(data, label, self, **others)

    def subset(self, used_indices: Sequence[int], params: Mapping[str, Any] | None = None) -> Self:
        subset = self.take(np.sort(used_indices))
        subset.params = self.params | dict(params or {})
        return subset

    def set_label(self, label: Any) -> Self:
        return self._change(label=label)

    def set_weight(self, weight: Any) -> Self:
        return self._change(weight=weight)

    def set_init_score(self, init_score: Any) -> Self:
        return self._change(offset=init_score)

    def set_group(self, group: Any) -> Self:
        return self._change(group=group)

    def set_feature_name(self, feature_name: Sequence[str] | str) -> Self:
        if not _is_auto(feature_name) and list(feature_name) != self.cached.table.names:
            self.feature_name = feature_name
            self.cached = self.cached.renamed(feature_name)
        return self

    def set_categorical_feature(self, categorical_feature: Any) -> Self:
        if _as_columns(categorical_feature) != _as_columns(self.categorical_feature):
            if self._whole is not self:
                raise ValueError("A subset has the categorical features of its Dataset. Set them there.")
            self._change(categorical_feature=categorical_feature)
            vars(self).pop("cached", None)
        return self

    def get_label(self) -> Array | None:
        return None if self.label is None else self.labels().astype(np.float32)

    def get_weight(self) -> Array | None:
        weights = self.weights()
        return None if weights is None else weights.astype(np.float32)

    def get_init_score(self) -> Array | None:
        return None if self.offset is None else np.asarray(self.offset, float)

    def get_group(self) -> Array | None:
        return None if self.group is None else np.asarray(self.group, np.int32)

    def get_feature_name(self) -> list[str]:
        return feature_names(Schema(self.num_feature(), self.cached.table.names, {}))

    def num_data(self) -> int:
        return self.n_rows

    def num_feature(self) -> int:
        return self.cached.table.width

    def _category_names(self) -> dict[int, list[Any] | None]:
        """By position, for each pandas column of that type; None where JSON cannot hold them."""
        table = self._whole.cached
        assert isinstance(table, _Table)
        by_position = {}
        for position, column in table.category_columns().items():
            names = column.cat.categories.tolist()
            is_plain = all(isinstance(name, str | int | float) for name in names)
            by_position[position] = names if is_plain else None
        return by_position

    def _unflattened(self, values: Array) -> Array:
        return values.reshape(-1, self.n_rows).T


def _is_auto(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value in ("auto", ""))


def _as_columns(features: Any) -> list[Any]:
    """From a list, or from LightGBM's spellings in `params`: 0, "0,1" or "name:a,b"."""
    if _is_auto(features):
        return []
    if isinstance(features, str):
        return features.removeprefix("name:").split(",")
    return [features] if isinstance(features, int) else list(features)
