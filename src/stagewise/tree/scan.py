"""The best cut of one column for a group of nodes.

A column's bins lie in *places*: a number's in their own order, a category's as `order_levels` puts
them. Place 0 holds the gaps, and a cut sends the other places up to a given one to the left.
"""

from typing import NamedTuple

import numpy as np

from stagewise.runtime.block import across, greatest, meet, running_sums
from stagewise.runtime.hashing import mix, uniform
from stagewise.runtime.intrinsics import bits_of, float_of
from stagewise.runtime.jit import Array, Record, inline
from stagewise.tree.categories import Ordering, choice_costs, gather_places, order_levels
from stagewise.tree.gain import Penalties, bounded_gain, leaf_score, least_gain, split_gain
from stagewise.tree.histograms import STRIDE, cells_of
from stagewise.tree.quantize import gradient_in, hessian_in

_FEW_PLACES = 3  # gaps and two values leave nothing to choose at random
CUT = np.dtype(
    [
        ("gain", np.float64),  # after its cost
        ("cost", np.float64),
        ("column", np.int64),
        ("place", np.int32),
        ("missing_left", np.bool_),
    ],
    align=True,
)


class Scanner(NamedTuple):
    """Working space. A CPU thread, or a GPU block, takes its own row of each array."""

    sums: Array  # [plane, place]: running sums of a node's histogram
    gains: Array  # [gaps right or left, place]
    costs: Array  # [place]
    ordering: Ordering


def new_scanners(columns: Array, threads: int) -> Scanner:
    levels = (threads, columns["bins"][columns["categorical"]].max(initial=0) + 64)
    places = max(STRIDE, columns["bins"][~columns["categorical"]].max(initial=0))
    return Scanner(
        np.empty((threads, 2, places), np.int64),
        np.zeros((threads, 2, places)),
        np.zeros((threads, places)),
        Ordering(np.empty(levels, np.uint32), np.empty(levels, np.uint8), np.empty(levels)),
    )


@inline
def scanner_of(scanners: Scanner, thread: int) -> Scanner:
    bins, places, means = scanners.ordering
    ordering = Ordering(bins[thread], places[thread], means[thread])
    return Scanner(scanners.sums[thread], scanners.gains[thread], scanners.costs[thread], ordering)


@inline
def arrange(
    group: Array, nodes: Array, histograms: Array, column: Record, ordering: Ordering
) -> tuple[int, int]:
    """The numbers of levels that have rows (none, for a number) and of places."""
    if column.categorical:
        return order_levels(group, nodes, histograms, column, ordering)
    return 0, column.bins


@inline
def accumulate(
    histograms: Array, slot: int, column: Record, levels: int, places: int, scanner: Scanner
) -> None:
    meet()
    for plane in range(len(histograms)):
        cells, sums = histograms[plane, slot, cells_of(column)], scanner.sums[plane, :places]
        if column.categorical:
            gather_places(cells, scanner.ordering, levels, sums)
            cells = sums
        running_sums(cells, sums)


@inline
def left_sums(firsts: Array, lasts: Array, place: int, missing_left: bool, planes: int) -> tuple[int, int]:
    """The gradient and Hessian left of a cut, from the running sums on the first and last planes."""
    gaps_right = 0 if missing_left else 1
    first, last = firsts[place] - gaps_right * firsts[0], lasts[place] - gaps_right * lasts[0]
    return gradient_in(first, planes), hessian_in(last, planes)


@inline
def _add_gains(
    node: Record, sums: Array, missing_left: bool, sign: int, penalties: Penalties, fresh: bool, gains: Array
) -> tuple[float, int]:
    """Add the node's gain at each cut to `gains`. Returns the best total and its place.

    The place takes over the total's last bits, so that one integer maximum, which vectorises, finds both.
    """
    hessian, planes, last_bits = node.hessian, penalties.planes, 0xFF if len(gains) <= 256 else 0xFFFF
    firsts, lasts, best = sums[0], sums[planes - 1], 0
    gradient = gradient_in(firsts[len(gains) - 1], planes)
    before, least = leaf_score(gradient, node, penalties), least_gain(gradient, node, penalties)
    if penalties.is_bounded:
        for place in across(0, len(gains)):
            left_g, left_h = left_sums(firsts, lasts, place, missing_left, planes)
            # No threshold sends every value right, and here that cut has no twin that sends them left.
            gain = bounded_gain(left_g, left_h, node, sign, before, penalties) if place else 0.0
            gains[place] = total = (gain if gain > least else 0.0) + (0.0 if fresh else gains[place])
            best = max(best, (bits_of(total) | last_bits) - place)
    else:
        for place in across(0, len(gains)):
            left_g, left_h = left_sums(firsts, lasts, place, missing_left, planes)
            gain = split_gain(left_g, left_h, gradient - left_g, hessian - left_h, before, penalties)
            gains[place] = total = (gain if gain > least else 0.0) + (0.0 if fresh else gains[place])
            best = max(best, (bits_of(total) | last_bits) - place)
    best = greatest(best)
    return float_of(best & ~last_bits), last_bits - (best & last_bits)


@inline
def _random_cut(
    node: Record, sums: Array, column: Record, sign: int, penalties: Penalties
) -> tuple[float, float, int, bool]:
    """As `best_cut`, but among the two cuts at a random quantile of the node's values."""
    planes, best = penalties.planes, (0.0, 0.0, 0, False)
    firsts, lasts = sums[0], sums[planes - 1]
    gaps = hessian_in(lasts[0], planes)
    wanted = gaps + uniform(mix(node.key, column.source + 3)) * (node.hessian - gaps)
    place, high = 1, column.bins - 1
    while place < high:
        middle = (place + high) >> 1
        place, high = (middle + 1, high) if hessian_in(lasts[middle], planes) <= wanted else (place, middle)
    # The cut goes to the nearer end of the bin that has that quantile.
    place -= place > 1 and hessian_in(lasts[place], planes) - wanted >= wanted - hessian_in(
        lasts[place - 1], planes
    )
    before, least = leaf_score(node.gradient, node, penalties), least_gain(node.gradient, node, penalties)
    for side in range(1 + (gaps > 0)):
        left_g, left_h = left_sums(firsts, lasts, place, side == 1, planes)
        if penalties.is_bounded:
            gain = bounded_gain(left_g, left_h, node, sign, before, penalties)
        else:
            gain = split_gain(
                left_g, left_h, node.gradient - left_g, node.hessian - left_h, before, penalties
            )
        if gain > max(least, best[0]):
            best = (gain, 0.0, place, side == 1)
    return best


@inline
def best_cut(
    group: Array,
    nodes: Array,
    histograms: Array,
    column: Record,
    sign: int,
    penalties: Penalties,
    scanner: Scanner,
) -> tuple[float, float, int, bool]:
    """The column's best cut: its gain after its cost, that cost, its place, and whether gaps go left."""
    levels, places = arrange(group, nodes, histograms[: penalties.planes], column, scanner.ordering)
    if penalties.random_cuts and not column.categorical and places > _FEW_PLACES:
        accumulate(histograms, nodes[group[0]].slot, column, levels, places, scanner)
        return _random_cut(nodes[group[0]], scanner.sums, column, sign, penalties)
    has_cost, has_gaps, best = levels > 2, False, (0.0, 0.0, 0, False)
    if has_cost:
        choice_costs(scanner.ordering, levels, penalties.per_choice, scanner.costs[:places])
        for place in across(0, places):
            scanner.gains[0, place] = scanner.gains[1, place] = -scanner.costs[place]
    for member in range(len(group)):
        for plane in range(len(histograms)):
            has_gaps |= histograms[plane, nodes[group[member]].slot, column.first_cell] != 0
    for member in range(len(group)):
        for plane in range(0, len(histograms), penalties.planes):
            node, fresh = nodes[group[member]], member == plane == 0 and not has_cost
            is_last = member == len(group) - 1 and plane + penalties.planes == len(histograms)
            accumulate(
                histograms[plane : plane + penalties.planes], node.slot, column, levels, places, scanner
            )
            for side in range(1 + has_gaps):
                gains = scanner.gains[side, :places]
                gain, cut = _add_gains(node, scanner.sums, side == 1, sign, penalties, fresh, gains)
                if is_last and gain > best[0]:
                    best = (gain, scanner.costs[cut] if has_cost else 0.0, cut, side == 1)
    return best
