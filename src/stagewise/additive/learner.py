"""The base learner of an additive model: componentwise boosting on histograms.

A round sweeps over the tables, and steps those whose gain is not far below the strongest. After each step
it updates the gradients by the Hessians, so that tables of correlated features do not all take the same step.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.additive.grids import Grids, bins_by_feature
from stagewise.additive.smoothing import Scratch, best_step
from stagewise.backends.base import Gradients, TrainingState
from stagewise.backends.cpu import in_memory
from stagewise.data.binned import BinnedTable
from stagewise.dataset import Dataset
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import row_weight
from stagewise.model.model import Terms
from stagewise.runtime.jit import Array, Record, inline, kernel, span

_MIN_GAIN_SHARE = 0.4  # a table steps if its penalised gain is at least this share of the strongest
_MAX_LOG_STEP = 4.0
_LOG_PRIOR_PRECISION = 1.0
_LOGIT_PRIOR_PRECISION = 0.05  # log-odds range far wider than the logarithms of rates
_LEVELS_IN_A_CURVE = 10.0
_REFRESH_ROUNDS = 8  # a table whose gain was too weak is looked at again after so many


class TableTerm(NamedTuple):
    """One round's steps for one output."""

    output: int
    tables: Array  # those that stepped
    steps: Array  # their cells, one table after another


class _Settings(NamedTuple):
    longest_step: float
    total_weight: float
    has_log_link: bool = False
    prior_precision: float = 0.0  # of the effects; 0 where they have the target's units
    rate: float = 0.0  # at 0, a sweep only measures the gains
    round_number: int = 0


class _Rows(NamedTuple):
    cells: Array  # [table, row]
    weights: Array
    gradients: Array
    hessians: Array
    derivatives: Array  # [row, gradient or Hessian], weighted


@inline
def _weigh(rows: _Rows) -> tuple[float, float]:
    """Returns the total Hessian, and the total of the squared gradients."""
    total = squares = 0.0
    for row in span(0, len(rows.derivatives)):
        weight = row_weight(rows.weights, row)
        rows.derivatives[row, 0] = weight * rows.gradients[row]
        rows.derivatives[row, 1] = weight * max(rows.hessians[row], 0)
        total += rows.derivatives[row, 1]
        squares += rows.derivatives[row, 0] * rows.gradients[row]
    return max(total, 1e-300), squares


@inline
def histogram(cells: Array, derivatives: Array, sums: Array, n_cells: int) -> tuple[float, float]:
    """With the step of a constant taken out of the gradients. Returns that step, and the total Hessian."""
    for cell in span(0, n_cells):
        sums[cell, 0] = sums[cell, 1] = 0.0
    for row in span(0, len(cells)):
        cell = cells[row]
        sums[cell, 0] += derivatives[row, 0]
        sums[cell, 1] += derivatives[row, 1]
    gradient = hessian = 0.0
    for cell in span(0, n_cells):
        gradient += sums[cell, 0]
        hessian += sums[cell, 1]
    constant = -gradient / max(hessian, 1e-300)
    for cell in span(0, n_cells):
        sums[cell, 0] += constant * sums[cell, 1]
    return constant, hessian


@inline
def _add_prior(grid: Record, effects: Array, shrinkage: float, sums: Array) -> None:
    """The gradient of an L2 penalty on the effects, or a level with no claims would fall for ever."""
    n_cells = grid.first_bands * grid.second_bands
    is_of_levels = grid.second_bands == 1 and not grid.first_is_ordered
    # A number's neighbouring bands move together, so they share the penalty of a few levels.
    share = 1.0 if is_of_levels else min(1.0, _LEVELS_IN_A_CURVE / n_cells)
    for cell in span(0, n_cells):
        sums[cell, 0] += share * shrinkage * effects[cell]


@kernel
def _sweep(
    grids: Array,
    rows: _Rows,
    scratch: Scratch,
    effects: Array,
    gains: Array,
    settings: _Settings,
    stepped: Array,
    steps: Array,
) -> tuple[int, int]:
    """Returns the numbers of tables and of cells that it wrote to `stepped` and `steps`."""
    longest_step, total_weight, has_log_link, prior_precision, rate, round_number = settings
    total_hessian, squares = _weigh(rows)
    row_hessian = total_hessian / total_weight  # the unit of the penalties
    if has_log_link:  # where claims are rare, a few rows say next to nothing, so the unit is one claim
        row_hessian = max(row_hessian, squares / total_hessian)
    shrinkage = prior_precision * squares / total_hessian
    threshold = 0.0
    for table in range(len(grids)):
        threshold = max(threshold, _MIN_GAIN_SHARE * gains[table])
    n_stepped = n_steps = 0
    for table in range(len(grids)):
        if gains[table] < threshold and (round_number + table) % _REFRESH_ROUNDS:
            continue
        grid = grids[table]
        n_cells = grid.first_bands * grid.second_bands
        cells = rows.cells[table]
        constant, hessian = histogram(cells, rows.derivatives, scratch.sums, n_cells)
        _add_prior(grid, effects[grid.first_cell :], shrinkage, scratch.sums)
        gains[table] = best_step(
            grid, scratch, effects[grid.first_cell :], rate, row_hessian, max(hessian, 1e-300)
        )
        if gains[table] < threshold or rate == 0:
            continue

        # Shortening the whole step keeps it monotone, where clipping some cells might not.
        largest = 1e-300
        for cell in span(0, n_cells):
            largest = max(largest, abs(scratch.best[cell] + constant))
        factor = min(1.0, longest_step / largest)
        step = steps[n_steps:]
        for cell in span(0, n_cells):
            step[cell] = factor * (scratch.best[cell] + constant)
            effects[grid.first_cell + np.int64(cell)] += rate * step[cell]
        for row in span(0, len(cells)):
            rows.derivatives[row, 0] += rate * step[cells[row]] * rows.derivatives[row, 1]
        stepped[n_stepped] = table
        n_stepped += 1
        n_steps += n_cells
    return n_stepped, n_steps


@kernel
def add_steps(grids: Array, cells: Array, tables: Array, steps: Array, scores: Array) -> None:
    first = 0
    for table in tables:
        step = steps[first:]
        table_cells = cells[table]
        for row in span(0, len(scores)):
            scores[row] += step[table_cells[row]]
        first += grids[table].first_bands * grids[table].second_bands


@kernel
def _accumulate(grids: Array, tables: Array, steps: Array, effects: Array) -> None:
    first = 0
    for table in tables:
        for cell in range(grids[table].first_bands * grids[table].second_bands):
            effects[grids[table].first_cell + cell] += steps[first]
            first += 1


def summed(terms: Sequence[TableTerm], grids: Grids, n_outputs: int) -> Array:
    """[output, cell]."""
    effects = np.zeros((n_outputs, grids.n_cells))
    for term in terms:
        _accumulate(grids.records, term.tables, term.steps, effects[term.output])
    return effects


def cells_of(dataset: Dataset, grids: Grids) -> Array:
    """[table, row]."""
    assert isinstance(dataset.binned, BinnedTable)
    return grids.cells_of_rows(bins_by_feature(dataset.binned, dataset.binning), dataset.n_rows)


def new_scratch(n_cells: int) -> Scratch:
    return Scratch(*np.empty((3, n_cells, 2)), *np.empty((2, n_cells)))


@dataclasses.dataclass(frozen=True)
class Tables:
    """As a booster's `estimator`, it asks for a `TableLearner`."""

    grids: Grids
    assemble: Callable[..., Terms]  # from the terms to a forest


def _settings_for(loss: Loss, n_outputs: int, output: int, total_weight: float) -> _Settings:
    settings = _Settings(loss.longest_step_of(output), total_weight)
    if loss.has_target_units(output):
        return settings
    has_log_link = loss.get_link(n_outputs).is_multiplicative
    return settings._replace(
        longest_step=min(settings.longest_step, _MAX_LOG_STEP),
        has_log_link=has_log_link,
        prior_precision=_LOG_PRIOR_PRECISION if has_log_link else _LOGIT_PRIOR_PRECISION,
    )


class TableLearner:
    def __init__(
        self, tables: Tables, dataset: Dataset, loss: Loss, n_outputs: int, learning_rate: float
    ) -> None:
        self.grids = grids = tables.grids
        self.assemble = tables.assemble
        self.cells = functools.cache(lambda state: cells_of(state.dataset, grids))
        self._learning_rate = learning_rate
        total_weight = float(dataset.total_weight())
        self._settings = [_settings_for(loss, n_outputs, output, total_weight) for output in range(n_outputs)]
        self._records = [grids.records_for(loss.is_constrained(output)) for output in range(n_outputs)]
        self._effects = np.zeros((n_outputs, grids.n_cells))  # so far, for the prior and for monotonicity
        self._gains = np.zeros((n_outputs, len(grids.tables)))  # each table's when it was last looked at
        self._derivatives = np.empty((dataset.n_rows, 2))
        self._scratch = new_scratch(int(np.diff(grids.starts).max()))
        self._stepped = np.empty(len(grids.tables), np.int64)
        self._steps = np.empty(grids.n_cells)

    def fit(self, gradients: Gradients) -> "FittedTables":
        """The steps are unscaled. The sweep assumes that the loop will apply the learning rate."""
        output = gradients.output
        buffers = in_memory(gradients.state).buffers
        rows = _Rows(
            self.cells(gradients.state),
            buffers.weights,
            buffers.gradients[output],
            buffers.hessians[output],
            self._derivatives,
        )
        arrays = (self._records[output], rows, self._scratch, self._effects[output], self._gains[output])
        settings = self._settings[output]
        if gradients.round_number == 0:  # nothing is known yet of which table is the strongest
            _sweep(*arrays, settings, self._stepped, self._steps)
        settings = settings._replace(rate=self._learning_rate, round_number=gradients.round_number)
        n_tables, n_cells = _sweep(*arrays, settings, self._stepped, self._steps)
        return FittedTables(
            TableTerm(output, self._stepped[:n_tables].copy(), self._steps[:n_cells].copy()),
            self,
            gradients.state,
        )


@dataclasses.dataclass
class FittedTables:
    term: TableTerm
    learner: TableLearner
    state: TrainingState  # that it was fitted on

    def training_predictions(self) -> Array:
        predictions = np.zeros(self.state.dataset.n_rows)
        self._add(self.state, predictions)
        return predictions

    def scale(self, factor: float) -> None:
        self.term.steps[:] *= factor

    def add_to(self, state: TrainingState) -> None:
        self._add(state, in_memory(state).buffers.raw_scores[self.term.output])

    def terms(self) -> list[Any]:
        return [self.term]

    def _add(self, state: TrainingState, scores: Array) -> None:
        add_steps(
            self.learner.grids.records, self.learner.cells(state), self.term.tables, self.term.steps, scores
        )
