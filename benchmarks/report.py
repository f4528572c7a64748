"""The time that the report takes on a long table and on a wide one, with the automatic fit's model."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import datasets
import stagewise as sw

SHAPES = [(100_000, 50), (10_000, 2000)]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for rows, columns in SHAPES:
            for classes, kind in ((2, sw.BoostClassifier), (0, sw.BoostRegressor)):
                X, y = datasets.dense(2 * rows, columns, classes)
                frame = pd.DataFrame(X).add_prefix("x")
                model = kind().fit(frame[:rows], pd.Series(y[:rows], name="y"))
                model.save(Path(folder, "model.sw"))
                frame[rows:].assign(y=y[rows:]).to_csv(Path(folder, "rows.csv"), index=False)
                model.report(frame[:100], y[:100])  # compile

                began = time.perf_counter()
                model.report(frame[rows:], y[rows:])
                in_python = time.perf_counter() - began
                began = time.perf_counter()
                command = [
                    sys.executable,
                    "-m",
                    "stagewise",
                    "report",
                    "model.sw",
                    "rows.csv",
                    "-o",
                    "page.html",
                ]
                subprocess.run(command, cwd=folder, check=True, capture_output=True)
                by_command = time.perf_counter() - began
                print(
                    f"{rows:,} x {columns:,}, {kind.task}: {in_python:.1f} s in Python, "
                    f"{by_command:.1f} s by the command, from CSV",
                    flush=True,
                )
