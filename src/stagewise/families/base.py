"""What a family of distributions must provide."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from stagewise.links import Link
from stagewise.runtime.jit import Array

# For one row: the negative log-likelihood; its gradient by each of three raw scores; and the Fisher
# information of each. A family of two parameters ignores the third score.
RowTerms = tuple[float, tuple[float, float, float], tuple[float, float, float]]


class Parameter(NamedTuple):
    """It is its raw score; or, if it has a `minimum`, that plus the exponential of the raw score."""

    name: str
    minimum: float | None = None

    @property
    def score_name(self) -> str:
        if self.minimum is None:
            return self.name
        return f"log ({self.name} - {self.minimum:g})" if self.minimum else f"log {self.name}"


@dataclasses.dataclass(frozen=True)
class Family:
    name: str
    parameters: Sequence[Parameter]  # the first is the location, and the others set the spread and shape
    formula: Callable[[float, float, float, float], RowTerms]  # from the target and three raw scores
    frozen: Callable[..., Any]  # from the parameters to SciPy's distribution
    crps: Callable[..., Array]  # from the target and the parameters (Gneiting and Raftery, 2007)
    by_moments: Callable[[float, float], list[float]]  # from a mean and a variance to the parameters
    # From a constant model's parameters: the range that training holds the second parameter within.
    spread_range: Callable[..., tuple[float, float]]
    location_loss: str  # the name of a loss that learns the first raw score by itself
    support: Literal["real", "positive", "counts"] = "real"
    is_of_logarithm: bool = False  # the parameters, and the moments, are those of the target's logarithm

    @functools.cached_property
    def link(self) -> Link:
        return Link(
            f"{self.name} distribution",
            self.mean,
            "raw score",
            "first output",
            is_distribution=True,
            is_multiplicative=self.support != "real",
        )

    def values(self, scores: Array) -> list[Array]:
        """Each parameter's, from [row, output] raw scores."""
        return [
            column if parameter.minimum is None else parameter.minimum + np.exp(column)
            for parameter, column in zip(self.parameters, scores.T, strict=True)
        ]

    def raw_scores(self, values: Sequence[float]) -> Array:
        pairs = zip(self.parameters, values, strict=True)
        return np.array(
            [value if minimum is None else math.log(value - minimum) for (_, minimum), value in pairs]
        )

    def mean(self, scores: Array) -> Array:
        location, spread, *_ = self.values(scores)
        return np.exp(location + np.square(spread) / 2) if self.is_of_logarithm else location

    def distribution(self, scores: Array) -> Any:
        return self.frozen(*self.values(scores))

    def log_likelihoods(self, y: Array, scores: Array) -> Array:
        distribution = self.distribution(scores)
        return distribution.logpmf(y) if self.support == "counts" else distribution.logpdf(y)
