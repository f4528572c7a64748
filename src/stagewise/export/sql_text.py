"""Columns that were text in training. A database may hold them otherwise, and SQL does not parse text."""

import re

from stagewise.data.cells import Notation
from stagewise.data.encodings import Categories
from stagewise.export.sql_dialects import Dialect
from stagewise.runtime.warning import warn_caller

# What a database's reader of CSV may take for false, and for true.
_BOOLEAN_WORDS = (("false", "f", "no"), ("true", "t", "yes"))
_DECIMAL = re.compile(r"-?\d+\.\d+", re.ASCII)


def positions_by_text(name: str, encoding: Categories, dialect: Dialect) -> dict[str, int]:
    """Each level, and its text if the database has made a boolean or a double of it."""
    respelt = {}
    for level in filter(_DECIMAL.fullmatch, encoding.positions):
        text = repr(float(level))
        if (position := encoding.find(text)) is not None:
            respelt[text] = position
    for text, words in zip(dialect.booleans_as_text, _BOOLEAN_WORDS, strict=True):
        levels = [level for level in encoding.positions if level.lower() in words]
        if len(levels) == 1:
            respelt[text] = encoding.positions[levels[0]]
        elif levels:
            warn_caller(
                f"Column {name!r} has the categories {levels}, which a boolean cannot tell apart. "
                "The query is right only if the table holds that column as text."
            )
    return respelt | encoding.positions


def warn_of_notation(name: str, notation: Notation) -> None:
    """SQLite would cast such text to 0 or NULL, with no error."""
    if notation.date_format or notation.decimal_mark or notation.symbol or notation.missing_words:
        warn_caller(
            f"Column {name!r} was text in training, and was read as dates or numbers. The query does not do "
            "that. It is right only if the table holds the dates or numbers themselves."
        )
