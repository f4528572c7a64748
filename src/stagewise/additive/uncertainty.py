"""The standard error of each effect."""

import math

import numpy as np

from stagewise.additive.assembly import Assembler
from stagewise.runtime.jit import Array


def standard_errors(by_bag: Array, assembler: Assembler, derivatives: Array) -> Array:
    """[output, cell], from the [bag, output, cell] effects of boosters that each left out one fold.

    It is the jackknife's. But boosters agree on an effect that they have all shrunk, however little the rows
    say of it, so it is at least what the information in those rows allows.
    """
    jackknife = by_bag.std(axis=0) * math.sqrt(len(by_bag) - 1)
    return np.maximum(jackknife, [_least_errors(assembler, *output.T) for output in derivatives])


def _least_errors(assembler: Assembler, gradients: Array, hessians: Array) -> Array:
    """A level, or the band of missing values, has only its own rows. Any other may borrow from them all."""
    hessians = np.maximum(hessians, 0)
    total = hessians.sum() or 1.0
    dispersion = np.square(gradients).sum() / total
    grids = assembler.grids
    has_own_rows = np.zeros(grids.n_cells, bool)
    for index, (axis, *others) in enumerate(grids.tables):
        if others:  # a pair
            continue
        table = grids.of(has_own_rows, index)
        table[:] = not axis.is_ordered
        table[0] = True  # the band of missing values
    own = assembler.totals(hessians) + total / len(hessians)  # with one more row, so that it is never 0
    return np.sqrt(dispersion * np.where(has_own_rows, np.maximum(1 / own - 1 / total, 0), 1 / total))
