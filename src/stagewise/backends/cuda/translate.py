"""Giving a GPU the functions that the CPU runs.

A function is copied with other globals: in the copy, each inline function that it calls is a copy
too, and each CPU primitive is its GPU counterpart. Only globals and closures are replaced, so an inline
function must call another by its own name, and not as an attribute of its module.
"""

import functools
import types
from collections.abc import Callable

import numba
import numpy as np

from stagewise.backends.cuda import block
from stagewise.backends.cuda.dialect import SIMULATED, cuda
from stagewise.runtime import block as cpu_block
from stagewise.runtime import hashing, intrinsics
from stagewise.runtime.jit import INLINE_FUNCTIONS


def _bits_of(value: float) -> np.int64:
    return np.float64(value).view(np.int64)


def _float_of(bits: int) -> np.float64:
    return np.int64(bits).view(np.float64)


def _bits_of_float32(value: float) -> np.int32:
    return np.float32(value).view(np.int32)


def _float32_of(bits: int) -> np.float32:
    return np.int32(bits).view(np.float32)


def _to_float(integer: int) -> np.float64:
    return np.float64(integer)


_COUNTERPARTS: dict[object, Callable[..., object]] = {
    intrinsics.bits_of: _bits_of,
    intrinsics.float_of: _float_of,
    intrinsics.float32_of: _float32_of,
    intrinsics.to_float: _to_float,
    intrinsics.bits_of_float32: _bits_of_float32,
} | {
    function: getattr(block, name)
    for name, function in vars(cpu_block).items()
    if getattr(function, "__module__", None) == cpu_block.__name__
}


def translated(function: Callable[..., object]) -> Callable[..., object]:
    code = function.__code__
    names = function.__globals__
    used = {name: _counterpart(names[name]) for name in code.co_names if name in names}
    cells = tuple(types.CellType(_counterpart(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = types.FunctionType(code, {"__name__": function.__module__, **used}, closure=cells)
    copy.__qualname__ = function.__qualname__
    return copy


def _counterpart(value: object) -> object:
    if isinstance(value, numba.core.registry.CPUDispatcher):
        return _device_function(value.py_func)
    if callable(value) and (value in _COUNTERPARTS or value in INLINE_FUNCTIONS):
        return _device_function(_COUNTERPARTS.get(value, value))
    return value


@functools.cache
def _device_function(function: Callable[..., object]) -> Callable[..., object]:
    if not SIMULATED:
        return cuda.jit(translated(function), device=True, forceinline=True)
    if function in (hashing.splitmix, hashing.short_hash):  # Python's integers do not wrap round
        return numba.njit(function)
    copy = translated(function)
    return cuda.jit(copy, device=True) if "cuda" in function.__code__.co_names else copy
