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
from collections.abc import Callable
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
    dispatcher._cache = _cache_for(dispatcher.py_func)


def cached_code(function: Any, key: str, compile_code: Callable[[], bytes]) -> bytes:
    """Code that Numba's dispatcher does not manage, kept beside the kernels' and stamped like them."""
    cache = _cache_for(function)
    if (code := cache.read(key)) is None:
        cache.write(key, code := compile_code())
    return code


def _cache_for(function: Any) -> "_NoCache":
    try:
        return _DiskCache(function)
    except RuntimeError:  # Numba found no folder that it may write to
        return _NoCache()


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

    def read(self, key: str) -> bytes | None:
        _announce(self.notice)
        self._started = time.perf_counter()
        return None

    def write(self, key: str, code: bytes | None) -> None:
        global _compile_seconds
        _compile_seconds += time.perf_counter() - self._started

    def load_overload(self, signature: Any, context: Any) -> Any:
        return self.read("")

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self.write("", None)


class _DiskCache(_NoCache):
    notice = "stagewise: compiling kernels, which takes some seconds. They are cached for later runs."

    def __init__(self, function: Any) -> None:
        self._numba = FunctionCache._impl_class(function)

    def _path(self, key: str) -> Path:
        digest = hashlib.sha256(key.encode()).hexdigest()[:16]
        return Path(self._numba.locator.get_cache_path(), f"{self._numba.filename_base}.{digest}.nbc")

    def read(self, key: str) -> bytes | None:
        with contextlib.suppress(OSError):
            stored = self._path(key).read_bytes()
            if stored[:32] == _seal(stored[32:]):
                return stored[32:]
        return super().read(key)

    def write(self, key: str, code: bytes | None) -> None:
        super().write(key, code)
        if code is not None:
            # A full disk should cost the next start its compilation, not this one its fit.
            with contextlib.suppress(OSError), replacing(self._path(key)) as file:
                file.write(_seal(code) + code)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        code = self.read(repr((signature, context.codegen().magic_tuple())))
        return code and self._numba.rebuild(context, pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        code = dumps(self._numba.reduce(compiled)) if self._numba.check_cachable(compiled) else None
        self.write(repr((signature, compiled.codegen.magic_tuple())), code)


def _seal(code: bytes) -> bytes:
    return hashlib.sha256(_stamp() + code).digest()
