"""Sums, differences, products and ratios of two numbers. Trees would need many splits to follow one."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from stagewise.features.base import FeatureTransform, FitContext, GradientPairs, Proposal, Response, compiled
from stagewise.runtime.jit import Array, inline, span

OPERATIONS = ("+", "-", "*", "/")
_ADD, _SUBTRACT, _MULTIPLY = range(3)
_PAIRED_COLUMNS = 6
_MIN_IMPORTANCE = 0.01  # a column with less would mostly add noise to its partner
_MAX_PROPOSALS = 10
_ROWS_TO_COMPARE = 500
_MAX_RANK_CORRELATION = 0.995


@inline
def combine(parameters: Array, columns: Array, table: Array, out: Array, start: int, stop: int) -> None:
    operation = int(parameters[0])
    for row in span(start, stop):
        # Adding zero turns -0.0 into 0.0, or dividing by the two would differ.
        first = table[columns[0], row] + 0.0
        second = table[columns[1], row] + 0.0
        if operation == _ADD:
            out[0, row] = first + second
        elif operation == _SUBTRACT:
            out[0, row] = first - second
        elif operation == _MULTIPLY:
            out[0, row] = first * second
        else:
            out[0, row] = first / second


@dataclasses.dataclass(frozen=True)
class Arithmetic(FeatureTransform):
    operation: str
    centres: Sequence[float] = ()  # the columns' medians, which explanations measure from

    kind = "arithmetic"
    order = 1
    evaluator = compiled(combine)

    @classmethod
    def propose(cls, context: FitContext, earlier: Sequence[Proposal]) -> list[Proposal]:
        """Those with the highest gain on the pilot model's residuals."""
        useful = [
            column for column in context.numeric_columns if context.importances[column] >= _MIN_IMPORTANCE
        ]
        columns = useful[:_PAIRED_COLUMNS] if context.may_interact else []
        values = {column: context.X[context.sample_rows, column] for column in columns}
        medians = {column: _median(values[column]) for column in columns}
        gains = {}
        for pair in itertools.combinations(columns, 2):
            for operation in OPERATIONS:
                transform = cls(pair, operation, tuple(medians[column] for column in pair))
                combined = transform.transform_columns([values[column] for column in pair])[0]
                if not any(_are_alike(combined, values[column]) for column in pair):
                    gains[transform] = _gain(combined, context.residuals)
        best = sorted(gains, key=lambda transform: -gains[transform])[:_MAX_PROPOSALS]
        return [transform.as_proposal() for transform in best]

    def describe(self, names: Sequence[str]) -> str:
        return f" {self.operation} ".join(names)

    def parameters(self) -> Array:
        return np.array([OPERATIONS.index(self.operation)], float)

    def is_well_formed(self) -> bool:
        return len(self.columns) == 2

    def column_effects(self, output: int, X: Array, response: Response) -> Iterable[Array]:
        """Each column's mean move when it comes first and when it comes last. The rest is common to both."""
        if not self.centres:
            return ()
        first_alone = self.transform_columns([X[:, self.columns[0]], self.centres[1]])[0]
        second_alone = self.transform_columns([self.centres[0], X[:, self.columns[1]]])[0]
        lead = (response(first_alone) - response(second_alone)) / 2
        return lead, -lead


def _median(values: Array) -> float:
    finite = np.sort(values[np.isfinite(values)])
    return float(finite[len(finite) // 2]) if len(finite) else 0.0


def _are_alike(combined: Array, operand: Array) -> bool:
    """Whether they put the rows in nearly one order, as a length times a year does with the length."""
    rows = np.flatnonzero(np.isfinite(combined) & np.isfinite(operand))
    rows = rows[:: max(1, len(rows) // _ROWS_TO_COMPARE)]
    in_order = operand[rows[np.argsort(combined[rows], kind="stable")]]
    ranks = np.sort(in_order).searchsorted(in_order)
    if len(rows) < 2 or not ranks.any():
        return True
    return bool(abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > _MAX_RANK_CORRELATION)


def _gain(values: Array, residuals: GradientPairs) -> float:
    """Of a split into about 24 bins at once."""
    edges = np.sort(values[:: math.ceil(len(values) / 2048)])[:: max(1, min(len(values), 2048) // 24)]
    bins = np.searchsorted(edges, values)
    gradients, hessians = (np.array([np.bincount(bins, output) for output in part]) for part in residuals)
    return float((np.square(gradients) / (hessians + 1)).sum())
