"""Arguments that have labels of their own, which may disagree with their positions."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw

from stagewise.runtime.warning import warn_caller


def column_names(values: Any) -> list[str] | None:
    """Of a table of several columns, in memory or not."""
    if len(getattr(values, "shape", (0, 0))) != 2:
        return None
    labels = getattr(values, "column_names", None) or getattr(values, "columns", ())
    return [str(label) for label in labels] if len(labels) > 1 else None


def in_column_order(values: Any, names: Sequence[str] | None, argument: str) -> Any:
    """A table with its columns in the order of `names`. With no names on either side, positions count."""
    given = column_names(values)
    if names is None or given is None:
        return values
    if all(name == wanted or name not in names for name, wanted in zip(given, names, strict=False)):
        return values  # no name is in another's place
    if sorted(given) != sorted(names):
        raise ValueError(f"{argument} has the columns {given}, but the targets are {list(names)}.")
    positions = [given.index(name) for name in names]
    if hasattr(values, "iloc"):
        return values.iloc[:, positions]
    return values.select(list(names))


def warn_of_other_row_order(X: Any, arguments: Mapping[str, Any]) -> None:
    """pandas would pair the rows by their index, and scikit-learn by position, so either could be meant."""
    if not nw.dependencies.is_pandas_dataframe(X):
        return
    for name, values in arguments.items():
        if not (nw.dependencies.is_pandas_series(values) or nw.dependencies.is_pandas_dataframe(values)):
            continue
        if len(values) == len(X) and not values.index.equals(X.index) and values.index.isin(X.index).all():
            warn_caller(
                f"{name} has the index of X in another order. Their rows were paired by position, not by "
                f"index. To pair them by index, pass {name}.loc[X.index]. "
                f"To pair them by position, pass {name}.to_numpy()."
            )
