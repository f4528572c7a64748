"""The command on files of every format, whole and in batches."""

import gzip
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

import stagewise as sw
from test_command import QUICK, predictions, sales, train


@pytest.fixture
def table():
    return sales()


def written(method, **settings):
    def write(table):
        getattr(table, method)(stream := io.BytesIO(), index=False, **settings)
        return stream.getvalue()

    return write


EUROPEAN = written("to_csv", sep=";", decimal=",", date_format="%d.%m.%Y", encoding="cp1252")
SAVINGS = {
    "it's [1].csv": lambda table: b"Sales report\n\n" + EUROPEAN(table),
    'a "b".tsv.gz': lambda table: gzip.compress(written("to_csv", sep="\t", encoding="utf-16")(table)),
    "d.xlsx": written("to_excel", startrow=2, startcol=1),
    "d.jsonl": written("to_json", orient="records", lines=True, date_format="iso"),
}


@pytest.mark.parametrize("name", SAVINGS)
def test_any_file_gives_the_same_model_and_predictions(run, table, name):
    table = table.assign(code=table["code"].replace("070", "Zürich"))
    Path(name).write_bytes(SAVINGS[name](table))
    train(run, name, *QUICK)
    model = sw.BoostRegressor(n_estimators=8).fit(table.drop(columns="spend"), table["spend"])
    table.rename(columns=str.upper).to_csv("clean.csv", index=False)
    for path in (name, "clean.csv"):
        np.testing.assert_array_equal(predictions(run, "m.sw", path)["prediction"], model.predict(table))


def test_train_says_how_it_read_the_file(run, table):
    table = table.assign(code=table["code"].replace("070", "Zürich"))
    Path("d.csv").write_bytes(b"Sales report\n" + EUROPEAN(table) + b";;\n")
    out = train(run, "d.csv", *QUICK)
    for expected in ("line 2 as the header", "cp1252", "1 empty row", "%d.%m.%Y", "Read 'spend' with"):
        assert expected in out


def test_a_short_file_is_read_as_the_training_file_was(run):
    days, rows = pd.date_range("2024-01-01", periods=300), np.arange(300)
    frame = pd.DataFrame({"day": days, "size": rows % 7 * 999.5, "y": rows + rows % 7 * 40})
    Path("d.csv").write_bytes(EUROPEAN(frame))
    train(run, "d.csv", *QUICK, target="y")
    Path("one.csv").write_text("day;size\n01.09.2024;5.997\n")
    status, out, err = run("predict", "m.sw", "one.csv")
    expected = sw.load("m.sw").predict({"day": pd.to_datetime(["2024-09-01"]), "size": [5997]})
    assert (status, float(out.split()[1])) == (0, expected[0])
    assert "2024-09-01" in err


@pytest.mark.parametrize("method", ["to_csv", "to_parquet", "to_json"])
def test_predict_works_in_batches_and_keeps_ids(run, table, method, monkeypatch):
    monkeypatch.setattr("stagewise.cli.predict._CELLS_PER_BATCH", 1000)
    model = sw.BoostRegressor(n_estimators=8).fit(table.drop(columns="spend"), table["spend"])
    model.save("m.sw")
    table = table.assign(id=["NA", "=A1", "a,b", *(f"{row:04}" for row in range(397))])
    settings = {"orient": "records", "lines": True, "date_format": "iso"} if method == "to_json" else {}
    Path("d").write_bytes(written(method, **settings)(table))
    for output in ("out.tsv", "out.parquet"):
        assert "Wrote 400 " in run("predict", "m.sw", "d", "--keep", "id", "-o", output)[2]
    assert pyarrow.parquet.ParquetFile("out.parquet").num_row_groups > 3
    expected = {"prediction": model.predict(table).tolist(), "id": table["id"].tolist()}
    assert pd.read_parquet("out.parquet").to_dict("list") == expected
    expected["id"][1] = "'=A1"
    text = pd.read_csv("out.tsv", sep="\t", keep_default_na=False, dtype=str).astype({"prediction": float})
    assert text.to_dict("list") == expected


def test_batches_are_read_alike_or_not_at_all(run, monkeypatch):
    monkeypatch.setattr("stagewise.cli.predict._CELLS_PER_BATCH", 2)
    model = sw.BoostRegressor(n_estimators=8).fit({"day": pd.date_range("2024", periods=300)}, np.arange(300))
    model.save("m.sw")
    Path("d.csv").write_text("day\n13/01/2024\n14/01/2024\n01/09/2024\n")
    expected = model.predict({"day": pd.to_datetime(["2024-01-13", "2024-01-14", "2024-09-01"])})
    np.testing.assert_array_equal(predictions(run, "m.sw", "d.csv")["prediction"], expected)
    Path("d.csv").write_text("day\n13/01/2024\n14/01/2024\n01/19/2024\n")
    assert "--date-format" in run("predict", "m.sw", "d.csv", "-o", "out.csv")[2]
    assert not Path("out.csv").exists()
    Path("d.csv").write_text("day\n")
    assert run("predict", "m.sw", "d.csv")[:2] == (0, "prediction\n")


@pytest.mark.parametrize("columns", ["abc", "a"])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_row_of_missing_values_gets_its_prediction(run, columns, suffix):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(99, len(columns))), columns=list(columns))
    model = sw.BoostRegressor(n_estimators=8).fit(frame, frame["a"])
    model.save("m.sw")
    frame = frame.round(2)
    frame.iloc[[0, 5, 6]] = np.nan
    Path(f"d.{suffix}").write_bytes(written("to_csv" if suffix == "csv" else "to_excel")(frame))
    np.testing.assert_array_equal(predictions(run, "m.sw", f"d.{suffix}")["prediction"], model.predict(frame))


@pytest.mark.parametrize(("labels", "new"), [("ab", "c"), ("12", "3")])
def test_evaluate_leaves_out_a_new_label(run, labels, new):
    rows = "x,y\n" + f"0,{labels[0]}\n1,{labels[1]}\n" * 20
    Path("d.csv").write_text(rows)
    Path("new.csv").write_text(f"{rows}0,{new}\n")
    train(run, "d.csv", *QUICK, target="y")
    status, out, _ = run("evaluate", "m.sw", "new.csv")
    assert status == 0 and "Left out 1 of 41 rows" in out
    assert out.splitlines()[2:] == run("evaluate", "m.sw", "d.csv")[1].splitlines()[1:]
    Path("many.csv").write_text(rows + f"0,{new}\n" * 9)
    assert "not a class" in run("evaluate", "m.sw", "many.csv")[2]


@pytest.mark.skipif(sys.platform == "win32", reason="SIGTERM cannot be caught")
def test_sigterm_leaves_no_draft(tmp_path):
    program = (
        "import signal; from stagewise.runtime.files import replacing\n"
        "with replacing('out.csv'): signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_standard_input_may_be_a_pipe(run, monkeypatch):
    for words in (["train", "-", "--target", "y", "-o", "m.sw", *QUICK], ["predict", "m.sw", "-"]):
        source, sink = os.pipe()
        os.write(sink, gzip.compress(b"x,y\n" + b"0,no\n1,yes\n" * 20))
        os.close(sink)
        with os.fdopen(source) as pipe:
            monkeypatch.setattr("sys.stdin", pipe)
            status, out, err = run(*words)
        assert status == 0, err
    assert [line.split(",")[0] for line in out.split()] == ["prediction", *["no", "yes"] * 20]


def test_a_console_that_lacks_a_names_letters(run, monkeypatch):
    Path("d.csv").write_bytes(("年齢,y\n" + "0,no\n1,yes\n" * 20).encode())
    monkeypatch.setattr("sys.stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    train(run, "d.csv", *QUICK, target="y")
    assert rb"number: \u5e74" in console.buffer.getvalue()


def test_a_misspelt_category_is_pointed_out(run):
    Path("d.csv").write_text("city,y\n" + "Oslo,1.5\nRome,2.5\n" * 20)
    train(run, "d.csv", *QUICK, target="y")
    Path("d.csv").write_text("city\nRome\nOSLO\n")
    assert run("predict", "m.sw", "d.csv")[2] == ""
    Path("d.csv").write_text("city\nRome\nOslo.\n")
    assert "'Oslo.', which the model does not know. It knows 'Oslo'" in run("predict", "m.sw", "d.csv")[2]


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm(run, first):
    X = scipy.sparse.csr_matrix(np.random.default_rng(0).integers(0, 3, (200, 5)).astype(float))
    y = X @ np.arange(1.5, 6)
    dump_svmlight_file(X, y, "all.txt", zero_based=not first)
    inner = X[:9].multiply([0, 1, 1, 1, 0]).tocsr()  # with neither end, nothing shows where indices begin
    inner.eliminate_zeros()
    dump_svmlight_file(inner, y[:9], "inner.txt", zero_based=not first)
    model = sw.BoostRegressor(n_estimators=8).fit(X, y)
    assert run("train", "all.txt", "-o", "m.sw", *QUICK)[0] == 0
    np.testing.assert_array_equal(predictions(run, "m.sw", "inner.txt")["prediction"], model.predict(inner))
    assert "on 200 rows" in run("evaluate", "m.sw", "all.txt")[1]

    model.save("m.sw")
    np.testing.assert_array_equal(predictions(run, "m.sw", "all.txt")["prediction"], model.predict(X))
    assert "--first-index" in run("predict", "m.sw", "inner.txt")[2]
    told = predictions(run, "m.sw", "inner.txt", "--first-index", first)
    np.testing.assert_array_equal(told["prediction"], model.predict(inner))

    assert run("train", "all.txt", "-o", "m.sw", *QUICK, "--drop", first + 1)[0] == 0
    kept = [0, 2, 3, 4]
    expected = model.fit(X[:, kept].toarray(), y).predict(inner[:, kept].toarray())
    np.testing.assert_array_equal(predictions(run, "m.sw", "inner.txt")["prediction"], expected)
