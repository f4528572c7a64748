"""One table's step, from the sums of the gradients and Hessians in its cells.

A step is a local Newton step: each cell takes -G / (H + ridge), with G and H summed over its neighbourhood,
as in Nadaraya and Watson's kernel regression. Several widths of neighbourhood are tried, and for a single
feature a stump, which can follow a jump. The best has the highest gain per degree of freedom. So a table
takes its broad shape first, and gets detail only where there are rows enough to show it.
"""

import math
from typing import NamedTuple

from stagewise.runtime.jit import Array, Record, inline, span

_WIDTH_FACTOR = 4.0  # from one width of neighbourhood to the next
_MIN_WIDTH = 0.3  # in bands
_SMALL_RIDGE = 2.0  # in ordinary rows
_RIDGE_FACTOR = 8.0
_RIDGES = 4  # to try for categories, which have no neighbours to smooth over
_MIN_STUMP_ROWS = 4.0
_MIN_FREEDOM = 0.02
_DETAIL_PENALTY = 0.6
_TINY = 1e-300


class Scratch(NamedTuple):
    """Each has room for the largest table."""

    sums: Array  # [cell, gradient or Hessian]
    local_sums: Array  # the same, over each cell's neighbourhood
    forward_sums: Array
    trial: Array  # [cell]: a step
    best: Array


@inline
def _smooth_line(sums: Array, forward_sums: Array, first: int, stride: int, count: int, decay: float) -> None:
    """In place, with the kernel decay ** distance: a pass forwards, and one backwards."""
    gradient = hessian = 0.0
    for position in range(count):
        cell = first + position * stride
        gradient = sums[cell, 0] + decay * gradient
        hessian = sums[cell, 1] + decay * hessian
        forward_sums[position, 0] = gradient
        forward_sums[position, 1] = hessian
    gradient = hessian = 0.0
    for position in range(count - 1, -1, -1):
        cell = first + position * stride
        later_gradient = decay * gradient
        later_hessian = decay * hessian
        gradient = sums[cell, 0] + later_gradient
        hessian = sums[cell, 1] + later_hessian
        sums[cell, 0] = forward_sums[position, 0] + later_gradient
        sums[cell, 1] = forward_sums[position, 1] + later_hessian


@inline
def _decay(bands: int, width_share: float) -> float:
    """The kernel then sums to about four times the width, which is in bands."""
    width = bands * width_share
    return (2 * width - _MIN_WIDTH) / (2 * width + 1) if width > _MIN_WIDTH / 2 else 0.0


@inline
def _penalised(gain: float, freedom: float) -> float:
    """The gain per degree of freedom, with a further penalty on detail.

    Correlated features need large, smooth effects that nearly cancel, and each step to them gains little.
    Without the penalty, steps that fit noise would win first, and early stopping would leave them unlearnt.
    """
    return gain / max(freedom, _MIN_FREEDOM) / max(freedom, 1.0) ** _DETAIL_PENALTY


@inline
def _smooth_step(
    grid: Record, scratch: Scratch, width_shares: tuple[float, float], ridge: float, total_hessian: float
) -> float:
    """Leaves it in `trial`, and returns its penalised gain. Band 0 has no neighbours."""
    sums, local_sums, forward_sums, trial, _ = scratch
    cells = grid.first_bands * grid.second_bands
    for cell in span(0, cells):
        local_sums[cell, 0] = sums[cell, 0]
        local_sums[cell, 1] = sums[cell, 1]
    for column in range(grid.second_bands if grid.first_is_ordered else 0):
        _smooth_line(
            local_sums,
            forward_sums,
            grid.second_bands + column,
            grid.second_bands,
            grid.first_bands - 1,
            _decay(grid.first_bands - 1, width_shares[0]),
        )
    for row in range(grid.first_bands if grid.second_is_ordered else 0):
        _smooth_line(
            local_sums,
            forward_sums,
            row * grid.second_bands + 1,
            1,
            grid.second_bands - 1,
            _decay(grid.second_bands - 1, width_shares[1]),
        )

    gain = freedom = 0.0
    for cell in span(0, cells):
        inverse = 1 / (local_sums[cell, 1] + ridge)
        trial[cell] = -local_sums[cell, 0] * inverse
        gain -= sums[cell, 0] * trial[cell]
        # The smoother's trace, less that of the constant, which the gradients no longer have.
        freedom += sums[cell, 1] * inverse * (1 - local_sums[cell, 1] / total_hessian)
    return _penalised(gain, freedom)


@inline
def _stump_step(grid: Record, scratch: Scratch, row_hessian: float) -> float:
    """As `_smooth_step`. The search for its threshold adds degrees of freedom, which grow slowly."""
    sums = scratch.sums
    gradient = hessian = 0.0
    for band in span(1, grid.first_bands):
        gradient += sums[band, 0]
        hessian += sums[band, 1]
    ridge = _SMALL_RIDGE * row_hessian
    best_gain = best_left = best_right = left_gradient = left_hessian = 0.0
    last_left = 0
    for band in range(1, grid.first_bands - 1):
        left_gradient += sums[band, 0]
        left_hessian += sums[band, 1]
        left = -left_gradient / (left_hessian + ridge)
        right = (left_gradient - gradient) / (hessian - left_hessian + ridge)
        gain = -left * left_gradient - right * (gradient - left_gradient)
        is_allowed = min(left_hessian, hessian - left_hessian) >= _MIN_STUMP_ROWS * row_hessian
        if gain > best_gain and is_allowed and grid.sign * (right - left) >= 0:
            best_gain = gain
            best_left = left
            best_right = right
            last_left = band
    scratch.trial[0] = 0.0
    for band in range(1, grid.first_bands):
        scratch.trial[band] = best_left if band <= last_left else best_right
    return _penalised(best_gain, 1 + math.sqrt(math.sqrt(grid.first_bands - 3.0)))


@inline
def make_monotone(grid: Record, scratch: Scratch, effects: Array, rate: float, row_hessian: float) -> float:
    """Change `trial` so that the effects are still monotone after that share of it, by pooling adjacent
    violators. Returns the share of its gain that is left."""
    sums, blocks, stops, trial, _ = scratch  # each block has a mean and a weight
    count = 0
    gain_before = gain = 0.0
    for band in range(1, grid.first_bands):
        gain_before -= sums[band, 0] * trial[band]
        mean = effects[band] + rate * trial[band]
        weight = sums[band, 1] + 1e-3 * row_hessian
        while count and grid.sign * (blocks[count - 1, 0] - mean) > 0:
            count -= 1
            mean += (blocks[count, 0] - mean) * blocks[count, 1] / (blocks[count, 1] + weight)
            weight += blocks[count, 1]
        blocks[count, 0] = mean
        blocks[count, 1] = weight
        stops[count, 0] = band + 1
        count += 1
    block = 0
    for band in range(1, grid.first_bands):
        block += band >= stops[block, 0]
        trial[band] = (blocks[block, 0] - effects[band]) / rate
        gain -= sums[band, 0] * trial[band]
    of_missing = -sums[0, 0] * trial[0]
    return min(1.0, max(0.0, gain + of_missing) / max(gain_before + of_missing, _TINY))


@inline
def _keep_if_better(
    grid: Record,
    scratch: Scratch,
    gain: float,
    best_gain: float,
    effects: Array,
    rate: float,
    row_hessian: float,
) -> float:
    """Copy `trial` to `best` if it is still the better once it is monotone. Returns the higher gain."""
    if grid.sign and rate:
        gain *= make_monotone(grid, scratch, effects, rate, row_hessian)
    if gain <= best_gain:
        return best_gain
    for cell in span(0, grid.first_bands * grid.second_bands):
        scratch.best[cell] = scratch.trial[cell]
    return gain


@inline
def _count_widths(bands: int, is_ordered: bool) -> int:
    count = 1
    while is_ordered and bands > 2 and bands / _WIDTH_FACTOR**count > _MIN_WIDTH:
        count += 1
    return count


@inline
def best_step(
    grid: Record, scratch: Scratch, effects: Array, rate: float, row_hessian: float, total_hessian: float
) -> float:
    """From sums whose gradients add up to 0. Leaves it in `best`, and returns its penalised gain.

    At a `rate` of 0 it only measures, and does not read the `effects`.
    """
    has_categories = not grid.first_is_ordered or (grid.second_bands > 1 and not grid.second_is_ordered)
    has_stump = grid.second_bands == 1 and grid.first_is_ordered and grid.first_bands > 3
    n_first_widths = _count_widths(grid.first_bands - 1, grid.first_is_ordered)
    n_second_widths = _count_widths(grid.second_bands - 1, grid.second_is_ordered)

    best_gain = -1.0
    for ridges in range(_RIDGES if has_categories else 1):
        ridge = _SMALL_RIDGE * _RIDGE_FACTOR**ridges * row_hessian
        for first in range(1, n_first_widths + 1):
            last_gain = -1.0
            for second in range(1, n_second_widths + 1):
                width_shares = (_WIDTH_FACTOR**-first, _WIDTH_FACTOR**-second)
                gain = _smooth_step(grid, scratch, width_shares, ridge, total_hessian)
                best_gain = _keep_if_better(grid, scratch, gain, best_gain, effects, rate, row_hessian)
                if gain < last_gain:  # a pair's table is slow to smooth, and still narrower seldom wins
                    break
                last_gain = gain
    if has_stump:
        gain = _stump_step(grid, scratch, row_hessian)
        best_gain = _keep_if_better(grid, scratch, gain, best_gain, effects, rate, row_hessian)
    return best_gain
