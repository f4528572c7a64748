"""Operations on long, generic LLVM vectors of bytes and bits, for binning and prediction."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from stagewise.runtime.intrinsics import I8, I32, I64, call_symbol, element_pointer
from stagewise.runtime.jit import Array
from stagewise.runtime.simd import load_from, rearrange, repeat

LANES = 512  # several registers' worth, so that consecutive operations do not wait for each other
WORD = 64
WORDS = LANES // WORD
GROUP = 16
_CACHE_LINE = 64
_CHAINS = 4  # of additions that do not wait for each other

_BYTES = ir.VectorType(I8, LANES)
_WORDS = ir.VectorType(I64, WORDS)
_WORD_OF_BYTES = ir.VectorType(I8, WORD)
_GROUP_OF_BYTES = ir.VectorType(I8, GROUP)


class _VectorType(types.Type):
    """A value that is held in registers."""

    def __init__(self, name: str, vector: Any) -> None:
        super().__init__(name)
        self.vector = vector


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


_lanes = _VectorType("Lanes", _BYTES)  # a byte a lane
_bits = _VectorType("Bits", _WORDS)  # a bit a lane
_group = _VectorType("Group", _GROUP_OF_BYTES)


@intrinsic
def count_below(_: Any, array: Any, start: Any, value: Any) -> Any:
    """How many of the `GROUP` floats from `array[start]` on are less than `value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = element_pointer(context, builder, signature, args)
        group = load_from(builder, address, ir.VectorType(args[2].type, GROUP))
        below = builder.fcmp_ordered("<", group, repeat(builder, args[2], GROUP))
        mask = builder.zext(builder.bitcast(below, ir.IntType(GROUP)), I64)
        return call_symbol(builder, "llvm.ctpop.i64", I64, [mask])

    return types.int64(array, start, array.dtype), emit


@intrinsic
def count_under_each(_: Any, values: Any, start: Any, step: Any, edges: Any, count: Any) -> Any:
    """For `GROUP` values, `step` apart: 0 for NaN, or else 1 plus how many of `edges[:count]` are less.

    The edges must be padded with infinity to a whole number of groups.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = element_pointer(context, builder, signature, args)
        group = ir.VectorType(first.type.pointee, GROUP)(None)
        for lane in range(GROUP):
            value = builder.load(builder.gep(first, [builder.mul(args[2], I64(lane))]))
            group = builder.insert_element(group, value, I32(lane))
        wide = ir.VectorType(I32, GROUP)  # as a comparison's result is, on most processors
        present = builder.zext(builder.fcmp_ordered("==", group, group), wide)
        initial = [present] + [wide(None)] * (_CHAINS - 1)
        counts = [cgutils.alloca_once_value(builder, vector) for vector in initial]
        edge_data = context.make_array(edges)(context, builder, args[3]).data
        with cgutils.for_range_slice(builder, I64(0), args[4], I64(_CHAINS)) as (index, _):
            for chain, total in enumerate(counts):
                edge = builder.load(builder.gep(edge_data, [builder.add(index, I64(chain))]))
                is_under = builder.fcmp_ordered("<", repeat(builder, edge, GROUP), group)
                builder.store(builder.add(builder.load(total), builder.zext(is_under, wide)), total)
        return builder.trunc(functools.reduce(builder.add, map(builder.load, counts)), _GROUP_OF_BYTES)

    return _group(values, types.int64, types.int64, edges, types.int64), emit


@intrinsic
def lanes_of(_: Any, value: Any) -> Any:
    return _lanes(types.uint8), lambda _, builder, __, args: repeat(builder, args[0], LANES)


@intrinsic
def bits_from(_: Any, word: Any) -> Any:
    return _bits(types.int64), lambda _, builder, __, args: repeat(builder, args[0], WORDS)


@intrinsic
def load_bits(_: Any, words: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return load_from(builder, element_pointer(context, builder, signature, args), _WORDS)

    return _bits(words, start), emit


def _bitwise(instruction: str) -> Any:
    @intrinsic
    def combine(_: Any, first: Any, second: Any) -> Any:
        return _bits(_bits, _bits), lambda _, builder, __, args: getattr(builder, instruction)(*args)

    return combine


in_both = _bitwise("and_")
in_either = _bitwise("or_")
in_one = _bitwise("xor")


@intrinsic
def bits_at_least(_: Any, array: Any, start: Any, minus: Any, least: Any) -> Any:
    """A bit for each of `WORD` bytes: whether it is at least `least` after losing `minus`, wrapping round."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = load_from(builder, element_pointer(context, builder, signature, args), _WORD_OF_BYTES)
        moved = builder.sub(loaded, repeat(builder, args[2], WORD))
        return builder.bitcast(builder.icmp_unsigned(">=", moved, repeat(builder, args[3], WORD)), I64)

    return types.uint64(array, start, types.uint8, types.uint8), emit


@intrinsic
def add_where(_: Any, words: Any, start: Any, lanes: Any, step: Any) -> Any:
    """Add `step`, wrapping round, to the lanes whose bits are set from `words[start]` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Spelt out, since LLVM unpacks a vector of bits one by one where there are no mask registers.
        bits = load_from(builder, element_pointer(context, builder, signature, args), _WORDS)
        bits = builder.bitcast(rearrange(builder, bits, [word // 8 for word in range(LANES // 8)]), _BYTES)
        lane_bits = rearrange(builder, bits, [lane // 16 * 16 + lane % WORD // 8 for lane in range(LANES)])
        lane_bits = builder.and_(lane_bits, _BYTES([1 << lane % 8 for lane in range(LANES)]))
        chosen = builder.icmp_unsigned("!=", lane_bits, _BYTES(None))
        return builder.select(chosen, builder.add(args[2], repeat(builder, args[3], LANES)), args[2])

    return _lanes(words, start, _lanes, types.uint8), emit


def aligned_bytes(rows: int, width: int) -> Array:
    """An empty array that starts on a cache line: a vector that straddles two loads half as fast."""
    buffer = np.empty(rows * width + _CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE
    return buffer[start : start + rows * width].reshape(rows, width)


@intrinsic
def four_bytes(_: Any, array: Any, start: Any) -> Any:
    """`array.flat[start : start + 4]` as one little-endian number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(load_from(builder, element_pointer(context, builder, signature, args), I32), I64)

    return types.uint64(array, start), emit
