"""Monotone and interaction constraints, from the caller's spelling to column positions."""

from collections.abc import Mapping
from typing import Any

from stagewise.data.encodings import Categories
from stagewise.data.schema import Schema
from stagewise.data.table import Table
from stagewise.tree.settings import Constraints


def read_constraints(monotone: Any, interactions: Any, schema: Schema) -> Constraints:
    signs = {} if monotone is None else _read_signs(monotone, schema)
    if interactions is None:
        return Constraints(signs)
    sets = [
        [_position(column, "interaction_constraints", schema) for column in each] for each in interactions
    ]
    return Constraints(signs, sets)


def monotone_positions(monotone: Any, table: Table) -> list[int]:
    """The constrained columns, which must be known before the table's encodings are learnt."""
    return [] if monotone is None else list(_read_signs(monotone, Schema(table.width, table.names, {})))


def _read_signs(monotone: Any, schema: Schema) -> dict[int, int]:
    if isinstance(monotone, Mapping):
        signs = {_position(column, "monotone_constraints", schema): sign for column, sign in monotone.items()}
    elif len(signs := dict(enumerate(monotone))) != schema.width:
        raise ValueError(
            f"monotone_constraints lists {len(signs)} signs, but X has {schema.width} columns. Give one for "
            "each, or a dict such as {'age': 1}."
        )
    for position, sign in signs.items():
        name = repr(schema.names[position] if schema.names else position)
        if sign not in (-1, 0, 1):
            raise ValueError(f"monotone_constraints gives {name} the sign {sign!r}; it must be 1, -1 or 0.")
        encoding = schema.encodings.get(position)
        if sign and isinstance(encoding, Categories) and not encoding.is_ordered:
            raise ValueError(
                f"monotone_constraints names {name}, which is categorical, so its values have no order. "
                "Give that column as numbers or as an ordered categorical, or drop the constraint."
            )
    return {position: int(sign) for position, sign in signs.items() if sign}


def _position(column: Any, parameter: str, schema: Schema) -> int:
    try:
        return schema.position_of(column)
    except ValueError as error:
        raise ValueError(f"In {parameter}, {error}".replace("of the model", "of X")) from None
