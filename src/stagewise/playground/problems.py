"""The toy problems. Each is the Python that makes its rows, so that the page can show what it runs."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    title: str
    task: Literal["regression", "classification"]  # labels are -1 and +1
    # What the charts put the rows against: their one feature, their two, their distance from the origin,
    # or the feature that the round's learner chose.
    layout: Literal["line", "plane", "radius", "chosen feature"]
    feature_names: tuple[str, ...]
    # Defines X and y, and X_test and y_test if there are test rows. It may have the fields {rows}, {noise}
    # and {test_rows}.
    code: str
    imports: str = ""
    fixed_rows: int | None = None  # if the rows are given, and not drawn with a chosen noise
    weights_on_the_right: str = "np.where(X[:, 0] > np.median(X[:, 0]), 1, 0.1)"
    outlier_seed: int = 2  # not the seed of X, or the outliers would all be at one end

    @property
    def has_test_rows(self) -> bool:
        return "X_test" in self.code


_COSINE = """\
def cosine(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-5, 5, (rows, 1))
    return X, np.cos(X[:, 0]) + rng.normal(0, {noise}, rows)

X, y = cosine({rows}, seed=0)
X_test, y_test = cosine({test_rows}, seed=1)"""

_SIGNS = """
y, y_test = np.sign(y), np.sign(y_test)"""

_COSINE_WEIGHTS = "0.1 + np.abs(np.cos(X[:, 0])) * (X[:, 0] > 0)"

_MOONS = """\
X, y = make_moons({rows}, noise={noise}, random_state=0)
X_test, y_test = make_moons({test_rows}, noise={noise}, random_state=1)
y, y_test = 2 * y - 1, 2 * y_test - 1"""

_CIRCLES = """\
X, y = make_circles({rows}, noise={noise}, factor=0.3, random_state=0)
X_test, y_test = make_circles({test_rows}, noise={noise}, factor=0.3, random_state=1)
y, y_test = 2 * y - 1, 2 * y_test - 1"""

_TEN_POINTS = """\
X = np.array([[1, 5], [2, 3], [4, 8], [5, 9], [7, 7.5], [3, 1], [4.5, 5.5], [6, 2], [8, 4], [9, 8.5]])
y = np.repeat([1, -1], 5)"""

_SPHERE = """\
X, y = make_hastie_10_2(12_000, random_state=0)
X, X_test = X[:2000], X[2000:]
y, y_test = y[:2000], y[2000:]"""
SPHERE_RADIUS = 9.34**0.5  # where `make_hastie_10_2` changes the label

_DIABETES = """\
X, y = load_diabetes(return_X_y=True, scaled=False)
X = X / X.std(axis=0, ddof=1)"""

PROBLEMS = {
    "cosine": Problem(
        title="A noisy cosine",
        task="regression",
        layout="line",
        feature_names=("x",),
        code=_COSINE,
        weights_on_the_right=_COSINE_WEIGHTS,
    ),
    "signs": Problem(
        title="The cosine's sign (classes)",
        task="classification",
        layout="line",
        feature_names=("x",),
        code=_COSINE + _SIGNS,
        weights_on_the_right=_COSINE_WEIGHTS,
    ),
    "moons": Problem(
        title="Two moons (classes)",
        task="classification",
        layout="plane",
        feature_names=("x0", "x1"),
        code=_MOONS,
        imports="from sklearn.datasets import make_moons",
    ),
    "circles": Problem(
        title="Two circles (classes)",
        task="classification",
        layout="plane",
        feature_names=("x0", "x1"),
        code=_CIRCLES,
        imports="from sklearn.datasets import make_circles",
    ),
    "ten_points": Problem(
        title="Ten points (classes)",
        task="classification",
        layout="plane",
        feature_names=("x0", "x1"),
        code=_TEN_POINTS,
        fixed_rows=10,
    ),
    "sphere": Problem(
        title="A 10-D sphere (classes)",
        task="classification",
        layout="radius",
        feature_names=tuple(f"x{feature}" for feature in range(10)),
        code=_SPHERE,
        imports="from sklearn.datasets import make_hastie_10_2",
        fixed_rows=2000,
        outlier_seed=0,  # the tutorial's
    ),
    "diabetes": Problem(
        title="Diabetes, in ten features",
        task="regression",
        layout="chosen feature",
        feature_names=("age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6"),
        code=_DIABETES,
        imports="from sklearn.datasets import load_diabetes",
        fixed_rows=442,
    ),
}
