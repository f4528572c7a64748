"""What a section of the page is made of: charts and tables."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import PercentFormatter

from stagewise.plot.canvas import BLUE, GREY, RED

# Widths, in inches.
HALF = 5.2
THIRD = 3.4
WHOLE = 8.0
_INK = "#26303b"
_FAINT = "#b8c0c9"
_MORE_COLOURS = ["#3c9d6b", "#e39a2d", "#8a63b8", "#2fb0c0", "#8c6a52", "#d978b8", "#6b7682", "#a3a82a"]
_STYLE = {
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "stagewise",  # or else each run's page would differ
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=[BLUE, RED, *_MORE_COLOURS]),
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), _INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), _FAINT),
}


class Chart(NamedTuple):
    title: str
    note: str
    image: str  # as a data URI; inside an image, no text can act on the page
    width: float
    kind: str = "chart"


class Table(NamedTuple):
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the rest hold numbers
    shades: Sequence[Sequence[float]] = ()  # from 0 to 1, for each number
    width: float = HALF
    is_folded: bool = False  # until the reader opens it
    kind: str = "table"


Block = Chart | Table


class Section(NamedTuple):
    title: str
    lead: str
    blocks: Sequence[Block]


def chart(
    title: str, note: str, draw: Callable[[Any], Any], width: float = HALF, height: float = 3.3
) -> Chart:
    """`draw` is given the axes."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((width, height), layout="constrained")
        svg = io.BytesIO()
        draw(figure.subplots())
        figure.savefig(svg, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return Chart(title, note, "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), width)


def show_percentages(ax: Any) -> None:
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def draw_diagonal(ax: Any) -> None:
    limits = [*ax.get_xlim(), *ax.get_ylim()]
    ends = (min(limits), max(limits))
    ax.plot(ends, ends, color=GREY, linewidth=1, linestyle="--", zorder=0)
