"""Draws a `Panel` with Bokeh. A chart is built once, and then only its data changes."""

import html

import numpy as np
from bokeh.models import (
    BasicTickFormatter,
    ColumnDataSource,
    Div,
    FixedTicker,
    LinearColorMapper,
    Range1d,
)
from bokeh.palettes import interp_palette
from bokeh.plotting import figure
from bokeh.transform import linear_cmap

from stagewise.playground.panels import Dots, Line, Panel, Role

# Blue and orange stay distinct under the common kinds of colour blindness.
_COLOURS: dict[Role, str] = {
    "row": "#7d8997",
    "positive": "#2a78b5",
    "negative": "#e8832a",
    "left out": "#d5dbe2",
    "fit": "#173f6b",
    "previous": "#9fc3e2",
    "learner": "#14866d",
    "test": "#d1495b",
    "guide": "#5b6775",
}
_INK = "#1d2631"
_SOFT_INK = "#5b6775"
_RULE = "#c9d1da"
# Neither half reaches white, so that the decision boundary shows as an edge.
_SHADING = interp_palette(("#f8cda6", "#fef3e8"), 32) + interp_palette(("#e8f2fa", "#abcdea"), 32)
_ROUND_TICKS = [1, 2, 3, 5, 10, 20, 50, 100, 200, 400, 1000]


class Chart:
    """A figure, and a caption in HTML, which can wrap on a narrow screen as a title and a legend cannot."""

    def __init__(self, name: str, counts_rounds: bool = False) -> None:
        self.caption = Div(name=f"{name}_caption", sizing_mode="stretch_width", margin=0)
        self.figure = _empty_figure(name, counts_rounds)
        self._shading = ColumnDataSource(_shading_data(None))
        self._dots = ColumnDataSource(_dots_data(()))
        self._lines = ColumnDataSource(_lines_data(()))
        self.figure.image(source=self._shading, color_mapper=LinearColorMapper(_SHADING, low=-1, high=1))
        self.figure.scatter(
            source=self._dots,
            size="diameter",
            fill_color=linear_cmap("role", list(_COLOURS.values()), -0.5, len(_COLOURS) - 0.5),
            fill_alpha=0.8,
            line_color=_INK,
            line_alpha="is_outlier",
        )
        self.figure.multi_line(source=self._lines, line_color="colour", line_width="width", line_dash="dash")

    def draw(self, panel: Panel) -> None:
        self.caption.text = _caption(panel)
        self.figure.x_range.update(start=panel.x_range[0], end=panel.x_range[1])
        self.figure.y_range.update(start=panel.y_range[0], end=panel.y_range[1])
        self.figure.xaxis.axis_label = panel.x_label
        self.figure.yaxis.axis_label = panel.y_label
        self._shading.data = _shading_data(panel)
        self._dots.data = _dots_data(panel.dots)
        self._lines.data = _lines_data(panel.lines)

    def set_visible(self, is_visible: bool) -> None:
        self.caption.visible = is_visible
        self.figure.visible = is_visible


def _empty_figure(name: str, counts_rounds: bool) -> figure:
    chart = figure(
        name=name,
        height=230,
        sizing_mode="stretch_width",
        x_range=Range1d(1, 2),
        y_range=Range1d(0, 1),
        x_axis_type="log" if counts_rounds else "linear",
        tools=[],  # so that a finger on a chart scrolls the page
        toolbar_location=None,
        outline_line_color=_RULE,
        min_border_left=58,  # wide enough for any tick label, so that the frame holds still during play
        min_border_right=14,
    )
    chart.grid.visible = False
    for axis in chart.axis:
        axis.update(
            axis_line_color=_RULE,
            major_tick_line_color=_RULE,
            minor_tick_line_color=None,
            major_label_text_color=_SOFT_INK,
            axis_label_text_color=_SOFT_INK,
            axis_label_text_font_style="normal",
            axis_label_text_font_size="12px",
        )
    if counts_rounds:
        chart.xaxis.ticker = FixedTicker(ticks=_ROUND_TICKS)
        chart.xaxis.formatter = BasicTickFormatter()
    return chart


def _shading_data(panel: Panel | None) -> dict[str, list]:
    if panel is None or panel.shading is None:
        return {"image": [], "x": [], "y": [], "dw": [], "dh": []}
    left, right = panel.x_range
    bottom, top = panel.y_range
    image = panel.shading.astype(np.float32)
    return {"image": [image], "x": [left], "y": [bottom], "dw": [right - left], "dh": [top - bottom]}


def _dots_data(groups: tuple[Dots, ...]) -> dict[str, np.ndarray]:
    """Numeric arrays are sent as bytes, which is much faster than a colour's name for each row."""
    columns = {
        "x": [dots.x for dots in groups],
        "y": [dots.y for dots in groups],
        "diameter": [dots.diameters for dots in groups],
        "is_outlier": [dots.is_outlier for dots in groups],
        "role": [np.full(len(dots.x), list(_COLOURS).index(dots.role)) for dots in groups],
    }
    return {name: np.concatenate([np.zeros(0), *parts]) for name, parts in columns.items()}


def _lines_data(lines: tuple[Line, ...]) -> dict[str, list]:
    return {
        "xs": [line.x for line in lines],
        "ys": [line.y for line in lines],
        "colour": [_COLOURS[line.role] for line in lines],
        "width": [1 if line.role == "guide" else 2.2 for line in lines],
        "dash": ["dashed" if line.role == "guide" else "solid" for line in lines],
    }


def _caption(panel: Panel) -> str:
    keys = [_key("●", _COLOURS[dots.role], dots.label) for dots in panel.dots if dots.label]
    if any(dots.label and dots.is_outlier.any() for dots in panel.dots):
        is_regression = any(dots.role == "row" for dots in panel.dots)
        keys.append(_key("○", _INK, "outliers" if is_regression else "flipped"))
    for line in reversed(panel.lines):  # the line on top comes first
        if line.label:
            keys.append(_key("╌" if line.role == "guide" else "━", _COLOURS[line.role], line.label))
    legend = " ".join([*keys, html.escape(panel.note)])
    return (
        f'<b style="font-size: 14px">{html.escape(panel.title)}</b>'
        f'<div style="font-size: 12px; color: {_SOFT_INK}">{legend}</div>'
    )


def _key(symbol: str, colour: str, label: str) -> str:
    return (
        '<span style="white-space: nowrap; margin-right: 6px">'
        f'<span style="color: {colour}">{symbol}</span> {html.escape(label)}</span>'
    )
