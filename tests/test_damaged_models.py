"""A damaged file is refused, or is a well-formed model. The naive walk would notice an index out of range."""

import json
import re
import zlib

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from hypothesis import given
from hypothesis import strategies as st

import stagewise as sw
from naive import walk
from stagewise.model.file import seal
from tables import labels_from, numbers

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X, Y = numbers(200, columns=2, gaps=0.1)
ROWS = np.c_[X, labels_from(np.sin(3 * Y), 4)]
FRAME = pd.DataFrame(X, columns=["a", "b"]).assign(
    c=pd.Categorical.from_codes(ROWS[:, 2].astype(int), [*"wxyz"])
)
SMALL = {"n_estimators": 2, "max_depth": 2, "n_jobs": 1}
TOKEN = re.compile(rb'-?[\d.]+(?:[eE][-+]?\d+)?|"\w*"|\[[^][]*\]')
ODD = b'0 1 2 3 -1 -2 7 99 -99 0.5 1e99 2147483647 4294967297 NaN Infinity null "" [] [[0]] {} ' + b"9" * 20


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "model"


@pytest.fixture(scope="module")
def files(path):
    y, target = labels_from(Y, 3), Y + 9 * (ROWS[:, 2] == 1)
    lgb = {"verbose": -1, "min_data_per_group": 5, **SMALL}
    xgbs = [
        xgboost.XGBRegressor(enable_categorical=True, **SMALL).fit(FRAME, target),
        xgboost.XGBClassifier(multi_strategy="multi_output_tree", **SMALL).fit(ROWS, y),
    ]
    lgbs = [lightgbm.LGBMRegressor(**lgb).fit(FRAME, target), lightgbm.LGBMClassifier(**lgb).fit(ROWS, y)]
    contents = [bytes(each.get_booster().save_raw("json")) for each in xgbs]
    contents += [each.booster_.model_to_string().encode() for each in lgbs]
    path.write_bytes(contents[0])
    sw.load(path).save(path)
    return [*contents, zlib.decompress(path.read_bytes()[56:])]


def damaged(content, rng):
    tokens = list(TOKEN.finditer(content.partition(b"\nparameters:")[0]))
    first, stop = tokens[rng.integers(len(tokens))].span()
    if rng.random() < 0.8:
        return content[:first] + rng.choice(ODD.split()) + content[stop:]
    return content[:first] + content[max(0, first + rng.integers(-20, 20)) :]


@pytest.mark.parametrize("which", range(5))
@given(st.integers(0, 10**9))
def test_damage_is_refused_or_harmless(files, path, which, seed):
    rng = np.random.default_rng(seed)
    for _ in range(3):
        content = damaged(files[which], rng)
        path.write_bytes(seal(zlib.compress(content)) if which == 4 else content)
        try:
            estimator = sw.load(path)
        except ValueError as error:
            assert str(path) in str(error)
            continue
        if (model := estimator.model_).schema.width != 3:
            continue
        for rows in (ROWS[:20], scipy.sparse.csr_array(ROWS[:20])):
            try:
                encoded = estimator.model_.encode(rows)
            except (TypeError, ValueError):  # the damage has changed a column's kind
                continue
            scores = model.score_encoded(encoded, 1)
            assert scores.shape == (20, len(model.base_score))
            if isinstance(rows, np.ndarray) and not model.needs_offset:
                np.testing.assert_array_equal(model.row_scores(rows[0], None), scores[:1])
            if not len(model.terms.vectors):
                np.testing.assert_allclose(scores, walk(model, model.schema.dense(encoded)))


def test_truncation_is_never_taken_for_a_smaller_model(files, path):
    for content in files[:4]:
        whole = content.find(b"end of trees") if content.startswith(b"tree") else len(content)
        for length in range(12, whole, 41):
            path.write_bytes(content[:length])
            with pytest.raises(ValueError, match="is damaged"):
                sw.load(path)


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("left_children", 0, "outside its tree"),
        ("left_children", 10**6, "outside its tree"),
        ("left_children", 2, "two parents"),
        ("split_indices", 2**32, "do not match"),
        ("split_indices", 3, "do not match"),
        ("sum_hessian", -1, "cover"),
        ("categories_sizes", 10**9, "outside their list"),
    ],
)
def test_the_damage_is_named(files, path, key, value, reason):
    document = json.loads(files[0])
    document["learner"]["gradient_booster"]["model"]["trees"][0][key][0] = value
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=reason):
        sw.load(path)


def test_absurd_sizes_are_refused_at_once(files, path):
    for old, new in [
        (b'"num_feature":"3"', b'"num_feature":"2000000000"'),
        (b'"num_class":"3"', b'"num_class":"2000000000"'),
    ]:
        path.write_bytes(files[1].replace(old, new))
        with pytest.raises(ValueError, match=r"more than|too few trees"):
            sw.load(path)
    path.write_bytes(b'{"learner":' + b"[" * 10**6)
    with pytest.raises(ValueError, match="is damaged"):
        sw.load(path)
