"""One HTML page about a model and a labelled table. It needs nothing else, and runs no script."""

import importlib.util

if importlib.util.find_spec("matplotlib") is None:
    raise ModuleNotFoundError("The report needs matplotlib: install stagewise with its extra `plot`.")
