"""Compiles every GPU kernel to PTX, for the signatures in a pickle. It needs no GPU, and no simulator."""

import importlib
import multiprocessing
import pickle
import pkgutil
import re
import sys
import types
from pathlib import Path

import numba

import stagewise.backends.cuda
from stagewise.backends.cuda.derivatives import evaluator
from stagewise.backends.cuda.dialect import cuda
from stagewise.backends.cuda.launch import Kernel, compile_to_ptx

CAPABILITY = (9, 0)
# Numba asks the GPU what it is before it compiles a helper function.
cuda.dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=CAPABILITY)

signatures, losses = pickle.loads(Path(sys.argv[1]).read_bytes())
modules = pkgutil.iter_modules(stagewise.backends.cuda.__path__, "stagewise.backends.cuda.")
values = [value for module in modules for value in vars(importlib.import_module(module.name)).values()]
kernels = {value for value in values if isinstance(value, Kernel)}
kernels |= {evaluator(loss.evaluation(outputs)) for loss, outputs in losses}
named = {kernel.function.__qualname__: kernel for kernel in kernels}
assert len(named) == len(kernels)


def check(name):
    fit, *others = signatures[name.rpartition(".")[2]]
    if name.startswith("multinomial"):  # its targets are class codes
        fit = numba.types.NamedTuple([numba.uint8[::1], *fit[1:]], fit.instance_class)
    ptx = compile_to_ptx(named[name], (fit, *others), CAPABILITY)
    assert b".entry" in ptx, name
    # An instruction that names no rounding may still be fused by the assembler.
    inexact = re.search(rb"\s(fma\.|mad\.\w+\.f|(add|sub|mul)\.f)|\.approx", ptx)
    assert not inexact, f"{name} has {inexact}"
    Path(sys.argv[1]).with_name(f"{name}.ptx").write_bytes(ptx)


with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(check, sorted(named), chunksize=1)
