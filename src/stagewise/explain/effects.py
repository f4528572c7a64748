"""Partial dependence (Friedman, 2001), its curve for each row, and interaction strengths, for any model."""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from stagewise.data.cells import is_missing
from stagewise.data.encodings import NUMBER, Categories, Ordered
from stagewise.data.schema import Schema, names_of
from stagewise.data.table import Table, open_table
from stagewise.data.texts import Texts
from stagewise.explain.columns import codes_at, decoded
from stagewise.model.model import Model
from stagewise.runtime.jit import Array

Scorer = Callable[[Any], Array]  # from encoded rows to [row, output]
_TAIL = 0.01  # of a column's values at each end, which would stretch the grid
_PAIRS_OF_ROWS = 2000


@dataclasses.dataclass(frozen=True, eq=False)
class PartialDependence:
    """Predictions with one column set to each of `values`, in every row."""

    column: str
    """Its name."""
    values: Array
    """That the column was set to."""
    individual: Array
    """`[row, value]`, or `[row, value, output]`."""
    average: Array
    """`[value]`, or `[value, output]`."""
    output_names: list[Any] | None
    """The classes, quantiles or positions along the last axis."""
    scale: str
    """What is predicted, in words."""


def usual_values(schema: Schema, position: int, encoded: Any, most: int) -> Array:
    """Encoded: the commonest categories, or a number's quantiles; then NaN, if any value is missing."""
    column = codes_at(schema, encoded, position)
    present = column[np.isfinite(column)]
    values, counts = np.unique(present, return_counts=True)
    if len(values) > most and isinstance(schema.encodings.get(position), Categories):
        values = np.sort(values[np.argsort(-counts, kind="stable")[:most]])
    elif len(values) > most:
        # Quantiles of the distinct values too, since a column that is mostly zero has few of its own.
        shares = np.linspace(_TAIL, 1 - _TAIL, most)
        grids = (np.unique(np.quantile(pool, shares, method="nearest")) for pool in (present, values))
        values = next(grid for grid in grids if 2 * len(grid) > most)
    return np.append(values, np.nan) if np.isnan(column).any() or not len(values) else values


def given_values(schema: Schema, position: int, values: Any) -> Array:
    name = schema.name_of(position)
    encoding = schema.encodings.get(position, NUMBER)
    cells = _as_cells(values, name)
    if isinstance(encoding, Ordered | Categories):  # dates are shown in UTC with no zone, and so taken back
        notation = dataclasses.replace(encoding.notation, needs_zone=False)
        encoding = dataclasses.replace(encoding, notation=notation)
    encodings = {} if encoding == NUMBER else {0: encoding}
    alone = dataclasses.replace(schema, width=1, names=[name], encodings=encodings)
    codes = alone.encode(open_table({name: cells}))[:, 0].astype(float)
    if isinstance(encoding, Categories):
        for cell, code in zip(cells.tolist(), codes, strict=True):
            if np.isnan(code) and not is_missing(cell):
                raise ValueError(f"values has {cell!r}, which is not a level of {name!r} in the model.")
    return codes


def grid_for(
    model: Model, table: Table, encoded: Any, position: int, values: Any
) -> tuple[Array, list[dict[int, Any]]]:
    """The given values of a column, or so many of its own: for people, and as the encoded columns' values."""
    schema = model.schema
    is_count = isinstance(values, numbers.Integral)
    if position not in model.text_columns:
        codes = (
            usual_values(schema, position, encoded, int(values))
            if is_count
            else given_values(schema, position, values)
        )
        return decoded(schema, position, codes), [{position: code} for code in codes]

    texts = schema.read_texts(table, model.text_columns)
    if is_count:
        commonest = np.argsort(-np.bincount(texts[position].codes), kind="stable")[:values]
        values = [texts[position].cells[code] or None for code in commonest]
    column = open_table({"values": _as_cells(values, schema.name_of(position))}).column(0)
    first_rows = np.zeros(len(column.values), np.intp)
    texts = {other: cells.take(first_rows) for other, cells in texts.items()} | {position: Texts.of(column)}
    rows = model.with_text(encoded[first_rows], texts)
    rows[:, position] = schema.encodings[position].encode(column, repr(schema.name_of(position)))
    settings = [{index: row[index] for index in model.encoded_positions(position)} for row in rows]
    return np.array(values, object), settings


def _as_cells(values: Any, name: str) -> Array:
    cells = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if cells.ndim != 1 or not len(cells):
        raise ValueError(f"values must be a list of at least one value of {name!r}.")
    return cells


def interaction_table(score: Scorer, model: Model, encoded: Any, positions: Sequence[int]) -> Any:
    """Swap one column of a pair for another row's, then the other, then both.

    If the two changes add up, the pair does not interact. A quarter of the mean squared shortfall is the
    variance of all the terms that hold both columns, in the model's analysis of variance.
    """
    rows, others = np.random.default_rng(0).integers(encoded.shape[0], size=(2, _PAIRS_OF_ROWS))
    sample = encoded[rows]
    donors = encoded[others]
    schema = model.schema
    swapped = {
        position: {index: codes_at(schema, donors, index) for index in model.encoded_positions(position)}
        for position in positions
    }
    before = score(sample)
    alone = {position: score(with_columns(sample, swapped[position])) for position in positions}
    pairs = list(itertools.combinations(positions, 2))
    strengths = []
    for pair in pairs:
        both = score(with_columns(sample, swapped[pair[0]] | swapped[pair[1]]))
        shortfall = (both - alone[pair[0]]) - (alone[pair[1]] - before)
        strengths.append(np.hypot.reduce(shortfall.ravel()) / np.sqrt(4 * shortfall.size))
    names = names_of(schema)
    first, second = (pa.array([names[pair[side]] for pair in pairs], pa.string()) for side in (0, 1))
    table = pa.table({"first": first, "second": second, "strength": np.array(strengths, float)})
    return table.sort_by([("strength", "descending")])


def with_columns(encoded: Any, columns: Mapping[int, Any]) -> Any:
    """A copy, with a value or a vector in place of some columns."""
    if not scipy.sparse.issparse(encoded):
        changed = encoded.astype(np.float64)
        for position, values in columns.items():
            changed[:, position] = values
        return changed
    cells = encoded.tocoo()
    rows = encoded.shape[0]
    kept = ~np.isin(cells.col, list(columns))
    parts = [
        (cells.data[kept], cells.row[kept], cells.col[kept]),
        *(
            (np.full(rows, values), np.arange(rows), np.full(rows, column))
            for column, values in columns.items()
        ),
    ]
    data, *coordinates = map(np.concatenate, zip(*parts, strict=True))
    return scipy.sparse.csr_array((data, tuple(coordinates)), encoded.shape)
