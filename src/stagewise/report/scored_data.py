"""A model and the labelled rows that it is judged on."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.targets import read_weights
from stagewise.files.reading import LabelledRows
from stagewise.runtime.jit import Array

MAX_DOTS = 3000


class RowError(NamedTuple):
    """A row that the model got badly wrong."""

    row: int
    actual: str
    predicted: str
    output: int = 0  # the raw score to explain
    against: int | None = None  # an output whose raw score is subtracted from it


@dataclasses.dataclass(frozen=True)
class ScoredData:
    estimator: Any
    rows: LabelledRows
    scores: Array  # [row, output]
    targets: list[str]  # their names

    def __len__(self) -> int:
        return len(self.scores)

    @functools.cached_property
    def predictions(self) -> Array:
        return self.estimator.model_.inverse_link(self.scores)

    @functools.cached_property
    def weights(self) -> Array:
        weights = read_weights(self.rows.metadata.get("sample_weight"), "The weight column", len(self))
        return np.ones(len(self)) if weights is None else weights

    def sample(self, most: int) -> Array:
        """Random positions in rising order, always the same ones."""
        return np.sort(np.random.default_rng(0).choice(len(self), min(most, len(self)), replace=False))

    def take(self, positions: Any) -> LabelledRows:
        """Those rows, in the table's order."""
        return self.rows.take(np.isin(np.arange(len(self)), positions))


def largest(sizes: Array, most: int) -> list[int]:
    """The positions of the largest that are above zero."""
    return [int(position) for position in np.argsort(-sizes, kind="stable")[:most] if sizes[position] > 0]


def equal_groups(values: Array, count: int) -> Array:
    """Group numbers, rising with the values. Equal values stay together, so there may be fewer groups."""
    edges = np.quantile(values, np.arange(1, count) / count, method="lower")
    return np.unique(edges.searchsorted(values), return_inverse=True)[1]


def group_means(groups: Array, values: Array, weights: Array) -> Array:
    return np.bincount(groups, values * weights) / np.bincount(groups, weights)
