"""Forward-mode automatic differentiation (Wengert, 1964) of a plain Python function, to second order.

Arithmetic on a `Symbol` adds lines of Python to a `Tape`, for the value and its two derivatives. A comparison
cannot be answered, so `trace` runs the function once for each answer, and writes an `if`.
"""

import builtins
import functools
import math
import numbers
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Part = str | float  # the name of a variable, or a constant
_MAX_DECISIONS = 24
_MAX_LINES = 4000


class Fork(BaseException):
    """Carries a condition that the tape has no answer for yet. User code must not catch it."""


class Tape:
    def __init__(self, answers: Sequence[bool]) -> None:
        self.lines: list[str] = []  # since the last answer
        self._answers = list(answers)
        self._count = 0

    def ask(self, condition: str) -> bool:
        if not self._answers:
            raise Fork(condition)
        self.lines.clear()
        return self._answers.pop(0)

    def let(self, expression: str) -> str:
        self._count += 1
        self.lines.append(f"v{self._count} = {expression}")
        return f"v{self._count}"

    def product(self, *factors: Part) -> Part:
        kept = [factor for factor in factors if factor != 1]
        return 0.0 if 0 in kept else self._join(" * ", kept, 1.0)

    def sum(self, *terms: Part) -> Part:
        return self._join(" + ", [term for term in terms if term != 0], 0.0)

    def _join(self, sign: str, parts: list[Part], neutral: float) -> Part:
        return self.let(sign.join(map(str, parts))) if len(parts) > 1 else [*parts, neutral][0]


def _comparison(sign: str) -> Callable[["Symbol", Any], bool]:
    return lambda self, other: self.tape.ask(f"{self.value} {sign} {self.like(other).value}")


class Symbol:
    def __init__(self, tape: Tape, value: Part, slope: Part = 0.0, curvature: Part = 0.0) -> None:
        self.tape = tape
        self.value = value
        self.slope = slope
        self.curvature = curvature
        self.logarithm: Symbol | None = None  # if it is known without working it out

    def like(self, other: Any) -> "Symbol":
        if not isinstance(other, Symbol | numbers.Real | np.bool_):
            raise TypeError(f"it uses a {type(other).__name__} where one number is needed")
        return other if isinstance(other, Symbol) else Symbol(self.tape, float(other))

    def through(self, value: str, slope: str, curvature: str) -> "Symbol":
        """Apply a function. The three are expressions in `{x}`; the derivatives may use the value, `{f}`."""
        tape = self.tape
        result = tape.let(value.format(x=f"({self.value})"))
        if self.slope == 0 == self.curvature:
            return Symbol(tape, result)
        first, second = (tape.let(rule.format(x=f"({self.value})", f=result)) for rule in (slope, curvature))
        return self.chained(result, first, second)

    def chained(self, value: Part, first: Part, second: Part) -> "Symbol":
        """The chain rule, for a function of this symbol with that value and those derivatives."""
        tape = self.tape
        terms = tape.product(second, self.slope, self.slope), tape.product(first, self.curvature)
        return Symbol(tape, value, tape.product(first, self.slope), tape.sum(*terms))

    def __add__(self, other: Any) -> "Symbol":
        other = self.like(other)
        parts = (self.value, other.value), (self.slope, other.slope), (self.curvature, other.curvature)
        return Symbol(self.tape, *(self.tape.sum(*pair) for pair in parts))

    def __mul__(self, other: Any) -> "Symbol":
        other = self.like(other)
        times = self.tape.product
        plus = self.tape.sum
        slope = plus(times(self.slope, other.value), times(self.value, other.slope))
        cross = times(2.0, self.slope, other.slope)
        curvature = plus(times(self.curvature, other.value), cross, times(self.value, other.curvature))
        return Symbol(self.tape, times(self.value, other.value), slope, curvature)

    def __truediv__(self, other: Any) -> "Symbol":
        other = self.like(other)
        times = self.tape.product
        plus = self.tape.sum
        inverse = self.tape.let(f"1 / {other.value}")
        value = times(self.value, inverse)
        slope = times(plus(self.slope, times(-1.0, value, other.slope)), inverse)
        numerator = plus(self.curvature, times(-2.0, slope, other.slope), times(-1.0, value, other.curvature))
        return Symbol(self.tape, value, slope, times(numerator, inverse))

    def __pow__(self, power: Any) -> Any:
        if isinstance(power, Symbol):
            return _exp(power * _log(self))
        if float(power).is_integer() and abs(power) <= 16:
            product = math.prod([self] * abs(int(power)))
            return product if power >= 0 else 1 / product
        power = float(power)
        value, slope, curvature = (f"exp({power - lost} * log({{x}}))" for lost in range(3))
        return self.through(value, f"{power} * {slope}", f"{power * (power - 1)} * {curvature}")

    def __neg__(self) -> "Symbol":
        return self * -1.0

    def __pos__(self) -> "Symbol":
        return self

    def __abs__(self) -> "Symbol":
        return self.through("abs({x})", "1.0 * ({x} > 0) - 1.0 * ({x} < 0)", "0.0")

    def __sub__(self, other: Any) -> "Symbol":
        return self + -self.like(other)

    def __rsub__(self, other: Any) -> "Symbol":
        return -self + other

    def __rtruediv__(self, other: Any) -> "Symbol":
        return self.like(other) / self

    def __rpow__(self, base: Any) -> Any:
        return self.like(base) ** self

    __radd__ = __add__
    __rmul__ = __mul__
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))

    def __bool__(self) -> bool:
        return self != 0

    def __float__(self) -> float:
        raise TypeError("it calls a function that needs an ordinary number")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any) -> Any:
        return self.__array_function__(ufunc, None, inputs, {})

    def __array_function__(self, function: Any, _: Any, arguments: Any, named: Any) -> Any:
        if function.__name__ not in FUNCTIONS:
            raise TypeError(f"it calls {function.__name__}, which is not among the functions that are known")
        plain = [x.item() if isinstance(x, np.generic | np.ndarray) else x for x in arguments]
        return FUNCTIONS[function.__name__](*plain, **named)


def _elementary(on_numbers: Callable[[float], float], *rule: str) -> Callable[[Any], Any]:
    return lambda x: x.through(*rule) if isinstance(x, Symbol) else on_numbers(x)


def _exp(x: Any) -> Any:
    if not isinstance(x, Symbol):
        return math.exp(x)
    result = x.through("exp({x})", "{f}", "{f}")
    result.logarithm = x
    return result


def _log(x: Any, base: Any = None) -> Any:
    if base is not None:
        return _log(x) / _log(base)
    if not isinstance(x, Symbol):
        return math.log(x)
    if x.logarithm is not None:
        return x.logarithm
    # Dividing before squaring keeps the logarithm of something huge, as in log(cosh(x)), from overflowing.
    tape = x.tape
    inverse = tape.let(f"1 / {x.value}")
    slope = tape.product(x.slope, inverse)
    curvature = tape.sum(tape.product(x.curvature, inverse), tape.product(-1.0, slope, slope))
    return Symbol(tape, tape.let(f"log({x.value})"), slope, curvature)


def _log_gamma(x: Any) -> Any:
    if isinstance(x, Symbol) and x.slope != 0:
        raise TypeError("it takes lgamma of the prediction, so it needs gradient= and hessian= too")
    return _elementary(math.lgamma, "math.lgamma({x})", "", "")(x)


def expit(x: Any) -> Any:
    slope = "{f} * (1 - {f})"
    rules = "1 / (1 + exp(-{x}))", slope, slope + " * (1 - 2 * {f})"
    return _elementary(lambda x: 1 / (1 + math.exp(-x)), *rules)(x)


def _clip(x: Any, low: Any, high: Any) -> Any:
    return low if low is not None and x < low else high if high is not None and x > high else x


_BELL = f"{2 / math.sqrt(math.pi)} * exp(-{{x}} * {{x}})"
_erf = _elementary(math.erf, "math.erf({x})", _BELL, "-2 * {x} * " + _BELL)
_atan = _elementary(math.atan, "math.atan({x})", "1 / (1 + {x} * {x})", "-2 * {x} / (1 + {x} * {x}) ** 2")
_sqrt = _elementary(math.sqrt, "sqrt({x})", "0.5 / {f}", "-0.25 / ({f} * {x})")

# By their names in `math`, NumPy and `scipy.special`.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "expit": expit,
    "erf": _erf,
    "erfc": lambda x: 1 - _erf(x),
    "expm1": lambda x: _exp(x) - 1,
    "log1p": lambda x: _log(1 + x),
    "log2": lambda x: _log(x, 2),
    "log10": lambda x: _log(x, 10),
    "logaddexp": lambda a, b: max(a, b) + _log(1 + _exp(min(a, b) - max(a, b))),
    "xlogy": lambda a, b: a * _log(b) if a else 0.0,
    "hypot": lambda a, b: _sqrt(a * a + b * b),
    "square": lambda x: x * x,
    "cosh": lambda x: (_exp(x) + _exp(-x)) / 2,
    "sinh": lambda x: (_exp(x) - _exp(-x)) / 2,
    "tanh": lambda x: 2 * expit(2 * x) - 1,
    "sin": _elementary(math.sin, "math.sin({x})", "math.cos({x})", "-{f}"),
    "cos": _elementary(math.cos, "math.cos({x})", "-math.sin({x})", "-{f}"),
    "sign": lambda x: 1.0 if x > 0 else -1.0 if x < 0 else 0.0,
    "copysign": lambda x, sign: abs(x) if sign >= 0 else -abs(x),
    "where": lambda condition, a, b: a if condition else b,
    "clip": _clip,
    **dict.fromkeys(["atan", "arctan"], _atan),
    **dict.fromkeys(["lgamma", "gammaln"], _log_gamma),
    **dict.fromkeys(["fabs", "absolute"], abs),
    **dict.fromkeys(["pow", "power"], operator.pow),
    **{"maximum": max, "minimum": min, "negative": operator.neg},
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv},
    **{"less": operator.lt, "less_equal": operator.le, "equal": operator.eq, "not_equal": operator.ne},
    **{"greater": operator.gt, "greater_equal": operator.ge},
}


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
    is_callable_object = callable(value) and not isinstance(value, type)
    if is_callable_object and isinstance(type(value).__call__, types.FunctionType):
        return on_symbols(value.__call__)
    return value


def _copy(function: types.FunctionType) -> Any:
    code = function.__code__
    names = {name: on_symbols(value) for name, value in function.__globals__.items() if _uses(code, name)}
    cells = tuple(types.CellType(on_symbols(cell.cell_contents)) for cell in function.__closure__ or ())
    defaults = tuple(map(on_symbols, function.__defaults__ or ()))
    copy = types.FunctionType(code, names | {"__builtins__": _BUILTINS}, None, defaults, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _uses(code: types.CodeType, name: str) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return name in code.co_names or any(_uses(constant, name) for constant in inner)


def trace(run: Callable[[Tape], Symbol], answers: tuple[bool, ...] = ()) -> list[str]:
    """The lines of a function that returns `run`'s value and derivatives, with an `if` at each comparison."""
    tape = Tape(answers)
    try:
        result = run(tape)
    except Fork as fork:
        condition = fork.args[0]
    else:
        return [*tape.lines, f"return {result.value}, {result.slope}, {result.curvature}"]
    if len(answers) < _MAX_DECISIONS:
        otherwise = trace(run, (*answers, False))
        then = [f"    {line}" for line in trace(run, (*answers, True))]
        lines = [*tape.lines, f"if {condition}:", *then, *otherwise]
        if len(lines) < _MAX_LINES:
            return lines
    raise TypeError("it has too many branches, or a loop whose length depends on its arguments")
