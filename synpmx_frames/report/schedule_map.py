"""Who was dosed and sampled when, with the schedules that nobody shares picked out."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from synpmx_frames import figures
from synpmx_frames.evaluate.skeletons import schedule_shares, visit_times
from synpmx_frames.evaluate.timeline import elapsed, observed_rows
from synpmx_frames.report import style
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

MAX_SUBJECTS = 80
TIME_BINS = 120
UNIQUE = "#fcefc0"


def draw(sides: dict[str, Study], endpoints: list[str], coarsen: bool) -> style.Drawing:
    source = next(iter(sides.values()))
    width = 4.7 if len(sides) > 1 else 7
    figure, grid = figures.panels(2, len(sides), width, 2.7, sharex=True, height_ratios=[5, 1])
    samples = {}
    for (side, study), axes in zip(sides.items(), grid[0], strict=True):
        events, time = study.events, visit_times(study, coarsen)
        clock = elapsed(events, source.events) + time - events.time
        rows = np.concatenate([observed_rows(events, name) for name in endpoints])
        samples[side] = events.subject[rows], clock[rows]
        _map(axes, side, study, clock, rows, schedule_shares(study, time) == 1)
    edges = np.histogram_bin_edges(np.concatenate([t for _, t in samples.values()]), TIME_BINS)
    for (side, (subject, time)), axes in zip(samples.items(), grid[1], strict=True):
        slots = np.unique(subject * TIME_BINS + np.searchsorted(edges[1:-1], time)) % TIME_BINS
        counts = np.bincount(slots, minlength=TIME_BINS)
        axes.stairs(counts, edges, fill=True, color=style.COLOURS[side])
        axes.set_xlabel(style.time_label(source))
    grid[1, -1].sharey(grid[1, 0])
    grid[0, 0].set_ylabel("Subjects, by length of follow-up")
    grid[1, 0].set_ylabel("Subjects\nsampled")
    key = {
        "Observation": Line2D([], [], color=figures.GREY, linestyle="", marker="o", markersize=3),
        "Dose, with a line for repeats": Line2D(
            [], [], color=figures.INK, linestyle="", marker="|"
        ),
        "Times that nobody shares": Line2D([], [], color=UNIQUE, linewidth=6),
    }
    return figure, key


def _map(
    axes: Axes, side: str, study: Study, clock: np.ndarray, rows: np.ndarray, is_unique: np.ndarray
) -> None:
    events, n = study.events, study.events.n_subjects
    follow_up = ragged.group_max(clock[rows], events.subject[rows], n, empty=0)
    spaced = np.linspace(0, n - 1, min(n, MAX_SUBJECTS)).round().astype(int)
    shown = np.argsort(follow_up, kind="stable")[spaced]
    lane = np.full(n, np.nan)
    lane[shown] = np.arange(len(shown))
    is_shown = ~np.isnan(lane)
    doses, rows = (r[is_shown[events.subject[r]]] for r in (np.flatnonzero(events.is_dose), rows))
    height = min(250 / len(shown), 9)  # of a lane, in points
    axes.hlines(
        lane[shown],
        0,
        follow_up[shown],
        colors=np.where(is_unique[shown], UNIQUE, "#e6e9ed").tolist(),
        linewidths=np.where(is_unique[shown], 0.9 * height, 0.7),
    )
    dosed, last = lane[events.subject[doses]], clock + events.repeats * events.interval
    # A tick for each repeat of a daily dose would hide everything else.
    axes.hlines(dosed, clock[doses], last[doses], colors=figures.INK, linewidths=0.4)
    axes.plot(clock[doses], dosed, "|", color=figures.INK, ms=height, mew=0.7)
    size = min(0.8 * height, 4)
    axes.plot(
        clock[rows], lane[events.subject[rows]], "o", color=style.COLOURS[side], ms=size, mew=0
    )
    axes.set_title(side.capitalize(), color=style.COLOURS[side], loc="left")
    count = f"{is_unique.sum():,} of {n:,} unique" + f"; {len(shown)} drawn" * (n > len(shown))
    axes.set_title(count, loc="right", size=9, weight="normal", color=figures.GREY)
    axes.set_yticks([])
