"""Entry points to the GPU. They import numba-cuda only when called, and say what is missing."""

import functools
import importlib.metadata
from collections.abc import Callable
from typing import Any

from stagewise.backends.base import Backend
from stagewise.losses.base import Loss
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool

_OR_CPU = "or set device='cpu'."


def cuda_backend_class() -> Callable[[ThreadPool], Backend]:
    _check_gpu()
    from stagewise.backends.cuda.state import CudaBackend

    return CudaBackend


def check_gpu_loss(loss: Loss) -> None:
    if loss.unlike_on_gpu:
        raise ValueError(f"loss={loss.name!r} needs device='cpu', because {loss.unlike_on_gpu}.")


def gpu_raw_scores(model: Model, X: Any) -> Array | None:
    """[row, output] for a CuPy array. None unless the model is a sum of trees, with no derived features."""
    if not isinstance(model.terms, Forest) or model.median_weights is not None or model.transforms:
        return None
    _check_gpu()
    from stagewise.backends.cuda.leaves import sum_trees

    return sum_trees(model.terms, model.schema.category_counts(), X, model.n_outputs) + model.base_score


@functools.cache
def _check_gpu() -> None:
    if not any(importlib.metadata.distributions(name="numba-cuda")):
        raise ImportError(
            "A GPU needs numba-cuda. Install stagewise with its cuda extra, as in pip install '.[cuda]' "
            f"('.[cuda12]' for a V100, or a driver older than 580), {_OR_CPU}"
        )
    from stagewise.backends.cuda.dialect import SIMULATED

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
