"""The way in to the GPU. It imports the rest only when asked, and says what is missing."""

import functools
import importlib.metadata
from collections.abc import Callable
from typing import Any

from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.tree.home import Home

_OR_CPU = "or set device='cpu'."


def gpu_home() -> Home:
    _check_gpu()
    from stagewise.cuda.home import DeviceHome

    return DeviceHome()


def gpu_adder(model: Model) -> Callable[[Any, Array], None] | None:
    """What adds the model's terms to [row, output] sums, if they are trees on a CuPy array's own columns."""
    if not isinstance(model.terms, Forest) or model.median_weights is not None or model.derived:
        return None
    _check_gpu()
    from stagewise.cuda.predict import add_trees

    return functools.partial(add_trees, model.terms, model.schema.level_counts())


@functools.cache
def _check_gpu() -> None:
    if not any(importlib.metadata.distributions(name="numba-cuda")):
        raise ImportError(
            "A GPU needs numba-cuda. Install stagewise with its cuda extra, as in pip install '.[cuda]' "
            f"('.[cuda12]' for a V100, or a driver older than 580), {_OR_CPU}"
        )
    from stagewise.cuda.dialect import SIMULATED

    if not SIMULATED:
        _check_driver()


def _check_driver() -> None:
    from cuda.bindings import driver

    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise RuntimeError(
            "device='cuda' found no NVIDIA driver (libcuda could not be loaded). Install one, start the "
            f"container with its GPUs, {_OR_CPU}"
        ) from error
    if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        raise RuntimeError(
            "device='cuda' found an NVIDIA driver but no GPU. "
            f"Check nvidia-smi and CUDA_VISIBLE_DEVICES, {_OR_CPU}"
        )
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(
            f"device='cuda' could not start the NVIDIA driver ({status.name}). Check nvidia-smi, {_OR_CPU}"
        )
    if driver.cuDriverGetVersion()[1] // 1000 < driver.CUDA_VERSION // 1000:
        raise RuntimeError(
            f"The NVIDIA driver is too old for CUDA {driver.CUDA_VERSION // 1000}. Update it, install "
            f"stagewise's cuda12 extra in place of cuda, {_OR_CPU}"
        )
