"""Which features a neural network reads, and how each is scaled for it."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from stagewise.features.base import FitContext, Proposal
from stagewise.features.network import MAX_WIDTH, InputScaling
from stagewise.runtime.jit import Array
from stagewise.structure.sample import every_nth

_MAX_COLUMNS = 64
_MAX_ONE_HOT = 4  # a column with more categories is read through its target encoding
_MIN_MISSING_SHARE = 0.02  # for an input that says whether a value is missing
_LEVELS = np.linspace(0.002, 0.998, 33)  # of the quantiles that are knots
_MAX_KNOT = 1e150  # so that the distance between two cannot overflow
_MAX_ROWS = 20_000
_IMPORTANCE_POWER = 0.3
_IMPORTANCE_FLOOR = 0.1  # beside a mean of 1
_DECIMALS = 5


def choose_inputs(
    context: FitContext, earlier: Sequence[Proposal], table: Array
) -> tuple[list[int], list[InputScaling]]:
    """Each input's feature and scaling. `table` has the earlier proposals' features.

    An input is the larger, the more important the pilot model found its column, and so starts with more say.
    """
    relative = context.importances * len(context.importances)
    sizes = {column: relative[column] for column in context.columns[:_MAX_COLUMNS]}
    first = context.X.shape[1]
    for proposal in earlier:
        sizes |= dict.fromkeys(range(first, first + proposal.network_outputs), 1.0)
        first += proposal.n_outputs

    rows = every_nth(context.sample_rows, _MAX_ROWS)
    columns = []
    scalings = []
    for column in sizes:
        n_categories = context.category_counts[column] if column < context.X.shape[1] else -1
        values = table[rows, column].astype(float)
        for scaling in _of_numbers(values) if n_categories < 0 else _of_categories(values, n_categories):
            columns.append(column)
            scalings.append(scaling)
    del columns[MAX_WIDTH:]
    factors = (np.array([sizes[column] for column in columns]) + _IMPORTANCE_FLOOR) ** _IMPORTANCE_POWER
    factors /= np.sqrt(np.square(factors).sum() / max(1, len(factors)))
    return columns, list(map(_times, scalings, factors))


def _times(scaling: InputScaling, factor: float) -> InputScaling:
    heights = np.round(factor * np.array(scaling.heights), _DECIMALS)
    return InputScaling(scaling.knots, heights.tolist(), round(float(factor * scaling.missing), _DECIMALS))


def _of_categories(codes: Array, n_categories: int) -> Iterator[InputScaling]:
    """One-hot: a line with a peak at the category's code."""
    for code in range(n_categories if n_categories <= _MAX_ONE_HOT else 0):
        share = float(np.mean(codes == code))
        if 0 < share < 1:
            yield InputScaling([code - 1, code, code + 1], [-share, 1 - share, -share], -share)


def _of_numbers(values: Array) -> Iterator[InputScaling]:
    """Halfway between the standardised values, which keep a straight line straight, and their normal scores,
    which tame a skewed column."""
    missing_share = float(np.isnan(values).mean())
    if _MIN_MISSING_SHARE < missing_share < 1:
        yield InputScaling([0, 1], [-missing_share, -missing_share], 1 - missing_share)
    present = values[np.abs(values) < _MAX_KNOT]
    if len(present) == 0:
        return
    quantiles = np.sort(present)[(_LEVELS * len(present)).astype(int)]
    knots, positions = np.unique(quantiles, return_inverse=True)
    if len(knots) < 2:
        return
    line = (knots - knots[0]) / (knots[-1] - knots[0])
    normal_scores = np.bincount(positions, scipy.special.ndtri(_LEVELS)) / np.bincount(positions)
    heights = line / line[positions].std() + normal_scores
    inputs = heights[positions]
    # A rare indicator would get huge values if it were standardised.
    spread = np.ptp(heights) / 2 if len(knots) == 2 else inputs.std()
    yield InputScaling(knots.tolist(), ((heights - inputs.mean()) / spread).tolist(), 0.0)
