"""Newton boosting written slowly and plainly, sharing no code with the package."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax


@dataclass
class Rules:
    growth: str = "depthwise"
    max_depth: int | None = 3
    max_leaves: int | None = None
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float = 1.0

    def value(self, g, h):
        return -np.sign(g.sum()) * max(abs(g.sum()) - self.reg_alpha, 0) / (h.sum() + self.reg_lambda)

    def score(self, g, h):
        return self.value(g, h) ** 2 * (h.sum() + self.reg_lambda)

    def gain(self, g, h, leaf, left):
        sides = (leaf & left, leaf & ~left)
        if any(not side.any() or h[side].sum() < self.min_child_weight for side in sides):
            return 0.0
        gain = sum(self.score(g[side], h[side]) for side in sides) - self.score(g[leaf], h[leaf])
        return gain if gain > self.gamma else 0.0


def every_split(X):
    for column in X.T:
        for threshold in np.unique(column[~np.isnan(column)]):
            yield column <= threshold
            yield (column <= threshold) | np.isnan(column)


def grow(X, g, h, rules):
    """The leaves, as masks of rows."""
    splits, leaves = list(every_split(X)), [(np.ones(len(X), bool), 0)]
    if rules.growth == "symmetric":
        for _ in range(rules.max_depth):
            left = max(splits, key=lambda left: sum(rules.gain(g, h, leaf, left) for leaf, _ in leaves))
            halves = [
                [leaf & left, leaf & ~left] if rules.gain(g, h, leaf, left) else [leaf] for leaf, _ in leaves
            ]
            leaves = [(half, 0) for pair in halves for half in pair]
        return [leaf for leaf, _ in leaves]
    while len(leaves) < (rules.max_leaves or np.inf):
        options = [
            (-depth if rules.growth == "depthwise" else 0, gain, position, which)
            for position, (leaf, depth) in enumerate(leaves)
            for which, left in enumerate(splits)
            if depth < (rules.max_depth or np.inf) and (gain := rules.gain(g, h, leaf, left))
        ]
        if not options:
            break
        *_, position, which = max(options)
        leaf, depth = leaves.pop(position)
        leaves += [(leaf & splits[which], depth + 1), (leaf & ~splits[which], depth + 1)]
    return [leaf for leaf, _ in leaves]


def boost(X, y, weights, classes, rounds, rate, rules):
    """The training rows' scores."""
    targets = y[:, None] if classes <= 2 else np.eye(classes)[y]
    mean = np.average(targets, axis=0, weights=weights)
    start = mean if classes == 0 else np.log(mean / (1 - mean)) if classes == 2 else np.log(mean)
    scores = np.tile(start, (len(y), 1))
    for _ in range(rounds):
        fitted = scores.copy() if classes == 0 else expit(scores) if classes == 2 else softmax(scores, axis=1)
        curvature = np.ones_like(fitted) if classes == 0 else fitted * (1 - fitted)
        for output in range(scores.shape[1]):
            g, h = weights * (fitted - targets)[:, output], weights * curvature[:, output]
            for leaf in grow(X, g, h, rules):
                scores[leaf, output] += rate * rules.value(g[leaf], h[leaf])
    return scores.squeeze()


def walk(model, encoded):
    """A saved model's scores, one row and one node at a time, as `docs/model-format.md` describes."""
    forest, levels = model.terms, model.schema.category_counts()
    sets, used = {}, 0
    for index, node in enumerate(forest.nodes):
        if node["left"] and levels[node["column"]] >= 0:
            words = (levels[node["column"]] + 32) // 32
            sets[index] = np.unpackbits(
                forest.right_sets[used : used + words].view(np.uint8), bitorder="little"
            )
            used += words
    sums = np.zeros((len(encoded), len(model.base_score)))
    for row, values in enumerate(encoded.astype(float)):
        for start, output in zip(forest.tree_starts, forest.tree_outputs, strict=False):
            index = start
            while (node := forest.nodes[index])["left"]:
                value = values[node["column"]]
                if index in sets:
                    right = sets[index][0 if np.isnan(value) else int(value) + 1]
                else:
                    right = not node["missing_left"] if np.isnan(value) else value > node["threshold"]
                index = start + node["left"] + int(right)
            sums[row, output] += forest.nodes[index]["value"]
    return sums + model.base_score


def with_derived(table, transforms):
    """Each kind of derived feature by its definition in the model format, in NumPy."""
    table = table.astype(float)
    with np.errstate(all="ignore"):
        for transform in transforms:
            values = globals()[f"_{transform.kind}"](transform, table[:, transform.columns].T)
            table = np.column_stack([table, np.float32(values).T])
    return table


def _arithmetic(transform, columns):
    operation = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}[transform.operation]
    return operation(*(columns + 0.0))


def _calendar(transform, columns):
    [seconds] = columns
    if transform.part == "time of day":
        return seconds % 86_400
    if transform.part == "day of week":
        return (seconds // 86_400 + 3) % 7
    days = np.clip(np.nan_to_num(seconds // 86_400), -(10**9), 10**9).astype(np.int64).view("M8[D]")
    firsts = days.astype("M8[M]" if transform.part == "day of month" else "M8[Y]")
    return np.where(np.isfinite(seconds), (days - firsts).astype(float), np.nan)


def _lookup(transform, columns):
    keys = 0
    for values, cuts in zip(columns, transform.cuts, strict=True):
        if isinstance(cuts, int):
            keys = keys * (cuts + 1) + np.fmin(values, cuts).astype(int)
        else:
            keys = keys * (len(cuts) + 2) + np.append(cuts, np.inf).searchsorted(values)
    tables = [dict(zip(transform.keys, output, strict=True)) for output in transform.statistics]
    return [[table.get(key, 0) for key in keys] for table in tables]


def _projection(transform, columns):
    return sum(
        np.array(slopes)[:, None]
        * np.nan_to_num((np.clip(values, low, high) / 2 - centre / 2) / (high / 2 - low / 2))
        for values, (low, centre, high), slopes in zip(
            columns, transform.bounds, transform.slopes, strict=True
        )
    )


def _network(transform, columns):
    inputs = [
        np.where(np.isnan(values), missing, np.interp(values, knots, heights))
        for values, (knots, heights, missing) in zip(columns, transform.scalings, strict=True)
    ]
    total = 0
    for layers in transform.networks:
        values = np.array(inputs)
        for matrix in map(np.array, layers):
            sums = matrix[:-1].T @ values + matrix[-1][:, None]
            values = sums * (1 + sums / np.sqrt(sums**2 + 2)) / 2
        total = total + sums
    return total
