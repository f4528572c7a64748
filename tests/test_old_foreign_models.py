"""Files that old releases of XGBoost and LightGBM wrote, each named after its release.

They were fitted on generated rows. `predictions.json` has what the same release's estimator predicted.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import stagewise as sw
from probes import assert_alike

pytestmark = pytest.mark.filterwarnings("ignore:.*best_iteration")
FOLDER = Path(__file__).parent / "saved" / "peers"
STORED = json.loads((FOLDER / "predictions.json").read_text())
ROWS = np.array(STORED["rows"], float)
QUANTILES = "xgboost-2.1.4-falling-quantiles.json"


@pytest.mark.parametrize("name", sorted(STORED["models"].keys() - {QUANTILES}))
def test_the_makers_predictions(name):
    model, theirs = sw.load(FOLDER / name), STORED["models"][name]
    if "predict_proba" in theirs:
        assert model.predict(ROWS).tolist() == theirs["predict"]
        assert_alike(model.predict_proba(ROWS), theirs["predict_proba"])
    else:
        assert_alike(model.predict(ROWS), theirs["predict"])


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("lightgbm-2.0.10-regression.txt", "uses the format of LightGBM 2.0.10 and earlier"),
        ("lightgbm-2.2.2-binary-forest.txt", "uses a random forest with the objective 'binary"),
        ("xgboost-1.0.2-binary-format.bin", "XGBoost's oldest binary format"),
    ],
)
def test_what_is_not_read_is_named(name, named):
    with pytest.raises(ValueError, match=named):
        sw.load(FOLDER / name)


def test_quantiles_in_another_order_are_remarked_on():
    with pytest.warns(UserWarning, match="rising order"):
        model = sw.load(FOLDER / QUANTILES)
    assert_alike(model.predict(ROWS), np.sort(STORED["models"][QUANTILES]["predict"]))


def test_a_file_with_no_end_line_is_still_known_to_be_cut_short(tmp_path):
    content = (FOLDER / "lightgbm-2.1.2-categories.txt").read_bytes()
    for length in range(12, content.index(b"feature importances"), 23):
        (tmp_path / "m.txt").write_bytes(content[:length])
        with pytest.raises(ValueError, match="is damaged"):
            sw.load(tmp_path / "m.txt")
