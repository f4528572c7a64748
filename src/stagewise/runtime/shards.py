"""Writing a pass over the rows once, whether they are in one array or in shards that are kept elsewhere."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from stagewise.runtime.hashing import row_uniforms
from stagewise.runtime.jit import Array, Function

Result = TypeVar("Result")


class RowNumbering(Protocol):
    """Knows how many rows each shard has, and runs functions on those that have any."""

    def ask(self, function: Callable[..., Result], *arguments: object) -> Iterator[Result]:
        """Each shard's result, with its own part of each sharded argument."""

    def map(self, function: Callable[..., Array], *arguments: object) -> "Sharded":
        """The same, with the results left in the shards."""

    def uniforms(self, seed: int) -> "Sharded": ...

    def numbers(self) -> "Sharded": ...

    def id_codes(self, ids: "Sharded", argument: str) -> "Sharded": ...

    def gather(self, array: "Sharded") -> Array: ...


class Sharded:
    """Stands for an array or a table whose rows are in shards. The kinds are in `backends/distributed`.

    An array takes NumPy's elementwise operations, indexing, and reductions such as `max`. Whatever else
    would need its rows is an error.
    """

    numbering: RowNumbering


def on_each(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """The function's result for each shard of its arguments, in no fixed order. A plain array is one."""
    numbering = _numbering(arguments)
    return [function(*arguments)] if numbering is None else list(numbering.ask(function, *arguments))


def summed(function: Callable[..., Any], *arguments: Any) -> Any:
    """The sum of those results, which must be exact if it is not to depend on the shards."""
    numbering = _numbering(arguments)
    return function(*arguments) if numbering is None else sum(numbering.ask(function, *arguments))


def mapped(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a function that treats each row by itself, left where its rows are."""
    numbering = _numbering(arguments)
    return function(*arguments) if numbering is None else numbering.map(function, *arguments)


def rowwise(function: Function) -> Function:
    """Let a function that treats each row by itself take sharded arrays."""

    @functools.wraps(function)
    def anywhere(*arguments: Any) -> Any:
        return function(*arguments) if _numbering(arguments) is None else mapped(anywhere, *arguments)

    return cast(Function, anywhere)


def uniforms_for(rows: Any, seed: int) -> Any:
    """`row_uniforms`, by each row's number in the whole."""
    return rows.numbering.uniforms(seed) if isinstance(rows, Sharded) else row_uniforms(seed, len(rows))


def row_numbers(rows: Any) -> Any:
    """Each row's number in the whole."""
    return rows.numbering.numbers() if isinstance(rows, Sharded) else np.arange(len(rows))


def gathered(array: Any) -> Any:
    """In this process's memory, and in the rows' order."""
    return array.numbering.gather(array) if isinstance(array, Sharded) else array


def _numbering(arguments: Iterable[Any]) -> RowNumbering | None:
    for argument in arguments:
        if isinstance(argument, Sharded):
            return argument.numbering
        if isinstance(argument, tuple) and (found := _numbering(argument)) is not None:
            return found
    return None
