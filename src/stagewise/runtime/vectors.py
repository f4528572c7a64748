"""Vector operations, written as generic LLVM vectors so that each processor uses its own instructions."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from stagewise.runtime.intrinsics import I8, I32, I64, call_symbol, element_pointer, operation
from stagewise.runtime.jit import Array

LANES = 512  # several registers' worth, so that consecutive operations do not wait for each other
GROUP = 16
_LINE = 64

_BYTES = ir.VectorType(I8, LANES)


class _LanesType(types.Type):
    """`LANES` unsigned bytes, held in registers."""

    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _BYTES)


_lanes = _LanesType()


def _repeat(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, count)(None))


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
def lanes_of(_: Any, value: Any) -> Any:
    return _lanes(types.uint8), lambda _, builder, __, args: _repeat(builder, args[0], LANES)


@operation
def load_lanes(_: Any, array: Any, start: Any, minus: Any) -> Any:
    """`array.flat[start : start + LANES] - minus`, wrapping around at zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = _load(builder, element_pointer(context, builder, signature, args), _BYTES)
        return builder.sub(loaded, _repeat(builder, args[2], LANES))

    return _lanes(array, start, types.uint8), emit


@operation
def store_lanes(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(element_pointer(context, builder, signature, args), _BYTES.as_pointer())
        builder.store(args[2], address, align=1)

    return types.void(array, start, _lanes), emit


@operation
def shortfall_where(_: Any, labels: Any, label: Any, values: Any, least: Any, others: Any) -> Any:
    """`where(labels == label, maximum(least - values, 0), others)`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        label, least = _repeat(builder, args[1], LANES), _repeat(builder, args[3], LANES)
        shortfall = call_symbol(builder, f"llvm.usub.sat.v{LANES}i8", _BYTES, [least, args[2]])
        return builder.select(builder.icmp_unsigned("==", args[0], label), shortfall, args[4])

    return _lanes(_lanes, types.uint8, _lanes, types.uint8, _lanes), emit


@operation
def add_where_zero(_: Any, lanes: Any, step: Any, tested: Any) -> Any:
    """`where(tested == 0, lanes + step, lanes)`, wrapping around."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stepped = builder.add(args[0], _repeat(builder, args[1], LANES))
        return builder.select(builder.icmp_unsigned("==", args[2], _BYTES(None)), stepped, args[0])

    return _lanes(_lanes, types.uint8, _lanes), emit


def aligned_bytes(rows: int, width: int) -> Array:
    """An empty array that starts on a cache line: a vector that straddles two loads half as fast."""
    room = np.empty(rows * width + _LINE, np.uint8)
    start = -room.ctypes.data % _LINE
    return room[start : start + rows * width].reshape(rows, width)
