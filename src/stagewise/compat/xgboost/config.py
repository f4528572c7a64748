"""XGBoost's global configuration. Only `nthread` is read: the rest concerns its own logging and GPUs."""

import contextlib
from collections.abc import Iterator
from typing import Any

from stagewise.data.schema import suggestion

_CONFIG = {"nthread": 0, "use_cuda_async_pool": False, "use_rmm": False, "verbosity": 1}


def get_config() -> dict[str, Any]:
    return dict(_CONFIG)


def set_config(**changes: Any) -> None:
    if unknown := changes.keys() - _CONFIG.keys():
        name = min(unknown)
        raise ValueError(f"The global parameter {name!r} is unknown.{suggestion(name, list(_CONFIG))}")
    _CONFIG.update({name: value for name, value in changes.items() if value is not None})


@contextlib.contextmanager
def config_context(**changes: Any) -> Iterator[None]:
    earlier = get_config()
    set_config(**changes)
    try:
        yield
    finally:
        set_config(**earlier)
