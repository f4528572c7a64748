"""From `train`'s arguments to an estimator: its parameters, and its task, as asked for or inferred."""

import argparse
import runpy
from typing import Any

import numpy as np
import pyarrow.compute as pc

from stagewise import BoostRanker, BoostSurvival, Checkpoint
from stagewise.cli.main import PARAMETERS
from stagewise.cli.rows import given_roles
from stagewise.data.targets import finite_numbers
from stagewise.estimators.loading import KINDS
from stagewise.estimators.parameters import NAMED_LOSSES, check_parameter
from stagewise.files.cells import decoded
from stagewise.files.reading import DataFile, listed, quoted
from stagewise.learners import Linear, Spline
from stagewise.losses import AFT, Distribution, Loss, Tweedie
from stagewise.runtime.jit import Array

_LOSSES_WITH = {
    "alpha": ["quantile", "huber"],
    "variance_power": ["tweedie"],
    "distribution": ["aft"],
    "family": ["distribution"],
}
_COMPONENTWISE = {"linear": Linear, "spline": Spline}
_MAX_INTEGER_CLASSES = 10
_FEW_CLASSES = 12
_ENOUGH_LABELS = 1000
_TASKS_BY_ROLE = {"qid": "ranking", "event": "survival"}


def read_parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    names = [*PARAMETERS, "assume_independent"]
    parameters = {name: getattr(arguments, name) for name in names if name in arguments}
    for name, value in parameters.items():
        check_parameter(name, value, may_be_none=True)
    loss = parameters.get("loss", "")
    for name, losses in _LOSSES_WITH.items():
        if name in parameters and loss not in losses:
            raise ValueError(f"{_flag(name)} needs --loss {' or --loss '.join(losses)}.")
    for name, kind in {"variance_power": Tweedie, "distribution": AFT, "family": Distribution}.items():
        if name in parameters:
            parameters["loss"] = kind(parameters.pop(name))
    if ".py:" in loss:
        path, _, name = loss.rpartition(":")
        parameters["loss"] = runpy.run_path(path).get(name)
        if not isinstance(parameters["loss"], Loss):
            raise ValueError(f"--loss {loss} must name a loss object (an instance, not a class) in {path}.")
    if arguments.checkpoint:
        parameters["callbacks"] = [Checkpoint(arguments.output, arguments.checkpoint)]
    return parameters


def read_constraints(arguments: argparse.Namespace, file: DataFile) -> dict[str, Any]:
    rising = list(map(file.find, arguments.increasing))
    falling = list(map(file.find, arguments.decreasing))
    if both := set(rising) & set(falling):
        raise ValueError(f"{min(both)!r} is named by both --increasing and --decreasing.")
    constraints = {
        "monotone_constraints": dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1),
        "interaction_constraints": [list(map(file.find, names.split(","))) for names in arguments.interact],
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


def with_parameters(estimator: Any, parameters: dict[str, Any], owner: str) -> Any:
    known = estimator.get_params(deep=False)
    if unknown := [name for name in parameters if name not in known]:
        raise ValueError(f"{_flag(unknown[0])} is not a setting of {owner}.")
    holds_out = (
        "validation_fraction" in known or parameters.get("n_estimators", known["n_estimators"]) is None
    )
    for name in ("early_stopping_rounds", "eval_metric"):
        if name in parameters and not holds_out:
            raise ValueError(
                f"{_flag(name)} needs held-out rows, which adaboost and --n-estimators do without."
            )
    return estimator.set_params(**parameters)


def _flag(name: str) -> str:
    spelt = {
        "monotone_constraints": "increasing or --decreasing",
        "interaction_constraints": "interact",
        "text_features": "text",
        "warm_start": "resume",
    }
    return "--" + spelt.get(name, name.replace("_", "-"))


def settle_task(
    arguments: argparse.Namespace, target: Any, names: list[str], is_categorical: bool
) -> tuple[str, Any]:
    """Say what the task is and why. Returns it, and the target in the type that suits it."""
    task = _asked_task(arguments, given_roles(arguments))
    if len(names) > 1:
        task = task or ("classification" if np.isin(_values(target)[0], (0, 1)).all() else "regression")
        print(f"Task: {task}, with {len(names)} outputs.", flush=True)
        return task, target
    label = f"The target {names[0]!r}"
    if is_in_memory := isinstance(target, np.ndarray):
        target = _checked(target, label)
    reason = "by the flags"
    if task is None and is_categorical and not is_in_memory:
        task = "classification"
    if task is None:
        values, n_rows = _values(target)
        max_classes = max(_FEW_CLASSES, n_rows // 2 if is_in_memory else min(n_rows // 2, _ENOUGH_LABELS))
        task, evidence = _inferred_task(_checked(values, label), n_rows, label, is_categorical, max_classes)
        evidence += f" in its first {n_rows:,} rows" * (n_rows < len(target))
        reason = f"inferred: {names[0]!r} has {evidence}; --task overrides"
    if is_in_memory and task != "classification":
        target = finite_numbers(target, label)
    print(f"Task: {task} ({reason}).", flush=True)
    return task, target


def _asked_task(arguments: argparse.Namespace, roles: dict[str, str]) -> str | None:
    """What the flags ask for, if anything."""
    asked = [task for role, task in _TASKS_BY_ROLE.items() if role in roles]
    if arguments.task:
        asked.append(arguments.task)
    if len(asked) > 1:
        raise ValueError(
            f"The flags ask for both {asked[0]} and {asked[1]}. Pass one of --qid, --event and --task."
        )
    loss = NAMED_LOSSES.get(getattr(arguments, "loss", ""))
    for role, task in _TASKS_BY_ROLE.items():
        if loss and loss.task == task and role not in roles:
            raise ValueError(f"--loss {loss.name} needs --{role} COLUMN.")
    is_numeric = arguments.method != "adaboost" and loss and loss.task == "regression"
    return asked[0] if asked else "regression" if is_numeric else None


def _inferred_task(
    values: Array, n_rows: int, label: str, is_categorical: bool, max_classes: int
) -> tuple[str, str]:
    """Labels, or a few whole numbers, are classes. Returns the task and the evidence."""
    distinct = len(set(values.tolist()))
    kind = {"f": "numbers", "i": "whole numbers", "u": "whole numbers"}.get(values.dtype.kind, "labels")
    is_few = kind == "whole numbers" and distinct <= max(2, min(_MAX_INTEGER_CLASSES, n_rows // 2))
    are_classes = kind == "labels" or is_few or is_categorical
    if are_classes and distinct > max_classes:
        raise ValueError(
            f"{label} has {distinct:,} different labels in {n_rows:,} rows, like an id. "
            "If they really are classes, pass --task classification."
        )
    return "classification" if are_classes else "regression", f"{distinct:,} distinct {kind}"


def _checked(target: Array, label: str) -> Array:
    """With whole numbers as integers."""
    if target.dtype.kind == "f" or (target.dtype.kind == "O" and not isinstance(target[0], str)):
        target = finite_numbers(target, label)
        if (target == np.floor(target)).all() and np.abs(target).max() < 2**53:
            target = target.astype(np.int64)
    if (target == target[0]).all():
        raise ValueError(
            f"{label} has one value only, {quoted(target.tolist()[0])}, so there is nothing to learn."
        )
    return target


def _values(target: Any) -> tuple[Array, int]:
    """The target's values, and how many rows they come from. Partitions are read only as far as is needed."""
    if isinstance(target, np.ndarray):
        return target, len(target)
    pieces: list[Array] = []
    n_rows = 0
    for batch in target.batches():
        n_rows += batch.rows
        for column in map(batch.source, range(batch.width)):
            distinct = decoded(column.combine_chunks()).unique()
            pieces.append(np.asarray(distinct.filter(pc.invert(distinct.is_null(nan_is_null=True)))))
        values = np.unique(np.concatenate(pieces))
        pieces = [values]
        if len(values) > (_ENOUGH_LABELS if values.dtype == object else _FEW_CLASSES):
            break
    if not len(values):
        raise ValueError(f"There are no rows with a value in the target column {listed(target.columns)}.")
    return values, n_rows
