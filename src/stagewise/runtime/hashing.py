"""Random numbers as hashes of what they are for, so that no order of work can change them."""

import functools
import hashlib

import numpy as np

from stagewise.runtime.jit import Array, inline, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)
_SHORT_FIRST = np.uint64(0x7FEB352D)
_LOW_HALF = np.uint64(0xFFFFFFFF)
_UNIT = 2.0**-31


@inline
def splitmix(seed: int, counter: int) -> int:
    """Output number `counter` of the SplitMix64 generator (Steele, Lea and Flood, 2014)."""
    z = np.uint64(seed) + np.uint64(counter + 1) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return np.int64(z ^ (z >> np.uint64(31)))  # type: ignore[return-value]


@inline
def short_hash(seed: int, counter: int) -> int:
    """32 bits, mixed well enough for dithering. Unlike `splitmix`, it vectorises without AVX-512."""
    z = (np.uint64(seed) + np.uint64(counter + 1) * _GOLDEN) & _LOW_HALF
    z = (z ^ (z >> np.uint64(16))) * _SHORT_FIRST
    return np.int64((z >> np.uint64(16)) & _LOW_HALF)  # type: ignore[return-value]


@inline
def uniform(bits: int) -> float:
    """A number in [0, 1) from the low 31 bits of a hash."""
    return np.int32(bits & 0x7FFFFFFF) * _UNIT


def seed_from_row(seed: int, first: int) -> int:
    """The seed that gives row 0 what `seed` gives row `first`."""
    return (seed + first * int(_GOLDEN) + 2**63) % 2**64 - 2**63


@kernel
def _fill_uniform(seed: int, out: Array) -> None:
    for row in range(len(out)):
        out[row] = uniform(splitmix(seed, row))


def row_uniforms(seed: int, rows: int) -> Array:
    """A random number in [0, 1) for each row, which depends on the seed and the row's number alone."""
    uniforms = np.empty(rows)
    _fill_uniform(seed, uniforms)
    return uniforms


@functools.lru_cache(maxsize=2**13, typed=True)  # every fold asks for the same seeds, in every round
def derive_seed(*purpose: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(purpose).encode(), digest_size=7).digest())
