import contextlib
import copy
import json
import pickle
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import stagewise as sw
from stagewise.model import file
from tables import labels_from, mixed, raw_scores

SAVED = Path(__file__).parent / "saved"
FRAME, Y = mixed(1500)
ENVELOPE = 56


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "good.sw"
    sw.BoostRegressor(n_estimators=3, max_depth=3).fit(FRAME, Y).save(path)
    return path


def load_bytes(content, beside):
    beside.with_name("bad.sw").write_bytes(content)
    return sw.load(beside.with_name("bad.sw"))


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_model_comes_back_whole(classes, tmp_path):
    kind, y = (sw.BoostClassifier, labels_from(Y, classes)) if classes else (sw.BoostRegressor, Y)
    settings = {"learning_rate": np.float32(0.5), "categorical_features": ["shop"], "max_leaves": np.int64(5)}
    model = kind(**settings).fit(FRAME, pd.Series(y, name="spend"))
    model.save(tmp_path / "m.sw")
    loaded = sw.load(str(tmp_path / "m.sw"))
    for other in (
        loaded,
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
        clone(loaded).fit(FRAME, y),
    ):
        assert type(other) is kind
        np.testing.assert_array_equal(raw_scores(other, FRAME), raw_scores(model, FRAME))
        np.testing.assert_array_equal(other.feature_importances_, model.feature_importances_)
        np.testing.assert_array_equal(other.feature_names_in_, model.feature_names_in_)
        assert (other.get_params(), other.history_, other.chosen_params_) == (
            model.get_params(),
            model.history_,
            model.chosen_params_,
        )
    assert loaded.target_name_ == "spend"


def test_what_only_a_pickle_could_hold_is_left_out(tmp_path):
    settings = {
        "callbacks": [lambda _: None],
        "random_state": np.random.default_rng(0),
        "loss": sw.losses.Custom(lambda y, mu: (y - mu) ** 2),
    }
    sw.BoostRegressor(n_estimators=1, **settings).fit(FRAME, Y).save(tmp_path / "m")
    assert (
        sw.load(tmp_path / "m").get_params().items()
        >= {"callbacks": None, "random_state": None, "loss": "custom"}.items()
    )


@pytest.mark.parametrize("version", range(1, file.FORMAT_VERSION + 1))
def test_every_format_version_still_opens(version):
    expected = json.loads((SAVED / f"format-{version}.json").read_text())
    frame = pd.DataFrame(expected["rows"]).astype({"day": "datetime64[s]"})
    for name, scores in expected["scores"].items():
        np.testing.assert_allclose(
            raw_scores(sw.load(SAVED / f"format-{version}-{name}.sw"), frame), scores, rtol=1e-12
        )
    assert sw.load(SAVED / f"format-{version}-trees.sw").predict(frame).tolist() == expected["labels"]
    curves = sw.load(SAVED / f"format-{version}-cox.sw").predict_survival(frame, [0.5])
    np.testing.assert_allclose(curves.ravel(), expected["survival"])


def test_a_saved_network_is_among_them():
    assert "network" in {
        transform.kind for transform in sw.load(SAVED / "format-5-trees.sw").model_.transforms
    }


def test_a_saved_rating_table_and_distribution_are_whole():
    expected = json.loads((SAVED / "format-6.json").read_text())
    frame = pd.DataFrame(expected["rows"]).astype({"day": "datetime64[s]"})
    table = sw.load(SAVED / "format-6-additive.sw").rating_table()
    assert table["relativity_high"].to_pylist() == pytest.approx(expected["relativities"])
    predicted = sw.load(SAVED / "format-6-distribution.sw").predict_distribution(frame)
    np.testing.assert_allclose(predicted.ppf(0.9), expected["upper"])


def test_truncation_anywhere_is_named(good):
    content = good.read_bytes()
    for length in [*range(70), len(content) // 2, len(content) - 1]:
        with pytest.raises(ValueError, match="is truncated"):
            load_bytes(content[:length], good)


def test_alteration_anywhere_is_named(good):
    content = good.read_bytes()
    for position in [*range(8, 70), len(content) // 2, len(content) - 1]:
        with pytest.raises(ValueError, match="is altered"):
            load_bytes(content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :], good)
    with pytest.raises(ValueError, match="is altered"):
        load_bytes(content + b"\n", good)


@pytest.mark.parametrize(
    "content", [b"{}", b"a,b\n1,2\n" * 50, pickle.dumps([1])], ids=["json", "csv", "pickle"]
)
def test_a_foreign_file_is_named(content, good):
    with pytest.raises(ValueError, match="not a stagewise model"):
        load_bytes(content, good)


def test_a_newer_file_is_named(good):
    with pytest.raises(ValueError, match="saved by a newer stagewise"):
        load_bytes(file.seal(good.read_bytes()[ENVELOPE:], file.FORMAT_VERSION + 1), good)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.integers(0, 10**6))
def test_damage_under_a_valid_checksum_is_refused_or_harmless(good, seed):
    rng = np.random.default_rng(seed)
    body = zlib.decompress(good.read_bytes()[ENVELOPE:])
    for _ in range(10):
        damaged = bytearray(body)
        damaged[rng.integers(body.index(b'"link"'), len(body))] = rng.choice([0, 1, 57, 127, 255])
        with contextlib.suppress(ValueError):
            assert load_bytes(file.seal(zlib.compress(damaged)), good).predict(FRAME).shape == Y.shape


def test_a_failed_save_leaves_the_old_file(good, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("disk full")

    (tmp_path / "m").write_bytes(b"precious")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="disk full"):
        sw.load(good).save(tmp_path / "m")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"precious"]


def test_saving_keeps_links_and_permissions(good, tmp_path):
    (tmp_path / "real").touch(mode=0o600)
    (tmp_path / "link").symlink_to("real")
    sw.load(good).save(tmp_path / "link")
    assert (tmp_path / "real").read_bytes() == good.read_bytes()
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("kind", "field", "damage"),
    [
        ("text score", "idf", lambda text: text[8:]),
        ("text score", "weights", lambda text: text[8:]),
        ("text score", "hashes", lambda text: "////////" + text[8:]),
        ("text score", "columns", lambda _: [0, 1]),
        ("quantities", "units", lambda units: [[]] * len(units)),
        ("calendar", "offsets", lambda _: []),
        ("trend", "curves", lambda curves: [[curves[0][0][1:], *curves[0][1:]], *curves[1:]]),
        (
            "trend",
            "curves",
            lambda curves: [*curves[:-1], [curves[-1][0], [*curves[-1][1], 9], curves[-1][2]]],
        ),
        ("trend", "bounds", lambda bounds: bounds[1:]),
    ],
)
def test_a_derived_feature_whose_parts_do_not_match_is_refused(kind, field, damage, good):
    line, _, arrays = zlib.decompress((SAVED / "format-4-trend.sw").read_bytes()[ENVELOPE:]).partition(b"\n")
    header = json.loads(line)
    entry = next(entry for entry in header["derived"] if entry["kind"] == kind)
    entry[field] = damage(entry[field])
    with pytest.raises(ValueError, match="is altered"):
        load_bytes(file.seal(zlib.compress(json.dumps(header).encode() + b"\n" + arrays)), good)
