"""`stagewise report`."""

import argparse
import textwrap
from pathlib import Path

from stagewise import load
from stagewise.cli.evaluate import read_labelled
from stagewise.cli.files import check_output
from stagewise.runtime.extras import require_extra

_WIDTH = 100


def run(arguments: argparse.Namespace) -> None:
    require_extra("The report", "plot", "matplotlib")
    from stagewise.report.page import Source, make_report

    check_output(arguments.output, arguments.model, *arguments.data)
    estimator = load(arguments.model)
    file, names, rows = read_labelled(estimator, arguments)
    source = Source(arguments.model.name, Path(file.path).name, file.rows)
    report = make_report(estimator, rows, names, source)
    report.save(arguments.output)
    print(textwrap.fill(report.verdict, _WIDTH))
    print(f"Wrote {arguments.output}.")
