"""What `explain` returns."""

import dataclasses
from typing import Any, Self

import numpy as np

from stagewise.data.schema import Schema, names_of, suggestion
from stagewise.data.targets import read_weights
from stagewise.explain.columns import cell_text, codes_at, decoded, position_in
from stagewise.explain.words import TextRows, word_table
from stagewise.runtime.extras import require_extra
from stagewise.runtime.jit import Array


@dataclasses.dataclass(frozen=True, eq=False)
class Explanation:
    """SHAP values: a row's `values`, summed over its columns, and its `base_values` make its raw score.

    Indexing takes rows, and keeps their axis.
    """

    values: Array
    """`[row, column]`, or `[row, column, output]`."""
    base_values: Array
    """`[row]`, or `[row, output]`; any offset is in here."""
    data: Any = dataclasses.field(repr=False)
    """The rows as the model reads them: categories are numbered."""
    schema: Schema = dataclasses.field(repr=False)
    output_names: list[Any] | None
    """The classes, quantiles or positions along the third axis."""
    scale: str
    """What the raw score is, in words."""
    text_rows: TextRows | None = dataclasses.field(default=None, repr=False)

    @property
    def feature_names(self) -> list[str]:
        return names_of(self.schema)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        if isinstance(rows, tuple | str):
            raise TypeError("An explanation is indexed by rows alone. Index its values, or call to_shap().")
        kept = np.atleast_1d(np.arange(len(self))[rows])
        return dataclasses.replace(
            self,
            values=self.values[kept],
            base_values=self.base_values[kept],
            data=self.data[kept],
            text_rows=self.text_rows and self.text_rows.take(kept),
        )

    def of(self, label: Any) -> Self:
        """The explanation of one class, quantile or output."""
        if self.output_names is None:
            return self
        output = output_position(self.output_names, label)
        return dataclasses.replace(
            self,
            values=self.values[:, :, output],
            base_values=self.base_values[:, output],
            output_names=None,
            scale=f"{self.scale} ({self.output_names[output]})",
            text_rows=self.text_rows and self.text_rows._replace(factors=self.text_rows.factors[:, [output]]),
        )

    def words(self) -> Any:
        """An Arrow table of the words in each row's text columns, with the strongest of a cell first.

        A word's `effect` is how far the raw score would fall without it. Index the rows first if they are
        many, since each word is scored by itself.
        """
        if not isinstance(self.values, np.ndarray):
            raise TypeError("words needs the rows in memory. Explain a part of the table, computed.")
        return word_table(self.text_rows, self.output_names)

    def importances(self, sample_weight: Any = None) -> Array:
        """The mean size of each column's values."""
        sizes = np.abs(np.atleast_3d(self.values)).mean(axis=2)
        return np.average(sizes, axis=0, weights=read_weights(sample_weight, "sample_weight", len(self)))

    def column(self, column: str | int) -> Array:
        """One column of the rows, as numbers, dates, categories or text."""
        return self.column_at(position_in(self.schema, column))

    def column_at(self, position: int) -> Array:
        if self.text_rows and position in self.text_rows.texts:
            return self.text_rows.cells(position)
        return decoded(self.schema, position, codes_at(self.schema, self.data, position))

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for that package's plots."""
        require_extra("to_shap", "shap", "shap")
        import shap

        data = self.schema.dense(self.data)
        shown = data.astype(object) if self.schema.encodings else None
        for position in self.schema.encodings:
            shown[:, position] = list(map(cell_text, self.column_at(position)))  # type: ignore[index]
        return shap.Explanation(
            self.values,
            self.base_values,
            data,
            display_data=shown,
            feature_names=self.feature_names,
            output_names=self.output_names and list(map(str, self.output_names)),
        )


def output_position(names: list[Any], label: Any) -> int:
    if label not in names:
        hint = "" if label is None else suggestion(str(label), list(map(str, names)))
        raise ValueError(f"label must be one of {names}, not {label!r}.{hint}")
    return names.index(label)
