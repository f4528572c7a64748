"""Vector operations, written as generic LLVM vectors so that each processor uses its own instructions."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from stagewise.runtime.intrinsics import I8, I32, I64, call_symbol, element_pointer, operation
from stagewise.runtime.jit import Array

LANES = 512  # several registers' worth, so that consecutive operations do not wait for each other
WORD = 64
WORDS = LANES // WORD
GROUP = 16
_LINE = 64
_CHAINS = 4  # of additions that do not wait for each other

_BYTES, _WORDS = ir.VectorType(I8, LANES), ir.VectorType(I64, WORDS)
_WORD_OF_BYTES, _GROUP_OF_BYTES = ir.VectorType(I8, WORD), ir.VectorType(I8, GROUP)


class _VectorType(types.Type):
    """A value that is held in registers."""

    def __init__(self, name: str, vector: Any) -> None:
        super().__init__(name)
        self.vector = vector


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


_lanes, _bits = _VectorType("Lanes", _BYTES), _VectorType("Bits", _WORDS)  # a byte a lane, and a bit a lane
_group = _VectorType("Group", _GROUP_OF_BYTES)


def _repeat(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, count)(None))


def _rearrange(builder: Any, vector: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(places))(places))


def _load(builder: Any, address: Any, vector: Any) -> Any:
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=1, typ=vector)


@operation
def count_below(_: Any, array: Any, start: Any, value: Any) -> Any:
    """How many of the `GROUP` floats from `array[start]` on are less than `value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = element_pointer(context, builder, signature, args)
        group = _load(builder, address, ir.VectorType(args[2].type, GROUP))
        below = builder.fcmp_ordered("<", group, _repeat(builder, args[2], GROUP))
        mask = builder.zext(builder.bitcast(below, ir.IntType(GROUP)), I64)
        return call_symbol(builder, "llvm.ctpop.i64", I64, [mask])

    return types.int64(array, start, array.dtype), emit


@operation
def count_under_each(_: Any, values: Any, start: Any, step: Any, marks: Any, count: Any) -> Any:
    """For `GROUP` values, `step` apart: 0 for NaN, or else 1 plus how many of `marks[:count]` are less.

    The marks must be padded with infinity to a whole number of groups.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = element_pointer(context, builder, signature, args)
        group = ir.VectorType(first.type.pointee, GROUP)(None)
        for lane in range(GROUP):
            value = builder.load(builder.gep(first, [builder.mul(args[2], I64(lane))]))
            group = builder.insert_element(group, value, I32(lane))
        wide = ir.VectorType(I32, GROUP)  # as a comparison's result is, on most processors
        present = builder.zext(builder.fcmp_ordered("==", group, group), wide)
        counts = [
            cgutils.alloca_once_value(builder, each) for each in (present, *[wide(None)] * (_CHAINS - 1))
        ]
        every_mark = context.make_array(marks)(context, builder, args[3]).data
        with cgutils.for_range_slice(builder, I64(0), args[4], I64(_CHAINS)) as (index, _):
            for chain, own in enumerate(counts):
                mark = builder.load(builder.gep(every_mark, [builder.add(index, I64(chain))]))
                is_under = builder.fcmp_ordered("<", _repeat(builder, mark, GROUP), group)
                builder.store(builder.add(builder.load(own), builder.zext(is_under, wide)), own)
        return builder.trunc(functools.reduce(builder.add, map(builder.load, counts)), _GROUP_OF_BYTES)

    return _group(values, types.int64, types.int64, marks, types.int64), emit


@operation
def lanes_of(_: Any, value: Any) -> Any:
    return _lanes(types.uint8), lambda _, builder, __, args: _repeat(builder, args[0], LANES)


@operation
def bits_from(_: Any, word: Any) -> Any:
    return _bits(types.int64), lambda _, builder, __, args: _repeat(builder, args[0], WORDS)


@operation
def load_bits(_: Any, words: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(builder, element_pointer(context, builder, signature, args), _WORDS)

    return _bits(words, start), emit


@operation
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write a vector, from `array.flat[start]` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = element_pointer(context, builder, signature, args)
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=1)

    return types.void(array, start, vector), emit


def _bitwise(instruction: str) -> Any:
    @operation
    def combine(_: Any, first: Any, second: Any) -> Any:
        return _bits(_bits, _bits), lambda _, builder, __, args: getattr(builder, instruction)(*args)

    return combine


in_both, in_either, in_one = _bitwise("and_"), _bitwise("or_"), _bitwise("xor")


@operation
def bits_at_least(_: Any, array: Any, start: Any, minus: Any, least: Any) -> Any:
    """A bit for each of `WORD` bytes: whether it is at least `least` after losing `minus`, wrapping round."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = _load(builder, element_pointer(context, builder, signature, args), _WORD_OF_BYTES)
        moved = builder.sub(loaded, _repeat(builder, args[2], WORD))
        return builder.bitcast(builder.icmp_unsigned(">=", moved, _repeat(builder, args[3], WORD)), I64)

    return types.uint64(array, start, types.uint8, types.uint8), emit


@operation
def add_where(_: Any, words: Any, start: Any, lanes: Any, step: Any) -> Any:
    """Add `step`, wrapping round, to the lanes whose bits are set from `words[start]` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Spelt out, since LLVM unpacks a vector of bits one by one where there are no mask registers.
        bits = _load(builder, element_pointer(context, builder, signature, args), _WORDS)
        bits = builder.bitcast(_rearrange(builder, bits, [word // 8 for word in range(LANES // 8)]), _BYTES)
        own = _rearrange(builder, bits, [lane // 16 * 16 + lane % WORD // 8 for lane in range(LANES)])
        own = builder.and_(own, _BYTES([1 << lane % 8 for lane in range(LANES)]))
        chosen = builder.icmp_unsigned("!=", own, _BYTES(None))
        return builder.select(chosen, builder.add(args[2], _repeat(builder, args[3], LANES)), args[2])

    return _lanes(words, start, _lanes, types.uint8), emit


def aligned_bytes(rows: int, width: int) -> Array:
    """An empty array that starts on a cache line: a vector that straddles two loads half as fast."""
    room = np.empty(rows * width + _LINE, np.uint8)
    start = -room.ctypes.data % _LINE
    return room[start : start + rows * width].reshape(rows, width)
