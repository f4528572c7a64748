"""`read_table` beside `pandas.read_csv` and Arrow's own, on clean files. Each reading has a new process.

python benchmarks/reading.py [MEGABYTES] [TABLE ...]
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

REPEATS = 3
# All the libraries are imported first, so that the figures differ only by the reading.
MEASURE = """
import json, re, sys, time
import pandas, pyarrow.csv, stagewise

def peak_megabytes():
    with open("/proc/self/status") as status:
        return int(re.search(r"VmHWM:\\s*(\\d+)", status.read())[1]) / 1024

readers = {"stagewise": stagewise.read_table, "pandas": pandas.read_csv, "arrow": pyarrow.csv.read_csv}
read = readers[sys.argv[1]]
memory, wall, cpu = peak_megabytes(), time.perf_counter(), time.process_time()
read(sys.argv[2])
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
print(json.dumps([wall, cpu, peak_megabytes(), peak_megabytes() - memory]))
"""


def float64s(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    return pd.DataFrame(rng.normal(size=(rows, 20))).add_prefix("x")


def short_numbers(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    reals = pd.DataFrame(rng.normal(size=(rows, 10)).round(3)).add_prefix("x")
    integers = pd.DataFrame(rng.integers(0, 1000, (rows, 10))).add_prefix("n")
    return reals.mask(rng.random(reals.shape) < 0.05).join(integers)


def mixed(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    table = pd.DataFrame(rng.normal(size=(rows, 6)).round(5)).add_prefix("x")
    return table.assign(
        count=rng.poisson(30, rows),
        member=rng.random(rows) < 0.5,
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1500, rows), "D"),
        city=rng.choice(["Oslo", "Lima", "New York, NY", "Zürich"], rows),
        product=np.char.add("p", rng.integers(0, 5000, rows).astype(str)),
        order=np.char.add("order-", rng.permutation(rows).astype(str)),
    )


def wide(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    return pd.DataFrame(rng.normal(size=(rows, 1000)).round(4)).add_prefix("x")


def categories(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    """As a census or a survey is: short words and small integers."""
    words = ["Private", "Self-employed", "Never married", "Bachelors", "Sales", "yes", "no", "Other"]
    answers = pd.DataFrame(rng.choice(words, (rows, 9))).add_prefix("c")
    integers = pd.DataFrame(rng.integers(0, 100, (rows, 6))).add_prefix("n")
    return answers.mask(rng.random(answers.shape) < 0.02).join(integers)


TABLES = {table.__name__: table for table in (float64s, short_numbers, mixed, wide, categories)}


def write(table: Callable[[np.random.Generator, int], pd.DataFrame], megabytes: float, path: Path) -> None:
    rng = np.random.default_rng(0)
    row_bytes = len(table(rng, 500).to_csv(index=False)) / 500
    table(rng, int(megabytes * 1e6 / row_bytes)).to_csv(path, index=False)


def measure(library: str, path: Path) -> np.ndarray:
    command = [sys.executable, "-c", MEASURE, library, str(path)]
    return np.min([json.loads(subprocess.check_output(command)) for _ in range(REPEATS)], axis=0)


def main(megabytes: float, names: list[str], folder: Path) -> None:
    print("| Table | Reader | Seconds | CPU seconds | Peak memory, MB | Of that, for reading |")
    print("|---|---|---|---|---|---|")
    for name in names:
        path = folder / f"{name}.csv"
        write(TABLES[name], megabytes, path)
        for library in ("stagewise", "pandas", "arrow"):
            figures = " | ".join(f"{figure:.3g}" for figure in measure(library, path))
            print(f"| {name} | {library} | {figures} |", flush=True)
        path.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(float(sys.argv[1]) if sys.argv[1:] else 100, sys.argv[2:] or list(TABLES), Path(temporary))
