"""Optional dependencies."""

import importlib.util


def require_extra(purpose: str, extra: str, *modules: str) -> None:
    """Raise, with the remedy, unless the modules are installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise ModuleNotFoundError(
                f"{purpose} needs {module}: install stagewise with its extra `{extra}`, "
                f"as in pip install '.[{extra}]'."
            )
