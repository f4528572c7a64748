"""The GPU gives the CPU's bits. These run on Numba's simulator, or with NUMBA_ENABLE_CUDASIM=0 on a GPU."""

import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import stagewise as sw
from every_loss import CASES, COMPARING_ROWS
from tables import labels_from, mixed, numbers, raw_scores

pytest.importorskip("numba_cuda")
from stagewise.backends.cuda import grower, launch, memory
from stagewise.backends.cuda.dialect import SIMULATED
from stagewise.backends.cuda.leaves import sum_trees

on_hardware = pytest.mark.skipif(SIMULATED, reason="needs a GPU")
ROWS = 70 if SIMULATED else 150_000
SHAPE = (
    {"n_estimators": 2, "max_depth": 3, "max_bin": 6} if SIMULATED else {"n_estimators": 8, "max_depth": 7}
)

# Between them they leave in the compiled formula every function that a GPU may run.
CUSTOM_FUNCTIONS = {
    "logarithm": lambda y, f: math.log(math.cosh(y - f)),
    "fractional power": lambda y, f: (0.1 + (y - f) ** 2) ** 0.75,
    "root": lambda y, f: math.sqrt(1 + (y - f) ** 2) + abs(y - f) + math.tanh(f) / 9,
}


@pytest.fixture(autouse=True)
def quick_switches():
    """The simulator's threads wait for each other by spinning."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def assert_same_bits(kind, settings, X, y, **arguments):
    cpu, gpu = (
        kind(**{**SHAPE, **settings}, device=device).fit(X, y, **arguments) for device in ("cpu", "cuda")
    )
    assert (cpu.model_.terms.nodes["left"] > 0).sum() > 1
    assert gpu.model_.terms.nodes.tolist() == cpu.model_.terms.nodes.tolist()
    assert np.array_equal(gpu.model_.terms.right_sets, cpu.model_.terms.right_sets)
    assert np.array_equal(gpu.model_.base_score, cpu.model_.base_score)
    assert gpu.history_ == cpu.history_
    return gpu


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"growth": "symmetric", "colsample_bylevel": 0.7},
        {"growth": "leafwise", "max_leaves": 5 if SIMULATED else 90, "max_depth": None},
        {"growth": "depthwise", "max_leaves": 5 if SIMULATED else 90},
        {"subsample": 0.7, "colsample_bytree": 0.7, "colsample_bynode": 0.6},
        {"monotone_constraints": {0: 1, 1: -1}, "interaction_constraints": [[0, 1]], "growth": "symmetric"},
        {"monotone_constraints": {0: 1, 1: 1}, "interaction_constraints": [[0, 1], [1, 2]]},
        {"reg_alpha": 0.5, "gamma": 0.1, "min_child_weight": 4},
    ],
    ids=str,
)
def test_growths_sampling_and_penalties(settings):
    assert_same_bits(sw.BoostRegressor, settings, *numbers(ROWS, 3, gaps=0.1))


@pytest.mark.parametrize("classes", [2, 3])
def test_classes_with_weights_and_validation(classes):
    X, y = numbers(ROWS + 20, 3, gaps=0.1)
    labels, weights = labels_from(y, classes), np.random.default_rng(0).uniform(0.2, 3, ROWS)
    arguments = {"sample_weight": weights, "X_val": X[ROWS:], "y_val": labels[ROWS:]}
    assert_same_bits(sw.BoostClassifier, {}, X[:ROWS].astype(np.float32), labels[:ROWS], **arguments)


@pytest.mark.parametrize("name", [name for name in CASES if name not in COMPARING_ROWS])
def test_every_loss_with_weights_an_offset_and_constraints(name):
    X, signal = numbers(ROWS // 2, 2, gaps=0.1)
    y, others = CASES[name].data(signal)
    settings = {"loss": CASES[name].loss} | ({"max_depth": 1} if SIMULATED else {})
    if name != "multiclass":
        settings["monotone_constraints"], others["offset"] = {0: 1}, np.sin(np.arange(len(y))) / 5
    assert_same_bits(CASES[name].kind, settings, X, y, sample_weight=1 + np.arange(len(y)) % 3 / 2, **others)


@pytest.mark.parametrize("name", CUSTOM_FUNCTIONS)
def test_the_functions_of_a_custom_loss(name):
    settings = {"loss": sw.losses.Custom(CUSTOM_FUNCTIONS[name])} | ({"max_depth": 1} if SIMULATED else {})
    assert_same_bits(sw.BoostRegressor, settings, *numbers(ROWS // 2, 2))


@pytest.mark.parametrize(
    ("capability", "cuda_version", "advice"),
    [((7, 0), 13000, "cuda12 extra"), ((6, 1), 12090, "needs 7.0"), ((6, 1), 13000, "needs 7.0")],
)
def test_an_old_gpu_is_told_what_it_needs(capability, cuda_version, advice, monkeypatch):
    monkeypatch.setattr(launch.driver, "CUDA_VERSION", cuda_version)
    with pytest.raises(RuntimeError, match=advice):
        launch.compile_to_ptx(None, (), capability)


def test_a_fit_resumes_on_either_device():
    X, y = numbers(ROWS, 2)
    halves = sw.BoostRegressor(**SHAPE | {"n_estimators": 1}, eval_metric="mae", warm_start=True).fit(X, y)
    halves.set_params(**SHAPE, device="cuda").fit(X, y, X_val=X[:9], y_val=y[:9])
    assert np.array_equal(halves.predict(X), sw.BoostRegressor(**SHAPE).fit(X, y).predict(X))
    assert halves.history_["mae"][-1] == pytest.approx(np.abs(halves.predict(X[:9]) - y[:9]).mean())


def test_wide_bins():
    settings = {"max_bin": 3000} | ({"max_depth": 1} if SIMULATED else {})
    assert_same_bits(sw.BoostRegressor, settings, *numbers(max(ROWS, 300), 2, gaps=0.05))


def test_a_heavy_row_takes_two_words():
    X, y = numbers(ROWS, 2)
    assert_same_bits(sw.BoostRegressor, {}, X, y, sample_weight=np.where(np.arange(ROWS), 1, 1e9))


def test_a_wild_target_takes_two_words():
    X, y = numbers(ROWS, 2)
    y[:2], X[1] = (1e9, -1e9), X[0]
    assert_same_bits(sw.BoostRegressor, {}, X, y)


@pytest.mark.parametrize("growth", ["depthwise", "symmetric"])
def test_categories(growth):
    frame, y = mixed(ROWS)
    model = assert_same_bits(sw.BoostRegressor, {"growth": growth}, frame[["a", "shop"]], y)
    assert len(model.model_.terms.right_sets)


def test_a_category_too_large_for_a_byte():
    street = np.arange(max(ROWS, 780)) % 260
    X = np.column_stack([street, np.arange(len(street)) % 7])
    settings = {"categorical_features": [0], "subsample": 0.9} | ({"max_depth": 1} if SIMULATED else {})
    model = assert_same_bits(sw.BoostRegressor, settings, X, np.sign(np.sin(street)) + X[:, 1] / 99)
    assert len(model.model_.terms.right_sets) > 8


def test_sparse_columns():
    X, y = numbers(ROWS, 3)
    X[np.arange(ROWS) % 10 > 0, 1:] = 0
    assert_same_bits(sw.BoostRegressor, {}, scipy.sparse.csr_array(X), y + 20 * X[:, 1])


def test_more_columns_than_a_tile():
    X, y = numbers(ROWS // 3, 34)
    assert_same_bits(
        sw.BoostRegressor, {"max_depth": 1} if SIMULATED else {}, np.asfortranarray(X[:, ::-1]), y
    )


def test_a_tree_that_outlasts_the_launched_steps_and_the_histograms(monkeypatch):
    monkeypatch.setattr(grower, "_MAX_STEPS_PER_SYNC", 2)
    monkeypatch.setattr(grower, "_BUDGET", grower._BUDGET._replace(histogram_bytes=0))
    assert_same_bits(sw.BoostRegressor, {"max_depth": None, "n_estimators": 1}, *numbers(min(ROWS, 3000), 2))


def test_the_automatic_fit():
    settings = {"n_estimators": None, "early_stopping_rounds": 1, "learning_rate": 1.0, "max_depth": 1}
    X, y = numbers(ROWS // 2, 2)
    assert_same_bits(
        sw.BoostRegressor, settings | {"effort": "low", "callbacks": [lambda round: round.number == 2]}, X, y
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_a_blend_with_derived_features_extra_trees_and_multi_output_trees(classes, monkeypatch):
    if SIMULATED:
        monkeypatch.setattr("stagewise.auto.search._MAX_ROUNDS", 1)
        monkeypatch.setattr("stagewise.features.arithmetic._MAX_PROPOSALS", 1)
    X, y = numbers(min(ROWS // 3, 20_000) + 10, 2)
    settings, labels = {"n_estimators": None, "max_depth": 2, "max_leaves": 3}, labels_from(y, classes)
    model = assert_same_bits(
        sw.BoostClassifier, settings, X[10:], labels[10:], X_val=X[:10], y_val=labels[:10]
    )
    assert "extra trees" in model.summary()


def test_no_column_varies():
    model = sw.BoostRegressor(n_estimators=1, max_depth=1, device="cuda").fit(np.ones((4, 2)), [1, 2, 3, 6])
    assert model.predict(np.ones((1, 2))) == pytest.approx(3)


def test_prediction():
    frame, y = mixed(2000)
    fitted = sw.BoostClassifier(n_estimators=4).fit(frame, labels_from(y, 3))
    model = fitted.model_
    sums = sum_trees(model.terms, model.schema.category_counts(), fitted._encode(frame[:100]), 3)
    assert np.array_equal(sums + model.base_score, raw_scores(fitted, frame[:100]))


@on_hardware
@pytest.mark.parametrize("layout", ["C", "F", "strided", "integers"])
def test_cupy_arrays(layout):
    cupy = pytest.importorskip("cupy")
    X, y = numbers(ROWS, 6, gaps=0 if layout == "integers" else 0.1)
    X[:, 2], weights = np.arange(ROWS) % 5, np.arange(ROWS) % 3
    X = (X * 50).astype(np.int32) if layout == "integers" else X
    resident = (
        cupy.asarray(X.repeat(2, 1))[:, ::2]
        if layout == "strided"
        else cupy.asarray(X, order="CF"[layout == "F"])
    )
    for settings, weighted in (({}, None), ({"categorical_features": [2]}, weights)):
        cpu = sw.BoostRegressor(**SHAPE, **settings).fit(X, y, weighted)
        gpu = sw.BoostRegressor(**SHAPE, **settings, device="cuda").fit(resident, cupy.asarray(y), weighted)
        assert np.array_equal(gpu.predict(resident), cpu.predict(X))
        assert np.array_equal(gpu.predict(resident[:1]), cpu.predict(X[:1]))
        assert np.array_equal(resident.get(), X, equal_nan=True)


@on_hardware
def test_too_little_memory_is_named():
    with pytest.raises(MemoryError, match="GPU has too little memory"):
        memory.empty(2**40, np.uint8)


def test_what_a_gpu_cannot_do_is_refused():
    with pytest.raises(ValueError, match=r"trace=True.*device='cpu'"):
        sw.BoostRegressor(device="cuda", trace=True).fit(*numbers(20))
    for name in COMPARING_ROWS:
        y, others = CASES[name].data(numbers(40)[1])
        with pytest.raises(ValueError, match=f"'{name}' needs device='cpu'"):
            CASES[name].kind(loss=name, device="cuda").fit(numbers(40)[0], y, **others)
    with pytest.raises(ValueError, match="rounds differently"):
        sw.BoostRegressor(loss=sw.losses.Custom(lambda y, f: -np.cos(y - f)), device="cuda").fit(*numbers(20))
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda'"):
        sw.BoostRegressor(device="gpu").fit(*numbers(20))


def test_without_a_gpu_a_fit_says_so_and_a_model_still_predicts(tmp_path):
    X, y = numbers(20, 2)
    sw.BoostRegressor(n_estimators=1, max_depth=1, device="cuda").fit(X, y).save(tmp_path / "m.sw")
    code = "import stagewise as sw; m = sw.load('m.sw'); print(len(m.predict([[0, 0]])))"
    code += "; m.fit([[0], [1]], [0, 1])"
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "1\n"
    assert "RuntimeError: device='cuda' found" in done.stderr
    assert "or set device='cpu'" in done.stderr


@pytest.mark.skipif(not SIMULATED, reason="on a GPU, the other tests compile them")
def test_every_kernel_compiles_to_ptx_with_no_fused_arithmetic(tmp_path, monkeypatch):
    signatures, simulate = {}, launch._Simulation.__call__

    def record(self, *more):
        signatures[self._kernel.function.__name__] = tuple(map(launch.type_of, (*self._arguments, *more)))
        simulate(self, *more)

    monkeypatch.setattr(launch._Simulation, "__call__", record)
    X = scipy.sparse.csr_array(np.column_stack([np.arange(12), np.arange(12) == 0]))
    for settings in ({"n_estimators": 1, "subsample": 1}, {"callbacks": [lambda round: True]}):
        sw.BoostRegressor(loss="huber", max_depth=1, device="cuda", **settings).fit(X, np.arange(12))
    stop = [lambda round: True]
    sw.BoostClassifier(max_depth=1, device="cuda", callbacks=stop).fit(
        X, np.arange(12) % 3, X_val=X, y_val=np.arange(12) % 3
    )
    test_prediction()
    losses = [(sw.losses.LogLoss(), 3)]
    for name, case in CASES.items():
        loss, target = case.kind(loss=case.loss).get_loss(), np.arange(1.0, 3)
        losses += [(loss.suited_to(target, None).for_newton_trees(), 1)] * (name not in COMPARING_ROWS)
    for function in CUSTOM_FUNCTIONS.values():
        losses.append((sw.losses.Custom(function).suited_to(target, None).for_newton_trees(), 1))
    (tmp_path / "signatures").write_bytes(pickle.dumps((signatures, losses)))
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), tmp_path / "signatures"]
    subprocess.run(command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "0"}, check=True)
    assert len(list(tmp_path.glob("*.ptx"))) > 20
