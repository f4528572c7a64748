"""A disk cache for kernels, in the folders that Numba chooses.

Numba's own cache watches only a function's own file, so it runs stale code after a callee changes,
and processes that compile at once can mix up its numbered files. Here each compiled signature has
a file of its own, stamped with the source of every module that the kernel could call into.
"""

import contextlib
import functools
import hashlib
import importlib
import inspect
import logging
import pickle
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import caching
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from stagewise.runtime.files import replacing

_COMPILING = "stagewise: compiling kernels, which takes some seconds. They are cached for later runs."
_COMPILING_EVERY_TIME = (
    "stagewise: compiling kernels. No cache folder is writable, so every start will do this; "
    "set NUMBA_CACHE_DIR to keep them, or run `stagewise compile` as the install's owner."
)
# Parsing the modules would add a tenth of a second to every start.
_IMPORT = re.compile(r"^from (stagewise[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_compile_seconds = 0.0
failed_writes: list[OSError] = []


def working_clock() -> float:
    """Seconds on a clock that stands still during compilation, so that time limits measure the fit."""
    return time.perf_counter() - _compile_seconds


def attach_cache(dispatcher: Any) -> None:
    dispatcher._cache = _Cache(dispatcher.py_func)


def cached_code(function: Any, key: str, compile_code: Callable[[], bytes]) -> bytes:
    """Code that Numba's dispatcher does not manage, kept beside the kernels' and stamped like them."""
    cache = _Cache(function)
    if (code := cache.read(key)) is None:
        code = compile_code()
        cache.write(key, code)
    return code


def folders_for(function: Any) -> Iterator[tuple[Path, bool]]:
    """Where to look for a function's code, and whether each folder is writable. Only the last can be.

    Numba passes over the others, but someone who could write to them may have filled them.
    """
    if not Path(source := function.__code__.co_filename).is_file():
        return
    given = [caching.UserProvidedCacheLocator] if numba.config.CACHE_DIR else []
    for kind in (*given, caching.InTreeCacheLocator, caching.UserWideCacheLocator):
        locator = kind(function, source)
        try:
            locator.ensure_cache_path()
        except OSError:
            yield Path(locator.get_cache_path()), False
        else:
            yield Path(locator.get_cache_path()), True
            return


@functools.cache
def _stamp(function: Any) -> bytes:
    """A digest of the function's module, of its formulas' modules, and of all that those import."""
    modules = _defining_modules(function)
    unread = list(modules)
    while unread:
        imported = _read_module(unread.pop()).imports - modules
        modules |= imported
        unread += imported
    digest = hashlib.sha256(f"{numba.__version__} {np.__version__}".encode())
    for module in sorted(modules):
        digest.update(_read_module(module).digest)
    return digest.digest()


def _defining_modules(function: Any) -> set[str]:
    """A kernel that is made from a loss's formula has that formula in its closure."""
    modules = {function.__module__}
    for cell in function.__closure__ or ():
        if inspect.isfunction(cell.cell_contents):
            modules |= _defining_modules(cell.cell_contents)
    return modules


class _Module(NamedTuple):
    digest: bytes
    imports: set[str]  # this package's modules, as far as it imports them when it is loaded


@functools.cache
def _read_module(name: str) -> _Module:
    source = Path(str(importlib.import_module(name).__file__)).read_bytes()
    imports = set()
    for package, names in _IMPORT.findall(source.decode()):
        submodules = {f"{package}.{word}" for word in re.findall(r"\w+", names)}
        imports |= {package, *(submodules & sys.modules.keys())}
    return _Module(hashlib.sha256(source).digest(), imports)


@functools.cache
def _announce(message: str) -> None:
    logging.getLogger("stagewise").warning(message)


class _Cache(caching.NullCache):
    """Numba asks its cache before compiling and tells it afterwards, which brackets the compilation."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def _name(self, key: str) -> str:
        code = self._function.__code__
        name = re.sub("[<>]", "", self._function.__qualname__)
        digest = hashlib.sha256(f"{code.co_firstlineno} {sys.implementation.cache_tag} {key}".encode())
        return f"{Path(code.co_filename).stem}.{name}.{digest.hexdigest()[:16]}.nbc"

    def _seal(self, code: bytes) -> bytes:
        return hashlib.sha256(_stamp(self._function) + code).digest()

    def read(self, key: str) -> bytes | None:
        is_writable = False
        for folder, is_writable in folders_for(self._function):  # noqa: B007
            with contextlib.suppress(OSError):
                stored = (folder / self._name(key)).read_bytes()
                if stored[:32] == self._seal(stored[32:]):
                    return stored[32:]
        _announce(_COMPILING if is_writable else _COMPILING_EVERY_TIME)
        self._started = time.perf_counter()
        return None

    def write(self, key: str, code: bytes | None) -> None:
        global _compile_seconds
        _compile_seconds += time.perf_counter() - self._started
        for folder, is_writable in folders_for(self._function):
            if is_writable and code is not None:
                # A full disk should cost the next process its compilation, not this one its fit.
                try:
                    with replacing(folder / self._name(key)) as file:
                        file.write(self._seal(code) + code)
                except OSError as error:
                    failed_writes.append(error)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports all that it can compile, which finished code has no need of."""
        code = self.read(repr((signature, context.codegen().magic_tuple())))
        return code and CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        code = None if compiled.library.has_dynamic_globals else dumps(compiled._reduce())
        self.write(repr((signature, compiled.codegen.magic_tuple())), code)
