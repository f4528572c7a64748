"""Scripts for XGBoost and LightGBM run with only the import changed, and learn as well."""

import importlib
import runpy
from pathlib import Path

import pytest
import threadpoolctl
from packaging.version import Version

PEER_SCRIPTS = runpy.run_path(Path(__file__).parents[1] / "benchmarks/peer_scripts.py")
CASES = [(library, script) for library, scripts in PEER_SCRIPTS["SCRIPTS"].items() for script in scripts]


@pytest.fixture(scope="module")
def table():
    return PEER_SCRIPTS["table"](12_000, 20_000)


@pytest.mark.filterwarnings("ignore:.*eval_set.*")
@pytest.mark.parametrize(("library", "script"), CASES, ids=[script.__name__ for _, script in CASES])
def test_the_loss_is_no_worse_than_the_originals(library, script, table, monkeypatch):
    theirs = importlib.import_module(library)
    if (library, script.__name__) == ("xgboost", "quantile") and Version(theirs.__version__) < Version("3.4"):
        pytest.skip("We follow XGBoost 3.4's steps for this objective, and 3.2 takes others.")
    ours = importlib.import_module(f"stagewise.compat.{library}")
    with threadpoolctl.threadpool_limits(1):  # their threads spin for minutes beside other tests
        monkeypatch.setattr("lightgbm.LGBMModel._process_n_jobs", lambda *_: 1)
        assert script(ours, *table) / script(theirs, *table) < 1.015
