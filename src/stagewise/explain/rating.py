"""An additive model's rating table, read from its trees: a row for each leaf."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute
import scipy

from stagewise.data.encodings import NUMBER, Categories
from stagewise.data.schema import Schema
from stagewise.data.thresholds import last_rounding_to
from stagewise.explain.columns import cell_text, decoded, unranked
from stagewise.explain.nodes import forest_of
from stagewise.model.forest import Forest, TreeTerm
from stagewise.model.model import Model
from stagewise.runtime.jit import Array

BASE = "(base)"
MISSING = "missing"
OTHER = "missing or other"
_CONFIDENCE = 0.95
_BAND_TYPES = {
    "feature": pa.string(),
    "band": pa.string(),
    "lower": pa.float64(),
    "upper": pa.float64(),
    "level": pa.string(),
}


class _Band(NamedTuple):
    """The values of one column that reach a leaf: above `lower` and up to `upper`, or these categories."""

    lower: float = -np.inf
    upper: float = np.inf
    members: Array | None = None  # a mask: a missing value, and then each category
    is_missing: bool = False

    def position(self) -> tuple[bool, float]:
        """For sorting, with the missing values last."""
        if self.members is None:
            return self.is_missing, self.upper
        return bool(self.members[0]), int(self.members.argmax())


def rating_table(model: Model, output_names: Sequence[Any] | None) -> Any:
    rating = model.rating
    if rating is None:
        raise TypeError(
            "Only an additive model has a rating table. Fit an AdditiveRegressor or AdditiveClassifier."
        )
    half_widths = scipy.stats.t.ppf((1 + _CONFIDENCE) / 2, rating.degrees_of_freedom) * np.array(
        rating.standard_errors
    )
    trees = forest_of(model).trees(model.category_counts(), model.n_outputs)
    rows: list[dict[str, Any]] = []
    for tree in trees:
        table = []
        for leaf, (effect, bands) in enumerate(_leaves(tree, model.category_counts()), len(rows)):
            half_width = half_widths[leaf] if rating.exposures[leaf] else None
            row = {
                "output": tree.output,
                "effect": effect,
                "exposure": rating.exposures[leaf],
                "low": None if half_width is None else effect - half_width,
                "high": None if half_width is None else effect + half_width,
            }
            for suffix, (column, band) in zip(("", "_2"), bands.items(), strict=False):
                fields = _described(model.schema, column, band)
                row |= {name + suffix: value for name, value in fields.items()}
            table.append(([band.position() for band in bands.values()], row))
        rows += [row for _, row in sorted(table, key=operator.itemgetter(0))]
    rows = [listed for row in rows for listed in _for_each_level(row)]

    exposure = sum(rating.exposures[: int(np.count_nonzero(trees[0].nodes["left"] == 0))])
    bases: list[dict[str, Any]] = [
        {"output": output, "feature": BASE, "effect": score, "exposure": exposure}
        for output, score in enumerate(model.base_score.tolist())
    ]
    return _as_arrow(sorted([*bases, *rows], key=lambda row: row["output"]), model, output_names)


def _for_each_level(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Levels of an ordered category may share a band. Each gets a row, and the first has their exposure."""
    yield row
    for suffix in ("", "_2"):
        for level in row.get("other_levels" + suffix, ()):
            yield row | {"level" + suffix: level, "exposure": None}


def _leaves(tree: TreeTerm, category_counts: Array) -> Iterator[tuple[float, dict[int, _Band]]]:
    """Each one's value, and its band of each column, in the order of the nodes."""
    right_sets = dict(Forest.of([tree]).goes_right(category_counts))
    reaching: dict[int, dict[int, _Band]] = {0: {}}
    for index, (threshold, value, _, _, left, column, _) in enumerate(tree.nodes.tolist()):
        bands = reaching.pop(index)
        if not left:
            yield value, bands
            continue
        band = bands.get(column, _Band())
        if index in right_sets:
            members = True if band.members is None else band.members
            sides = [_Band(members=members & ~right_sets[index]), _Band(members=members & right_sets[index])]
        elif threshold == np.inf:
            sides = [band, _Band(is_missing=True)]
        else:
            sides = [band._replace(upper=threshold), band._replace(lower=threshold)]
        reaching[left], reaching[left + 1] = (bands | {column: side} for side in sides)


def _described(schema: Schema, column: int, band: _Band) -> dict[str, Any]:
    encoding = schema.encodings.get(column, NUMBER)
    fields = {"feature": schema.name_of(column)}
    if band.is_missing:
        return fields | {"band": MISSING}
    if band.members is not None:
        assert isinstance(encoding, Categories)
        level = None if band.members[0] else encoding.levels[band.members.argmax() - 1]
        return fields | {"band": OTHER if level is None else level, "level": level}
    if isinstance(encoding, Categories) or encoding.kind == "boolean":  # their positions are split as numbers
        levels = encoding.levels if isinstance(encoding, Categories) else ("false", "true")
        first, *others = (level for code, level in enumerate(levels) if band.lower < code <= band.upper)
        return fields | {"band": " to ".join([first, *others[-1:]]), "level": first, "other_levels": others}

    bounds = np.array([band.lower, band.upper])
    lower, upper = (_bound_text(schema, column, bound) for bound in bounds)
    words = [f"{relation} {bound}" for relation, bound in (("over", lower), ("up to", upper)) if bound]
    lower_value, upper_value = unranked(schema, column, bounds).tolist()
    return fields | {"band": ", ".join(words) or "any value", "lower": lower_value, "upper": upper_value}


def _bound_text(schema: Schema, column: int, bound: float) -> str:
    """A threshold lies just above a float32, and is shown as that, unless doubles were needed to place it."""
    if not np.isfinite(bound):
        return ""
    [value] = decoded(schema, column, np.array([bound]))
    if isinstance(value, np.datetime64):
        return cell_text(value.astype("M8[s]"))
    with np.errstate(over="ignore"):
        nearest = np.float32(value)
        if np.isinf(nearest):
            return f"{value:.7g}"
        is_float32 = last_rounding_to(nearest) == value
    return (
        np.format_float_positional(nearest if is_float32 else value, trim="-")
        if 1e-6 < abs(value) < 1e16
        else f"{nearest:.7g}"
    )


def _as_arrow(rows: list[dict[str, Any]], model: Model, output_names: Sequence[Any] | None) -> Any:
    types = {"output": pa.string()} if output_names else {}
    for suffix in ("", "_2") if any("feature_2" in row for row in rows) else ("",):
        types |= {name + suffix: kind for name, kind in _BAND_TYPES.items()}
    types |= dict.fromkeys(["exposure", "effect", "low", "high"], pa.float64())
    if output_names:
        rows = [row | {"output": str(output_names[row["output"]])} for row in rows]
    table = pa.Table.from_pylist(rows, pa.schema(types))
    if model.link.is_multiplicative:
        for name, source in {
            "relativity": "effect",
            "relativity_low": "low",
            "relativity_high": "high",
        }.items():
            table = table.append_column(name, pa.compute.exp(table[source]))
    return table
