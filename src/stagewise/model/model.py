"""A fitted model: a start value plus a sum of terms, over a schema."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.row import RowEncoder
from stagewise.data.schema import Schema
from stagewise.model.baseline import Baseline
from stagewise.model.curves import Curves
from stagewise.model.derived import Derived, sources
from stagewise.model.deriving import Plan, plan_deriving, with_derived
from stagewise.model.foreign import Foreign
from stagewise.model.forest import Forest
from stagewise.model.links import INVERSE_LINKS
from stagewise.model.one_row import RowScorer
from stagewise.model.predictor import Predictor
from stagewise.model.votes import weighted_median
from stagewise.runtime.jit import Array

Terms = Forest | Curves | Foreign
_VALUES_AT_ONCE, _FEWEST_ROWS_AT_ONCE = 2**22, 2048  # so that the copy with derived columns stays small


class Gating(NamedTuple):
    """How many gates are at the top of how many of the first trees. Resuming adds trees with none."""

    gates: int
    trees: int
    baselines: Sequence[Baseline] = ()  # of a survival model: one for each booster, in the order of the nodes


@dataclasses.dataclass(frozen=True)
class Model:
    schema: Schema
    start: Array  # for each output
    terms: Terms
    rounds: int
    link: str
    classes: Array | None = None
    median_weights: Array | None = None  # AdaBoost.R2 takes a weighted median of its terms, not their sum
    needs_offset: bool = False
    baseline: Baseline | None = None
    derived: Sequence[Derived] = ()  # columns that follow the schema's
    gating: Gating | None = None
    floor: float | None = None  # no prediction is below it

    def level_counts(self) -> Array:
        """As the schema's, with the derived columns."""
        return np.append(self.schema.level_counts(), [-1] * sum(each.width for each in self.derived)).astype(
            int
        )

    def scores(self, encoded: Any, n_jobs: int | None) -> Array:
        """[row, output], for a table encoded by the schema."""
        if self.derived:
            rows, width = encoded.shape[0], self.schema.width + sum(each.width for each in self.derived)
            if rows > (at_once := max(_FEWEST_ROWS_AT_ONCE, _VALUES_AT_ONCE // width)):
                parts = (encoded[first : first + at_once] for first in range(0, rows, at_once))
                return np.concatenate([self.scores(part, n_jobs) for part in parts])
        return next(self._scores_after([self.rounds], encoded, n_jobs))

    def row_scores(self, row: Any) -> Array | None:
        """[1, output], for one row as the caller has it; or None if it must go the way of a table."""
        if self._row_way is None:
            return None
        encoder, scorer = self._row_way
        values = encoder.encode(row, scorer.width)
        return None if values is None else scorer.scores(values)

    def staged_scores(self, encoded: Any, n_jobs: int | None) -> Iterator[Array]:
        return self._scores_after(list(range(1, self.rounds + 1)), encoded, n_jobs)

    def add_terms(self, encoded: Any, sums: Array, n_jobs: int | None) -> None:
        """Add every term, in order, to [row, output] sums."""
        self._adder.add(self._adder.prepare(encoded), range(len(self.terms)), sums, n_jobs)

    def scaled(self, exponent: int) -> "Model":
        """With the terms in other units."""
        return dataclasses.replace(self, terms=self.terms.scaled(exponent))

    def predictions(self, scores: Array) -> Array:
        """The target's value, or each class's probability."""
        predictions = INVERSE_LINKS[self.link](scores)
        if self.classes is not None and len(self.classes) == 1:
            return np.ones((len(scores), 1))
        return predictions if self.floor is None else np.maximum(predictions, self.floor)

    def importances(self) -> Array:
        """Each column's share of the gain of all terms."""
        width, gains = self.schema.width, self.terms.gains(len(self.level_counts()))
        if self.derived:
            gains = gains[:width] + (gains[width:, None] * sources(self.derived, width)).sum(axis=0)
        return gains / (gains.sum() or 1)

    @functools.cached_property
    def _adder(self) -> Predictor | Curves | Foreign:
        if isinstance(self.terms, Forest):
            return Predictor(self.terms, self.level_counts(), self.schema.absent)
        return self.terms

    @functools.cached_property
    def _deriving(self) -> Plan:
        return plan_deriving(self.derived, self.schema.width)

    @functools.cached_property
    def _row_way(self) -> tuple[RowEncoder, RowScorer] | None:
        if not isinstance(self.terms, Forest):
            return None
        scorer = RowScorer(self.terms, self.level_counts(), self.derived, self.start, self.median_weights)
        return RowEncoder(self.schema), scorer

    @functools.cached_property
    def _round_starts(self) -> Sequence[int]:
        """Each round's first term, and then the number of terms."""
        if isinstance(self.terms, Forest):
            return self.terms.round_starts(len(self.start))
        return range(0, len(self.terms) + 1, len(self.terms) // self.rounds)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _scores_after(self, stops: list[int], encoded: Any, n_jobs: int | None) -> Iterator[Array]:
        """The start value is added last, so that a large one does not swallow small terms."""
        adder, rows = self._adder, encoded.shape[0]
        prepared = adder.prepare(with_derived(encoded, self._deriving, n_jobs) if self.derived else encoded)
        if self.median_weights is None:
            sums = np.zeros((rows, len(self.start)))
            for first, stop in zip([0, *stops], stops, strict=False):
                adder.add(prepared, range(self._round_starts[first], self._round_starts[stop]), sums, n_jobs)
                yield sums + self.start
            return
        each = np.zeros((self.rounds, rows, 1))
        for term in range(self.rounds):
            adder.add(prepared, range(term, term + 1), each[term], n_jobs)
        for stop in stops:
            yield weighted_median(each[:stop, :, 0].T, self.median_weights[:stop]) + self.start
