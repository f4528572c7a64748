"""`stagewise table`: an additive model's rating table."""

import argparse
import sys

from stagewise import load
from stagewise.cli.files import check_output
from stagewise.cli.writing import check_table_name, write_csv, write_tables


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output
    if output is not None:
        check_output(output, arguments.model)
        check_table_name(output)
    estimator = load(arguments.model)
    if estimator.model_.rating is None:
        raise ValueError(f"{arguments.model} has no rating table. Train with --method additive.")
    tables = iter([estimator.rating_table()])
    if output is None:
        write_csv(tables, sys.stdout.buffer)
    else:
        print(f"Wrote {write_tables(tables, output):,} rows to {output}.", file=sys.stderr)
