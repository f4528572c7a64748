"""The neural network that one of the automatic fit's boosters starts from."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import naive
import stagewise as sw
from stagewise.auto.perceptrons import Perceptrons
from stagewise.features.network import MAX_WIDTH, Network, input_contributions
from stagewise.features.pipeline import transform_to_json, transforms_from_json
from tables import HASTY, labels_from, raw_scores, rmse


def random_network(seed, inputs=5, width=6, outputs=2, count=2):
    rng = np.random.default_rng(seed)
    scalings = [
        [np.sort(rng.normal(size=4)).tolist(), rng.normal(size=4).tolist(), 0.3] for _ in range(inputs)
    ]
    shapes = [(inputs + 1, width), (width + 1, width), (width + 1, outputs)]
    networks = [[rng.normal(size=shape).tolist() for shape in shapes] for _ in range(count)]
    return Network(list(range(inputs)), scalings, networks, np.full((inputs, outputs), 1 / inputs).tolist())


def smooth_table(rows, seed=0):
    """A target that is a curve along a slant through six columns. `idle` has no effect."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 7)), columns=[*"abcdef", "idle"])
    frame["kind"] = rng.choice(["x", "y", "z"], rows)
    signal = np.abs(frame[[*"abcdef"]].to_numpy() @ [1, -1, 1, -1, 1, -1]) + (frame["kind"] == "y")
    frame.loc[rng.random(rows) < 0.05, "idle"] = np.nan
    return frame, signal.to_numpy()


def network_of(estimator):
    [network] = (each for each in estimator.model_.transforms if isinstance(each, Network))
    return network


@pytest.fixture(scope="module")
def fitted():
    frame, signal = smooth_table(3000)
    return sw.BoostRegressor(**HASTY).fit(frame, signal + np.random.default_rng(1).normal(0, 0.1, 3000))


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 9), st.integers(1, 3))
def test_the_formula_is_the_naive_one_and_one_row_gets_the_same_bits(seed, inputs, width, outputs):
    network = random_network(seed, inputs, width, outputs)
    X = np.random.default_rng(seed).normal(size=(20, inputs))
    X[:3, 0] = np.nan, np.inf, -np.inf
    values = network.transform(X)
    np.testing.assert_allclose(values, naive._network(network, X.T), rtol=1e-9, atol=1e-12)
    assert np.array_equal(np.hstack([network.transform(row[None]) for row in X]), values)


@pytest.mark.parametrize("outputs", [1, 3])
def test_backpropagation_agrees_with_finite_differences(outputs):
    rng = np.random.default_rng(0)
    perceptrons = Perceptrons(2, [3, 4, 4, outputs], rng)
    parameters = perceptrons._parameters
    parameters[:] = rng.normal(0, 0.7, len(parameters))
    inputs = rng.normal(size=(2, 5, 3)).astype(np.float32)
    directions = rng.normal(size=(2, 5, outputs)).astype(np.float32)
    perceptrons.forward(inputs)
    perceptrons.backward(directions)
    for index, value in enumerate(parameters.tolist()):
        sides = []
        for step in (0.01, -0.01, 0):
            parameters[index] = value + step
            sides.append((perceptrons.forward(inputs) * directions).sum(dtype=float))
        assert perceptrons._gradient[index] == pytest.approx(
            (sides[0] - sides[1]) / 0.02, rel=0.01, abs=0.002
        )


def test_the_kept_network_is_the_mean_of_those_in_training():
    rng = np.random.default_rng(0)
    perceptrons = Perceptrons(2, [3, 4, 4, 2], rng)
    perceptrons._parameters[:] = rng.normal(0, 0.7, len(perceptrons._parameters))
    X = rng.uniform(-1, 1, (9, 3)).astype(np.float32)
    network = Network([0, 1, 2], [[[-1, 1], [-1, 1], 0]] * 3, perceptrons.as_lists(), [[1, 1]] * 3)
    np.testing.assert_allclose(network.transform(X).T, perceptrons.forward(X).mean(axis=0), atol=2e-4)


def test_contributions_add_up_to_the_change_in_the_output():
    network = dataclasses.replace(random_network(0), scalings=[[[-9, 9], [-9, 9], 0]] * 5)
    X = np.random.default_rng(0).normal(size=(30, 5))
    X[0] = X[:, 2] = 0
    contributions = input_contributions(network.networks, X, [0, 1])
    values = network.transform(X)
    np.testing.assert_allclose(contributions.sum(axis=2), values - values[:, :1], atol=1e-9)
    assert not contributions[:, :, 2].any()


@pytest.mark.parametrize(
    "damage",
    [
        {"columns": [0, 1, 2, 3]},
        {"scalings": [[[0.0], [0.0], 0.0]] * 5},
        {"scalings": [[[0.0, 1.0, 2.0], [0.0, 1.0], 0.0]] * 5},
        {"shares": [[1.0]] * 5},
        {"networks": [random_network(0).networks[0], random_network(0, width=7).networks[0]]},
        {"networks": random_network(0, width=MAX_WIDTH + 1, count=1).networks},
    ],
)
def test_a_network_whose_parts_do_not_match_is_refused(damage):
    entry = json.loads(json.dumps(transform_to_json(random_network(0))))
    assert transforms_from_json([dict(entry)], 5) == [random_network(0)]
    with pytest.raises(ValueError, match="do not match"):
        transforms_from_json([entry | damage], 5)


def test_it_learns_what_matters_only_in_combination(fitted):
    frame, signal = smooth_table(2000, seed=1)
    losses = {each["name"]: each["loss"] for each in fitted.search_["candidates"]}
    assert losses["network and trees"] < 0.4 * min(losses["leafwise"], losses["derived features"])
    assert rmse(fitted.predict(frame), signal) < 0.25


def test_the_credit_goes_to_the_columns_that_matter(fitted):
    frame, _ = smooth_table(300, seed=1)
    explanation = fitted.explain(frame)
    values = pd.DataFrame(explanation.values, columns=frame.columns)
    np.testing.assert_allclose(values.sum(axis=1) + explanation.base_values, fitted.predict(frame), atol=1e-8)
    assert values["idle"].abs().mean() < 0.1 * values["a"].abs().mean()
    assert np.corrcoef(values["kind"], frame["kind"] == "y")[0, 1] > 0.9
    importances = pd.Series(fitted.feature_importances_, frame.columns)
    assert importances["idle"] < 0.1 * importances[[*"abcdef"]].min()


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_every_way_of_predicting_agrees(classes, tmp_path):
    frame, signal = smooth_table(1000)
    kind, y = (sw.BoostClassifier, labels_from(signal, classes)) if classes else (sw.BoostRegressor, signal)
    model = kind(**HASTY).fit(frame, y)
    assert network_of(model).n_outputs == (3 if classes == 3 else 1)
    model.save(tmp_path / "m.sw")
    loaded = sw.load(tmp_path / "m.sw")
    assert np.array_equal(raw_scores(loaded, frame), raw_scores(model, frame))
    rows = frame[:30].to_dict("records")
    assert [loaded.predict_one(row) for row in rows] == model.predict(frame[:30]).tolist()


@pytest.mark.parametrize("loss", ["poisson", "gamma", "huber", "absolute_error"])
def test_it_is_trained_on_the_loss_with_its_weights_and_offset(loss):
    frame, signal = smooth_table(4000)
    rng = np.random.default_rng(1)
    offset = rng.normal(0, 0.5, 4000)
    scores = signal / 2 + 2
    y = rng.gamma(50, np.exp(scores + offset) / 50) if loss in ("poisson", "gamma") else scores + offset
    is_wrong = rng.random(4000) < 0.3
    model = sw.BoostRegressor(loss=loss, **HASTY).fit(
        frame[:3000],
        (y * (1 + 2 * is_wrong))[:3000],
        np.where(is_wrong, 1e-4, 1)[:3000],
        offset=offset[:3000],
    )
    assert network_of(model)
    assert rmse(model.raw_scores(frame[3000:], offset=0).ravel(), scores[3000:]) < 0.2


def test_it_leaves_a_monotone_column_to_the_trees():
    frame, signal = smooth_table(1500)
    model = sw.BoostRegressor(monotone_constraints={"idle": 1}, **HASTY).fit(
        frame, signal + frame["idle"].fillna(0)
    )
    assert frame.columns.get_loc("idle") not in network_of(model).columns
    curves = [model.predict(frame[:200].assign(idle=value)) for value in np.linspace(-3, 3, 15)]
    assert (np.diff(curves, axis=0) >= 0).all()
