"""Keeping a method to one model while another thread fits the estimator again."""

import copy
import functools
from typing import Any, cast

from stagewise.runtime.jit import Function


def on_a_snapshot(method: Function) -> Function:
    """Run a method on a shallow copy of its estimator. A fit replaces all its results in one step."""

    @functools.wraps(method)
    def on_the_copy(self: Any, *arguments: Any, **named: Any) -> Any:
        # `copy.copy` would take longer than `predict_one` does, but only it knows of a subclass's slots.
        snapshot = copy.copy(self) if getattr(self, "__slots__", ()) else object.__new__(type(self))
        snapshot.__dict__ = self.__dict__.copy()
        return method(snapshot, *arguments, **named)

    return cast(Function, on_the_copy)
