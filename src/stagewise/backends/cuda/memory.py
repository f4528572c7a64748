"""Arrays on the GPU. Under the simulator they are NumPy's, with records that read like compiled ones."""

import contextlib
from collections.abc import Iterator
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from stagewise.backends.cuda.dialect import SIMULATED, cuda
from stagewise.data.matrix import is_on_gpu
from stagewise.runtime.jit import Array

DeviceArray: TypeAlias = Array  # only kernels may read its elements, and they do so as NumPy's are read
Value = TypeVar("Value")


def empty(shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
    dtype = np.dtype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    if SIMULATED:  # filled with noise, so that a read of unwritten memory shows
        noise = np.full(size, 0x5A, np.uint8)
        return noise.view((np.record, dtype) if dtype.names else dtype).reshape(shape)
    with _room_for(size):
        return cuda.device_array(shape, dtype)


def to_device(value: Value) -> Value:
    """A copy of an array, or of a named tuple with arrays in it."""
    if isinstance(value, tuple):
        return type(value)(*map(to_device, value))
    if not isinstance(value, np.ndarray):
        return value
    array = empty(value.shape, value.dtype)
    overwrite(array, value)
    return array  # type: ignore[return-value]


def matrix_on_device(matrix: Array) -> DeviceArray:
    """A dense matrix in the order that it has. A CuPy array stays where it is."""
    if SIMULATED:
        return matrix
    if is_on_gpu(matrix):
        return cuda.as_cuda_array(matrix)
    with _room_for(matrix.nbytes):
        return cuda.to_device(matrix if matrix.flags.forc else matrix.copy(order="K"))


def overwrite(array: DeviceArray, values: Array) -> None:
    """Copy `values` over the first rows of a device array."""
    if SIMULATED:
        array[: len(values)] = values
    elif values.size:
        values = np.ascontiguousarray(values)
        cuda.driver.host_to_device(array, values.reshape(-1).view(np.uint8), values.nbytes)


def fetch(array: DeviceArray, rows: int | None = None) -> Array:
    """Copy a device array's first rows to the host, once all that was launched is done."""
    dtype = np.dtype((np.void, array.dtype)) if array.dtype.names else array.dtype
    values = np.empty((len(array) if rows is None else rows, *array.shape[1:]), dtype)
    if SIMULATED:
        values[:] = array[: len(values)]
    elif values.size:
        cuda.driver.device_to_host(values.reshape(-1).view(np.uint8), array, values.nbytes)
    return values


@contextlib.contextmanager
def _room_for(size: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if "OUT_OF_MEMORY" not in str(error):
            raise
        raise MemoryError(
            f"The GPU has too little memory: {size / 2**20:,.0f} MB more were needed. A fit takes about "
            "2 bytes a value and 50 a row, and twice that if it is automatic. Free what other programs "
            "hold, use fewer rows or columns, set n_estimators, or set device='cpu'."
        ) from None
