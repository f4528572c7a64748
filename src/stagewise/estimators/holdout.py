"""Rows to score an estimator on, for one that holds out none by itself."""

from typing import Any

import numpy as np

from stagewise.auto.candidates import is_vast
from stagewise.auto.folds import split_rows, strata
from stagewise.estimators.inputs import Given, read_inputs
from stagewise.learners.base import random_key
from stagewise.model.gates import WithinSpan
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team
from stagewise.structure.diagnostics import Diagnostic, structure_diagnostics
from stagewise.structure.search import find_structure


def split_for_scoring(estimator: Any, given: Given, share: float) -> tuple[Array, Array, list[Diagnostic]]:
    """Masks of the training and held-out rows, as an automatic fit would draw them, and the reasons."""
    inputs = read_inputs(given, estimator._Y_NAME, estimator._TAKES_COLUMNS)
    rows = len(inputs.target)
    with Team(1) as team:
        task, train, _, boundaries = estimator._pose(inputs, None, None, team)
        structure = find_structure(task, train, None, boundaries, is_vast(rows), team)
    # The estimator has no gates, so it is scored on the hardest kind of row.
    regime = structure.regimes(allows=lambda gate: not isinstance(gate, WithinSpan))[0]
    regime = regime._replace(gate=None)
    diagnostics = structure_diagnostics(task, train.target, structure, [regime], has_validation=False)
    if regime.boundaries.groups is not None and not regime.boundaries.groups.any():
        return np.ones(rows, bool), np.zeros(rows, bool), diagnostics  # the only group cannot be held out
    key = random_key("score", estimator.random_state)
    return *split_rows(rows, strata(task, train.target), regime.boundaries, share, key), diagnostics
