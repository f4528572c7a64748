"""Compiling a function: as a `kernel`, or `inline` in the kernels that call it.

Compiled code never allocates, so it needs no reference counts: Python owns every array. It uses no
`fastmath`, which would let results differ between processors.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba import types
from numba.core import typing
from numba.extending import lower_builtin

from stagewise.runtime.cache import attach_cache
from stagewise.runtime.compiler import (
    EIGHT_WIDE,
    OUT_OF_LINE,
    KernelCompiler,
    compile_for_linking,
    compiling,
    emit_call,
)

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Record: TypeAlias = Any  # one element of a structured array; compiled code reads its fields as attributes
Function = TypeVar("Function", bound=Callable[..., Any])
Tuple = TypeVar("Tuple", bound=tuple[Any, ...])
_OUTSIDE = "outside."  # begins the name of whatever is made from a formula that is not in this package
INLINE_FUNCTIONS: set[Callable[..., Any]] = set()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher = uncached_kernel(function)
    attach_cache(dispatcher)
    return dispatcher


def uncached_kernel(function: Function) -> Function:
    with compiling():
        dispatcher = numba.njit(
            nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True, pipeline_class=KernelCompiler
        )(function)
    dispatcher.compile = compiling()(dispatcher.compile)
    return dispatcher


def unchecked(compiled: Function, *examples: Any) -> Function:
    """A kernel's code for arguments like these. It skips the look at their types, which takes microseconds.

    Arguments of any other type would be misread, so they must be the package's own.
    """
    return compiled.compile(tuple(map(numba.typeof, examples)))  # type: ignore[attr-defined]


def inline(function: Function) -> Function:
    """Compile a function that only compiled code calls, into its callers."""

    class Template(typing.templates.AbstractTemplate):
        key = function

        def generic(self, args: Any, named: Any) -> Any:
            return compile_for_linking(function, tuple(map(types.unliteral, args))).signature

    typing.templates.infer_global(function, types.Function(Template))

    @lower_builtin(function, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_call(context, builder, compile_for_linking(function, signature.args), args)

    INLINE_FUNCTIONS.add(function)
    return function


def out_of_line(function: Function) -> Function:
    """As `inline`, but it stays a call. An innermost loop then has the registers to itself."""
    OUT_OF_LINE.add(function)
    return inline(function)


def eight_wide(function: Function) -> Function:
    """As `inline`, for float32 arithmetic on doubles, where LLVM's vectors would be half as wide as can be.

    It is an order: LLVM prints a complaint about a loop that cannot be vectorised.
    """
    EIGHT_WIDE.add(function)
    return inline(function)


@inline
def span(start: int, stop: int) -> range:
    """`range` with unsigned indices, which spare Numba's test for negative ones and let loops vectorise."""
    return range(np.uint64(start), np.uint64(stop))


def inline_methods(named_tuple: type[Tuple]) -> type[Tuple]:
    """Let compiled code call a named tuple's methods, which take no arguments."""
    for name, method in vars(named_tuple).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            _register_method(named_tuple, name, inline(method))
    return named_tuple


def named_after(parent: Callable[..., object], function: Function) -> Function:
    """Compiled code is cached and linked by name, so each formula's copy of a function needs its own."""
    origin = "" if is_ours(parent) else _OUTSIDE
    function.__qualname__ = f"{origin}{parent.__qualname__}.{function.__name__}"
    return function


def kernel_for(formula: Callable[..., object], function: Function) -> Function:
    """A kernel that calls the formula. The disk cache would not notice a change outside the package."""
    named_after(formula, function)
    return uncached_kernel(function) if function.__qualname__.startswith(_OUTSIDE) else kernel(function)


def is_ours(definition: Any) -> bool:
    return str(definition.__module__).startswith("stagewise.")


def _register_method(named_tuple: type, name: str, method: Callable[..., Any]) -> None:
    """Numba's `overload_method` would optimise each method by itself first, which takes seconds."""

    class Template(typing.templates.AbstractTemplate):
        key = method

        def generic(self, args: Any, named: Any) -> Any:
            return_type = compile_for_linking(method, (self.this,)).signature.return_type
            return typing.signature(return_type, recvr=self.this)

    @typing.templates.infer_getattr
    class Attribute(typing.templates.AttributeTemplate):
        key = types.BaseNamedTuple

        def generic_resolve(self, owner: Any, attribute: str) -> Any:
            is_method = attribute == name and owner.instance_class is named_tuple
            return types.BoundFunction(Template, owner) if is_method else None
