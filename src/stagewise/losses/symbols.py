"""Numbers that write down what is done to them, with its first two derivatives.

Arithmetic on a `Symbol` adds lines of Python to a `Tape`. A comparison cannot be answered, so it asks
the tape, which is run once for each answer.
"""

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Part = str | float  # the name of a variable, or a constant


class Fork(BaseException):
    """Carries a condition that the tape has no answer for yet. User code must not catch it."""


class Tape:
    def __init__(self, answers: Sequence[bool]) -> None:
        self.lines: list[str] = []  # since the last answer
        self._answers, self._count = list(answers), 0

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
        self.tape, self.value, self.slope, self.curvature = tape, value, slope, curvature
        self.logarithm: Symbol | None = None  # if it is known without working it out

    def like(self, other: Any) -> "Symbol":
        if not isinstance(other, Symbol | numbers.Real | np.bool_):
            raise TypeError(f"it uses a {type(other).__name__} where one number is needed")
        return other if isinstance(other, Symbol) else Symbol(self.tape, float(other))

    def through(self, value: str, slope: str, curvature: str) -> "Symbol":
        """The chain rule. The three are expressions in `{x}`; the derivatives may use the value, `{f}`."""
        tape = self.tape
        result = tape.let(value.format(x=f"({self.value})"))
        if self.slope == 0 == self.curvature:
            return Symbol(tape, result)
        first, second = (tape.let(each.format(x=f"({self.value})", f=result)) for each in (slope, curvature))
        bends = tape.product(second, self.slope, self.slope), tape.product(first, self.curvature)
        return Symbol(tape, result, tape.product(first, self.slope), tape.sum(*bends))

    def __add__(self, other: Any) -> "Symbol":
        other = self.like(other)
        parts = (self.value, other.value), (self.slope, other.slope), (self.curvature, other.curvature)
        return Symbol(self.tape, *(self.tape.sum(*pair) for pair in parts))

    def __mul__(self, other: Any) -> "Symbol":
        other, times, plus = self.like(other), self.tape.product, self.tape.sum
        slope = plus(times(self.slope, other.value), times(self.value, other.slope))
        cross = times(2.0, self.slope, other.slope)
        curvature = plus(times(self.curvature, other.value), cross, times(self.value, other.curvature))
        return Symbol(self.tape, times(self.value, other.value), slope, curvature)

    def __truediv__(self, other: Any) -> "Symbol":
        other, times, plus = self.like(other), self.tape.product, self.tape.sum
        inverse = self.tape.let(f"1 / {other.value}")
        value = times(self.value, inverse)
        slope = times(plus(self.slope, times(-1.0, value, other.slope)), inverse)
        bend = plus(self.curvature, times(-2.0, slope, other.slope), times(-1.0, value, other.curvature))
        return Symbol(self.tape, value, slope, times(bend, inverse))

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

    __radd__, __rmul__ = __add__, __mul__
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
        plain = [each.item() if isinstance(each, np.generic | np.ndarray) else each for each in arguments]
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
    tape, inverse = x.tape, x.tape.let(f"1 / {x.value}")
    slope = tape.product(x.slope, inverse)
    curvature = tape.sum(tape.product(x.curvature, inverse), tape.product(-1.0, slope, slope))
    return Symbol(tape, tape.let(f"log({x.value})"), slope, curvature)


def _log_gamma(x: Any) -> Any:
    if isinstance(x, Symbol) and x.slope != 0:
        raise TypeError("it takes lgamma of the prediction, so it needs gradient= and hessian= too")
    return _elementary(math.lgamma, "math.lgamma({x})", "", "")(x)


def expit(x: Any) -> Any:
    bend = "{f} * (1 - {f})"
    return _elementary(
        lambda x: 1 / (1 + math.exp(-x)), "1 / (1 + exp(-{x}))", bend, bend + " * (1 - 2 * {f})"
    )(x)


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
