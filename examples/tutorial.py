"""Draw every picture, and print every figure, of `docs/tutorial.md`.

python examples/tutorial.py [FOLDER]
"""

import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes, make_hastie_10_2

import stagewise as sw

FOLDER = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs/images"
WALK = {"n_estimators": 3, "max_depth": 2, "learning_rate": 1, "line_search": "learner", "trace": True}


def save(name: str, axes: Any) -> None:
    figure = np.ravel(axes)[0].figure
    figure.savefig(FOLDER / f"{name}.png", dpi=80)
    plt.close(figure)


def panels(count: int, **options: Any) -> Any:
    return plt.subplots(
        1, count, figsize=(3.6 * count if count > 1 else 6, 3.2), layout="constrained", **options
    )[1]


def cosine(rows: int = 300, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = rng.uniform(-5, 5, (rows, 1))
    return x, np.cos(x[:, 0]) + rng.normal(0, 0.2, rows)


def errors_by_round(model: Any, X: np.ndarray, y: np.ndarray) -> list[float]:
    return [np.mean(stage != y) for stage in model.staged_predict(X)]


def ten_points() -> None:
    X = np.array([[1, 5], [2, 3], [4, 8], [5, 9], [7, 7.5], [3, 1], [4.5, 5.5], [6, 2], [8, 4], [9, 8.5]])
    y = np.repeat([1, -1], 5)
    model = sw.AdaBoostClassifier(n_estimators=3, trace=True).fit(X, y)
    for snapshot, error, wrong in zip(
        model.trace_, model.estimator_errors_, errors_by_round(model, X, y), strict=True
    ):
        print(
            f"ten points: error {error:.3f}, alpha {snapshot.step:.3f},",
            f"loss {snapshot.loss:.3f}, wrong {10 * wrong:.0f}",
        )
    save("ten-points", sw.plot.point_weights(model, X, y))
    save("losses", sw.plot.losses())


def four_adaboosts() -> None:
    X, y = make_hastie_10_2(12_000, random_state=0)
    clean, noisy = axes = panels(2, sharey=True)
    flipped = y[:2000] * np.where(np.random.default_rng(0).random(2000) < 0.15, -1, 1)
    for algorithm in ("discrete", "real", "gentle", "logit"):
        for ax, labels, title in (
            (clean, y[:2000], "clean labels"),
            (noisy, flipped, "15% of labels flipped"),
        ):
            model = sw.AdaBoostClassifier(n_estimators=400, algorithm=algorithm, trace=True).fit(
                X[:2000], labels
            )
            errors = errors_by_round(model, X[2000:], y[2000:])
            ax.plot(range(1, 401), errors, label=algorithm)
            ax.set(title=title, xlabel="round", ylim=(0, 0.5))
            print(
                f"example 10.2, {title}, {algorithm}:",
                f"first {errors[0]:.1%}, best {min(errors):.1%}, last {errors[-1]:.1%}",
            )
        if algorithm == "real":
            print(
                "the flipped rows' share of the last weights:",
                f"{model.trace_[-1].weights[flipped != y[:2000]].sum():.0%}",
            )
    clean.set_ylabel("test error")
    clean.legend()
    save("four-adaboosts", axes)


def cosine_walk() -> None:
    x, y = cosine()
    signs, weights = np.sign(y), 0.1 + np.abs(np.cos(x[:, 0])) * (x[:, 0] > 0)
    walks = {
        "squared": (sw.GradientBoostingRegressor(**WALK), y, None),
        "quantile": (sw.GradientBoostingRegressor(loss="quantile", alpha=0.75, **WALK), y, None),
        "classes": (sw.GradientBoostingClassifier(**WALK | {"line_search": "leaf"}), signs, None),
        "weights": (sw.GradientBoostingClassifier(**WALK | {"line_search": "leaf"}), signs, weights),
    }
    for name, (model, target, weight) in walks.items():
        trace = model.fit({"x": x[:, 0]}, target, weight).trace_
        steps = [np.round(snapshot.step, 2).tolist() for snapshot in trace]
        print(f"cosine, {name}: start {trace[0].scores[0] - trace[0].change[0]:.2f}, steps {steps}")
        save(f"cosine-{name}", sw.plot.rounds(model, {"x": x[:, 0]}, target))
    settled = sw.GradientBoostingRegressor(loss="quantile", alpha=0.75, n_estimators=200, max_depth=2).fit(
        x, y
    )
    print(
        f"cosine: {np.mean(signs > 0):.0%} positive;",
        f"the quartile settles {np.mean(settled.predict(x) - np.cos(x[:, 0])):.3f} above",
    )


def penalties() -> None:
    x, y = cosine()
    grid, one_tree = (
        np.linspace(-5, 5, 1000)[:, None],
        {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 0},
    )
    settings = [{}, {"reg_lambda": 30}, {"reg_alpha": 15}, {"gamma": 1}, {"min_child_weight": 40}]
    axes = plt.subplots(1, 5, figsize=(12, 2.7), sharey=True, layout="constrained")[1]
    for ax, setting in zip(axes, settings, strict=True):
        model = sw.BoostRegressor(**one_tree | setting, trace=True).fit({"x": x[:, 0]}, y)
        title = ", ".join(f"{name}={value}" for name, value in setting.items()) or "no penalty"
        ax.scatter(x, y, 5, "0.7")
        ax.plot(grid, model.predict({"x": grid[:, 0]}))
        ax.set_title(title)
        print(
            f"{title}: {np.sum(model.trace_[0].learner['left'] == 0)} leaves,",
            f"objective {model.trace_[0].objective:.1f}",
        )
    save("penalties", axes)
    save("tree", sw.plot.tree(model))


def one_column_at_a_time() -> None:
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    lines = sw.GradientBoostingRegressor(estimator=sw.learners.Linear(), n_estimators=150).fit(X / X.std(), y)
    print("diabetes, in order of entry:", X.columns[list(dict.fromkeys(lines.selected_))].tolist())
    paths, importances = axes = plt.subplots(
        1, 2, figsize=(9, 3.2), width_ratios=(3, 2), layout="constrained"
    )[1]
    sw.plot.paths(lines, ax=paths)
    sw.plot.importances(lines, ax=importances)
    save("paths", axes)
    splines = sw.GradientBoostingRegressor(estimator=sw.learners.Spline()).fit(X, y)
    save("curves", sw.plot.curves(splines, ["bmi", "s5", "bp"]))


def too_many_rounds() -> None:
    (x, y), (x_new, y_new) = cosine(), cosine(20_000, seed=1)
    model = sw.GradientBoostingRegressor(n_estimators=1000).fit(x, y, X_val=x_new, y_val=y_new)
    curve = model.history_["validation"]
    print(f"too many rounds: best {min(curve):.3f} at round {np.argmin(curve) + 1}, last {curve[-1]:.3f}")
    ax = sw.plot.learning_curves(model)
    ax.set_xscale("log")
    save("too-many-rounds", ax)


def extreme_quantiles() -> None:
    x_new, y_new = cosine(20_000, seed=1)
    axes, grid = panels(2, sharey=True), np.linspace(-5, 5, 1000)[:, None]
    for ax, rows in zip(axes, (100, 10_000), strict=True):
        x, y = cosine(rows)
        model = sw.GradientBoostingRegressor(loss="quantile", alpha=0.99, n_estimators=1000).fit(x, y)
        print(
            f"the 0.99 quantile from {rows} rows",
            f"covers {np.mean(y_new <= model.predict(x_new)):.1%} of new ones",
        )
        ax.scatter(x, y, 5 if rows < 1000 else 0.5, "0.7")
        ax.plot(grid, model.predict(grid), label="fitted")
        ax.plot(grid, np.cos(grid) + 0.2 * 2.326, "k:", label="true")
        ax.set_title(f"{rows:,} rows")
    axes[0].legend(loc="lower center")
    save("extreme-quantiles", axes)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for part in (
        ten_points,
        four_adaboosts,
        cosine_walk,
        penalties,
        one_column_at_a_time,
        too_many_rounds,
        extreme_quantiles,
    ):
        part()
