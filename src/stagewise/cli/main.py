"""Arguments in, one line out for any mistake. Heavy imports wait until a command runs."""

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from stagewise.export.sql_dialects import DIALECTS
from stagewise.version import __version__


def _limit(text: str) -> int | str | None:
    return None if text.lower() == "none" else text if text == "auto" else int(text)


_limit.__name__ = "limit (an integer, auto or none)"  # argparse names the type in its error


def _numbers(text: str) -> list[float]:
    return list(map(float, text.split(",")))


def _levels(text: str) -> float | list[float]:
    return _numbers(text) if "," in text else float(text)


_levels.__name__ = _numbers.__name__ = "number, or list of them"


def _port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise ValueError(text)
    return int(text)


_port.__name__ = "port (0 to 65535)"

ROLES = {
    "weight": "each row's weight",
    "offset": "what to add to each row's raw score",
    "exposure": "the same, by its logarithm: time at risk, for poisson or tweedie",
    "qid": "each row's query, to learn a ranking",
    "event": "1 if the event happened at the target time, 0 if the row was censored",
    "groups": "hold out whole groups, such as customers, to validate",
    "time_order": "hold out the latest rows by this column, to validate",
}
PARAMETERS: dict[str, tuple[Any, str]] = {
    "n_estimators": (int, "rounds to grow; without it, the newton and additive methods find how many"),
    "effort": (str, "low, normal or high: how hard the automatic fit tries"),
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
    "loss": (str, "such as huber, quantile, poisson, aft or rankboost; or FILE.py:NAME for a Custom loss"),
    "alpha": (_levels, "the quantile, or several with commas; or where Huber's loss turns linear"),
    "variance_power": (float, "from 1 to 2, for the tweedie loss"),
    "distribution": (str, "log_logistic or weibull, for the aft loss"),
    "family": (str, "normal, lognormal, student_t, gamma or negative_binomial, for --loss distribution"),
    "class_weight": (str, "balanced, to give each class the same total weight"),
    "eval_metric": (str, "what to stop early by, such as auc or mae, in place of the loss"),
    "algorithm": (str, "discrete, real, gentle or logit, for an AdaBoost classifier"),
    "max_leaf_nodes": (int, "a tree's greatest number of leaves, for the gradient and adaboost methods"),
    "min_samples_leaf": (int, "the fewest rows in a leaf"),
    "max_delta_step": (float, "the limit on a leaf's value, before the learning rate"),
    "pairs": (int, "how many pairs of columns get a table, for the additive method"),
    "n_jobs": (int, "threads"),
    "device": (str, "cpu or cuda"),
    "random_state": (int, "the seed"),
}
COLUMN_LISTS = {
    "categorical": "treat its values as codes",
    "text": "read it as text; without this, the automatic fit chooses",
    "drop": "leave it out",
    "increasing": "the prediction may only rise with it",
    "decreasing": "the prediction may only fall with it",
    "interact": "several, with commas: only these may share a tree's path",
}
_READING: dict[str, tuple[Any, str, str]] = {
    "--format": (str, "NAME", "csv, parquet, excel, jsonl, arff or libsvm"),
    "--encoding": (str, "NAME", "such as cp1252 or cp932"),
    "--separator": (str, "CHARACTER", "between a CSV's cells; tab for a tab"),
    "--sheet": (str, "NAME", "which of a workbook's sheets"),
    "--skip-rows": (int, "N", "lines above the header"),
    "--skip-footer": (int, "N", "rows below the data, such as totals"),
    "--date-format": (str, "FORMAT", "how dates are written, such as %%d/%%m/%%Y"),
    "--first-index": (int, "N", "0 or 1: the index of a LIBSVM file's first column"),
}
_READING_SWITCHES = {
    "--no-header": "the first row is data; columns are named 0, 1, 2...",
    "--no-quotes": "quotes in a CSV are ordinary characters",
    "--decimal-comma": "1,234 is a little over 1",
    "--decimal-point": "1,234 is over a thousand",
}
_IF_NOT_AS_TRAINED = "if not the one that the model was trained on"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"stagewise: error: {message}. See `{self.prog} --help`.\n")


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="stagewise",
        description="Gradient boosting for tables in CSV, Parquet, Excel, JSON Lines, ARFF or LIBSVM.",
    )
    parser.add_argument("--version", action="version", version=f"stagewise {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    train = commands.add_parser("train", help="fit a model and save it")
    predict = commands.add_parser("predict", help="write a model's predictions for a table")
    evaluate = commands.add_parser("evaluate", help="score a model on a table that has the target")
    report = commands.add_parser("report", help="write one HTML page about a model and a table")
    export = commands.add_parser("export", help="convert a model to ONNX, SQL or XGBoost's JSON")
    table = commands.add_parser("table", help="write an additive model's rating table")
    commands.add_parser("compile", help="fill the kernel cache now, for an image or a read-only install")
    playground = commands.add_parser("playground", help="watch boosting learn, on a page in your browser")
    playground.add_argument(
        "--port", type=_port, default=8642, metavar="N", help="on 127.0.0.1; 0 is any (default: %(default)s)"
    )
    playground.add_argument("--no-browser", action="store_true", help="only print the page's address")
    report.add_argument("-o", "--output", required=True, type=Path, metavar="PAGE", help="an .html file")
    export.add_argument("-o", "--output", required=True, type=Path, help="an .onnx, .sql or .json file")
    sql = export.add_argument_group("for SQL")
    sql.add_argument(
        "--table", metavar="NAME", help="the table to score, such as sales.orders (default: data)"
    )
    sql.add_argument("--dialect", choices=DIALECTS, help="the database (default: duckdb)")
    sql.add_argument("--keep", nargs="+", metavar="COLUMN", help="columns to pass through, such as a key")
    sql.add_argument("--offset", metavar="COLUMN", help="the offset's column, if not the one in training")
    for command in (predict, evaluate, report, export, table):
        command.add_argument("model", type=Path, help="a saved model")
    for command in (train, predict, evaluate, report):
        command.add_argument(
            "data",
            nargs="+",
            help="files, a glob or a folder of Parquet files, by path or URI; or - for standard input",
        )
        reading = command.add_argument_group("reading the table (found from the file where not given)")
        for flag, (kind, metavar, text) in _READING.items():
            reading.add_argument(flag, type=kind, metavar=metavar, help=text)
        for flag, text in _READING_SWITCHES.items():
            reading.add_argument(flag, action="store_true", help=text)

    _add_column_list(train, "--target", "what to predict")
    train.add_argument("-o", "--output", required=True, type=Path, metavar="MODEL", help="where to save")
    methods = ["newton", "gradient", "adaboost", "linear", "spline", "additive"]
    train.add_argument("--method", choices=methods, default="newton", help="the kind of boosting")
    train.add_argument("--task", choices=["classification", "regression"], help="instead of inferring it")
    for name, text in COLUMN_LISTS.items():
        _add_column_list(train, f"--{name}", text)
    train.add_argument("--no-text", action="store_true", help="read no column as text")
    train.add_argument("--resume", type=Path, metavar="MODEL", help="add rounds to it, up to --n-estimators")
    train.add_argument(
        "--scheduler", metavar="ADDRESS", help="train on this Dask cluster, from Parquet files"
    )
    train.add_argument("--checkpoint", type=int, metavar="N", help="also save after every N rounds")
    for role, text in ROLES.items():
        for command in [train] if role in ("groups", "time_order") else [train, evaluate, report]:
            command.add_argument("--" + role.replace("_", "-"), metavar="COLUMN", help=text)
    for flag in ("--offset", "--exposure"):
        predict.add_argument(flag, metavar="COLUMN", help=_IF_NOT_AS_TRAINED)
    _add_column_list(predict, "--keep", "copy it to the output")
    predict.add_argument(
        "--times", type=_numbers, metavar="T,T", help="add the probability of surviving each"
    )
    predict.add_argument("--quantiles", type=_numbers, metavar="Q,Q", help="add these of a distribution")
    group = train.add_argument_group("parameters (chosen for you where not given)")
    for name, (kind, text) in PARAMETERS.items():
        flag = "--" + name.replace("_", "-")
        group.add_argument(flag, type=kind, default=argparse.SUPPRESS, metavar="X", help=text)
    group.add_argument(
        "--assume-independent",
        action="store_true",
        default=argparse.SUPPRESS,
        help="validate on random rows, and do not look for copies, entities or time order",
    )
    for command in (predict, table):
        command.add_argument(
            "-o", "--output", type=Path, help="a .csv, .tsv or .parquet file, instead of standard output"
        )
    for command in (evaluate, report):
        command.add_argument("--target", action="append", metavar="COLUMN", help=_IF_NOT_AS_TRAINED)
    return parser


def _add_column_list(command: argparse.ArgumentParser, flag: str, text: str) -> None:
    command.add_argument(flag, action="append", default=[], metavar="COLUMN", help=f"{text}; repeatable")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack the letters of a column's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning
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


def _print_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """Without Python's file name and line of code."""
    print(f"stagewise: warning: {message}", file=sys.stderr)


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    text = " ".join(str(error).split())
    return (
        text
        if isinstance(error, ValueError | TypeError | OSError | ImportError)
        else f"{type(error).__name__}: {text}"
    )
