"""Vector operations, written as generic LLVM vectors so that each processor uses its own instructions."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from stagewise.runtime.intrinsics import I8, I32, I64, call_symbol, element_pointer, operation

LANES = 256  # several registers' worth, so that consecutive operations do not wait for each other
GROUP = 16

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
def zero_lanes(_: Any) -> Any:
    return _lanes(), lambda *_: _BYTES(None)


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
def relabel(_: Any, labels: Any, old: Any, new: Any, values: Any, least: Any) -> Any:
    """`where((labels == old) & (values >= least), new, labels)`, for labels below 255."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def lanewise(name: str, *operands: Any) -> Any:
            return call_symbol(builder, f"llvm.{name}.v{LANES}i8", _BYTES, list(operands))

        old, new, least = (_repeat(builder, args[position], LANES) for position in (1, 2, 4))
        # Lanes that are too low look for label 255. One comparison then waits on the labels, not two.
        too_low = lanewise("umin", lanewise("usub.sat", least, args[3]), _repeat(builder, I8(1), LANES))
        wanted = builder.or_(old, builder.sub(_BYTES(None), too_low))
        return builder.select(builder.icmp_unsigned("==", args[0], wanted), new, args[0])

    return _lanes(_lanes, types.uint8, types.uint8, _lanes, types.uint8), emit
