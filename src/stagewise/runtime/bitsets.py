"""Sets of small integers, one bit each in 32-bit words."""

from typing import Any

import numpy as np

from stagewise.runtime.block import toggle_at
from stagewise.runtime.jit import Array, inline


def words_for(members: Any) -> Any:
    return (members + 31) // 32


def packed(is_member: Array) -> Array:
    """The words of the set that a mask describes."""
    bits = np.pad(is_member, (0, -len(is_member) % 32))
    return np.packbits(bits, bitorder="little").view(np.uint32)


@inline
def contains(words: Array, start: int, member: int) -> int:
    """1 if the set that begins at `words[start]` has `member`, else 0."""
    return (words[np.uint64(start + (member >> 5))] >> (member & 31)) & 1


@inline
def flip(words: Array, member: int) -> None:
    toggle_at(words, member >> 5, 1 << (member & 31))
