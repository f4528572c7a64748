"""Compiling a function: as a `kernel`, or `inline` in the kernels that call it.

Compiled code never allocates, so it needs no reference counts: Python owns every array. It uses no
`fastmath`, which would let results differ between processors.

Numba optimises every function and makes machine code of it, then does both again inside each caller.
`inline` leaves that to the kernel at the top, which halves the time to the first fit.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import codegen, compiler, config, registry, typing
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import lower_builtin

from stagewise.runtime.cache import attach_cache

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Record: TypeAlias = Any  # one element of a structured array; compiled code reads its fields as attributes
Function = TypeVar("Function", bound=Callable[..., Any])
Tuple = TypeVar("Tuple", bound=tuple[Any, ...])
_OUTSIDE = "outside."  # begins the name of whatever is made from a formula that is not in this package
INLINE_FUNCTIONS: set[Callable[..., Any]] = set()
_LOOP_HINTS: dict[Callable[..., Any], dict[str, Any]] = {}


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging the caller's own code. Kernels cannot run as plain Python."""
    with global_compiler_lock:
        was_disabled = config.DISABLE_JIT
        config.DISABLE_JIT = False
        try:
            yield
        finally:
            config.DISABLE_JIT = was_disabled


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher = uncached_kernel(function)
    attach_cache(dispatcher)
    return dispatcher


def uncached_kernel(function: Function) -> Function:
    with _jit_enabled():
        dispatcher = numba.njit(nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)(function)
    dispatcher.compile = _jit_enabled()(dispatcher.compile)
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


def interleaved(function: Function) -> Function:
    """As `inline`, for loops whose turns are long chains of arithmetic. Two vectors go side by side."""
    _LOOP_HINTS[function] = {"llvm.loop.interleave.count": ir.IntType(32)(2)}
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


class _Unfinished(codegen.JITCodeLibrary):
    """LLVM code that waits to be linked into a kernel."""

    loop_hints: dict[str, Any]

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions if self.loop_hints else ():
            _hint_loops(function, self.loop_hints)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


def _hint_loops(function: ir.Function, hints: dict[str, Any]) -> None:
    """LLVM reads a loop's hints from each branch back to its start. They follow a reference to themselves."""
    module = function.module
    loops: dict[ir.Block, Any] = {}
    for block in function.blocks:
        loops[block] = None
        for target in block.terminator.operands if block.terminator else ():
            if isinstance(target, ir.Block) and target in loops:
                if loops[target] is None:
                    options = [module.add_metadata([name, value]) for name, value in hints.items()]
                    loop = loops[target] = ir.MDValue(module, options, str(len(module.metadata)))
                    loop.operands = (loop, *options)
                block.terminator.set_metadata("llvm.loop", loops[target])


@functools.cache
@_jit_enabled()
def compile_for_linking(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.nrt = False
    flags.error_model = "numpy"
    target = registry.cpu_target
    library = _Unfinished(target.target_context.codegen(), function.__qualname__)
    library.loop_hints = _LOOP_HINTS.get(function, {})
    return compiler.compile_extra(
        target.typing_context, target.target_context, function, argument_types, None, flags, {}, library
    )


def emit_call(context: Any, builder: Any, compiled: Any, args: Any) -> Any:
    """Call the result of `compile_for_linking`. Kernels raise no exceptions, so none is checked for."""
    context.add_linking_libs(list(dict.fromkeys([compiled.library, *compiled.library._linking_libraries])))
    function = context.declare_function(builder.module, compiled.fndesc)
    signature = compiled.signature
    return context.call_conv.call_function(builder, function, signature.return_type, signature.args, args)[1]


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
