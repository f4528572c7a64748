"""From `train`'s arguments to an estimator."""

import argparse
import runpy
from typing import Any

from stagewise.cli.main import PARAMETERS
from stagewise.estimators.checkpoint import Checkpoint
from stagewise.estimators.loading import KINDS, BoostRanker, BoostSurvival
from stagewise.estimators.parameters import check_parameter
from stagewise.files.reading import DataFile
from stagewise.learners import Linear, Spline
from stagewise.losses import AFT, Loss, Tweedie

MOST_INTEGER_CLASSES = 10
_COMPONENTWISE = {"linear": Linear, "spline": Spline}


def read_parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    names = [*PARAMETERS, "assume_independent"]
    parameters = {name: getattr(arguments, name) for name in names if name in arguments}
    for name, value in parameters.items():
        check_parameter(name, value, may_be_none=True)
    loss = parameters.get("loss", "")
    for name, losses in {
        "alpha": ("quantile", "huber"),
        "variance_power": ("tweedie",),
        "distribution": ("aft",),
    }.items():
        if name in parameters and loss not in losses:
            raise ValueError(f"{_flag(name)} needs --loss {' or --loss '.join(losses)}.")
    for name, kind in {"variance_power": Tweedie, "distribution": AFT}.items():
        if name in parameters:
            parameters["loss"] = kind(parameters.pop(name))
    if ".py:" in loss:
        path, _, name = loss.rpartition(":")
        parameters["loss"] = runpy.run_path(path).get(name)
        if not isinstance(parameters["loss"], Loss):
            raise ValueError(f"--loss {loss} must name a loss object, such as a sw.losses.Custom, in {path}.")
    if arguments.checkpoint:
        parameters["callbacks"] = [Checkpoint(arguments.output, arguments.checkpoint)]
    return parameters


def read_constraints(arguments: argparse.Namespace, file: DataFile) -> dict[str, Any]:
    rising, falling = (
        [file.find(name) for name in names] for names in (arguments.increasing, arguments.decreasing)
    )
    if both := set(rising) & set(falling):
        raise ValueError(f"{min(both)!r} is named by both --increasing and --decreasing.")
    constraints = {
        "monotone_constraints": dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1),
        "interaction_constraints": [
            [file.find(name) for name in names.split(",")] for names in arguments.interact
        ],
    }
    return {name: value for name, value in constraints.items() if value}


def new_estimator(method: str, task: str) -> Any:
    learner = _COMPONENTWISE.get(method)
    if task in ("ranking", "survival"):
        if method != "newton" and not (learner and task == "survival"):
            raise ValueError(f"--method {method} cannot do {task}. Leave it out.")
        kind: Any = BoostRanker if task == "ranking" else BoostSurvival
    else:
        kind = KINDS["gradient" if learner else method][task == "classification"]
    return kind(estimator=learner()) if learner else kind()


def apply_parameters(estimator: Any, parameters: dict[str, Any], described: str) -> None:
    own = estimator.get_params(deep=False)
    if unknown := [name for name in parameters if name not in own]:
        raise ValueError(f"{_flag(unknown[0])} is not a setting of {described}.")
    holds_out = "validation_fraction" in own or parameters.get("n_estimators", own["n_estimators"]) is None
    for name in ("early_stopping_rounds", "eval_metric"):
        if name in parameters and not holds_out:
            raise ValueError(
                f"{_flag(name)} needs held-out rows, which adaboost and --n-estimators do without."
            )
    estimator.set_params(**parameters)


def _flag(name: str) -> str:
    spelt = {
        "monotone_constraints": "increasing or --decreasing",
        "interaction_constraints": "interact",
        "warm_start": "resume",
    }
    return "--" + spelt.get(name, name.replace("_", "-"))
