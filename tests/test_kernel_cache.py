"""Each case runs a copy of the package in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stagewise

PROGRAM = "from stagewise.boosting.probe import answer; print(answer())"
CALLER = """
from stagewise.boosting.callee import value
from stagewise.runtime.jit import kernel
@kernel
def answer():
    return value()
"""
CALLEE = "from stagewise.runtime.jit import inline\n@inline\ndef value():\n    return {}\n"


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(
        Path(stagewise.__file__).parent, tmp_path / "stagewise", ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "stagewise/boosting/probe.py").write_text(CALLER)
    (tmp_path / "stagewise/boosting/callee.py").write_text(CALLEE.format(1))
    return tmp_path


def run(folder, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    done = subprocess.run(
        [sys.executable, "-B", "-c", PROGRAM],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return int(done.stdout), "compiling" in done.stderr


def test_kernels_compile_once_and_again_after_an_edit_or_damage(folder):
    assert [run(folder), run(folder)] == [(1, True), (1, False)]
    (folder / "stagewise/boosting/callee.py").write_text(CALLEE.format(2))
    assert run(folder) == (2, True)
    (cached,) = folder.rglob("*.nbc")
    cached.write_bytes(cached.read_bytes()[:-100])
    assert run(folder) == (2, True)


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache folder is set through XDG_CACHE_HOME")
def test_no_writable_folder_is_no_error(folder):
    blocker = folder / "stagewise/boosting/__pycache__"
    blocker.touch()
    assert [run(folder, XDG_CACHE_HOME=str(blocker)) for _ in range(2)] == [(1, True)] * 2
