"""Several array elements in one operation, for the loops that build and scan histograms."""

from typing import Any

from llvmlite import ir
from numba import types

from stagewise.runtime.intrinsics import I32, I64, element_pointer, operation

SUMMED_AT_ONCE = 8


@operation
def four_bytes(_: Any, array: Any, start: Any) -> Any:
    """`array.flat[start : start + 4]` as one little-endian number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(element_pointer(context, builder, signature, args), I32.as_pointer())
        return builder.zext(builder.load(address, align=1, typ=I32), I64)

    return types.uint64(array, start), emit


@operation
def sum_along(_: Any, cells: Any, start: Any, out: Any, before: Any) -> Any:
    """Store `before` plus the cumulative sums of `SUMMED_AT_ONCE` cells. Returns their own sum."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, lanes = ir.VectorType(args[3].type, SUMMED_AT_ONCE), range(SUMMED_AT_ONCE)
        add = builder.add if isinstance(out.dtype, types.Integer) else builder.fadd

        def picked(values: Any, places: list[int]) -> Any:
            """Places beyond the end give zero."""
            return builder.shuffle_vector(values, vector(None), ir.VectorType(I32, len(lanes))(places))

        def address(array: Any) -> Any:
            element = element_pointer(context, builder, signature, [array, args[1]])
            return builder.bitcast(element, vector.as_pointer())

        sums = builder.load(address(args[0]), align=1, typ=vector)
        for shift in (1, 2, 4):
            sums = add(sums, picked(sums, [lane - shift if lane >= shift else len(lanes) for lane in lanes]))
        repeated = picked(builder.insert_element(vector(None), args[3], I32(0)), [0] * len(lanes))
        builder.store(add(sums, repeated), address(args[2]), align=1)
        return builder.extract_element(sums, I32(len(lanes) - 1))

    return out.dtype(cells, start, out, out.dtype), emit
