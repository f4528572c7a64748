import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stagewise as sw
from stagewise.cli.main import PARAMETERS
from stagewise.estimators.loading import KINDS
from tables import mixed, numbers

QUICK = ["--n-estimators", "8"]


def sales():
    frame, y = mixed(400)
    rows = np.arange(400)
    frame = frame.round(3).assign(
        code=np.array(["007", "7", "070"])[rows % 3],
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rows % 50, "D"),
        flag=rows % 2 == 0,
    )
    return frame.assign(spend=(y + 9 * (rows % 3) + rows % 50 / 5 + 3 * (rows % 2)).round(3))


@pytest.fixture
def table():
    return sales()


def predictions(run, *words):
    status, out, _ = run("predict", *words)
    assert status == 0
    return pd.read_csv(io.BytesIO(out.encode()), engine="pyarrow")


def train(run, path, *words, target="spend"):
    status, out, err = run("train", path, "--target", target, "-o", "m.sw", *words)
    assert status == 0, err
    return out


@pytest.mark.parametrize(("suffix", "rounds"), [("csv", None), ("parquet", 8)])
def test_the_command_gives_the_librarys_model(run, table, suffix, rounds):
    shuffled = table.sample(frac=1, random_state=0)
    getattr(shuffled, f"to_{suffix}")(f"d.{suffix}")  # with pandas' index, which must not become a feature
    out = train(run, f"d.{suffix}", *QUICK * bool(rounds))
    for expected in (
        "Task: regression (inferred",
        "code (3)",
        "date: day",
        "constant",
        "RMSE",
        "Top columns",
    ):
        assert expected in out
    model = sw.BoostRegressor(n_estimators=rounds).fit(shuffled.drop(columns="spend"), shuffled["spend"])
    table[:1].iloc[:, ::-1].to_csv("one.csv", index=False)
    np.testing.assert_array_equal(
        predictions(run, "m.sw", f"d.{suffix}")["prediction"], model.predict(shuffled)
    )
    np.testing.assert_array_equal(predictions(run, "m.sw", "one.csv")["prediction"], model.predict(table[:1]))
    error = np.sqrt(np.mean((model.predict(table) - table["spend"]) ** 2))
    assert f"{error:.5g}" in run("evaluate", "m.sw", f"d.{suffix}")[1]


def test_the_held_out_score_is_held_out(run):
    rng = np.random.default_rng(0)
    pd.DataFrame(rng.normal(size=(500, 5)), columns=[*"abcd", "spend"]).to_csv("d.csv", index=False)
    out = train(run, "d.csv", "--n-estimators", 200)
    model, constant = map(float, next(line for line in out.splitlines() if "RMSE" in line).split()[1:])
    assert model > constant


@pytest.mark.parametrize(
    "labels",
    [
        ["no", "yes"],
        ["0", "1"],
        ["true", "false"],
        ["01", "02", "None"],
        ["+", "-"],
        ["a,b", 'say "hi"', "é\nx"],
    ],
)
def test_labels_come_back_as_the_file_spells_them(run, labels):
    y = np.resize(labels, 120)
    pd.DataFrame({"x": np.arange(120) % len(labels), "y": y}).to_csv("d.csv", index=False)
    assert "Task: classification" in train(run, "d.csv", *QUICK, target="y")
    assert run("predict", "m.sw", "d.csv", "-o", "out.csv")[0] == 0
    written = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert written["prediction"].tolist() == y.tolist()
    assert written.columns.tolist() == ["prediction", *(f"probability_{label}" for label in sorted(labels))]
    assert ["accuracy", "1"] in [
        line.split()[:2] for line in run("evaluate", "m.sw", "d.csv")[1].splitlines()
    ]


def test_a_label_never_becomes_a_formula(run):
    pd.DataFrame({"x": [0, 1] * 30, "y": ["=1+1", "-3"] * 30}).to_csv("d.csv", index=False)
    train(run, "d.csv", *QUICK, target="y")
    assert predictions(run, "m.sw", "d.csv")["prediction"][:2].tolist() == ["'=1+1", "-3"]
    run("predict", "m.sw", "d.csv", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet")["prediction"][0] == "=1+1"


def test_options_reach_the_model(run, table):
    table.assign(stars=np.arange(400) % 5, zone=np.arange(400) % 4).to_csv("d.csv", index=False)
    words = [
        "--task",
        "regression",
        "--drop",
        "spend",
        "--categorical",
        "zone",
        "--max-depth",
        "none",
        "--max-leaves",
        4,
    ]
    assert "regression (by the flags)" in train(run, "d.csv", *QUICK, *words, target="stars")
    model = sw.load("m.sw")
    assert model.chosen_params_.items() >= {"n_estimators": 8, "max_depth": None, "max_leaves": 4}.items()
    assert "spend" not in model.feature_names_in_
    assert model.model_.schema.category_counts()[-1] == 4
    assert PARAMETERS.keys() - {"distribution", "family", "variance_power"} <= {
        name for pair in KINDS.values() for kind in pair for name in kind().get_params()
    }


def test_codes_that_look_a_little_like_numbers_stay_categories(run):
    rows = np.arange(200)
    codes = {"children": np.resize([*"0123456", "7+"], 200), "seat": [f"{row % 30}A" for row in rows]}
    pd.DataFrame(codes | {"term": np.resize(["36 months", "60 months"], 200), "y": rows}).to_csv(
        "d.csv", index=False
    )
    assert "category: children (8), seat (30), term (2)" in train(run, "d.csv", *QUICK, target="y")


def test_na_can_be_kept_as_a_class(run):
    Path("d.csv").write_text("x,y\n" + "0,NA\n1,EU\n" * 20)
    train(run, "d.csv", *QUICK, "--categorical", "y", target="y")
    assert sw.load("m.sw").classes_.tolist() == ["EU", "NA"]
    assert "on 40 rows" in run("evaluate", "m.sw", "d.csv")[1]


def test_rows_without_a_target_are_counted(run, table):
    table.assign(spend=table["spend"].where(table.index >= 7)).to_csv("d.csv", index=False)
    assert "Left out 7 of 400 rows" in train(run, "d.csv", *QUICK)
    assert len(predictions(run, "m.sw", "d.csv")) == 400


def test_models_fitted_in_python(run):
    X, y = numbers()
    model = sw.BoostRegressor(n_estimators=3).fit(X, y)
    model.save("m.sw")
    pd.DataFrame(X).to_csv("d.csv", index=False)
    np.testing.assert_array_equal(predictions(run, "m.sw", "d.csv")["prediction"], model.predict(X))
    pd.DataFrame(X).to_csv("d.csv", index=False, header=False)
    assert "header" in run("predict", "m.sw", "d.csv")[2]
    frame = pd.DataFrame(
        {"land": ["NA", " FR", "DE"] * 20, "kind": pd.Categorical([1.0, 2.0, None, 2.0] * 15)}
    )
    model.fit(frame, np.arange(60) % 12).save("m.sw")
    frame.to_csv("d.csv", index=False)
    np.testing.assert_array_equal(predictions(run, "m.sw", "d.csv")["prediction"], model.predict(frame))


TRAIN = ["train", "d.csv", "-o", "out", "--target"]
MANY = "".join(f"{row}.5,{row % 2}\n" for row in range(30))


@pytest.mark.parametrize(
    ("words", "content", "cause"),
    [
        ([*TRAIN, "prize"], "x,price\n1,2\n", "Did you mean 'price'"),
        ([*TRAIN, "y"], "", "is empty"),
        ([*TRAIN, "y"], "x,y\n", "no rows"),
        ([*TRAIN, "y"], "y\n1\n2\n", "no columns to learn from"),
        ([*TRAIN, "y"], "x,y\n1,1\n2,1\n", "one value only"),
        ([*TRAIN, "y"], "x,x,y\n1,2,3\n", "2 columns named 'x'"),
        ([*TRAIN, "y"], f"x,y\n{MANY}1,2,3\n{MANY}", "Line 32"),
        ([*TRAIN, "y"], f"x,y\n{MANY}1\n{MANY}", "Line 32"),
        ([*TRAIN, "y"], f"x,y\n{MANY}oops,1\n", "'x' holds numbers, but data row 31 has 'oops'"),
        ([*TRAIN, "y"], f"x,y\n{MANY.replace(',', ' kg,')}", "data row 1 has '0.5 kg'"),
        ([*TRAIN, "y"], "x,y\n01/02/1990,1\n01/03/1990,2\n", "--date-format %d/%m/%Y"),
        ([*TRAIN, "y"], f"x,y\n{MANY}Total,15\n", "looks like a total"),
        ([*TRAIN, "y"], f"x,y\n{MANY}1,inf\n", "infinite"),
        ([*TRAIN, "y", "--encoding", "utf-8"], "x,y\ncaf\udce9,1\nb,2\n", "not all utf-8"),
        ([*TRAIN, "y"], "PAR1 and then rubbish", "Parquet"),
        ([*TRAIN, "y", "--task", "regression"], "x,y\n1,a\n2,b\n", "must be numeric"),
        ([*TRAIN, "y", "--learning-rate", "-1"], "", "learning_rate must be"),
        ([*TRAIN, "y", "--loss", "cox"], f"x,y\n{MANY}", "needs --event"),
        ([*TRAIN, "y", "--method", "gradient", "--alpha", "0.1"], f"x,y\n{MANY}", "--loss quantile"),
        ([*TRAIN, "y", "--lerning-rate", "1"], "", "--lerning-rate"),
        (["train", "d.csv", "-o", "out"], "x,y\n1,2\n", "--target"),
        (["predict", "m.sw", "d.csv", "-o", "out.xlsx"], "x\n1\n", "not as .xlsx"),
        (["predict", "m.sw", "d.csv", "--keep", "prediction"], "x,prediction\n1,2\n", "clash"),
        (["train", "nowhere.csv", "--target", "y", "-o", "out"], "", "No such file"),
        (["train", "d.csv", "--target", "y", "-o", "d.csv"], f"x,y\n{MANY}", "would be destroyed"),
        (["train", "d.csv", "--target", "y", "-o", "no/m.sw"], f"x,y\n{MANY}", "Cannot write"),
        (["predict", "d.csv", "d.csv", "-o", "out"], "x\n1\n", "not a stagewise model"),
        (["predict", "m.sw", "d.csv", "-o", "out"], "z\n1\n", "no column named 'x'"),
        (["predict", "m.sw", "d.csv", "-o", "out"], "x\n1\nten\n", "data row 2 has 'ten'"),
        (["predict", "m.sw", "d.csv", "-o", "m.sw"], "x\n1\n", "would be destroyed"),
        (["evaluate", "m.sw", "d.csv"], "x,y\n1,a\n", "--target"),
        (["evaluate", "m.sw", "d.csv", "--target", "y"], "x,y\n1,c\n", "label 'c'"),
    ],
)
def test_a_mistake_gives_one_line_and_destroys_nothing(run, words, content, cause):
    sw.BoostClassifier(n_estimators=1).fit({"x": [1.0, 2.0]}, ["a", "b"]).save("m.sw")
    Path("d.csv").write_bytes(content.encode(errors="surrogateescape"))
    Path("out").write_text("precious")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, err = run(*words)
    assert status != 0
    assert cause in err
    assert err.startswith("stagewise: error: ") and err.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "stagewise", "train", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--target" in done.stdout
    assert not {"sklearn", "numba", "numpy"} & set(done.stderr.split())


@pytest.mark.parametrize(
    ("words", "model"),
    [
        (
            ["gradient", "--loss", "quantile", "--alpha", 0.8],
            sw.GradientBoostingRegressor(loss="quantile", alpha=0.8),
        ),
        (["gradient", "--early-stopping-rounds", 2], sw.GradientBoostingClassifier(n_iter_no_change=2)),
        (["adaboost", "--algorithm", "gentle"], sw.AdaBoostClassifier(algorithm="gentle")),
        (["adaboost", "--max-leaf-nodes", 5], sw.AdaBoostRegressor(max_leaf_nodes=5)),
        (["linear"], sw.GradientBoostingClassifier(estimator=sw.learners.Linear())),
        (["spline"], sw.GradientBoostingRegressor(estimator=sw.learners.Spline())),
    ],
)
def test_every_method(run, table, words, model):
    if hasattr(model, "predict_proba"):
        table = table.assign(spend=np.where(table["spend"] > 20, "much", "little"))
    table.to_csv("d.csv", index=False)
    assert "constant" in train(run, "d.csv", *QUICK, "--method", *words)
    expected = (
        model.set_params(n_estimators=8).fit(table.drop(columns="spend"), table["spend"]).predict(table)
    )
    np.testing.assert_array_equal(predictions(run, "m.sw", "d.csv")["prediction"], expected)
    assert run("evaluate", "m.sw", "d.csv")[0] == 0
    assert (
        "--gamma is not a setting"
        in run("train", "d.csv", "--target", "spend", "-o", "m.sw", "--gamma", 1, "--method", words[0])[2]
    )


def test_a_closed_pipe_does_not_lose_the_fit(run, monkeypatch):
    def closed(*_):
        raise OSError("closed")

    Path("t.csv").write_text("a,y\n" + "".join(f"{row},{row / 2}\n" for row in range(50)))
    monkeypatch.setattr("stagewise.cli.train._print_columns", closed)
    assert run("train", "t.csv", "--target", "y", "--n-estimators", 3, "-o", "m.sw")[0] == 1
    assert sw.load("m.sw").n_estimators_ == 3
