"""Turning a plain Python function into the source of straight-line code, by running it on symbols."""

import builtins
import functools
import math
import types
from collections.abc import Callable
from typing import Any

from stagewise.losses.symbols import FUNCTIONS, Fork, Part, Symbol, Tape

_MOST_DECISIONS, _MOST_LINES = 24, 4000
_STAND_INS = {getattr(math, name): function for name, function in FUNCTIONS.items() if hasattr(math, name)}
_MATH = types.SimpleNamespace(
    **{name: _STAND_INS.get(value, value) for name, value in vars(math).items() if name[0] != "_"}
)
_BUILTINS = vars(builtins) | {
    "float": lambda x: x if isinstance(x, Symbol) else float(x),
    "__import__": lambda name, *rest: _MATH if name == "math" else __import__(name, *rest),
}


def on_symbols(value: Any) -> Any:
    """A copy of a function in which `math`, wherever it is reached from, takes symbols too."""
    value = getattr(value, "py_func", value)  # of a function that Numba has wrapped
    if value is math:
        return _MATH
    if isinstance(value, types.BuiltinFunctionType):
        return _STAND_INS.get(value, value)
    if isinstance(value, functools.partial):
        return functools.partial(on_symbols(value.func), *value.args, **value.keywords)
    if isinstance(value, types.MethodType):
        return functools.partial(on_symbols(value.__func__), value.__self__)
    if isinstance(value, types.FunctionType):
        return lambda *arguments, **named: _copy(value)(*arguments, **named)  # late, as it may call itself
    if (
        callable(value)
        and isinstance(type(value).__call__, types.FunctionType)
        and not isinstance(value, type)
    ):
        return on_symbols(value.__call__)
    return value


def _copy(function: types.FunctionType) -> Any:
    names = {
        name: on_symbols(value)
        for name, value in function.__globals__.items()
        if _uses(function.__code__, name)
    }
    cells = tuple(types.CellType(on_symbols(cell.cell_contents)) for cell in function.__closure__ or ())
    defaults = tuple(map(on_symbols, function.__defaults__ or ()))
    copy = types.FunctionType(function.__code__, names | {"__builtins__": _BUILTINS}, None, defaults, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _uses(code: types.CodeType, name: str) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return name in code.co_names or any(_uses(each, name) for each in inner)


def trace(run: Callable[[Tape], tuple[Part, ...]], answers: tuple[bool, ...] = ()) -> list[str]:
    """The lines of a function that returns what `run` does, with an `if` for each comparison it makes."""
    tape = Tape(answers)
    try:
        results = run(tape)
    except Fork as fork:
        condition = fork.args[0]
    else:
        return [*tape.lines, f"return {', '.join(map(str, results))}"]
    if len(answers) < _MOST_DECISIONS:
        otherwise = trace(run, (*answers, False))
        lines = [
            *tape.lines,
            f"if {condition}:",
            *(f"    {line}" for line in trace(run, (*answers, True))),
            *otherwise,
        ]
        if len(lines) < _MOST_LINES:
            return lines
    raise TypeError("it has too many branches, or a loop whose length depends on its arguments")
