"""Single machine operations that Numba has no name for.

An intrinsic takes the types of its arguments, and returns a signature and a function that emits LLVM code.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I8 = ir.IntType(8)
I32 = ir.IntType(32)
I64 = ir.IntType(64)

if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("stagewise_yield", ctypes.cast(_system_yield, ctypes.c_void_p).value)
# Lets another thread run, if one is waiting for this processor.
yield_processor = types.ExternalFunction("stagewise_yield", types.int32())


def element_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The address given by the first two arguments: a contiguous array and a flat index."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.int64)])


def call_symbol(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    function_type = ir.FunctionType(result, [argument.type for argument in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array.flat[index]` into the processor's cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(element_pointer(context, builder, signature, args), I8.as_pointer())
        flags = [I32(0), I32(3), I32(1)]  # for reading; into every level of cache; data, not code
        call_symbol(builder, "llvm.prefetch.p0", ir.VoidType(), [address, *flags])

    return types.void(array, index), emit


@intrinsic
def skip(_: Any, array: Any, count: Any) -> Any:
    """`array[count:]` with no test of the bounds, which in an inner loop costs more than the work."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rest = context.make_array(array)(context, builder, args[0])
        rest.data = builder.gep(rest.data, [args[1]])
        rest.nitems = builder.sub(rest.nitems, args[1])
        rest.shape = cgutils.pack_array(builder, [rest.nitems])
        return rest._getvalue()

    return array(array, types.int64), emit


@intrinsic
def atomic_load(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(element_pointer(context, builder, signature, args), "seq_cst", 8)

    return types.int64(array, types.int64), emit


def _atomic_update(instruction: str) -> Callable[..., Any]:
    @intrinsic
    def update(_: Any, array: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = element_pointer(context, builder, signature, args)
            return builder.atomic_rmw(instruction, address, args[2], "seq_cst")

        return types.int64(array, types.int64, types.int64), emit

    return update


def _reinterpret(source: Any, result: Any) -> Callable[..., Any]:
    @intrinsic
    def cast(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.bitcast(args[0], context.get_value_type(result))

        return result(source), emit

    return cast


# Both take (array, index, value) and return what the element held before.
atomic_add = _atomic_update("add")
atomic_swap = _atomic_update("xchg")

bits_of = _reinterpret(types.float64, types.int64)
float_of = _reinterpret(types.int64, types.float64)
bits_of_float32 = _reinterpret(types.float32, types.int32)
float32_of = _reinterpret(types.int32, types.float32)


@intrinsic
def to_float(_: Any, integer: Any) -> Any:
    """`float(integer)`, in steps that AVX2 has vector instructions for.

    Each half of the integer becomes the end of a float's mantissa, and the floats' leading bits cancel.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        double = ir.DoubleType()
        high = builder.xor(builder.lshr(args[0], I64(32)), I64(0x4530_0000_8000_0000))
        low = builder.or_(builder.and_(args[0], I64(0xFFFF_FFFF)), I64(0x4330_0000_0000_0000))
        exact = builder.fsub(builder.bitcast(high, double), double(2.0**84 + 2.0**63 + 2.0**52))
        return builder.fadd(exact, builder.bitcast(low, double))

    return types.float64(types.int64), emit


@intrinsic(prefer_literal=True)
def stack_doubles(_: Any, count: Any) -> Any:
    """An array of a constant length, which lasts as long as the function that asks for it."""
    array_type = types.float64[::1]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = cgutils.alloca_once(builder, ir.DoubleType(), size=count.literal_value)
        array = context.make_array(array_type)(context, builder)
        shape = [I64(count.literal_value)]
        context.populate_array(array, data=data, shape=shape, strides=[I64(8)], itemsize=8, meminfo=None)
        return array._getvalue()

    return array_type(count), emit
