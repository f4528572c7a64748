"""Choosing the pairs of features that interact most, by the residuals of the single features' tables.

This is FAST (Lou et al., 2013), with our own smoother in place of its four quadrants.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from stagewise.additive.grids import Axis, Grids
from stagewise.additive.learner import histogram, new_scratch
from stagewise.additive.smoothing import Scratch, best_step
from stagewise.runtime.jit import Array, kernel

_PAIRS_AT_ONCE = 64


@kernel
def _measure(grids: Array, cells: Array, derivatives: Array, scratch: Scratch, gains: Array) -> None:
    for table in range(len(grids)):
        grid = grids[table]
        _, hessian = histogram(cells[table], derivatives, scratch.sums, grid.first_bands * grid.second_bands)
        hessian = max(hessian, 1e-300)
        gains[table] = best_step(grid, scratch, gains, 0.0, hessian / len(derivatives), hessian)


def strongest_pairs(
    axes: Sequence[Axis], bins: Sequence[Array], derivatives: Array, count: int
) -> list[tuple[int, int]]:
    """Of these axes' features. `derivatives` is [output, row, gradient or Hessian], weighted."""
    candidates = list(itertools.combinations(axes, 2))
    gains = np.zeros((len(derivatives), len(candidates)))
    for first in range(0, len(candidates), _PAIRS_AT_ONCE):
        grids = Grids(candidates[first : first + _PAIRS_AT_ONCE], ())
        cells = grids.cells_of_rows(bins, derivatives.shape[1])
        scratch = new_scratch(int(np.diff(grids.starts).max()))
        for output, of_output in enumerate(derivatives):
            _measure(grids.records, cells, of_output, scratch, gains[output, first:])
    best = np.argsort(-gains.sum(axis=0), kind="stable")[:count]
    return [(candidates[index][0].feature, candidates[index][1].feature) for index in best]
