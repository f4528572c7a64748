"""`stagewise export`."""

import argparse
import sys

from stagewise import load
from stagewise.cli.files import check_output

_METHODS = {".onnx": "to_onnx", ".json": "to_xgboost"}


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output
    if output.suffix.lower() not in _METHODS:
        raise ValueError(f"The output {output} must end in .onnx, or in .json for XGBoost's format.")
    check_output(output, arguments.model)
    getattr(load(arguments.model), _METHODS[output.suffix.lower()])(output)
    print(f"Wrote {output}.", file=sys.stderr)
