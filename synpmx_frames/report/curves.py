"""Endpoints over time: each subject's profile, percentile bands, or Kaplan-Meier curves."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from synpmx_frames import figures
from synpmx_frames.errors import OptionError
from synpmx_frames.evaluate.groups import DOSE_GROUP, panel_labels
from synpmx_frames.evaluate.strata import stratum_of
from synpmx_frames.evaluate.survival import History, event_endpoints, kaplan_meier
from synpmx_frames.evaluate.timeline import elapsed, observed_rows
from synpmx_frames.options import require_choice
from synpmx_frames.report import style
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

MAX_PROFILES = 200
MAX_BINS = 40
VISIT_WIDTH = 0.04  # of the time axis; closer bins that hold different subjects are one visit
VALUES_PER_BIN = 8
LONG_GAP, MIN_BINS_TO_BREAK = 0.6, 8
MAX_COLUMNS = 4
PERCENTILES = {"low": 0.05, "middle": 0.5, "high": 0.95}


def draw(
    sides: dict[str, Study],
    endpoints: list[str],
    kind: str,
    x: str,
    by: str | Sequence[str],
    overlay: bool | None,
    log: bool | None,
) -> style.Drawing:
    require_choice("x", x, ("time", "tad"))
    source = next(iter(sides.values()))
    panels = _panels_of(sides, by)
    points = pl.concat(_points(side, s, source, x, panels[side]) for side, s in sides.items())
    if points.is_empty():
        raise OptionError(f"No observation has a value for x={x!r}. Check the doses and times.")
    if overlay is None:
        overlay = kind == "bands" or bool(by)
    groups = [list(sides)] if overlay else [[side] for side in sides]
    study_of = dict(points.select("stratum", "study").unique(maintain_order=True).rows())
    studies = style.in_natural_order(points["study"])
    levels = style.in_natural_order(points["stratum"])
    levels.sort(key=lambda level: studies.index(study_of[level]))
    cells = [(level, group) for level in levels for group in groups]
    events = event_endpoints(source) if x == "time" else {}
    figure, rows, n_columns = _layout(len(endpoints), len(cells), len(groups))
    points, key_notes = points.filter(pl.col("endpoint").is_in(endpoints)), set()
    for endpoint, row in zip(endpoints, rows, strict=True):
        own = points.filter(endpoint=endpoint)
        values = own["y"].to_numpy()
        leaders: dict[str, Axes] = {}
        # Each of several pooled studies has its own visits, and so its own time axis.
        edges = {study: _bin_edges(own.filter(study=study)) for study in studies}
        scale = "log" if style.wants_log(values, log) else "linear"
        scale = "levels" if source.endpoint_types[endpoint].levels else scale
        scale = "events" if endpoint in events else scale
        key_notes.add("hidden" if scale == "log" and (values <= 0).any() else scale)
        for at, (axes, (level, group)) in enumerate(zip(row, cells, strict=True)):
            if scale == "log":
                style.log_scale(axes, "y", values)
            elif scale == "levels":
                axes.yaxis.set_major_locator(MaxNLocator(figures.MAX_TICK_GAPS, integer=True))
                axes.update_datalim([(0, values.min()), (0, values.max())], updatex=False)
            if at:
                axes.sharey(row[0])
            if (leader := leaders.setdefault(study_of[level], axes)) is not axes:
                axes.sharex(leader)
            cell = own.filter(pl.col("side").is_in(group), stratum=level)
            _panel(axes, cell, kind, edges[study_of[level]], scale)
            if by or row is rows[0]:
                title = [level] * bool(by) + [group[0].capitalize()] * (not overlay)
                colour = figures.INK if overlay else style.COLOURS[group[0]]
                axes.set_title(style.label(" · ".join(title)), color=colour, loc="left")
            if at % n_columns == 0:
                name = style.endpoint_label(source, endpoint)
                axes.set_ylabel(f"{name}: share with no event" if scale == "events" else name)
            if len(cells) == 1 or (row is rows[-1] and at >= len(cells) - n_columns):
                axes.set_xlabel("Time after dose" if x == "tad" else style.time_label(source))
    return figure, _key(list(sides) if overlay else [], kind, points, key_notes)


def _layout(n_endpoints: int, n_cells: int, per_level: int) -> tuple[Figure, list[list[Axes]], int]:
    """Each endpoint's panels. Single ones flow into a grid; several open a row, and wrap."""
    if n_cells == 1:
        n_columns, stride = min(n_endpoints, 2 if n_endpoints <= 4 else 3), 1
    else:
        n_columns = 3 if n_cells in (5, 6, 9) and per_level == 1 else min(n_cells, MAX_COLUMNS)
        stride = ceil(n_cells / n_columns) * n_columns
    n_rows = ceil(n_endpoints * stride / n_columns)
    size = {1: (7, 3.8), 2: (4.7, 3.3 if n_rows == 1 else 2.6)}.get(n_columns, (3.1, 2.4))
    figure, grid = figures.panels(n_rows, n_columns, *size)
    rows = [list(grid.flat[at * stride : at * stride + n_cells]) for at in range(n_endpoints)]
    for unused in set(grid.flat).difference(*rows):
        unused.remove()
    return figure, rows, n_columns


def _panel(axes: Axes, points: pl.DataFrame, kind: str, edges: np.ndarray, scale: str) -> None:
    if points.is_empty():
        axes.text(
            0.5, 0.5, "No observations", color=figures.GREY, ha="center", transform=axes.transAxes
        )
    for (side,), part in points.group_by("side", maintain_order=True):
        if scale == "events":
            _kaplan_meier(axes, part, side)
            continue
        summary = _percentiles(part, edges, scale)
        time, low, middle, high = _with_breaks(summary).T
        colour = style.COLOURS[side]
        if kind == "profiles":
            _profiles(axes, part, colour, scale)
            colour = style.DARK_COLOURS[side]
        elif scale != "levels":  # the percentiles of a score span its whole scale
            axes.fill_between(time, low, high, color=colour, alpha=0.14, linewidth=0)
            axes.plot(time, low, time, high, color=colour, linewidth=0.7, alpha=0.8)
        is_gap = np.pad(np.isnan(middle), 1, constant_values=True)
        marked = (is_gap[:-2] & is_gap[2:]) | (scale == "levels")  # a lone point draws no line
        dashes = style.DASHES[side] if kind == "bands" else "-"
        axes.plot(
            time, middle, "o", color=colour, ls=dashes, lw=1.7, ms=4, markevery=marked, zorder=4
        )


def _kaplan_meier(axes: Axes, points: pl.DataFrame, side: str) -> None:
    subject, time = ragged.codes_of(points["subject"]), points["x"].to_numpy()
    is_event = ((points["y"] != 0) & ~points["censored"]).to_numpy()
    end = ragged.group_max(time, subject, subject.max() + 1)
    events = History(subject[is_event], time[is_event], np.ones(is_event.sum()), end)
    times, shares = kaplan_meier(events, np.ones(len(end), bool))
    look = {"color": style.COLOURS[side], "ls": style.DASHES[side], "lw": 1.7}
    axes.step(np.append(min(times[0], 0), times), np.append(1, shares), where="post", **look)
    axes.set_ylim(-0.03, 1.03)


def _with_breaks(summary: pl.DataFrame) -> np.ndarray:
    """A line between periods, or across most of the axis with no sample, would pass for data."""
    time = summary["x"].to_numpy()
    is_far = (np.diff(time) > LONG_GAP * np.ptp(time)) & (len(time) > MIN_BINS_TO_BREAK)
    breaks = np.flatnonzero(is_far | (np.diff(summary["period"].to_numpy()) != 0)) + 1
    return np.insert(summary.select("x", *PERCENTILES).to_numpy(), breaks, np.nan, axis=0)


def _panels_of(sides: dict[str, Study], by: str | Sequence[str]) -> dict[str, pl.DataFrame]:
    """Per table and subject, the `label` of their panel and their `study`."""
    source, last = next(iter(sides.values())), list(sides.values())[-1]
    if by != DOSE_GROUP or by in source.baseline.columns:
        found = {side: stratum_of(study, source, by) for side, study in sides.items()}
        return {side: pl.DataFrame({"label": names, "study": ""}) for side, names in found.items()}
    both, n = panel_labels(source, last), source.events.n_subjects
    return dict(zip(sides, (both[:n], both[n:]), strict=False))


def _points(side: str, study: Study, source: Study, x: str, panels: pl.DataFrame) -> pl.DataFrame:
    events, rows = study.events, observed_rows(study.events)
    time = events.tad if x == "tad" else elapsed(events, source.events)
    rows = rows[np.isfinite(time[rows])]
    table = {
        "side": pl.repeat(side, len(rows), dtype=pl.String, eager=True),
        "endpoint": pl.Series(events.endpoints).gather(events.endpoint[rows]),
        "stratum": panels["label"].gather(events.subject[rows]),
        "study": panels["study"].gather(events.subject[rows]),
        "subject": events.subject[rows],
        "line": (events.last_nearby_dose if x == "tad" else events.segment)[rows],
        "period": events.period[rows] * (x == "time"),
        "x": time[rows],
        "y": events.dv[rows],
        "censored": events.cens[rows] != 0,
    }
    return pl.DataFrame(table)


def _bin_edges(points: pl.DataFrame) -> np.ndarray:
    """Cut time at the widest gaps near equal counts, then join the pieces of any one visit."""
    points = points.sort("x")
    time, line = points["x"].to_numpy(), ragged.codes_of(points["side"], points["line"])
    if len(time) < 2:
        return np.empty(0)
    n_bins = int(np.clip(len(time) // (VALUES_PER_BIN * points["side"].n_unique()), 1, MAX_BINS))
    window = np.rint(np.arange(1, len(time)) * n_bins / len(time)).astype(int)
    gap, span = np.diff(time), np.ptp(time)
    restarts = np.diff(points["period"].cum_max().to_numpy()) > 0
    is_widest = (gap > 0) & (gap == ragged.group_max(gap, window, n_bins + 1)[window])
    widest = ragged.first_rows(is_widest, window, n_bins + 1)[1:-1]
    cuts = np.union1d(widest[widest >= 0], np.flatnonzero((gap > span / MAX_BINS) | restarts)) + 1
    kept = [0]
    for cut, end in pairwise([*cuts, len(time)]):
        before, after = slice(kept[-1], cut), slice(cut, end)
        is_apart = np.median(time[after]) - np.median(time[before]) > span * VISIT_WIDTH
        if is_apart or restarts[cut - 1] or np.isin(line[after], line[before]).mean() > 0.5:
            kept.append(cut)
    return (time[1:] - gap / 2)[np.array(kept[1:], int) - 1]


def _percentiles(points: pl.DataFrame, edges: np.ndarray, scale: str) -> pl.DataFrame:
    """Per bin. The median of a few levels hardly moves, so their mean stands in for it."""
    y = pl.col("y")
    values = {name: y.quantile(share, "linear") for name, share in PERCENTILES.items()}
    values |= {"middle": y.mean()} if scale == "levels" else {}
    bins = points.group_by(bin=pl.Series(np.searchsorted(edges, points["x"].to_numpy())))
    summary = bins.agg(pl.median("x"), pl.min("period"), n=pl.len(), **values).sort("x")
    summary = summary.filter(
        pl.col("n") >= pl.max_horizontal(pl.min_horizontal(3, pl.max("n")), pl.median("n") / 5)
    )
    if scale == "log":
        return summary.with_columns(pl.when(pl.col(name) > 0).then(name) for name in PERCENTILES)
    return summary


def _profiles(axes: Axes, points: pl.DataFrame, colour: str, scale: str) -> None:
    subjects = points["subject"].unique().sort()
    subjects = subjects.gather_every(ceil(len(subjects) / MAX_PROFILES))
    is_visible = (pl.col("y") > 0) | (scale != "log")
    points = points.filter(pl.col("subject").is_in(subjects.implode()), is_visible)
    if points.is_empty():
        return
    xy, line, is_censored = (points[c].to_numpy() for c in (["x", "y"], "line", "censored"))
    starts = np.flatnonzero(ragged.opens(line))
    alpha = float(np.clip(2.2 / np.sqrt(len(starts)), 0.1, 0.6))
    if scale == "levels":  # lines would fill the panel, and points would hide each other
        scatter = np.random.default_rng(0).uniform(-1, 1, xy.shape)
        xy = xy + scatter * [0.008 * np.ptp(xy[:, 0]), 0.14]
    else:
        lines = np.split(xy, starts[1:])
        axes.add_collection(LineCollection(lines, colors=colour, linewidths=0.7, alpha=alpha))
    alpha = min(alpha * 1.5, 0.8)
    axes.plot(*xy[~is_censored].T, "o", color=colour, alpha=alpha, ms=2.4, mew=0)
    axes.plot(*xy[is_censored].T, "v", color=colour, alpha=alpha, ms=4, mfc="none")


def _key(sides: list[str], kind: str, points: pl.DataFrame, notes: set[str]) -> dict[str, Artist]:
    key: dict[str, Artist] = {s.capitalize(): Patch(color=style.COLOURS[s]) for s in sides}
    if not (notes := notes - {"events"}):
        return key
    if notes != {"levels"}:
        key["Median"] = Line2D([], [], color=figures.INK, linewidth=1.7)
    if "levels" in notes:
        key["Mean score"] = Line2D([], [], color=figures.INK, linewidth=1.7, marker="o", ms=4)
    if kind == "bands":
        if notes != {"levels"}:
            key["5th to 95th percentile"] = Patch(color=figures.GREY, alpha=0.25, linewidth=0)
        return key
    is_thinned = points["subject"].n_unique() > MAX_PROFILES
    name = f"One subject (up to {MAX_PROFILES} a panel)" if is_thinned else "One subject"
    key[name] = Line2D([], [], color=figures.GREY, linewidth=0.7, marker="o", markersize=2.4)
    if points["censored"].any():
        key["Censored"] = Line2D([], [], color=figures.GREY, linestyle="", marker="v", mfc="none")
    if "hidden" in notes:
        key["Log scales omit values ≤ 0"] = Patch(visible=False)
    return key
