"""A widget for each setting."""

from typing import Any

from bokeh.models import CategoricalSlider, Select

from stagewise.playground.problems import PROBLEMS
from stagewise.playground.settings import VALUES, Settings, available

_TITLES = {
    "problem": "Problem",
    "rows": "Training rows",
    "noise": "Noise",
    "outliers": "Outliers or flipped labels",
    "weights": "Row weights",
    "method": "Method",
    "loss": "Loss",
    "alpha": "Quantile (alpha)",
    "learner": "Learner",
    "line_search": "Line search",
    "n_estimators": "Number of rounds",
    "learning_rate": "Learning rate",
    "max_depth": "Tree depth",
    "subsample": "Rows sampled each round",
    "colsample": "Features sampled each split",
    "reg_lambda": "L2 penalty (reg_lambda)",
    "reg_alpha": "L1 penalty (reg_alpha)",
    "gamma": "Minimum gain (gamma)",
    "min_child_weight": "Leaf size (min_child_weight)",
}
_MENUS = {  # the other settings are numbers, and get sliders
    "problem": {name: problem.title for name, problem in PROBLEMS.items()},
    "weights": {"equal": "Equal", "right": "More on the right", "high": "More on high targets, or on +1"},
    "method": {
        "discrete": "Discrete AdaBoost",
        "real": "Real AdaBoost",
        "gentle": "Gentle AdaBoost",
        "logit": "LogitBoost",
        "r2": "AdaBoost.R2",
        "friedman": "Friedman's gradient boosting",
        "newton": "Newton trees",
    },
    "loss": {
        "squared_error": "Squared error",
        "absolute_error": "Absolute error",
        "huber": "Huber",
        "quantile": "Quantile",
        "log_loss": "Log loss",
        "exponential": "Exponential",
        "linear": "Linear",
        "square": "Square",
    },
    "learner": {"tree": "Tree", "linear": "Straight line", "spline": "Spline"},
    "line_search": {"leaf": "A step for each leaf", "learner": "One step for the tree", "none": "None"},
}
_SHARES = ("outliers", "subsample", "colsample")


class Controls:
    def __init__(self, settings: Settings) -> None:
        self.widgets: dict[str, Any] = {name: _widget(name, getattr(settings, name)) for name in VALUES}

    def read(self) -> Settings:
        """The browser's text only selects among the listed values, and never becomes one."""
        values = {}
        for name, widget in self.widgets.items():
            by_label = {label(name, value): value for value in VALUES[name]}
            values[name] = by_label[widget.value]
        return Settings(**values)

    def show(self, settings: Settings) -> None:
        """Set the widgets, and hide those that would have no effect."""
        choices = available(settings)
        for name, widget in self.widgets.items():
            widget.visible = name in choices
            if name in choices:
                labels = [label(name, value) for value in choices[name]]
                widget.update(**{"options" if name in _MENUS else "categories": labels})
            widget.value = label(name, getattr(settings, name))


def label(name: str, value: Any) -> str:
    """How a setting's value is written on its widget."""
    if name in _MENUS:
        return _MENUS[name][value]
    return f"{value:.0%}" if name in _SHARES else f"{value:,g}"


def _widget(name: str, value: Any) -> Select | CategoricalSlider:
    labels = [label(name, choice) for choice in VALUES[name]]
    shared: dict[str, Any] = {
        "name": name,
        "title": _TITLES[name],
        "value": label(name, value),
        "sizing_mode": "stretch_width",
        "margin": (4, 0),
    }
    if name in _MENUS:
        return Select(options=labels, **shared)
    return CategoricalSlider(categories=labels, **shared)
