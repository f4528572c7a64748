"""A weighted sum of boosters is a booster."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from stagewise.model.derived import pruned
from stagewise.model.forest import NODE, Forest
from stagewise.model.model import Model
from stagewise.runtime.jit import Array


def merged(models: Sequence[Model], weights: Array, start: Array) -> Model:
    """`weights` is [model, output]. The models that have derived columns have the same ones, in one order."""
    first = models[0]
    if not isinstance(first.terms, Forest):  # then it is the only one
        return dataclasses.replace(first, start=start)
    forests = (_weighted(model.terms, own) for model, own in zip(models, weights, strict=True))  # type: ignore[arg-type]
    forest = functools.reduce(Forest.followed_by, forests)
    derived = next((model.derived for model in models if model.derived), ())
    derived, moved = pruned(derived, first.schema.width, forest.nodes["column"])
    forest.nodes["column"] = moved[forest.nodes["column"]]
    return dataclasses.replace(
        first, start=start, terms=forest, rounds=sum(model.rounds for model in models), derived=derived
    )


def _weighted(forest: Forest, weights: Array) -> Forest:
    nodes = forest.nodes.view(np.uint8).copy().view(NODE)
    factors = np.repeat(weights[forest.tree_outputs], np.diff(forest.tree_starts))
    nodes["value"] *= factors
    nodes["gain"] *= factors
    return dataclasses.replace(
        forest, nodes=nodes, vectors=(forest.vectors.reshape(-1, len(weights)) * weights).ravel()
    )
