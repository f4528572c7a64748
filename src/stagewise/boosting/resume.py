"""Taking up a model's rounds, so that the next ones are those that an unbroken fit would have grown."""

import numpy as np
import scipy.sparse

from stagewise.boosting.problem import Task
from stagewise.data.resident import to_host
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded
from stagewise.tree.rows import Rows


def resumed_start(previous: Model, best: Array, task: Task) -> Array:
    """On the same rows, `best` is the start that the model had before its units rounded it."""
    if np.array_equal(task.predicting_scale(best), previous.start):
        return best
    return task.scale.apply(previous.start)


def replay(previous: Model, rows: Rows, task: Task, threads: int) -> None:
    """Add the model's terms to the rows' scores, in the order and the units that training did."""
    encoded, model = to_host(rows.sample.encoded), previous.scaled(-task.scale.exponent)
    if isinstance(rows.sample.encoded, Sharded):
        return rows.restore(encoded.plus_terms(model, rows.scores().T).T)
    sums = np.ascontiguousarray(rows.scores().T)
    encoded = encoded.tocsr() if scipy.sparse.issparse(encoded) else encoded
    model.add_terms(encoded, sums, threads)
    rows.restore(sums.T)
