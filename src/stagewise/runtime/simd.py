"""Vectors of eight numbers, with NumPy's operators, for the loops that LLVM does not vectorise by itself.

They are generic LLVM vectors, so each processor uses its own instructions. In arithmetic, a number stands
for a vector of that number, and integers wrap round.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, typing
from numba.core.imputils import lower_cast
from numba.extending import intrinsic, lower_builtin, models, register_model

from stagewise.runtime.intrinsics import I8, I32, I64, call_symbol, element_pointer

WIDTH = 8
_LANES = range(WIDTH)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        super().__init__(f"Vector({dtype})")
        self.dtype = dtype


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager[vector.dtype].get_value_type(), WIDTH))


def repeat(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, count)(None))


def rearrange(builder: Any, vector: Any, sources: Iterable[int]) -> Any:
    """A lane beyond the end gives zero."""
    sources = list(sources)
    return builder.shuffle_vector(vector, vector.type(None), ir.VectorType(I32, len(sources))(sources))


def load_from(builder: Any, address: Any, vector: Any) -> Any:
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=1, typ=vector)


@lower_cast(types.Number, Vector)
def _from_number(context: Any, builder: Any, number: Any, vector: Vector, value: Any) -> Any:
    return repeat(builder, context.cast(builder, value, number, vector.dtype), WIDTH)


def _define(function: Any, on_integers: Callable[..., Any] | None, on_floats: Callable[..., Any]) -> None:
    """Let a function of two numbers take vectors."""

    class Template(typing.templates.AbstractTemplate):
        key = function

        def generic(self, args: Any, named: Any) -> Any:
            vectors = {argument for argument in args if isinstance(argument, Vector)}
            return typing.signature(*[vectors.pop()] * 3) if len(vectors) == 1 else None

    typing.templates.infer_global(function, types.Function(Template))

    @lower_builtin(function, Vector, Vector)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        instruction = on_floats if isinstance(signature.return_type.dtype, types.Float) else on_integers
        assert instruction is not None
        return instruction(builder, *args)


def maximum(first: Any, second: Any) -> Any:
    """Of each lane. For compiled code only."""


def minimum(first: Any, second: Any) -> Any:
    """Of each lane. For compiled code only."""


for _function, _comparison in ((maximum, ">"), (minimum, "<")):
    _define(
        _function,
        lambda builder, a, b, test=_comparison: builder.select(builder.icmp_signed(test, a, b), a, b),
        lambda builder, a, b, test=_comparison: builder.select(builder.fcmp_ordered(test, a, b), a, b),
    )
_define(operator.add, ir.IRBuilder.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.mul, ir.IRBuilder.fmul)
_define(operator.truediv, None, ir.IRBuilder.fdiv)


@intrinsic
def full(_: Any, value: Any) -> Any:
    return Vector(value)(value), lambda _, builder, __, args: repeat(builder, args[0], WIDTH)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """`array.flat[start : start + WIDTH]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return load_from(builder, element_pointer(context, builder, signature, args), vector)

    return Vector(array.dtype)(array, start), emit


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write a vector, from `array.flat[start]` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = element_pointer(context, builder, signature, args)
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=1)

    return types.void(array, start, vector), emit


@intrinsic
def halves(_: Any, words: Any) -> Any:
    """The high and the low 32 bits of 64-bit words. The lanes of both are reordered alike."""
    result = types.UniTuple(Vector(types.int32), 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        both = builder.bitcast(args[0], ir.VectorType(I32, 2 * WIDTH))
        order = (0, 1, 4, 5, 2, 3, 6, 7)  # one instruction, where registers are pairs of 128 bits
        vectors = [rearrange(builder, both, (2 * lane + is_high for lane in order)) for is_high in (1, 0)]
        return context.make_tuple(builder, result, vectors)

    return result(Vector(types.int64)), emit


@intrinsic
def to_float32(_: Any, integers: Any) -> Any:
    floats = ir.VectorType(ir.FloatType(), WIDTH)
    return Vector(types.float32)(integers), lambda _, builder, __, args: builder.sitofp(args[0], floats)


@intrinsic
def absolute(_: Any, floats: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.fabs.v{WIDTH}{args[0].type.element.intrinsic_name}"
        return call_symbol(builder, name, args[0].type, list(args))

    return floats(floats), emit


@intrinsic
def where_above(_: Any, integers: Any, limit: Any, values: Any) -> Any:
    """`np.where(integers > limit, values, 0)`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.icmp_signed(">", args[0], args[1]), args[2], args[2].type(None))

    return values(integers, integers, values), emit


@intrinsic
def largest(_: Any, floats: Any) -> Any:
    """Of the lanes, of which none may be NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        best = args[0]
        for half in (4, 2, 1):
            other = rearrange(builder, best, (lane ^ half for lane in _LANES))
            best = builder.select(builder.fcmp_ordered(">", best, other), best, other)
        return builder.extract_element(best, I32(0))

    return floats.dtype(floats), emit


@intrinsic
def compress(_: Any, vector: Any, mask: Any) -> Any:
    """Move the lanes whose bits are set in `mask` to the front, in their order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        orders = [sorted(_LANES, key=lambda lane: ~bits >> lane & 1) for bits in range(1 << WIDTH)]
        entries = cgutils.make_bytearray(bytes(lane for order in orders for lane in order))
        table = context.insert_unique_const(builder.module, "compress_orders", entries)
        address = builder.gep(table, [I64(0), builder.mul(args[1], I64(WIDTH))])
        sources = builder.zext(
            load_from(builder, address, ir.VectorType(I8, WIDTH)), ir.VectorType(I32, WIDTH)
        )
        result = args[0].type(None)
        for lane in _LANES:  # LLVM makes this one permutation
            value = builder.extract_element(args[0], builder.extract_element(sources, I32(lane)))
            result = builder.insert_element(result, value, I32(lane))
        return result

    return vector(vector, types.int64), emit


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])
