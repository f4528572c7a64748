"""The command on several files."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stagewise as sw
from partitioned import FEATURES, assert_same_bits, whole_table

TABLE = whole_table(600)[[*FEATURES, "y", "count"]]
QUICK = ["--n-estimators", 3, "--target", "y"]


def write_parts(suffix):
    Path("parts").mkdir()
    for name, table in {"whole": TABLE, "parts/2": TABLE[:250], "parts/10": TABLE[250:]}.items():
        getattr(table, f"to_{suffix}")(f"{name}.{suffix}", index=False)


@pytest.mark.parametrize(
    "suffix, data, is_large",
    [
        ("csv", ["parts/*.csv"], False),
        ("csv", ["parts/2.csv", "parts/10.csv"], False),
        ("parquet", ["parts"], False),
        ("parquet", ["parts"], True),
        ("parquet", ["parts/*.parquet"], True),
    ],
)
def test_several_files_are_one_table(run, monkeypatch, suffix, data, is_large):
    write_parts(suffix)
    monkeypatch.setattr("stagewise.dataset.LARGE_ROWS", 100 if is_large else 1000)
    assert run("train", f"whole.{suffix}", *QUICK, "-o", "whole.sw")[0] == 0
    status, printed, errors = run("train", *data, *QUICK, "-o", "parts.sw")
    assert (status, errors) == (0, "")
    assert printed.startswith("Found 600 rows" if is_large else "Read 600 rows")
    assert_same_bits(sw.load("parts.sw"), sw.load("whole.sw"))
    assert run("predict", "parts.sw", *data) == run("predict", "whole.sw", f"whole.{suffix}")
    assert "on 600 rows" in run("evaluate", "parts.sw", *data)[1]


def test_large_files_with_thousands_of_labels_need_the_task(run, monkeypatch):
    monkeypatch.setattr("stagewise.dataset.LARGE_ROWS", 100)
    Path("parts").mkdir()
    labels = [f"id{row % 1100}" for row in range(6000)]
    pd.DataFrame({"x": range(6000), "y": labels}).to_parquet("parts/0.parquet")
    assert "like an id" in run("train", "parts", "--target=y", "--n-estimators=1", "-o", "m.sw")[2]


def test_large_files_infer_the_task_and_resume(run, monkeypatch):
    write_parts("parquet")
    monkeypatch.setattr("stagewise.dataset.LARGE_ROWS", 100)
    assert "Task: regression" in run("train", "parts", *QUICK, "-o", "m.sw")[1]
    assert run("train", "parts", "--target=y", "--resume=m.sw", "--n-estimators=5", "-o", "more.sw")[0] == 0
    assert sw.load("more.sw").n_estimators_ == 5
    TABLE.assign(y=TABLE["count"] % 3).to_parquet("parts/2.parquet")
    shutil.copy("parts/2.parquet", "parts/10.parquet")
    assert "Task: classification" in run("train", "parts", *QUICK, "-o", "m.sw")[1]
    assert "--offset" in run("train", "parts", *QUICK, "--exposure=count", "-o", "m.sw")[2]


@pytest.mark.parametrize(
    "values, expected",
    [
        ([0.0, 1.0, 2.0], "classification"),
        (range(10), "classification"),
        (range(11), "regression"),
        ([0.5, 1.5], "regression"),
        ([True, False], "classification"),
        (["a", "b"], "classification"),
        ([f"id{row}" for row in range(600)], "like an id"),
        ([7], "one value only"),
    ],
)
def test_the_task_is_the_same_in_memory_and_in_partitions(run, monkeypatch, values, expected):
    Path("parts").mkdir()
    TABLE[["b"]].assign(y=np.resize(values, len(TABLE))).to_parquet("parts/1.parquet", index=False)
    outcomes = []
    for large_rows in (1000, 100):
        monkeypatch.setattr("stagewise.dataset.LARGE_ROWS", large_rows)
        _, printed, errors = run("train", "parts", *QUICK, "-o", "m.sw")
        outcomes.append(errors or printed.splitlines()[1])
    assert outcomes[0] == outcomes[1]
    assert expected in outcomes[0]


@pytest.mark.parametrize("index", ["__null_dask_index__", "id", None])
@pytest.mark.parametrize("data", ["parts", "parts/*.parquet", "parts/2.parquet"])
def test_a_stored_index_is_no_feature(run, index, data):
    Path("parts").mkdir()
    table = TABLE[["b", "y"]].set_axis(TABLE.index.to_numpy() ** 2).rename_axis(index)
    table[:250].to_parquet("parts/2.parquet")
    table[250:].to_parquet("parts/10.parquet")
    assert run("train", data, *QUICK, "-o", "m.sw")[0] == 0
    assert list(sw.load("m.sw").feature_names_in_) == ["b"]


@pytest.mark.parametrize(
    "suffix, data",
    [("csv", "whole.csv"), ("csv", "parts/*.csv"), ("parquet", "parts"), ("parquet", "**/*0.parquet")],
)
def test_data_by_uri(run, suffix, data):
    write_parts(suffix)
    uri = f"{Path.cwd().as_uri()}/{data}"
    assert run("train", data, *QUICK, "-o", "by_path.sw")[0] == 0
    assert run("train", uri, *QUICK, "-o", "by_uri.sw")[0] == 0
    assert_same_bits(sw.load("by_uri.sw"), sw.load("by_path.sw"))
    assert run("predict", "by_uri.sw", uri) == run("predict", "by_uri.sw", data)
    assert (
        "also an input"
        in run("predict", "by_uri.sw", f"{Path.cwd().as_uri()}/whole.{suffix}", "-o", f"whole.{suffix}")[2]
    )


def test_mistakes_with_several_files(run):
    write_parts("csv")
    before = Path("parts/2.csv").read_bytes()
    TABLE.drop(columns="b").to_csv("parts/3.csv", index=False)
    for words, message in [
        (["parts/*.tsv", "-o", "m.sw"], "No file matches"),
        (["parts/*.csv", "-o", "m.sw"], "has the column 'b'"),
        (["parts/*.csv", "-o", "parts/2.csv"], "would be destroyed"),
        (["parts", "-o", "parts/m.sw"], "input's folder"),
        (["parts/*.csv", "-o", "m.sw", "--scheduler", "unused"], "needs Parquet"),
    ]:
        status, _, errors = run("train", *words, *QUICK)
        assert status == 1 and message in errors
    assert Path("parts/2.csv").read_bytes() == before
