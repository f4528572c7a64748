"""The Python that makes the rows and fits the model. The page shows this text, and runs this text."""

from stagewise.playground.settings import ADABOOST_CLASSIFIERS, Settings, available

_PASSED_AS_THEY_ARE = (
    "loss",
    "alpha",
    "n_estimators",
    "learning_rate",
    "max_depth",
    "line_search",
    "reg_lambda",
    "reg_alpha",
    "gamma",
    "min_child_weight",
)


def script(settings: Settings) -> str:
    imports = ["import numpy as np", "import stagewise as sw", settings.data.imports]
    paragraphs = [imports, _data(settings), _outliers(settings), _weights(settings), _model(settings)]
    return "\n\n".join("\n".join(lines).strip() for lines in paragraphs if lines) + "\n"


def _data(settings: Settings) -> list[str]:
    # The tutorial tests on 20,000 rows. Where the test curve needs every round's predictions, that is slow.
    needs_staged_predictions = settings.data.task == "classification" or settings.method == "r2"
    test_rows = 2000 if needs_staged_predictions else 20_000
    return [settings.data.code.format(rows=settings.rows, noise=settings.noise, test_rows=test_rows)]


def _outliers(settings: Settings) -> list[str]:
    if not settings.outliers:
        return []
    lines = [
        f"rng = np.random.default_rng({settings.data.outlier_seed})",
        f"is_outlier = rng.random(len(y)) < {settings.outliers}",
    ]
    if settings.data.task == "classification":
        return [*lines, "y = np.where(is_outlier, -y, y)"]
    return [*lines, "y = y + is_outlier * rng.normal(0, 4 * y.std(), len(y))"]


def _weights(settings: Settings) -> list[str]:
    if settings.weights == "right":
        return [f"weights = {settings.data.weights_on_the_right}"]
    if settings.weights == "high":
        return ["weights = np.where(y > y.mean(), 5, 1)"]
    return []


def _model(settings: Settings) -> list[str]:
    prefix = {"friedman": "GradientBoosting", "newton": "Boost"}.get(settings.method, "AdaBoost")
    suffix = "Regressor" if settings.data.task == "regression" else "Classifier"
    fit_arguments = ["X", "y"]
    if settings.weights != "equal":
        fit_arguments.append("sample_weight=weights")
    if settings.data.has_test_rows:
        fit_arguments.append("X_val=X_test, y_val=y_test")
    return [
        f"model = sw.{prefix}{suffix}(",
        *(f"    {argument}," for argument in _arguments(settings)),
        ")",
        f"model.fit({', '.join(fit_arguments)})",
        "# To see the result, print model.summary() or call sw.plot.learning_curves(model).",
    ]


def _arguments(settings: Settings) -> list[str]:
    names = available(settings)
    arguments = []
    if settings.method in ADABOOST_CLASSIFIERS:
        arguments.append(f"algorithm={settings.method!r}")
    if not settings.has_trees:
        arguments.append(f"estimator=sw.learners.{settings.learner.capitalize()}()")
    arguments += [f"{name}={getattr(settings, name)!r}" for name in _PASSED_AS_THEY_ARE if name in names]
    if settings.samples_rows:
        arguments.append(f"subsample={settings.subsample}")
    if "colsample" in names and settings.colsample < 1:
        name = "colsample_bynode" if settings.method == "newton" else "max_features"
        arguments.append(f"{name}={settings.colsample}")
    arguments += ["n_jobs=1", "trace=True"]  # more threads would only compete with the browser
    return [argument.replace("'", '"') for argument in arguments]
