"""Binary semaphores, on which compiled code can sleep.

They are CPython's own thread locks, which exist on every platform, need no GIL, and may be released by
any thread. Compiled code holds one as its address.
"""

from typing import Any

from llvmlite import ir
from numba import types

from stagewise.runtime.intrinsics import I8, I32, I64, call_symbol, operation
from stagewise.runtime.jit import inline

_WAIT_LOCK = 1  # CPython's flag for blocking


@inline
def new_semaphore() -> int:
    """One that has not been posted, or 0 if there is no memory for it."""
    semaphore = _allocate_lock()
    if semaphore:
        wait_for_semaphore(semaphore)  # a new lock is free, as if it had been posted
    return semaphore


@operation
def _allocate_lock(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(call_symbol(builder, "PyThread_allocate_lock", I8.as_pointer(), []), I64)

    return types.int64(), emit


@operation
def wait_for_semaphore(_: Any, semaphore: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lock = builder.inttoptr(args[0], I8.as_pointer())
        call_symbol(builder, "PyThread_acquire_lock", I32, [lock, I32(_WAIT_LOCK)])

    return types.void(types.int64), emit


@operation
def post_semaphore(_: Any, semaphore: Any) -> Any:
    """Let one wait return. It must not be posted again before that wait."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lock = builder.inttoptr(args[0], I8.as_pointer())
        call_symbol(builder, "PyThread_release_lock", ir.VoidType(), [lock])

    return types.void(types.int64), emit


@operation
def free_semaphore(_: Any, semaphore: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lock = builder.inttoptr(args[0], I8.as_pointer())
        call_symbol(builder, "PyThread_free_lock", ir.VoidType(), [lock])

    return types.void(types.int64), emit
