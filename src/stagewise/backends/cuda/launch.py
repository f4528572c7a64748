"""Compiling kernels and launching them.

Numba's own launcher cannot forbid fused multiply-adds, whose rounding differs from the CPU's, and it
examines every argument at every launch. So Numba only compiles, and NVIDIA's own bindings link and launch.
"""

import functools
import importlib.metadata
import math
import numbers
import operator
import struct
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
from cuda.bindings import driver, nvjitlink
from cuda.core import Device, Linker, LinkerOptions, ObjectCode
from cuda.core import Kernel as LoadedKernel

from stagewise.backends.cuda.dialect import SIMULATED, cuda
from stagewise.backends.cuda.translate import translated
from stagewise.runtime.cache import cached_code

Signature: TypeAlias = tuple[numba.types.Type, ...]
Launch: TypeAlias = Callable[..., None]  # a kernel, bound to its grid and its first arguments
SIMULATED_THREADS = 2  # enough to share out loops and to race; each is a Python thread


class Kernel(NamedTuple):
    function: Callable[..., None]
    block_threads: int
    shared_bytes: int
    crowd: int  # blocks that a multiprocessor must have room for, which limits their registers

    @property
    def threads(self) -> int:
        return min(self.block_threads, SIMULATED_THREADS) if SIMULATED else self.block_threads

    def on(self, blocks: int, *arguments: object) -> Launch:
        """A function that launches this kernel with these arguments, and then any that it is given."""
        return (_Simulation if SIMULATED else _Launch)(self, max(1, int(blocks)), arguments)

    def over(self, tasks: int, *arguments: object) -> Launch:
        """The same, with a thread for each task, up to what the GPU can hold."""
        return self.on(min(-(-tasks // self.threads), resident_blocks(self)), *arguments)

    def everywhere(self, *arguments: object) -> Launch:
        """The same, on the whole GPU, for tasks that only the kernel can count."""
        return self.on(resident_blocks(self), *arguments)


def device_kernel(
    threads: int, shared_bytes: int = 0, crowd: int = 1
) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, threads, max(shared_bytes, 8 * threads), crowd)


def resident_blocks(kernel: Kernel) -> int:
    """About as many blocks as can run at once."""
    return 2 if SIMULATED else _device().properties.multiprocessor_count * min(16, 2048 // kernel.threads)


def compile_to_ptx(kernel: Kernel, signature: Signature, capability: tuple[int, int]) -> bytes:
    _check_capability(capability)
    code, _ = cuda.compile(
        translated(kernel.function),
        signature,
        device=False,
        abi="numba",
        cc=capability,
        output="ltoir",
        launch_bounds=(kernel.block_threads, kernel.crowd),
    )
    # Not by `cuda.core`, which spells this "-fma=false". CUDA 13.0 refuses that.
    options = [f"-arch={_arch(capability)}", "-lto", "-ptx", "-fma=0"]
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.LTOIR, code, len(code), kernel.function.__name__)
        nvjitlink.complete(linker)
        ptx = bytearray(nvjitlink.get_linked_ptx_size(linker))
        nvjitlink.get_linked_ptx(linker, ptx)
    finally:
        nvjitlink.destroy(linker)
    return bytes(ptx)


def _check_capability(capability: tuple[int, int]) -> None:
    found = "This GPU has compute capability {}.{}".format(*capability)
    if capability < (7, 0):
        raise RuntimeError(f"{found}, and device='cuda' needs 7.0 or later. Set device='cpu'.")
    if capability < (7, 5) and driver.CUDA_VERSION >= 13000:
        raise RuntimeError(
            f"{found}, and CUDA 13 needs 7.5 or later. Install stagewise in a new environment with its "
            "cuda12 extra in place of cuda, or set device='cpu'."
        )


def type_of(value: Any) -> numba.types.Type:
    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types(list(map(type_of, value)), type(value))
    if isinstance(value, numbers.Real | np.bool_):
        return numba.typeof(_flatten(value)[0])
    c_strides = [value.dtype.itemsize * math.prod(value.shape[axis + 1 :]) for axis in range(value.ndim)]
    layout = "C" if value.size == 0 or list(value.strides) == c_strides else "A"
    return numba.types.Array(numba.from_dtype(value.dtype), value.ndim, layout)


def _flatten(value: Any) -> list[float]:
    """An argument as the scalars that Numba's calling convention spreads it into."""
    if isinstance(value, tuple):
        return [part for item in value for part in _flatten(item)]
    if isinstance(value, bool | np.bool_):
        return [bool(value)]
    if isinstance(value, int | np.integer):
        return [int(value)]
    if isinstance(value, float):
        return [float(value)]
    address = value.__cuda_array_interface__["data"][0] or 0
    return [0, 0, *map(int, (value.size, value.dtype.itemsize, address, *value.shape, *value.strides))]


def _arch(capability: tuple[int, int]) -> str:
    return "sm_{}{}".format(*capability)


def _device() -> Device:
    cuda.current_context()
    return Device()


@functools.cache
def _load(kernel: Kernel, signature: Signature, device_id: int) -> LoadedKernel:
    capability = tuple(Device(device_id).compute_capability)

    def compile_code() -> bytes:
        ptx = compile_to_ptx(kernel, signature, capability)
        cubin = Linker(ObjectCode.from_ptx(ptx), options=LinkerOptions(arch=_arch(capability))).link("cubin")
        return ptx.split(b".entry ")[1].split(b"(")[0] + b"\n" + bytes(cubin.code)

    key = repr(
        (signature, kernel[1:], capability, importlib.metadata.version("numba-cuda"), driver.CUDA_VERSION)
    )
    name, cubin = cached_code(kernel.function, key, compile_code).split(b"\n", 1)
    loaded = ObjectCode.from_cubin(cubin).get_kernel(name.decode())
    attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    (status,) = driver.cuKernelSetAttribute(attribute, kernel.shared_bytes, loaded.handle, device_id)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(
            f"This GPU cannot give a block {kernel.shared_bytes >> 10} KB of shared memory ({status.name}). "
            "Set device='cpu'."
        )
    return loaded


class _Launch:
    """The driver takes the address of each scalar. Only those of the last arguments change between calls."""

    def __init__(self, kernel: Kernel, blocks: int, arguments: tuple[object, ...]) -> None:
        self._kernel = kernel
        self._arguments = arguments
        self._config = config = driver.CUlaunchConfig()
        config.gridDimX = blocks
        config.blockDimX = kernel.threads
        config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
        config.sharedMemBytes = kernel.shared_bytes
        self._function: driver.CUfunction | None = None
        self._more: tuple[object, ...] = ()

    def __call__(self, *more: object) -> None:
        if self._function is None:
            self._prepare(more)
        elif any(map(operator.is_not, more, self._more)):
            self._layout.pack_into(self._scalars.data, self._bound_bytes, *_flatten(more))
        self._more = more
        (status,) = driver.cuLaunchKernelEx(self._config, self._function, self._address, 0)
        if status != driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"The GPU could not run {self._kernel.function.__name__} ({status.name}).")

    def _prepare(self, more: tuple[object, ...]) -> None:
        signature = tuple(map(type_of, (*self._arguments, *more)))
        loaded = _load(self._kernel, signature, _device().device_id)
        bound = _flatten(self._arguments)
        changing = _flatten(more)
        self._layout = _layout_of(changing)
        self._bound_bytes = 8 * len(bound)
        self._scalars = np.frombuffer(
            bytearray(_layout_of(bound + changing).pack(*bound, *changing)), np.int64
        )
        self._addresses = self._scalars.ctypes.data + 8 * np.arange(len(self._scalars))
        self._address = self._addresses.ctypes.data
        self._function = driver.CUfunction(int(loaded.handle))


def _layout_of(scalars: list[float]) -> struct.Struct:
    """Eight bytes for each. Of a boolean's, the driver reads the first."""
    return struct.Struct("<" + "".join("d" if isinstance(scalar, float) else "q" for scalar in scalars))


class _Simulation:
    def __init__(self, kernel: Kernel, blocks: int, arguments: tuple[object, ...]) -> None:
        self._kernel = kernel
        self._blocks = blocks
        self._arguments = arguments

    def __call__(self, *more: object) -> None:
        kernel = self._kernel
        body = cuda.jit(translated(kernel.function), device=True)
        # Inside a tuple, the arrays reach the kernel as they are.
        simulated = cuda.jit(lambda arguments: body(*arguments))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # sums wrap round by design
            simulated[self._blocks, kernel.threads, 0, kernel.shared_bytes]((*self._arguments, *more))
