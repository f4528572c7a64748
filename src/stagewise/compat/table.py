"""XGBoost and LightGBM know a pandas category by its code, so an array of codes stands for the column."""

import dataclasses
from typing import Any

from stagewise.data.column import read_column
from stagewise.data.encodings import Categories, Coded
from stagewise.data.schema import Schema
from stagewise.estimators.cached_table import CachedTable


class CodedTable(CachedTable):
    def category_columns(self) -> dict[int, Any]:
        """By position, each pandas column of that type."""
        positions = range(self.table.width if self.table.numbers is None else 0)
        columns = enumerate(map(self.table.source, positions))
        return {position: column for position, column in columns if hasattr(column, "cat")}

    def _learn_schema(self) -> Schema:
        schema = super()._learn_schema()
        coded = {}
        for position, column in self.category_columns().items():
            encoding = _coded(column.cat.categories, self.table.describe(position))
            if isinstance(learnt := schema.encodings[position], Categories):
                encoding = dataclasses.replace(encoding, notation=learnt.notation)
            coded[position] = encoding
        return dataclasses.replace(schema, encodings=schema.encodings | coded) if coded else schema


def _coded(categories: Any, name: str) -> Coded:
    """With every category, even one that no row has, as in a model that is read from their files."""
    column = read_column(categories.to_series().astype("category"), name)
    texts, positions = column.levels()
    levels = [texts[position] for position in positions]
    return Coded((*levels, "(other)"), column.kind, tuple(range(len(levels))), is_named=True)
