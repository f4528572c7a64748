"""Random numbers as hashes of what they are for, so that no order of work can change them."""

import numpy as np

from stagewise.runtime.jit import Array, inline, kernel

_GOLDEN, _FIRST, _SECOND = (
    np.uint64(c) for c in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_UNIT = 2.0**-31


@inline
def mix(key: int, counter: int) -> int:
    """Output number `counter` of the SplitMix64 generator seeded with `key`."""
    z = np.uint64(key) + np.uint64(counter + 1) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return np.int64(z ^ (z >> np.uint64(31)))  # type: ignore[return-value]


@inline
def uniform(bits: int) -> float:
    """A number in [0, 1) from the low 31 bits of a hash."""
    return np.int32(bits & 0x7FFFFFFF) * _UNIT


def key_from_row(key: int, first: int) -> int:
    """The key that gives row 0 what `key` gives row `first`."""
    return (key + first * int(_GOLDEN) + 2**63) % 2**64 - 2**63


@kernel
def _fill_uniform(key: int, out: Array) -> None:
    for row in range(len(out)):
        out[row] = uniform(mix(key, row))


def row_lots(key: int, rows: int) -> Array:
    """A random number in [0, 1) for each row, which depends on the key and the row's number alone."""
    lots = np.empty(rows)
    _fill_uniform(key, lots)
    return lots
