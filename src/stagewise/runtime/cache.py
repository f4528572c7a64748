"""A disk cache for kernels, in the folders that Numba chooses.

Numba's own cache watches only a function's own file, so it runs stale code after a callee changes,
and processes that compile at once can mix up its numbered files. Here each compiled signature has
a file of its own, stamped with all of the package's source.
"""

import contextlib
import functools
import hashlib
import logging
import pickle
import time
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

from stagewise.runtime.files import replacing

_compile_seconds = 0.0


def working_clock() -> float:
    """Seconds on a clock that stands still during compilation, so that time limits measure the fit."""
    return time.perf_counter() - _compile_seconds


def attach_cache(dispatcher: Any) -> None:
    try:
        dispatcher._cache = _DiskCache(dispatcher.py_func)
    except RuntimeError:  # Numba found no folder that it may write to
        dispatcher._cache = _NoCache()


@functools.cache
def _stamp() -> bytes:
    digest = hashlib.sha256(f"{numba.__version__} {np.__version__}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


@functools.cache
def _announce(message: str) -> None:
    logging.getLogger("stagewise").warning(message)


class _NoCache(NullCache):
    """Numba asks its cache before compiling and tells it afterwards, which brackets the compilation."""

    notice = (
        "stagewise: compiling kernels. No cache folder is writable, so every start will do this; "
        "set NUMBA_CACHE_DIR to keep them."
    )

    def load_overload(self, signature: Any, context: Any) -> Any:
        _announce(self.notice)
        self._started = time.perf_counter()

    def save_overload(self, signature: Any, compiled: Any) -> None:
        global _compile_seconds
        _compile_seconds += time.perf_counter() - self._started


class _DiskCache(_NoCache):
    notice = "stagewise: compiling kernels, which takes some seconds. They are cached for later runs."

    def __init__(self, function: Any) -> None:
        self._numba = FunctionCache._impl_class(function)

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = hashlib.sha256(repr((signature, codegen.magic_tuple())).encode()).hexdigest()[:16]
        return Path(self._numba.locator.get_cache_path(), f"{self._numba.filename_base}.{key}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with contextlib.suppress(OSError):
            stored = self._path(signature, context.codegen()).read_bytes()
            seal, code = stored[:32], stored[32:]
            if seal == _seal(code):
                return self._numba.rebuild(context, pickle.loads(code))
        return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        super().save_overload(signature, compiled)
        if self._numba.check_cachable(compiled):
            code = dumps(self._numba.reduce(compiled))
            # A full disk should cost the next start its compilation, not this one its fit.
            with contextlib.suppress(OSError), replacing(self._path(signature, compiled.codegen)) as file:
                file.write(_seal(code) + code)


def _seal(code: bytes) -> bytes:
    return hashlib.sha256(_stamp() + code).digest()
