"""Pictures of an additive model's rating table."""

import collections
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import FuncFormatter

from stagewise.explain.columns import position_in
from stagewise.explain.rating import MISSING, OTHER
from stagewise.plot.canvas import BLUE, GREY, RED, SLANT, grid, output_of, plain
from stagewise.runtime.jit import Array

_MAX_TABLES = 6
_MAX_LEVELS = 15
_MAX_TICKS = 6
_THIN_SHARE = 0.002  # of the exposure
_BARS = 30
_BARS_HEIGHT = 0.2  # of the axes


class RatingRows(NamedTuple):
    """The rows of a rating table for one feature or pair, and one output."""

    features: tuple[str, ...]
    output: str | None
    rows: list[dict[str, Any]]
    has_dates: bool

    def values(self, name: str) -> Array:
        return np.array([row[name] for row in self.rows], float)

    def strength(self) -> float:
        """The mean size of its effects."""
        return float(np.average(np.abs(self.values("effect")), weights=self.values("exposure")))


def rating_tables(model: Any) -> list[RatingRows]:
    """The strongest first."""
    if not hasattr(model, "rating_table"):
        raise TypeError(
            "Only an AdditiveRegressor or AdditiveClassifier has a rating table. "
            "For any other model, use sw.plot.partial_dependence."
        )
    groups = collections.defaultdict(list)
    for row in model.rating_table().to_pylist():
        # The base has no band, and a level that shares an earlier one's band has no exposure.
        if row["band"] is not None and row["exposure"] is not None:
            features = tuple(name for name in (row["feature"], row.get("feature_2")) if name is not None)
            groups[features, row.get("output")].append(row)
    schema = model.model_.schema
    dates = set(map(schema.name_of, schema.date_columns()))
    tables = [RatingRows(*key, rows, key[0][0] in dates) for key, rows in groups.items()]
    return sorted(tables, key=RatingRows.strength, reverse=True)


def rating(
    model: Any,
    columns: Sequence[str | int | tuple[str | int, str | int]] | None = None,
    *,
    label: Any = None,
    axes: Any = None,
) -> Array:
    """An additive model's tables, with their 95% bands and exposures: by default, the six strongest.

    `columns` lists columns, and tuples for pairs. With several classes or outputs, `label` says which.
    """
    if isinstance(columns, str) or (columns is not None and not len(columns)):
        raise ValueError(f"columns must be a list of at least one column, not {columns!r}.")
    tables = rating_tables(model)
    if names := model.output_names_:
        tables = [table for table in tables if table.output == str(names[output_of(model, label)])]
    shown = tables[:_MAX_TABLES] if columns is None else [_find(model, tables, item) for item in columns]
    across = len(shown) if axes is not None or len(shown) <= 3 else 3
    axes = grid(axes, math.ceil(len(shown) / across), across, (3.8, 3))
    for ax, table in zip(axes.flat, shown, strict=False):
        draw_table(table, ax)
    for ax in axes.flat[len(shown) :]:
        ax.set_visible(False)
    return axes


def draw_table(table: RatingRows, ax: Any) -> None:
    if len(table.features) == 2:
        _draw_pair(table, ax)
        return
    is_relative = "relativity" in table.rows[0]
    names = ("relativity", "relativity_low", "relativity_high") if is_relative else ("effect", "low", "high")
    effects = np.array([table.values(name) for name in names])
    ax.axhline(float(is_relative), color="0.8", linewidth=1, zorder=0)
    bars = ax.inset_axes([0, 0, 1, _BARS_HEIGHT], sharex=ax, zorder=0)
    bars.set_axis_off()
    has_numbers = np.isfinite(table.values("upper")).any()
    (_draw_bands if has_numbers else _draw_levels)(table, effects, ax, bars)
    low, high = ax.get_ylim()
    ax.set_ylim(low - (high - low) * _BARS_HEIGHT / (1 - _BARS_HEIGHT), high)
    ticks = [tick for tick in ax.get_yticks() if low <= tick <= high]  # none beside the exposures
    ax.set(xlabel=plain(table.features[0]), ylabel=names[0], yticks=ticks)


def _find(model: Any, tables: list[RatingRows], columns: Any) -> RatingRows:
    schema = model.model_.schema
    listed = columns if isinstance(columns, tuple | list) else [columns]
    wanted = {schema.name_of(position_in(schema, column)) for column in listed}
    for table in tables:
        if set(table.features) == wanted:
            return table
    raise ValueError(f"The model has no table for {columns!r}.")


def _draw_bands(table: RatingRows, effects: Array, ax: Any, bars: Any) -> None:
    """The first and last bands have no outer edge, so they are drawn as wide as a usual band."""
    is_band = ~np.isnan(table.values("upper"))
    exposures = table.values("exposure")
    inner = _without_outliers(table.values("upper")[is_band][:-1])
    margin = np.median(np.diff(inner)) if len(inner) > 1 else 1.0
    edges = np.array([inner[0] - margin, *inner, inner[-1] + margin])
    bar_edges = np.linspace(edges[0], edges[-1], min(_BARS, len(edges)))
    heights = np.diff(np.interp(bar_edges, edges, np.append(0, np.cumsum(exposures[is_band]))))
    if table.has_dates:
        edges, bar_edges = (values.astype("M8[s]") for values in (edges, bar_edges))
        ax.tick_params(axis="x", labelrotation=45)
    else:
        ax.locator_params(axis="x", nbins=5)
    effect, low, high = np.pad(effects[:, is_band], ((0, 0), (0, 1)), mode="edge")
    ax.fill_between(edges, low, high, step="post", color=BLUE, alpha=0.22, linewidth=0)
    ax.step(edges, effect, where="post", color=BLUE)
    # A thin band's interval may be so wide that it would flatten the rest.
    shares = exposures[is_band]
    lowest = np.quantile(np.nan_to_num(low[:-1]), _THIN_SHARE, weights=shares, method="inverted_cdf")
    highest = np.quantile(np.nan_to_num(high[:-1]), 1 - _THIN_SHARE, weights=shares, method="inverted_cdf")
    shown = np.array([*effects[0, exposures > 0], lowest, highest])
    room = 0.05 * (np.ptp(shown) or 1)
    ax.set_ylim(shown.min() - room, shown.max() + room)
    bars.bar(bar_edges[:-1], heights, np.diff(bar_edges), align="edge", color=GREY, alpha=0.4)
    if exposures[~is_band].any():
        ax.axhline(effects[0, ~is_band][0], color=RED, linestyle=":", label=MISSING)
        ax.legend(fontsize="small")


def _without_outliers(edges: Array) -> Array:
    """An edge that parts off infinite values is at the end of the doubles' range, which no axis can show."""
    ordinary = edges[np.abs(edges) < 1e300]
    return np.clip(edges, ordinary.min(initial=0) - 1, ordinary.max(initial=0) + 1)


def _draw_levels(table: RatingRows, effects: Array, ax: Any, bars: Any) -> None:
    """Of many, those that add most to the variance of the score."""
    exposures = table.values("exposure")
    variances = exposures * np.square(table.values("effect"))
    shown = np.sort(np.argsort(-variances, kind="stable")[:_MAX_LEVELS])
    shown = shown[exposures[shown] > 0]
    effect, low, high = effects[:, shown]
    x = np.arange(len(shown))
    ax.errorbar(x, effect, [effect - low, high - effect], fmt="o", color=BLUE, markersize=4, linewidth=1)
    bars.bar(x, exposures[shown], color=GREY, alpha=0.4)
    _set_ticks(ax.xaxis, x, [table.rows[index]["band"] for index in shown])


def _draw_pair(table: RatingRows, ax: Any) -> None:
    """A cell that had no rows is left blank."""
    first, second = (
        [
            band
            for band, _ in dict.fromkeys((row["band" + suffix], row["level" + suffix]) for row in table.rows)
        ]
        for suffix in ("", "_2")
    )
    exposures = table.values("exposure").reshape(len(first), len(second))
    effects = np.where(exposures > 0, table.values("effect").reshape(exposures.shape), np.nan)
    kept = [np.flatnonzero(exposures.any(axis=axis)) for axis in (1, 0)]
    mesh = ax.pcolormesh(effects[np.ix_(*kept)].T, cmap="RdBu_r", norm=CenteredNorm(), rasterized=True)
    for axis, bands, positions, name in zip(
        (ax.xaxis, ax.yaxis), (first, second), kept, table.features, strict=True
    ):
        ticks = np.arange(0, len(positions), math.ceil(len(positions) / _MAX_TICKS))
        labels = [bands[index] for index in positions[ticks]]
        ends = [label.rpartition(", ")[2] if label.startswith("over ") else label for label in labels]
        _set_ticks(axis, ticks + 0.5, ends)
        axis.set_label_text(plain(name))
    if "relativity" in table.rows[0]:
        relativities = FuncFormatter(lambda effect, _: f"{math.exp(effect):.2f}")
        ax.figure.colorbar(mesh, ax=ax, label="relativity", format=relativities)
    else:
        ax.figure.colorbar(mesh, ax=ax, label="effect")


def _set_ticks(axis: Any, positions: Array, bands: list[str]) -> None:
    labels = [plain("(the rest)" if band == OTHER else band, 14) for band in bands]
    is_crowded = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 30
    axis.set_ticks(positions, labels, fontsize="small", **SLANT if is_crowded else {})
