"""Parquet folders with keys in their names, and data behind URIs."""

import datetime as dt
import gzip
from unittest import mock

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import stagewise as sw
from stagewise.backends.distributed.access import joined
from stagewise.runtime import locations


def scanned(source):
    return joined(sw.scan_parquet(source).batches()).sort_by("x").to_pydict()


@pytest.mark.parametrize(
    "keys", [[2020, 2021, None], ["00501", "501", "a b/c"], [dt.date(2024, 1, day) for day in (1, 2, 3)]]
)
def test_a_folder_that_polars_partitioned(tmp_path, keys):
    table = {"key": keys, "x": [1, 2, 3]}
    pl.DataFrame(table).write_parquet(tmp_path / "table", partition_by="key")
    assert scanned(tmp_path / "table") == scanned((tmp_path / "table").as_uri()) == table


@pytest.mark.parametrize("keys", [[2020, -1, None], ["00501", "501", "10001"], ["a b/c", "1", None]])
def test_a_folder_that_arrow_partitioned(tmp_path, keys):
    table = {"key": keys, "x": [1, 2, 3]}
    folder = tmp_path / "run=1" / "my table"
    pq.write_to_dataset(pa.table(table), folder, ["key"])
    assert scanned(folder) == scanned(folder.as_uri()) == table


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A folder that stands in for the store behind any URI."""
    store = pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())

    def from_uri(uri):
        return store, locations.without_secrets(uri).partition("://")[2].rstrip("/")

    arrow = mock.Mock(fs=mock.Mock(wraps=pyarrow.fs, FileType=pyarrow.fs.FileType))
    arrow.fs.FileSystem = mock.Mock(from_uri=from_uri)
    monkeypatch.setattr(locations, "pyarrow", arrow)
    (tmp_path / "bucket").mkdir()
    return tmp_path / "bucket"


def test_files_on_another_file_system(bucket):
    for number in (10, 2):
        pq.write_table(pa.table({"x": [number]}), bucket / f"{number}.parquet")
    for source in ("store://bucket", "store://bucket/*.parquet?region=here", "store://bucket/**"):
        assert np.asarray(sw.scan_parquet(source)).tolist() == [2, 10]
    assert sw.read_table("store://bucket/2.parquet").to_pydict() == {"x": [2]}
    (bucket / "a.csv.gz").write_bytes(gzip.compress(b"a,b\n1,x\n"))
    assert sw.read_table("store://bucket/a.csv.gz").to_pydict() == {"a": [1], "b": ["x"]}


@pytest.mark.parametrize("read", [sw.read_table, sw.scan_parquet])
def test_a_message_has_no_password(bucket, read):
    with pytest.raises(FileNotFoundError, match=r"store://bucket/absent\W*$"):
        read("store://me:password@bucket/absent?token=secret")


def test_an_unknown_scheme():
    with pytest.raises(ValueError, match="Arrow cannot open nowhere://bucket") as refusal:
        sw.scan_parquet("nowhere://me:password@bucket")
    assert "password" not in str(refusal.value)
