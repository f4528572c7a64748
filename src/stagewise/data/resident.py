"""CuPy arrays, which stay on their GPU. Only samples and single columns are copied to the host."""

import sys
from typing import Any

from stagewise.runtime.jit import Array


def is_on_gpu(array: Any) -> bool:
    return "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray)


def to_host(array: Any) -> Any:
    return array.get() if is_on_gpu(array) else array


def beside(matrix: Any, array: Array) -> Any:
    """A host array, put where the matrix is."""
    return sys.modules["cupy"].asarray(array) if is_on_gpu(matrix) else array
