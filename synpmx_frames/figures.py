"""The theme and layout of every figure. It loads matplotlib, so import it on use."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from io import BytesIO
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import ScaledTranslation

from synpmx_frames.errors import LimitError

INK, GREY, WARNING = "#22282f", "#69727d", "#b3261e"
MAX_PANELS = 200
FONT_SIZE = 9
MAX_TICK_GAPS = 5
# In inches: a line of text, a tick mark with its gap, the space between parts, a legend's entry.
LINE, TICK, GAP, KEY_WIDTH = 0.17, 0.11, 0.1, 1.5
THEME: dict[Any, Any] = {
    "font.size": FONT_SIZE,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "text.color": INK,
    "text.usetex": False,
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # placing titles automatically measures every tick again
    "axes.titleweight": "bold",
    "axes.labelcolor": INK,
    "axes.edgecolor": "#b8bec6",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
}


class PlotFigure(Figure):
    """A figure that pyplot does not keep alive, and that a notebook shows all the same."""

    def _repr_png_(self) -> bytes:
        return png(self, self.dpi)


def png(figure: Figure, dpi: float) -> bytes:
    image = BytesIO()
    figure.savefig(
        image, format="png", dpi=dpi, metadata={"Software": None}, pil_kwargs={"compress_level": 3}
    )
    return image.getvalue()


def theme() -> AbstractContextManager[None]:
    return mpl.rc_context(THEME)


def panels(
    n_rows: int, n_columns: int, width: float, height: float, **options: Any
) -> tuple[Figure, np.ndarray]:
    """A grid of axes, each of about this size in inches."""
    if n_rows * n_columns > MAX_PANELS:
        raise LimitError(
            f"The plot would have {n_rows * n_columns:,} panels, over the limit of {MAX_PANELS}. "
            "Choose fewer endpoints, or a `by` with fewer levels."
        )
    size = max(n_columns * width + 0.6, 6.5), n_rows * height + 0.8
    figure = PlotFigure(figsize=size, dpi=110)
    grid = figure.subplots(n_rows, n_columns, squeeze=False, **options)
    for axes in grid.flat:
        axes.locator_params(nbins=MAX_TICK_GAPS)
    return figure, grid


def finish(figure: Figure, key: Mapping[str, Artist], is_restricted: bool) -> None:
    """Add the legend, and stamp a picture of real data so that it says so wherever it is pasted."""
    above, below = GAP, GAP
    if key:
        columns = min(len(key), int(figure.get_figwidth() / KEY_WIDTH))
        figure.legend(key.values(), key, loc="upper center", ncols=columns)
        above += GAP + LINE * math.ceil(len(key) / columns)
    if is_restricted:
        note = "Shows real data: not releasable"
        figure.supxlabel(note, x=0.995, y=0.005, ha="right", size=8, color=WARNING)
        below += LINE
    _set_margins(figure, above, below)


def _set_margins(figure: Figure, above: float, below: float) -> None:
    """Room for every label, from its text. A layout engine would take longer than the drawing."""
    grid = figure.axes[0].get_gridspec()
    assert grid
    left, top, bottom = np.zeros(grid.ncols), np.zeros(grid.nrows), np.zeros(grid.nrows)
    for axes in figure.axes:
        place = axes.get_subplotspec()
        assert place
        row, column = place.rowspan[0], place.colspan[0]
        beside, under = TICK + _tick_width(axes), TICK + LINE
        inches = figure.dpi_scale_trans
        axes.yaxis.set_label_coords(0, 0.5, axes.transAxes + ScaledTranslation(-beside, 0, inches))
        axes.xaxis.set_label_coords(0.5, 0, axes.transAxes + ScaledTranslation(0, -under, inches))
        left[column] = max(left[column], beside + _height(axes.get_ylabel()))
        bottom[row] = max(bottom[row], under + _height(axes.get_xlabel()))
        top[row] = max(top[row], GAP + _height(axes.get_title("left")))

    width, height = figure.get_size_inches()
    across, down = left[1:].max(initial=0) + 2 * GAP, (bottom[:-1] + top[1:]).max(initial=0) + GAP
    x0, x1, y0, y1 = GAP + left[0], width - 3 * GAP, below + bottom[-1], height - above - top[0]
    panel_width = (x1 - x0 + across) / grid.ncols - across
    panel_height = (y1 - y0 + down) / grid.nrows - down
    figure.subplots_adjust(
        x0 / width, y0 / height, x1 / width, y1 / height, across / panel_width, down / panel_height
    )


def _height(text: str) -> float:
    return LINE * len(text.splitlines())


def _tick_width(axes: Axes) -> float:
    """Of the longest label on the y axis."""
    names = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
    longest = max("\n".join(names).splitlines(), key=len, default="")
    points, _, _ = text_to_path.get_text_width_height_descent(
        longest, FontProperties(size=FONT_SIZE), False
    )
    return points / 72 + GAP / 2
