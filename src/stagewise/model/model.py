"""A fitted model: a start value plus a sum of trees, over a schema."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from stagewise.data.matrix import Matrix, view_matrix
from stagewise.data.schema import Schema
from stagewise.model.forest import Forest
from stagewise.model.links import INVERSE_LINKS
from stagewise.model.predictor import Predictor
from stagewise.runtime.jit import Array


@dataclasses.dataclass(frozen=True)
class Model:
    schema: Schema
    start: Array  # for each output
    forest: Forest
    link: str
    classes: Array | None = None

    @property
    def rounds(self) -> int:
        return len(self.forest.tree_outputs) // len(self.start)

    def scores(self, encoded: Any, n_jobs: int | None) -> Array:
        """[row, output], for a table encoded by the schema."""
        sums = np.zeros((encoded.shape[0], len(self.start)))
        self._add_rounds(view_matrix(encoded), 0, self.rounds, sums, n_jobs)
        sums += self.start  # last, so that a large start value does not swallow small terms
        return sums

    def staged_scores(self, encoded: Any, n_jobs: int | None) -> Iterator[Array]:
        matrix, sums = view_matrix(encoded), np.zeros((encoded.shape[0], len(self.start)))
        for done in range(self.rounds):
            self._add_rounds(matrix, done, done + 1, sums, n_jobs)
            yield sums + self.start

    def predictions(self, scores: Array) -> Array:
        """The target's value, or each class's probability."""
        predictions = INVERSE_LINKS[self.link](scores)
        return predictions if self.classes is None else predictions[:, : len(self.classes)]

    def importances(self) -> Array:
        """Each column's share of the gain of all splits."""
        gains = np.bincount(self.forest.nodes["column"], self.forest.nodes["gain"], self.schema.width)
        return gains / (gains.sum() or 1)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.forest, self.schema.level_counts())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    def _add_rounds(self, matrix: Matrix, first: int, stop: int, sums: Array, n_jobs: int | None) -> None:
        self._predictor.add(matrix, range(first * len(self.start), stop * len(self.start)), sums, n_jobs)
