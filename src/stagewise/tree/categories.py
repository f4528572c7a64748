"""Ordering a column's levels, after which it splits like a number.

The best split of levels in two is a cut in the order of their mean gradients. Rather than sort
them, each is dropped into one of at most 255 evenly spaced places, which takes linear time.
"""

import math
from typing import NamedTuple

from stagewise.runtime.bitsets import flip
from stagewise.runtime.block import across, add_at, greatest, list_marked, meet, running_sums
from stagewise.runtime.elementary import log
from stagewise.runtime.intrinsics import bits_of, float_of
from stagewise.runtime.jit import Array, Record, inline
from stagewise.tree.histograms import cells_of
from stagewise.tree.quantize import gradient_in, hessian_in

SMOOTHING_ROWS = 10.0  # a level's mean is taken as if it had this many more rows at the node's mean
_PLACES_PER_LEVEL = 16
_TWO_LEVELS = 2 * math.log(2)


class Ordering(NamedTuple):
    """One block's list of the levels that have rows."""

    bins: Array
    places: Array  # from 1; place 0 is for gaps
    means: Array


@inline
def order_levels(
    group: Array, nodes: Array, histograms: Array, column: Record, ordering: Ordering
) -> tuple[int, int]:
    """Order the levels for a group of nodes. Returns the numbers of levels listed and of places."""
    planes, first_cell = len(histograms), column.first_cell
    bins, places, means = ordering
    meet()
    for bin in across(0, column.bins):
        places[bin] = 0
    hessian = rows = 0
    for member in range(len(group)):
        node = nodes[group[member]]
        hessian, rows = hessian + node.hessian, rows + node.rows
        for plane in range(planes):
            cells = histograms[plane, node.slot, cells_of(column)]
            for bin in across(0, len(cells)):
                places[bin] |= cells[bin] != 0
    count = list_marked(places, 1, column.bins, bins)

    lowest = highest = 0.0
    for level in across(0, count):
        cell, excess, weight = first_cell + bins[level], 0.0, SMOOTHING_ROWS * hessian / rows + 1
        for member in range(len(group)):
            node = nodes[group[member]]
            level_hessian = hessian_in(histograms[planes - 1, node.slot, cell], planes)
            excess += gradient_in(histograms[0, node.slot, cell], planes) - level_hessian * (
                node.gradient / max(node.hessian, 1)
            )
            weight += level_hessian
        means[level] = excess / weight
        lowest, highest = min(lowest, means[level]), max(highest, means[level])
    lowest, highest = -float_of(greatest(bits_of(abs(lowest)))), float_of(greatest(bits_of(abs(highest))))
    place_count = min(255, _PLACES_PER_LEVEL * count)
    stretch = (place_count - 0.5) / (highest - lowest) if highest > lowest else 0.0
    for level in across(0, count):
        places[level] = 1 + int((means[level] - lowest) * stretch)
    meet()
    return count, place_count + 1


@inline
def gather_places(cells: Array, ordering: Ordering, levels: int, out: Array) -> None:
    """Turn a column's histogram by level into one by place."""
    for place in across(0, len(out)):
        out[place] = 0 if place else cells[0]
    meet()
    for level in across(0, levels):
        add_at(out, ordering.places[level], cells[ordering.bins[level]])


@inline
def choice_costs(ordering: Ordering, levels: int, per_choice: float, out: Array) -> None:
    """What each cut must pay for its freedom to choose the levels that go left.

    Among k levels of pure noise, the best m gain about log(k choose m) times the gradients' dispersion.
    This is Stirling's form of that, less its value for two levels, which leave no choice.
    """
    for place in across(0, len(out)):
        out[place] = 0.0
    meet()
    for level in across(0, levels):
        add_at(out, ordering.places[level], 1.0)
    running_sums(out, out)
    whole = levels * log(float(levels)) - _TWO_LEVELS
    for place in across(0, len(out)):
        left, right = out[place], levels - out[place]
        choices = whole - left * log(max(left, 1.0)) - right * log(max(right, 1.0))
        out[place] = per_choice * max(0.0, choices)


@inline
def write_right_set(words: Array, node: Record, ordering: Ordering, levels: int, others_left: bool) -> None:
    """The bins that go right. `others_left` is for the levels that have no rows in the node."""
    for word in across(0, len(words)):
        words[word] = (0 if others_left else 0xFFFFFFFF) ^ (word == 0 and node.missing_left != others_left)
    meet()
    for level in across(0, levels):
        if (ordering.places[level] <= node.bin) != others_left:
            flip(words, ordering.bins[level])
