"""What every plot shares: colours, the figure, scales and labels."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from io import BytesIO
from textwrap import fill
from typing import Any

import matplotlib as mpl
import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from synpmx_frames.errors import LimitError
from synpmx_frames.evaluate.features import MAX_NEGATIVE_SHARE
from synpmx_frames.table.cells import numbers
from synpmx_frames.table.events import SINGLE_ENDPOINT
from synpmx_frames.table.study import Study

# Blue and orange stay apart for colour-blind readers.
COLOURS = {"source": "#2f6db3", "synthetic": "#e07b28"}
DARK_COLOURS = {"source": "#123660", "synthetic": "#8a3d05"}
DASHES: dict[str, Any] = {"source": "-", "synthetic": (0, (4, 1.5))}  # so that neither hides
INK, GREY, WARNING = "#22282f", "#69727d", "#b3261e"
LOG_SPAN = 100
MAX_HIDDEN_SHARE = 0.25
MAX_PANELS = 200
LABEL_LENGTH = 90
THEME: dict[Any, Any] = {
    "font.size": 9,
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
    figure.savefig(image, format="png", dpi=dpi, metadata={"Software": None})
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
    figure = PlotFigure(figsize=size, dpi=110, layout="constrained")
    return figure, figure.subplots(n_rows, n_columns, squeeze=False, **options)


def legend(figure: Figure, entries: dict[str, Artist]) -> None:
    handles, names = list(entries.values()), list(entries)
    columns = min(len(names), int(figure.get_figwidth() / 1.5))
    figure.legend(handles, names, loc="outside upper center", ncols=columns)


def finish(figure: Figure, is_restricted: bool) -> None:
    """Stamp a picture of real data, so that it says so wherever it is pasted."""
    if is_restricted:
        note = "Shows real data: not releasable"
        figure.supxlabel(note, x=0.995, ha="right", size=8, color=WARNING)


def label(text: str, width: int = 28) -> str:
    return fill(text if len(text) <= LABEL_LENGTH else text[:LABEL_LENGTH] + "…", width)


def endpoint_label(source: Study, endpoint: str) -> str:
    """A bare code such as 2 means little, so it gets its column's name."""
    roles = source.roles
    if source.events.endpoints == (SINGLE_ENDPOINT,):
        return label(roles.dv)
    column = "/".join(roles.dvid) or roles.cmt
    return label(f"{roles.dv}, {column} {endpoint}" if endpoint.isdigit() else endpoint)


def time_label(source: Study) -> str:
    if source.events.period.any():
        return "Time, with periods laid end to end"
    return "Time since first dose" if source.events.is_dose.any() else "Time"


def tick_labels(axes: Axes, levels: Sequence[str], width: int) -> None:
    """Name the y axis's ticks. Ticks are made when drawn, outside the theme, so escape them."""
    names = [label(level, width).replace("$", r"\$") if level else "blank" for level in levels]
    axes.set_yticks(range(len(levels)), names, parse_math=True, color=INK)


def in_natural_order(levels: pl.Series) -> list[str]:
    """Distinct levels with numbers ordered by value, so that 30 mg comes before 100 mg."""
    levels = levels.unique()
    leading = numbers(levels.str.extract(r"^\D*?(-?\d+\.?\d*)"))
    return pl.DataFrame({"n": leading, "level": levels}).sort("n", "level")["level"].to_list()


def wants_log(values: np.ndarray, chosen: bool | None) -> bool:
    """Unless the caller chose: whether values span over 100-fold, with few that a log hides."""
    positive = values[values > 0]
    if chosen is not None or not len(positive):
        return bool(chosen and len(positive))
    is_mostly_positive = len(positive) >= (1 - MAX_HIDDEN_SHARE) * len(values)
    is_wide = positive.max() > LOG_SPAN * np.quantile(positive, 0.01)
    return bool(is_mostly_positive and is_wide and (values < 0).mean() <= MAX_NEGATIVE_SHARE)


def log_scale(axes: Axes, which: str, values: np.ndarray) -> None:
    """A logarithmic axis with plain numbers, since the theme has no mathematical text."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    if values.max() < LOG_SPAN * values[values > 0].min():
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())
