"""Compiling a function only as part of the kernels that call it.

Numba optimises every function and makes machine code of it, then does both again inside each caller,
at every level of nesting. Leaving that to the kernel at the top halves the time to the first fit.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from numba import types
from numba.core import codegen, compiler, config, registry, typing
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import lower_builtin


class _Unfinished(codegen.JITCodeLibrary):
    """LLVM code that waits to be linked into a kernel."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


@contextlib.contextmanager
def jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging the caller's own code. Kernels cannot run as plain Python."""
    with global_compiler_lock:
        was_disabled = config.DISABLE_JIT
        config.DISABLE_JIT = False
        try:
            yield
        finally:
            config.DISABLE_JIT = was_disabled


@functools.cache
@jit_enabled()
def compile_for_linking(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.nrt, flags.error_model = False, "numpy"
    target = registry.cpu_target
    library = _Unfinished(target.target_context.codegen(), function.__qualname__)
    return compiler.compile_extra(
        target.typing_context, target.target_context, function, argument_types, None, flags, {}, library
    )


def emit_call(context: Any, builder: Any, compiled: Any, args: Any) -> Any:
    """Call the result of `compile_for_linking`. Kernels raise no exceptions, so none is checked for."""
    context.add_linking_libs(_with_callees(compiled.library))
    function, signature = context.declare_function(builder.module, compiled.fndesc), compiled.signature
    return context.call_conv.call_function(builder, function, signature.return_type, signature.args, args)[1]


def _with_callees(library: Any) -> list[Any]:
    return list(dict.fromkeys([library, *library._linking_libraries]))


def register(function: Callable[..., Any]) -> None:
    """Let compiled code call a plain Python function."""

    class Template(typing.templates.AbstractTemplate):
        key = function

        def generic(self, args: Any, named: Any) -> Any:
            return compile_for_linking(function, tuple(map(types.unliteral, args))).signature

    typing.templates.infer_global(function, types.Function(Template))

    @lower_builtin(function, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_call(context, builder, compile_for_linking(function, signature.args), args)
