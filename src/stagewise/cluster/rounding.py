"""The passes of `tree.quantize` one by one, since sharded rows must pool their totals after each."""

from stagewise.runtime.jit import Array, kernel
from stagewise.runtime.team import spread
from stagewise.tree.quantize import (
    Derivatives,
    Rounding,
    choose_rounding,
    find_largest,
    is_too_coarse,
    round_shard,
    sum_magnitudes,
)


@kernel
def measure(board: Array, of: Derivatives, largest: Array, sums: Array) -> None:
    """Find the largest derivatives, and sum the magnitudes at the scale of those that `sums` has."""
    spread(board, len(largest), find_largest, (of, largest))
    spread(board, len(sums), sum_magnitudes, (of, sums))


@kernel
def rounding_for(totals: Array, rows: int, planes: int, key: int) -> Rounding:
    return choose_rounding(totals, rows, planes, key)


@kernel
def round_rows(board: Array, of: Derivatives, how: Rounding, words: Array, totals: Array) -> None:
    spread(board, len(totals), round_shard, (of, how, words, totals))


@kernel
def flattens_most(totals: Array, rows: int) -> bool:
    return is_too_coarse(totals, rows)
