"""One battery for every Newton loss: weights, offsets, constraints, saving, resuming, threads."""

import numpy as np
import pytest
from sklearn.base import clone

import stagewise as sw
from every_loss import CASES
from tables import HASTY, mixed, numbers, raw_scores, trees_of

every_loss = pytest.mark.parametrize("name", CASES)
FRAME, SIGNAL = mixed(900)
SAMPLING = {"subsample": 0.8, "colsample_bynode": 0.8, "learning_rate": 0.3, "max_depth": 4}


def arguments(name, signal=SIGNAL, weighted=True):
    y, others = CASES[name].data(signal)
    if weighted:
        others["sample_weight"] = 1 + others.get("qid", np.arange(len(y))) % 3 / 2
    return y, others


def estimator(name, **settings):
    return CASES[name].kind(**{"loss": CASES[name].loss, "n_estimators": 12, **SAMPLING, **settings})


@every_loss
def test_the_automatic_fit_learns(name):
    y, others = arguments(name)
    model = CASES[name].kind(loss=CASES[name].loss, **HASTY).fit(FRAME, y, **others)
    scores = raw_scores(model, FRAME).reshape(len(y), -1)[:, -1]
    assert np.corrcoef(scores, SIGNAL)[0, 1] > 0.6
    assert model.score(FRAME, y, **others) > (0.25 if CASES[name].target == "count" else 0.5)


@every_loss
def test_half_then_half_is_the_whole(name, tmp_path):
    y, others = arguments(name)
    offset = {} if name == "multiclass" else {"offset": np.sin(np.arange(len(y))) / 5}
    settings = {} if name == "multiclass" else {"monotone_constraints": {"a": 1}}
    whole = estimator(name, **settings).fit(FRAME, y, **others, **offset)
    half = estimator(name, n_estimators=6, **settings).fit(FRAME, y, **others, **offset)
    half.save(tmp_path / "half.sw")
    loaded = sw.load(tmp_path / "half.sw")
    np.testing.assert_array_equal(loaded.predict(FRAME, **offset), half.predict(FRAME, **offset))

    loaded.set_params(n_estimators=12, warm_start=True)
    if name.startswith("custom"):
        with pytest.raises(ValueError, match="pass it again"):
            loaded.fit(FRAME, y, **others, **offset)
        loaded.set_params(loss=CASES[name].loss)
    loaded.fit(FRAME, y, **others, **offset)
    assert loaded.model_.terms.nodes.tolist() == whole.model_.terms.nodes.tolist()
    assert (loaded.history_, loaded.model_.baseline) == (whole.history_, whole.model_.baseline)
    np.testing.assert_array_equal(loaded.predict(FRAME, **offset), whole.predict(FRAME, **offset))


@every_loss
def test_threads_change_nothing(name):
    X, signal = numbers(9000, 4, gaps=0.05)
    y, others = arguments(name, signal)
    one, three = (estimator(name, n_estimators=3, n_jobs=jobs).fit(X, y, **others) for jobs in (1, 3))
    assert one.model_.terms.nodes.tolist() == three.model_.terms.nodes.tolist()
    assert one.history_ == three.history_


@every_loss
def test_weights_have_no_units_and_rows_without_any_are_not_there(name):
    y, others = arguments(name)
    kept = others.get("qid", np.arange(len(y))) % 5 > 0
    fewer = estimator(name).fit(FRAME[kept], y[kept], **{key: each[kept] for key, each in others.items()})
    others["sample_weight"] = others["sample_weight"] * kept * 1024
    np.testing.assert_array_equal(
        raw_scores(estimator(name).fit(FRAME, y, **others), FRAME), raw_scores(fewer, FRAME)
    )


@pytest.mark.parametrize("name", [name for name in CASES if name != "multiclass"])
@pytest.mark.parametrize(
    "shape",
    [
        {"growth": "depthwise"},
        {"growth": "symmetric", "reg_alpha": 0.1},
        {"n_estimators": None, "learning_rate": 0.5},
    ],
    ids=str,
)
def test_constraints_hold_exactly(name, shape):
    X, signal = numbers(500, gaps=0.05)
    y, others = arguments(name, signal + 2 * np.sin(9 * np.nan_to_num(X[:, 0])))
    constraints = {"monotone_constraints": {0: 1, 1: -1}, "interaction_constraints": [[0, 1], [1, 3]]}
    model = estimator(name, **shape, **constraints).fit(X, y, **others)
    for column, sign in constraints["monotone_constraints"].items():
        grid = np.repeat(X[:25], 60, axis=0)
        grid[:, column] = np.tile(np.linspace(-1.1, 1.1, 60), 25)
        steps = sign * np.diff(raw_scores(model, grid).reshape(25, 60, -1), axis=1)
        assert steps.min() >= 0
        assert column or steps.max() > 0
    for nodes in trees_of(model):
        paths = [set()] * len(nodes)
        for index in np.flatnonzero(nodes["left"]):
            paths[nodes["left"][index]] = paths[nodes["left"][index] + 1] = paths[index] | {
                nodes["column"][index]
            }
        assert all(path <= {0, 1} or path <= {1, 3} or path == {2} for path in paths)


@pytest.mark.parametrize("name", ["absolute_error", "huber", "tukey", "band", "poisson", "tweedie", "gamma"])
def test_the_targets_units_do_not_matter(name):
    y, others = arguments(name)
    model = estimator(name, n_estimators=4)
    small, large = (clone(model).fit(FRAME, y * factor, **others).predict(FRAME) for factor in (1, 1000))
    np.testing.assert_allclose(large, small * 1000, rtol=1e-4)
