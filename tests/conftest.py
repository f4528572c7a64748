import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from stagewise.cli.main import main

os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")  # set it to 0 to test on a GPU
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return command


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH.")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # for whom the sandbox refuses to start
        yield driver.chromium.launch(
            executable_path=program, args=["--disable-background-networking"], chromium_sandbox=not is_root
        )
