"""`stagewise.serving.load` gives the estimator's answers, without the libraries that training needs."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import stagewise as sw
from stagewise import serving
from stagewise.data.column import read_column, read_with_numpy
from tables import HASTY, labels_from, mixed

FRAME, Y = mixed(600)
FRAME["day"] = (np.datetime64("2024-01-01") + np.arange(600) * 7 % 90).astype(str)
FRAME["price"] = [f"${abs(value) * 1000:,.2f}" for value in Y]
ROWS = json.loads(FRAME[:40].to_json(orient="records"))
NUMBERS = np.column_stack([FRAME["a"], np.arange(600) % 5])

SERVICE = """
import json, sys
from decimal import Decimal
import numpy as np
from stagewise import serving

rows, numbers = json.load(sys.stdin)
classifier, rate, curves = map(serving.load, sys.argv[1:])
answers = [
    classifier.predict(rows).tolist(),
    classifier.predict_proba({name: [row[name] for row in rows] for name in rows[0]}).tolist(),
    [classifier.predict_one(row) for row in rows],
    [classifier.predict_proba_one(row | {"a": row["a"] and Decimal(row["a"])}).tolist() for row in rows],
    rate.predict(np.array(numbers), offset=np.ones(len(numbers))).tolist(),
    [rate.predict_one(np.array(row), offset=1) for row in numbers],
    [curves.predict_one(row) for row in rows],
]
print(json.dumps([answers, sorted({"sklearn", "pandas", "pyarrow"} & sys.modules.keys())]))
"""


def test_a_new_process_serves_dicts_and_arrays_by_itself(tmp_path):
    classifier = sw.BoostClassifier(**HASTY).fit(FRAME, np.array(["x", "y", "z"])[labels_from(Y, 3)])
    rate = sw.BoostRegressor(loss="poisson", n_estimators=5, categorical_features=[1])
    rate.fit(NUMBERS, np.abs(Y), offset=np.zeros(600))
    curves = sw.GradientBoostingRegressor(estimator=sw.learners.Spline(), n_estimators=5).fit(FRAME, Y)
    paths = [tmp_path / name for name in "abc"]
    for estimator, path in zip([classifier, rate, curves], paths, strict=True):
        estimator.save(path)

    request = json.dumps([ROWS, NUMBERS[:40].tolist()])
    command = [sys.executable, "-c", SERVICE, *paths]
    answers, imported = json.loads(subprocess.check_output(command, input=request, text=True))
    assert imported == []
    table = pd.DataFrame(ROWS)
    classes = [classifier.predict(table).tolist(), classifier.predict_proba(table).tolist()]
    rates = [rate.predict(NUMBERS[:40], offset=1).tolist()]
    assert answers[:-1] == classes * 2 + rates * 2
    np.testing.assert_allclose(answers[-1], curves.predict(table))


def test_a_regressor_has_no_probabilities(tmp_path):
    sw.BoostRegressor(n_estimators=1).fit(FRAME, Y).save(tmp_path / "m.sw")
    with pytest.raises(TypeError, match="not a classifier"):
        serving.load(tmp_path / "m.sw").predict_proba_one(ROWS[0])


@pytest.mark.parametrize(
    "values",
    [
        np.array([1.5, np.nan, -np.inf], np.float32),
        np.array([2**62 + 1, -3, 0]),
        np.array([True, False, True]),
        np.array(["2024-02-29T12:00:00.000000001", "NaT", "1900-01-01"], "M8[ns]"),
        np.array([90, "NaT", -1], "m8[m]"),
        np.array(["b", "", "b"]),
        np.array([b"b", b"a", b"b"]),
        np.array([1, None, 2.5], object),
        np.array(["b", None, 3], object),
        np.ma.masked_array([1, 2, 3], [False, True, False]),
    ],
)
def test_numpy_reads_a_column_as_arrow_does(values):
    assert "pyarrow" in sys.modules
    by_numpy, by_arrow = read_with_numpy(values, "c"), read_column(values, "c")
    assert (by_numpy.kind, by_numpy.texts) == (by_arrow.kind, by_arrow.texts)
    np.testing.assert_array_equal(by_numpy.exact(), by_arrow.exact())


def test_an_integer_beyond_any_float_is_read_as_infinity():
    model = sw.BoostRegressor(n_estimators=3).fit({"a": NUMBERS[:, 0]}, Y)
    for sign in (1, -1):
        assert model.predict_one({"a": sign * 10**400}) == model.predict_one({"a": sign * np.inf})
