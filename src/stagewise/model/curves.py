"""Componentwise terms (Bühlmann and Yu, 2003): each is an intercept and a function of one column."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import scipy

from stagewise.data.design import column_of
from stagewise.data.matrix import by_column
from stagewise.runtime.jit import Array

DEGREE = 3


class Polynomials(NamedTuple):
    """A curve in pieces, for exports. Each is a polynomial in `(value - its origin) / unit`."""

    edges: Array  # a value's piece is the number of these below it
    origins: Array
    coefficients: Array  # [power, piece], from the highest power
    unit: float
    of_missing: float


@dataclasses.dataclass(frozen=True)
class Basis:
    """Functions of one column. All are zero at `origin`, and the last one marks a missing value."""

    kind: Literal["line", "spline", "levels"]
    column: int
    knots: Sequence[float]  # rising, from the least finite training value to the greatest
    origin: float = 0.0

    @property
    def size(self) -> int:
        sizes = {"line": 1, "spline": len(self.knots) + DEGREE - 1, "levels": int(self.knots[-1]) + 1}
        return sizes[self.kind] + 1

    @property
    def unit(self) -> float:
        """How far the column moves while a line's function rises by 1."""
        return (self.knots[-1] / 2 - self.knots[0] / 2) or 1.0

    def evaluate(self, values: Array) -> Any:
        """A sparse [row, function] matrix."""
        missing = np.isnan(values)
        low = self.knots[0]
        high = self.knots[-1]
        if self.kind == "levels":
            indices = np.where(missing, self.size - 1, values).astype(np.int32)
            indicators = (np.ones(len(values)), indices, np.arange(len(values) + 1))
            return scipy.sparse.csr_array(indicators, (len(values), self.size))
        values = np.nan_to_num(values, nan=self.origin, neginf=low, posinf=high)
        if self.kind == "line":
            line = values / self.unit - self.origin / self.unit
            return scipy.sparse.csr_array(np.column_stack([line, missing]))
        points = np.clip(np.append(values, self.origin), low, high) / self.unit
        splines = scipy.interpolate.BSpline.design_matrix(points, self._spline_knots(), DEGREE)
        centred = splines[:-1] - splines[np.full(len(values), len(values))]
        indicator = scipy.sparse.csr_array(missing[:, None].astype(float))
        return scipy.sparse.hstack([centred, indicator], format="csr")

    def polynomials(self, coefficients: Array) -> Polynomials:
        """From a term's coefficients. Values out of range must first be replaced, as `evaluate` does."""
        intercept = coefficients[0]
        factors = coefficients[1:-1]
        if self.kind == "levels":
            origins = np.arange(len(factors), dtype=float)
            edges = origins[1:] - 0.5
            by_power = factors[None].copy()
        elif self.kind == "line":
            origins = np.array([self.origin])
            edges = np.empty(0)
            by_power = np.array([factors, [0.0]])
        else:
            origins = np.array(self.knots[:-1])
            edges = origins[1:]
            spline = scipy.interpolate.BSpline(self._spline_knots(), factors, DEGREE)
            by_power = scipy.interpolate.PPoly.from_spline(spline).c[:, DEGREE:-DEGREE].copy()
            by_power[-1] -= spline(self.origin / self.unit)
        by_power[-1] += intercept
        return Polynomials(edges, origins, by_power, self.unit, float(intercept + coefficients[-1]))

    def _spline_knots(self) -> Array:
        return np.pad(self.knots, DEGREE, mode="edge") / self.unit


class CurveTerm(NamedTuple):
    basis: int
    output: int
    coefficients: Array  # the intercept, then one for each function
    gain: float


@dataclasses.dataclass(frozen=True)
class Curves:
    bases: Sequence[Basis]
    terms: Sequence[CurveTerm]

    def __len__(self) -> int:
        return len(self.terms)

    def __getitem__(self, index: int) -> CurveTerm:
        return self.terms[index]

    def followed_by(self, later: Self) -> Self:
        bases = [*self.bases, *(basis for basis in later.bases if basis not in self.bases)]
        indices = [bases.index(basis) for basis in later.bases]
        terms = [term._replace(basis=indices[term.basis]) for term in later.terms]
        return type(self)(bases, [*self.terms, *terms])

    def scaled(self, exponent: int) -> Self:
        terms = [term._replace(coefficients=np.ldexp(term.coefficients, exponent)) for term in self.terms]
        return dataclasses.replace(self, terms=terms)

    def gains(self, width: int) -> Array:
        columns = [self.bases[term.basis].column for term in self.terms]
        return np.bincount(columns, [term.gain for term in self.terms], width)

    def totals(self, terms: range) -> dict[tuple[int, int], Array]:
        """The summed coefficients of some terms, by (basis, output)."""
        totals: dict[tuple[int, int], Array] = {}
        for term in self.terms[terms.start : terms.stop]:
            totals[term.basis, term.output] = totals.get((term.basis, term.output), 0) + term.coefficients
        return totals

    def prepare(self, encoded: Any) -> Any:
        return by_column(encoded)

    def add(self, encoded: Any, terms: range, sums: Array, n_jobs: int | None) -> None:
        for (index, output), coefficients in self.totals(terms).items() if len(sums) else ():
            basis = self.bases[index]
            design = basis.evaluate(column_of(encoded, basis.column))
            sums[:, output] += coefficients[0] + design @ coefficients[1:]

    def to_json(self) -> dict[str, Any]:
        terms = [term._replace(coefficients=term.coefficients.tolist())._asdict() for term in self.terms]
        return {"bases": [dataclasses.asdict(basis) for basis in self.bases], "terms": terms}

    @classmethod
    def from_json(cls, fields: dict[str, Any], category_counts: Array, outputs: int) -> Self:
        bases = [Basis(**basis) for basis in fields["bases"]]
        terms = [
            CurveTerm(**term | {"coefficients": np.array(term["coefficients"], float)})
            for term in fields["terms"]
        ]
        for term in terms:
            basis = bases[term.basis]
            count = category_counts[basis.column]
            is_sound = basis.kind != "levels" or 0 <= count < basis.size
            if not (is_sound and 0 <= term.output < outputs and term.coefficients.shape == (basis.size + 1,)):
                raise ValueError("its curves do not match its header")
        return cls(bases, terms)
