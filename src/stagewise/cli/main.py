"""Arguments in, one line out for any mistake. Heavy imports wait until a command runs."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from stagewise.version import __version__


def _limit(text: str) -> int | str | None:
    return None if text.lower() == "none" else text if text == "auto" else int(text)


_limit.__name__ = "limit (an integer, auto or none)"  # argparse names the type in its error

PARAMETERS: dict[str, tuple[Any, str]] = {
    "n_estimators": (int, "rounds to grow; without it, the newton method finds how many"),
    "learning_rate": (float, "the share of each tree that is added"),
    "growth": (str, "depthwise, leafwise or symmetric"),
    "max_depth": (_limit, "a tree's greatest depth, or none"),
    "max_leaves": (_limit, "a tree's greatest number of leaves, or none"),
    "max_bin": (int, "bins for each numeric column"),
    "reg_lambda": (float, "L2 penalty on leaf values"),
    "reg_alpha": (float, "L1 penalty on leaf values"),
    "gamma": (float, "the least gain for a split"),
    "min_child_weight": (float, "the least sum of Hessians in a leaf"),
    "subsample": (float, "the share of rows for each round"),
    "colsample_bytree": (float, "the share of columns for each tree"),
    "colsample_bylevel": (float, "the share of those for each level"),
    "colsample_bynode": (float, "the share of those for each node"),
    "early_stopping_rounds": (int, "rounds to wait for a better held-out loss"),
    "time_limit": (float, "seconds for fitting"),
    "loss": (str, "such as huber or quantile, for the gradient, linear and spline methods"),
    "alpha": (float, "the quantile, or where Huber's loss turns linear"),
    "algorithm": (str, "discrete, real, gentle or logit, for an AdaBoost classifier"),
    "max_leaf_nodes": (int, "a tree's greatest number of leaves, for the gradient and adaboost methods"),
    "min_samples_leaf": (int, "the fewest rows in a leaf, for the gradient method"),
    "n_jobs": (int, "threads"),
    "random_state": (int, "the seed"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"stagewise: error: {message}. See `{self.prog} --help`.\n")


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="stagewise", description="Gradient boosting for tables in CSV and Parquet files.")
    parser.add_argument("--version", action="version", version=f"stagewise {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    train = commands.add_parser("train", help="fit a model and save it")
    predict = commands.add_parser("predict", help="write a model's predictions for a table")
    evaluate = commands.add_parser("evaluate", help="score a model on a table that has the target")
    for command in (predict, evaluate):
        command.add_argument("model", type=Path, help="a saved model")
    for command in (train, predict, evaluate):
        command.add_argument("data", type=Path, help="a CSV or Parquet file")
        command.add_argument(
            "--skip-rows", type=int, default=0, metavar="N", help="lines above the CSV's header"
        )
        command.add_argument("--decimal-comma", action="store_true", help="the CSV writes 1.5 as 1,5")
        command.add_argument(
            "--date-format", metavar="FORMAT", help="how the CSV writes dates, as %%d/%%m/%%Y"
        )

    train.add_argument("--target", required=True, metavar="COLUMN", help="the column to predict")
    train.add_argument("-o", "--output", required=True, type=Path, metavar="MODEL", help="where to save")
    methods = ["newton", "gradient", "adaboost", "linear", "spline"]
    train.add_argument("--method", choices=methods, default="newton", help="the kind of boosting")
    train.add_argument("--task", choices=["classification", "regression"], help="instead of inferring it")
    for name, text in {"categorical": "treat its values as codes", "drop": "leave it out"}.items():
        train.add_argument(
            f"--{name}", action="append", default=[], metavar="COLUMN", help=f"{text}; repeatable"
        )
    group = train.add_argument_group("parameters (chosen for you where not given)")
    for name, (kind, text) in PARAMETERS.items():
        flag = "--" + name.replace("_", "-")
        group.add_argument(flag, type=kind, default=argparse.SUPPRESS, metavar="X", help=text)
    predict.add_argument(
        "-o", "--output", type=Path, help="a CSV or Parquet file, instead of standard output"
    )
    evaluate.add_argument(
        "--target", metavar="COLUMN", help="if not the column that the model was trained on"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _build_parser().parse_args(argv)
    try:
        importlib.import_module(f"stagewise.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("stagewise: interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        print(f"stagewise: error: {_one_line(error)}", file=sys.stderr)
        return 1
    return 0


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    text = " ".join(str(error).split())
    return text if isinstance(error, ValueError | TypeError | OSError) else f"{type(error).__name__}: {text}"
