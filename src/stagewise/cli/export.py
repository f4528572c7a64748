"""`stagewise export`."""

import argparse
import sys

from stagewise import load
from stagewise.cli.files import check_output
from stagewise.runtime.files import replacing

_METHODS = {".onnx": "to_onnx", ".json": "to_xgboost"}
_SQL_OPTIONS = ("table", "dialect", "keep", "offset")


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output
    suffix = output.suffix.lower()
    if suffix not in (*_METHODS, ".sql"):
        raise ValueError(f"The output {output} must end in .onnx, in .sql, or in .json for XGBoost's format.")
    options = {name: value for name in _SQL_OPTIONS if (value := getattr(arguments, name)) is not None}
    if options and suffix != ".sql":
        raise ValueError(f"--{next(iter(options))} is for an output that ends in .sql.")
    check_output(output, arguments.model)
    estimator = load(arguments.model)
    if suffix == ".sql":
        options = {"table": "data", "dialect": "duckdb"} | options
        query = estimator.to_sql(**options)
        with replacing(output) as file:
            file.write(f"{query}\n".encode())
        print(f"Wrote {output}, for {options['dialect']}. --dialect names another database.", file=sys.stderr)
    else:
        getattr(estimator, _METHODS[suffix])(output)
        print(f"Wrote {output}.", file=sys.stderr)
