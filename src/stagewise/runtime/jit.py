"""The two ways in which the package compiles a function.

Compiled code never allocates, so it needs no reference counts: Python owns every array. It uses no
`fastmath`, which would let results differ between processors.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np

from stagewise.runtime.cache import attach_cache
from stagewise.runtime.linking import jit_enabled, register

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Record: TypeAlias = Any  # one element of a structured array; compiled code reads its fields as attributes
Function = TypeVar("Function", bound=Callable[..., Any])
INLINE_FUNCTIONS: set[Callable[..., Any]] = set()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher = uncached_kernel(function)
    attach_cache(dispatcher)
    return dispatcher


def uncached_kernel(function: Function) -> Function:
    with jit_enabled():
        dispatcher = numba.njit(nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)(function)
    dispatcher.compile = jit_enabled()(dispatcher.compile)
    return dispatcher


def unchecked(compiled: Function, *examples: Any) -> Function:
    """A kernel's code for arguments like these. It skips the look at their types, which takes microseconds.

    Arguments of any other type would be misread, so they must be the package's own.
    """
    return compiled.compile(tuple(map(numba.typeof, examples)))  # type: ignore[attr-defined]


def inline(function: Function) -> Function:
    """Compile a function that only compiled code calls, into its callers."""
    register(function)
    INLINE_FUNCTIONS.add(function)
    return function


@inline
def span(start: int, stop: int) -> range:
    """`range` with unsigned indices, which spare Numba's test for negative ones and let loops vectorise."""
    return range(np.uint64(start), np.uint64(stop))
