"""What `train` says about the columns."""

import collections

import numpy as np

from stagewise.data.encodings import NUMBER, Categories
from stagewise.data.schema import Schema
from stagewise.runtime.jit import Array

_MOST_NUMBERS_LISTED = 40


def print_columns(schema: Schema) -> None:
    """Every column by name, except that a long list of plain numbers is cut short."""
    print("Columns:")
    if schema.names is None:
        print(f"  number: {schema.width:,} sparse columns, in which an absent entry is 0")
    by_kind = collections.defaultdict(list)
    for position, name in enumerate(schema.names or ()):
        encoding = schema.encodings.get(position, NUMBER)
        if not isinstance(encoding, Categories):
            by_kind[encoding.kind].append(_shown(name))
        elif encoding.levels:
            by_kind["category"].append(f"{_shown(name)} ({len(encoding.levels):,})")
        else:
            by_kind["id (unused)"].append(_shown(name))
    for kind, names in by_kind.items():
        most = _MOST_NUMBERS_LISTED if kind == "number" else len(names)
        more = f" and {len(names) - most:,} more" * (len(names) > most)
        print(f"  {kind}: {', '.join(names[:most])}{more}")


def print_top_columns(schema: Schema, importances: Array, first_index: int) -> None:
    top = [position for position in np.argsort(-importances, kind="stable")[:8] if importances[position] > 0]
    print("Top columns, by share of gain:" if top else "No column was worth a split.")
    for position in top:
        name = _shown(schema.names[position]) if schema.names else position + first_index
        print(f"  {importances[position]:6.1%}  {name}")


def _shown(name: str) -> str:
    return name if name.isprintable() else repr(name)
