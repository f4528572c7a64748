"""Warnings that point at the caller's line."""

import inspect
import warnings


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the nearest line outside the package. No fixed `stacklevel` suits every way in.

    From Python 3.12, `skip_file_prefixes` does this.
    """
    frame = inspect.currentframe()
    stacklevel = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(("stagewise.", "contextlib")):
        frame = frame.f_back
        stacklevel += 1
    warnings.warn(message, category, stacklevel=stacklevel)
