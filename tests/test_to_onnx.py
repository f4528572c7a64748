"""onnxruntime runs our exports."""

import dataclasses

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st

import stagewise as sw
from probes import on_thresholds
from stagewise.export.graph import Graph
from stagewise.export.onnx_features import derived_values
from stagewise.features.arithmetic import OPERATIONS, Arithmetic
from stagewise.features.calendar import PARTS, Calendar
from stagewise.features.ridge import RidgeFeature
from stagewise.features.target_encoding import TargetEncoding
from stagewise.model.forest import EVERY_OUTPUT, MODEL_NODE, Forest
from tables import HASTY, labels_from, mixed, numbers
from test_network import network_of, smooth_table

X, Y = numbers(gaps=0.1)
X[:40, 1], X[40:80, 1], X[np.argsort(Y)[-90::2], 2] = np.inf, -np.inf, np.nan
FEW, THREE = {"n_estimators": 8, "max_depth": 4}, labels_from(Y, 3)
OPTIONS = onnxruntime.SessionOptions()
OPTIONS.intra_op_num_threads = 1


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def fed(column, kind):
    """As `docs/shipping.md` says."""
    if kind == "tensor(string)":
        return column.astype(object).fillna("").to_numpy(object)
    if column.dtype.kind == "M" and kind == "tensor(int64)":
        return column.to_numpy("M8[ns]").view(np.int64)
    if column.dtype.kind == "M":
        return ((column - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).to_numpy()
    return column.to_numpy(np.int64 if kind == "tensor(int64)" else float)


def assert_runs_alike(model, rows, path, **offset):
    model.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, OPTIONS)
    inputs = session.get_inputs()[: -1 if offset else None]
    if isinstance(rows, pd.DataFrame):
        feed = {
            each.name: fed(rows[name], each.type)[:, None] for each, name in zip(inputs, rows, strict=True)
        }
    else:
        feed = {"X": rows.astype(str).astype(object) if rows.dtype == object else rows}
    feed |= {name: values.reshape(len(rows), -1) for name, values in offset.items()}
    outputs, expected = session.run(None, feed), model.predict(rows, **offset)
    if hasattr(model, "classes_"):
        np.testing.assert_array_equal(
            outputs[0], expected.astype(str) if expected.dtype.kind == "M" else expected
        )
        expected = model.predict_proba(rows, **offset)
    np.testing.assert_allclose(outputs[-1], expected, rtol=1e-9, atol=1e-12, strict=True)
    first = session.run(None, {name: values[:1] for name, values in feed.items()})[-1]
    np.testing.assert_allclose(first, expected[:1], rtol=1e-9, atol=1e-12)
    return session


MODELS = {
    "squared": (sw.BoostRegressor(**FEW), Y + 1e9, {}),
    "columns": (sw.BoostRegressor(**FEW), np.c_[Y, 5 - Y], {"offset": np.c_[Y / 2, Y / 3]}),
    "poisson": (sw.BoostRegressor(loss="poisson", **FEW), np.abs(Y), {"offset": np.sin(Y)}),
    "band": (sw.BoostRegressor(loss=sw.losses.Quantile([0.45, 0.5, 0.55]), **FEW), Y, {"offset": Y / 9}),
    "constant": (sw.BoostRegressor(n_estimators=2), np.full(len(Y), 3.0), {}),
    "median": (sw.AdaBoostRegressor(n_estimators=7), Y, {}),
    "binary": (sw.BoostClassifier(**FEW), Y > 3, {}),
    "text": (sw.BoostClassifier(growth="symmetric", **FEW), np.array(["é", "b", "=c"], object)[THREE], {}),
    "dates": (sw.BoostClassifier(**FEW), THREE.astype("M8[D]"), {}),
    "one class": (sw.BoostClassifier(n_estimators=1), np.full(len(Y), 7), {}),
    "labels": (sw.BoostClassifier(**FEW), np.c_[Y > 1, Y < 3], {}),
    "exponential": (sw.GradientBoostingClassifier(loss="exponential", **FEW), (Y > 2) * 2.0, {}),
    "adaboost": (sw.AdaBoostClassifier(n_estimators=6), THREE.astype(np.int8), {}),
    "ranker": (sw.BoostRanker(**FEW), THREE, {"qid": np.arange(len(Y)) // 20}),
    "survival": (sw.BoostSurvival(**FEW), np.exp(Y), {"event": Y < 4}),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_link_with_gaps_infinities_and_values_on_thresholds(name, path):
    model, y, others = MODELS[name]
    rows = on_thresholds(model.fit(X, y, **others), X, len(X))
    assert_runs_alike(model, rows, path, **{name: others[name] for name in others.keys() & {"offset"}})


def test_every_kind_of_column(path):
    frame, y = mixed(900)
    rng = np.random.default_rng(0)
    uniforms = rng.integers(0, 6, (9, len(y)))
    frame = frame.assign(
        prediction=uniforms[0] > 2,
        day=pd.Timestamp("1969-12-29") + pd.to_timedelta(uniforms[1], "D"),
        instant=pd.to_datetime(1_700_000_000 * 10**9 + uniforms[2], unit="ns"),
        serial=2**60 + uniforms[3],
        account=pd.Categorical(2**60 + uniforms[4]),
        dose=pd.Categorical(uniforms[5] / 10),
        month=pd.Categorical(uniforms[6] - 2),
        blank=np.nan,
        unique=[f"row {number}" for number in range(len(y))],
        **{"": uniforms[7], "offset": uniforms[8]},
    )
    model = sw.BoostRegressor(n_estimators=40).fit(frame, y + 4 * (uniforms % 2).sum(axis=0))
    assert (model.feature_importances_ == 0).sum() == 2
    rows = frame.astype({"account": int, "dose": np.float32, "month": float})
    rows.loc[:30, ["shop", "account", "dose", "month"]] = "unseen", 5, 0.25, np.nan
    rows.loc[20:50, ["day", "instant"]] = pd.NaT
    session = assert_runs_alike(model, rows, path)
    assert [each.name for each in session.get_inputs()] == [name or "_" for name in frame]
    assert_runs_alike(model, frame, path)


def test_arrays_of_codes_text_and_large_integers(path):
    codes = np.c_[X, np.array([0, 3, -70, 2.5, np.nan])[labels_from(np.sin(Y), 5)]]
    model = sw.BoostRegressor(categorical_features=[4], **FEW).fit(codes, Y)
    codes[:50, 4] = 1
    assert_runs_alike(model, codes, path)
    for rows in (
        np.c_[X.astype(object), np.array(list("abc"))[THREE]],
        np.c_[2**60 + THREE, (Y * 9).astype(int)],
    ):
        assert_runs_alike(sw.BoostRegressor(**FEW).fit(rows, Y), rows, path)


@pytest.mark.parametrize(("classes", "effort"), [(0, "normal"), (3, "high")])
def test_neural_networks(classes, effort, path):
    frame, y = smooth_table(500)
    kind, y = (sw.BoostClassifier, labels_from(y, classes)) if classes else (sw.BoostRegressor, y)
    model = kind(effort=effort, **HASTY).fit(frame, y)
    assert len(network_of(model).networks) == (3 if effort == "high" else 1)
    frame.loc[:2, "a"] = [np.nan, np.inf, -1e300]
    assert_runs_alike(model, frame, path)


def lopsided_forest(rng):
    """Lone leaves, stumps, and roots with a leaf on one side, in any order."""
    shapes = [[0], [1, 0, 0], [1, 3, 0, 0, 0], [1, 0, 3, 0, 0], [1, 3, 5, 0, 0, 0, 0]]
    trees = [shapes[shape] for shape in rng.integers(len(shapes), size=rng.integers(1, 7))]
    starts = np.cumsum([0, *map(len, trees)])
    nodes = np.zeros(starts[-1], MODEL_NODE)
    nodes["left"] = np.concatenate(trees)
    nodes["column"] = rng.integers(X.shape[1], size=len(nodes)) * (nodes["left"] > 0)
    nodes["threshold"] = rng.normal(size=len(nodes))
    nodes["value"] = rng.normal(size=len(nodes))
    nodes["weight"] = 1
    return Forest(nodes, np.empty(0, np.uint32), starts, np.zeros(len(trees), np.int64), np.empty(0))


def operators(path):
    """The attributes of each TreeEnsemble."""
    return [
        {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        for node in onnx.load(path).graph.node
        if node.op_type == "TreeEnsemble"
    ]


@given(st.integers(0, 10**6))
def test_no_root_can_be_taken_for_a_leaf(path, seed):
    forest = lopsided_forest(np.random.default_rng(seed))
    model = sw.BoostRegressor(n_estimators=1).fit(X, Y)
    model.model_ = dataclasses.replace(model.model_, terms=forest, rounds=len(forest))
    assert_runs_alike(model, X, path)
    (trees,) = operators(path)
    for root in trees["tree_roots"]:  # onnxruntime before 1.24 looks only at these
        assert trees["nodes_truenodeids"][root] != trees["nodes_falsenodeids"][root]


@pytest.mark.parametrize("kind", [sw.BoostRegressor, sw.AdaBoostRegressor])
def test_deep_trees_on_many_categories(kind, path, monkeypatch):
    monkeypatch.setattr("stagewise.export.onnx_trees._SETS_AT_ONCE", 20)
    rng = np.random.default_rng(0)
    codes = rng.integers(0, [300, 200, 3], (6000, 3))
    y = np.sin(codes).sum(axis=1) + np.sin(codes[:, 0]) * np.cos(codes[:, 1])
    rows = np.c_[codes, y + rng.normal(size=len(y))]
    model = kind(n_estimators=6, max_depth=7, categorical_features=[0, 1, 2]).fit(rows, y)
    model.to_onnx(path)
    assert len(operators(path)) > 1
    for trees in operators(path):  # onnxruntime 1.22 would copy a subtree for each member
        assert "membership_values" not in trees
    rows[:90, :3] = np.resize([np.nan, 999], (90, 3))
    assert_runs_alike(model, rows, path)


def test_the_automatic_model_and_the_command(run, path):
    frame, y = mixed(400)
    hours = np.random.default_rng(0).integers(0, 10**5, len(y))
    frame["when"] = pd.Timestamp("1965-01-01") + pd.to_timedelta(hours, "h")
    y = y + 9 * (hours % 24 > 11) + 9 * (frame["a"] > frame["b"])
    sw.BoostClassifier(learning_rate=0.3).fit(frame, labels_from(y, 3)).save("m.sw")
    model = sw.load("m.sw")
    assert {Calendar, TargetEncoding} <= set(map(type, model.model_.transforms))
    rows = pd.concat([frame, mixed(400, seed=1)[0].assign(when=frame["when"].shift())])
    assert_runs_alike(model, rows, path)
    assert run("export", "m.sw", "-o", "command.onnx")[0] == 0
    assert path.with_name("command.onnx").read_bytes() == path.read_bytes()
    assert "cannot hold the automatic fit's derived columns" in run("export", "m.sw", "-o", "m.json")[2]


def test_vector_leaves_beside_plain_ones(path):
    frame, y = mixed(600)
    model = sw.BoostClassifier(n_estimators=20, max_depth=3).fit(frame, labels_from(y, 3))
    forest = model.model_.terms
    forest = dataclasses.replace(forest, tree_outputs=np.r_[[EVERY_OUTPUT] * 45, forest.tree_outputs[45:]])
    vectors = np.random.default_rng(0).normal(size=3 * forest.has_vector().sum())
    model.model_ = dataclasses.replace(
        model.model_, terms=dataclasses.replace(forest, vectors=vectors), rounds=50
    )
    assert_runs_alike(model, frame, path)


@given(st.integers(0, 10**6))
def test_derived_values_have_the_same_bits(seed):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(200, 3)) * 10.0 ** rng.integers(-3, 16, (200, 3))
    table[:60] = rng.choice([np.nan, np.inf, -np.inf, 0, -0.0, -86400, 951782400, -1e-9, 1, 2], (60, 3))
    table[:, 2] = rng.choice([0, 1, 2, np.nan], 200)
    derived = [
        Arithmetic([0, 1], list(OPERATIONS)[seed % 4]),
        Calendar([0], list(PARTS)[seed % 4]),
        TargetEncoding(
            [2, 0],
            [3, [-1.0, 0.0, 2.0][: seed % 4]],
            [0, 1, 3, 4, 7, 12, 19],
            rng.normal(size=(2, 7)).tolist(),
        ),
        RidgeFeature(
            [0, 1, 2], [[-9, 0.1, 1e3], [-1e9, 3, 7e8], [1, 1, 1]], rng.normal(size=(3, 2)).tolist()
        ),
    ]
    graph = Graph([])
    matrix = graph.input("X", float, 3)
    for each in derived:
        values = derived_values(graph, each, [graph.column(matrix, column) for column in each.columns])
        graph.output("values", values, float, [each.n_outputs])
    outputs = onnxruntime.InferenceSession(graph.finish(), OPTIONS).run(None, {"X": table})
    with np.errstate(all="ignore"):
        for each, values in zip(derived, outputs, strict=True):
            np.testing.assert_array_equal(values, each.transform(table).astype(np.float32).T)


def test_imported_models(path):
    rows = np.c_[np.where(X > -0.5, X.clip(0, 1), 0), THREE * 20]
    small = {"n_estimators": 4, "n_jobs": 1}
    lgb = lightgbm.LGBMRegressor(zero_as_missing=True, verbose=-1, **small).fit(
        rows, Y, categorical_feature=[4]
    )
    xgb = xgboost.XGBRegressor(feature_types=[*"qqqqc"], enable_categorical=True, **small).fit(rows, Y)
    rows[:90, 4] = np.resize([np.nan, 3, -1, 20.5], 90)
    for theirs in (lgb.booster_, xgb):
        theirs.save_model(path.with_suffix(".json"))
        assert_runs_alike(sw.load(path.with_suffix(".json")), rows, path)
    frame = pd.DataFrame(
        {"x": X[:, 0], "c": pd.Categorical.from_codes(THREE, [*"zyx"]), "n": pd.Categorical(Y // 2)}
    )
    lightgbm.LGBMRegressor(verbose=-1, **small).fit(frame, Y).booster_.save_model(path.with_suffix(".txt"))
    assert_runs_alike(sw.load(path.with_suffix(".txt")), frame, path)


def test_refusals(path, monkeypatch):
    rows, y = numbers(50)
    with pytest.raises(ValueError, match="this model is neither"):
        sw.AdaBoostRegressor(sw.learners.Linear(), n_estimators=2).fit(rows, y).to_onnx(path)
    huge = pd.DataFrame({"id": np.uint64(2**63) + (y > 2).astype(np.uint64)})
    model = sw.BoostRegressor(n_estimators=1).fit(huge, y)
    with pytest.raises(ValueError, match="Column 'id' has values that neither"):
        model.to_onnx(path)
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(ModuleNotFoundError, match="extra `onnx`"):
        model.to_onnx(path)
    assert not path.exists()
