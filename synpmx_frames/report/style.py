"""What the plots of a study share: colours, scales and labels."""

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from synpmx_frames.evaluate.features import MAX_NEGATIVE_SHARE
from synpmx_frames.figures import INK
from synpmx_frames.table.events import SINGLE_ENDPOINT
from synpmx_frames.table.study import Study

# Blue and orange stay apart for colour-blind readers.
COLOURS = {"source": "#2f6db3", "synthetic": "#e07b28"}
DARK_COLOURS = {"source": "#123660", "synthetic": "#8a3d05"}
DASHES: dict[str, Any] = {"source": "-", "synthetic": (0, (4, 1.5))}  # so that neither hides
LOG_SPAN = 100
MAX_HIDDEN_SHARE = 0.25
LABEL_LENGTH = 90
type Drawing = tuple[Figure, Mapping[str, Artist]]  # with the entries of its legend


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
    found = levels.str.extract_all(r"(^-)?[0-9]+\.?[0-9]*").list.eval(pl.element().cast(pl.Float64))
    return pl.DataFrame({"n": found, "level": levels}).sort("n", "level")["level"].to_list()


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
