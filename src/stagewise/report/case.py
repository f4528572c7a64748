"""A model and the labelled rows that it is judged on."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from stagewise.data.targets import read_weights
from stagewise.runtime.jit import Array

MOST_DOTS = 3000


class Rows(Protocol):
    @property
    def features(self) -> Any: ...

    @property
    def target(self) -> Array: ...

    @property
    def others(self) -> dict[str, Array]: ...

    def take(self, mask: Array) -> Self: ...


class Miss(NamedTuple):
    """A row that the model got badly wrong."""

    row: int
    actual: str
    predicted: str
    output: int = 0  # the score to explain,
    against: int | None = None  # less this one


@dataclasses.dataclass(frozen=True)
class Case:
    estimator: Any
    rows: Rows
    scores: Array  # [row, output]
    targets: list[str]  # their names

    def __len__(self) -> int:
        return len(self.scores)

    @functools.cached_property
    def predictions(self) -> Array:
        return self.estimator.model_.predictions(self.scores)

    @functools.cached_property
    def weights(self) -> Array:
        weights = read_weights(self.rows.others.get("sample_weight"), "The weight column", len(self))
        return np.ones(len(self)) if weights is None else weights

    def some(self, most: int) -> Array:
        """Rising positions, always the same ones."""
        return np.sort(np.random.default_rng(0).choice(len(self), min(most, len(self)), replace=False))

    def at(self, positions: Any) -> Rows:
        """Those rows, in the table's order."""
        return self.rows.take(np.isin(np.arange(len(self)), positions))


def largest(sizes: Array, most: int) -> list[int]:
    """The positions of the largest that are above zero."""
    return [int(each) for each in np.argsort(-sizes, kind="stable")[:most] if sizes[each] > 0]


def equal_groups(values: Array, count: int) -> Array:
    """Group numbers, rising with the values. Equal values stay together, so there may be fewer groups."""
    edges = np.quantile(values, np.arange(1, count) / count, method="lower")
    return np.unique(edges.searchsorted(values), return_inverse=True)[1]


def group_means(groups: Array, values: Array, weights: Array) -> Array:
    return np.bincount(groups, values * weights) / np.bincount(groups, weights)
