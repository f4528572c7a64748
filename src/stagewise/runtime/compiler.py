"""Numba's compiler, less the work that our kernels do not need.

Numba optimises every function and makes machine code of it, then does both again inside each caller. Here
only the kernel at the top is optimised. It keeps both of Numba's rounds, since one leaves TreeSHAP slow.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba.core import codegen, compiler, config, registry, typed_passes, untyped_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager

EIGHT_WIDE: set[Callable[..., Any]] = set()
OUT_OF_LINE: set[Callable[..., Any]] = set()
# Numba's others are for closures, exceptions, array expressions, `with` and the like.
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging the caller's own code. Kernels cannot run as plain Python.

    Compiling makes millions of objects, which the garbage collector would look through again and again.
    """
    with global_compiler_lock:
        was_disabled = config.DISABLE_JIT
        was_collecting = gc.isenabled()
        config.DISABLE_JIT = False
        gc.disable()
        try:
            yield
        finally:
            config.DISABLE_JIT = was_disabled
            if was_collecting:
                gc.enable()


class KernelCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("stagewise")
        for compiler_pass in _PASSES:
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]


class _Unfinished(codegen.JITCodeLibrary):
    """LLVM code that waits to be linked into a kernel."""

    loop_hints: dict[str, int]

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if self.loop_hints:
                _hint_loops(function, self.loop_hints)
            is_exported = function.blocks and function.linkage != "internal"
            if is_exported and "alwaysinline" not in function.attributes:  # it is out of line
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


def _loop_hints(function: Callable[..., Any]) -> dict[str, int]:
    """Two vectors side by side hide a long formula's latency, where LLVM would take only one."""
    if function in EIGHT_WIDE:
        return {"vectorize.width": 8, "interleave.count": 1}
    return {"interleave.count": 2} if "block_range" in function.__code__.co_names else {}


def _hint_loops(function: ir.Function, hints: dict[str, int]) -> None:
    """LLVM reads a loop's hints from each branch back to its start. They follow a reference to themselves."""
    module = function.module
    loops: dict[ir.Block, Any] = {}
    for block in function.blocks:
        loops[block] = None
        for target in block.terminator.operands if block.terminator else ():
            if isinstance(target, ir.Block) and target in loops:
                if loops[target] is None:
                    options = [
                        module.add_metadata([f"llvm.loop.{name}", ir.IntType(32)(value)])
                        for name, value in hints.items()
                    ]
                    loop = loops[target] = ir.MDValue(module, options, str(len(module.metadata)))
                    loop.operands = (loop, *options)
                block.terminator.set_metadata("llvm.loop", loops[target])


@functools.cache
@compiling()
def compile_for_linking(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline = function not in OUT_OF_LINE
    flags.nrt = False
    flags.error_model = "numpy"
    target = registry.cpu_target
    library = _Unfinished(target.target_context.codegen(), function.__qualname__)
    library.loop_hints = _loop_hints(function)
    return compiler.compile_extra(
        target.typing_context,
        target.target_context,
        function,
        argument_types,
        None,
        flags,
        {},
        library,
        KernelCompiler if function.__module__.startswith("stagewise.") else compiler.Compiler,
    )


def emit_call(context: Any, builder: Any, compiled: Any, args: Any) -> Any:
    """Call the result of `compile_for_linking`. Kernels raise no exceptions, so none is checked for."""
    context.add_linking_libs(list(dict.fromkeys([compiled.library, *compiled.library._linking_libraries])))
    function = context.declare_function(builder.module, compiled.fndesc)
    signature = compiled.signature
    return context.call_conv.call_function(builder, function, signature.return_type, signature.args, args)[1]
