"""Reading a componentwise model: its coefficients, its path and each column's curve."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stagewise.data.encodings import Categories
from stagewise.estimators.base import Estimator
from stagewise.estimators.fitted import on_a_snapshot
from stagewise.model.curves import Curves
from stagewise.runtime.jit import Array

_POINTS = 200


class Components(Estimator):
    """With three or more classes, each result has one more axis, as in scikit-learn's linear models."""

    @property
    @on_a_snapshot
    def selected_(self) -> Array:
        """The position of the column that each round chose."""
        curves = self._curves()
        return self._by_output(np.array([curves.bases[term.basis].column for term in curves.terms]))

    @property
    @on_a_snapshot
    def coef_path_(self) -> Array:
        """[round, column]: the slopes after each round, in the target's units per unit of the column."""
        curves = self._lines()
        steps = np.zeros((len(curves), self.n_features_in_))
        for index, term in enumerate(curves.terms):
            if (basis := curves.bases[term.basis]).kind == "line":
                steps[index, basis.column] = term.coefficients[1] / basis.unit
        return np.cumsum(self._by_output(steps), axis=0)

    @property
    @on_a_snapshot
    def coef_(self) -> Array:
        """Each column's slope. It is 0 for a categorical column, whose effects `curve` gives."""
        return self.coef_path_[-1]

    @property
    @on_a_snapshot
    def intercept_(self) -> Any:
        """The score where every number is 0, before the effects of categories and missing values."""
        curves = self._lines()
        intercepts = self.model_.base_score.copy()
        for (index, output), coefficients in curves.totals(range(len(curves))).items():
            basis = curves.bases[index]
            slope = coefficients[1] if basis.kind == "line" else 0.0
            intercepts[output] += coefficients[0] - slope * (basis.origin / basis.unit)
        return intercepts if len(intercepts) > 1 else float(intercepts[0])

    @on_a_snapshot
    def curve(self, column: str | int) -> tuple[Array, Array]:
        """Values of one column, and what each adds to the score. The last value is missing (NaN or None).

        A number's curve spans its training range, and is 0 at its median. Dates are in seconds.
        """
        curves = self._curves()
        schema = self.model_.schema
        position = schema.position_of(column)
        index = next((index for index, basis in enumerate(curves.bases) if basis.column == position), None)
        if index is None:  # the column never varied
            return np.array([np.nan]), self._by_output(np.zeros(self.model_.n_outputs))
        basis = curves.bases[index]
        encoding = schema.encodings.get(position)
        if isinstance(encoding, Categories):
            values = np.arange(len(encoding.levels) + 1.0)
            shown = np.array([*encoding.levels, None], object)
        else:
            values = shown = np.append(np.linspace(basis.knots[0], basis.knots[-1], _POINTS), 0)
        values[-1] = np.nan
        totals = curves.totals(range(len(curves)))
        nothing = np.zeros(basis.size + 1)
        coefficients = [totals.get((index, output), nothing)[1:] for output in range(self.model_.n_outputs)]
        return shown, self._by_output((basis.evaluate(values) @ np.transpose(coefficients)).ravel())

    def _by_output(self, by_term: Array) -> Array:
        outputs = self.model_.n_outputs
        return by_term if outputs == 1 else by_term.reshape(-1, outputs, *by_term.shape[1:])

    def _curves(self) -> Curves:
        check_is_fitted(self)
        if not isinstance(self.model_.terms, Curves):
            raise AttributeError("This needs a model fitted with estimator=sw.learners.Linear() or Spline().")
        return self.model_.terms

    def _lines(self) -> Curves:
        if any(basis.kind == "spline" for basis in self._curves().bases):
            raise AttributeError(
                "A model of splines has no coefficients; `curve` gives each column's effect."
            )
        return self._curves()
