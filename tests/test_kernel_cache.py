"""Each case runs a copy of the package in a process of its own."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stagewise
from stagewise.runtime import cache

PROGRAM = "from stagewise.boosting.probe import answer; print(answer())"
CALLER = """
from stagewise.boosting.callee import value
from stagewise.runtime.jit import kernel
@kernel
def answer():
    return value()
"""
CALLEE = "from stagewise.runtime.jit import inline\n@inline\ndef value():\n    return {}\n"
FORMULA_PROGRAM = """
import numpy as np
from stagewise.boosting.callee import value
from stagewise.losses.evaluation import FormulaArguments, GradientBuffers, ThreadPool, Workspace, pointwise
workspace = Workspace.of(ThreadPool(1))
buffers = GradientBuffers.at(np.zeros(1), np.empty(0, np.float32), np.zeros((1, 1)))
pointwise(value).run(buffers, FormulaArguments(0, 0.0, 0.0), workspace)
print(int(workspace.scratch[0, 0, 0]))
"""
# Permissions do not bind root, so the attempt to write is made to fail.
READ_ONLY = """
import tempfile
def refuse(*arguments, **named):
    raise PermissionError
tempfile.TemporaryFile = refuse
"""
UNREHEARSED = """
import gc, importlib, pkgutil, numba, stagewise
from stagewise.cli.main import main
assert main(["compile"]) == 0
for module in pkgutil.walk_packages(stagewise.__path__, "stagewise."):
    if module.name.split(".")[1] not in ("__main__", "cuda", "plot", "report"):
        importlib.import_module(module.name)
for each in gc.get_objects():
    if type(each) is numba.core.registry.CPUDispatcher and each.__module__.startswith("stagewise"):
        if not each.signatures:
            print(each.__qualname__)
"""


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(
        Path(stagewise.__file__).parent, tmp_path / "stagewise", ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "stagewise/boosting/probe.py").write_text(CALLER)
    (tmp_path / "stagewise/boosting/callee.py").write_text(CALLEE.format(1))
    return tmp_path


def run(folder, program=PROGRAM, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    done = subprocess.run(
        [sys.executable, "-B", "-c", program],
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


def test_only_an_edit_that_a_kernel_could_reach_compiles_it_again(folder):
    boosting = folder / "stagewise/boosting"
    (boosting / "callee.py").write_text(
        "from stagewise.boosting.constant import (\n    ONE,\n)\n" + CALLEE.format("ONE")
    )
    (boosting / "constant.py").write_text("ONE = 1")
    assert run(folder) == (1, True)
    for unreached in ("cli/main.py", "estimators/newton.py", "boosting/train.py"):
        with (folder / "stagewise" / unreached).open("a") as file:
            file.write("# Edited.\n")
    assert run(folder) == (1, False)
    (boosting / "constant.py").write_text("ONE = 2")
    assert run(folder) == (2, True)


def test_the_stamp_sees_every_import_that_a_module_makes_as_it_loads():
    """The command and the report import the package whole, but they have no kernels."""
    for path in Path(stagewise.__file__).parent.rglob("*.py"):
        source = path.read_text()
        statements = ast.parse(source).body
        imported = [node.module for node in statements if isinstance(node, ast.ImportFrom)]
        imported += [name.name for node in statements if isinstance(node, ast.Import) for name in node.names]
        ours = {module for module in imported if module.startswith("stagewise.")}
        assert ours <= {module for module, _ in cache._IMPORT.findall(source)}, path
        assert not any(isinstance(node, ast.ImportFrom) and node.level for node in statements), path


def test_an_edit_of_a_formula_compiles_the_kernel_that_is_made_from_it(folder):
    formula = CALLEE.replace("value()", "value(y, score, shape, delta)")
    for loss in (1, 2):
        (folder / "stagewise/boosting/callee.py").write_text(formula.format(f"{loss}.0, 0.0, 1.0"))
        assert run(folder, FORMULA_PROGRAM) == (loss, True)


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache folder is set through XDG_CACHE_HOME")
def test_no_writable_folder_is_no_error(folder):
    blocker = folder / "stagewise/boosting/__pycache__"
    blocker.touch()
    assert [run(folder, XDG_CACHE_HOME=str(blocker)) for _ in range(2)] == [(1, True)] * 2


def test_a_cache_that_its_owner_filled_serves_a_process_that_cannot_write(folder):
    assert run(folder) == (1, True)
    assert run(folder, READ_ONLY + PROGRAM) == (1, False)


def test_the_command_refuses_at_once_if_it_cannot_write(folder):
    program = READ_ONLY + "from stagewise.cli.main import main; print(main(['compile']))"
    assert run(folder, program) == (1, False)


def test_the_command_reaches_every_kernel():
    """This one runs the package itself, whose cache the other tests share."""
    done = subprocess.run([sys.executable, "-c", UNREHEARSED], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[1:] == []
    assert done.stdout.startswith("The kernels are cached under")


def test_serving_imports_nothing_slow_that_it_does_not_need():
    program = (
        "import sys, sklearn.base; needed = set(sys.modules); import stagewise as sw;"
        "model = sw.load(sys.argv[1]);"
        "model.predict_one([None] * model.n_features_in_); print(*sys.modules.keys() - needed)"
    )
    saved = Path(__file__).with_name("saved") / "format-1-trees.sw"
    done = subprocess.run([sys.executable, "-c", program, saved], capture_output=True, text=True, check=True)
    assert not {"pandas", "scipy.stats", "scipy.optimize", "sklearn.metrics", "dask"} & set(
        done.stdout.split()
    )
