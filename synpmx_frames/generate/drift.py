"""Covariates that change now and then, such as weight between visits or a co-medication."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.generate.covariates import Category, Number
from synpmx_frames.generate.distribution import Distribution, fit_distribution, folded
from synpmx_frames.generate.precision import stored
from synpmx_frames.generate.ranges import Count, Share
from synpmx_frames.generate.sharing import holders
from synpmx_frames.generate.timeline import Timeline
from synpmx_frames.simulate.course import in_step
from synpmx_frames.table import ragged

OFTEN = 0.5  # a column that changes at more of its times is a measured series


@dataclass(frozen=True)
class Drift:
    column: str
    people: Count
    chances: tuple[Share, Share, Share]  # of a change: at a new occasion, a dose, another time
    steps: Distribution | None = None  # of a number
    moves: tuple[tuple[int, int, float], ...] = ()  # of a category: from, to, and the weight


def changes_of(column: pl.Series, line: Timeline) -> tuple[np.ndarray, np.ndarray]:
    """The first filled row at each time, a subject's first aside, and the row before each."""
    rows = np.flatnonzero(column.is_not_null().to_numpy())
    rows = rows[ragged.opens(line.moment[rows])]
    is_later = ~ragged.opens(line.subject[rows])
    return rows[is_later], ragged.previous(rows)[is_later]


def changes_often(column: pl.Series, line: Timeline, is_label: bool) -> bool:
    """A grade that stays the same at most visits is a series too, if it is known at every one."""
    now, before = changes_of(column, line)
    is_change = (column[now] != column[before]).to_numpy()
    return bool(len(now) and is_change.mean() > (OFTEN / 3 if is_label else OFTEN))


def fit_drift(
    column: pl.Series,
    first: Category | Number,
    line: Timeline,
    person: np.ndarray,
    floor: int,
) -> Drift | None:
    """`column` is in the timeline's order, and `first` is the model of its first value."""
    now, before = changes_of(column, line)
    values = (
        _positions(column, first)
        if isinstance(first, Category)
        else column.cast(pl.Float64).to_numpy()
    )
    who = person[line.subject[now]]
    is_change = (values[now] != values[before]) & ~np.isnan(values[now] + values[before])
    if isinstance(first, Category):
        is_change &= holders(who, values[before], values[now]) >= floor
    if (people := len(np.unique(who[is_change]))) < floor:
        return None
    kind = _kinds_of_time(line, now, before)
    low, middle, high = stored(ragged.group_mean(is_change, kind, 3, 0), 2)
    now, before, who = now[is_change], before[is_change], who[is_change]
    if isinstance(first, Number):
        return Drift(
            column.name,
            people,
            (low, middle, high),
            fit_distribution(np.round(values[now] - values[before], 9), who, floor),
        )
    moves, counts = np.unique(
        np.column_stack([values[before], values[now]]).astype(int), axis=0, return_counts=True
    )
    return Drift(
        column.name,
        people,
        (low, middle, high),
        moves=tuple((a, b, float(n)) for (a, b), n in zip(moves.tolist(), counts, strict=True)),
    )


def draw_drift(
    drift: Drift,
    first: Category | Number,
    start: pl.Series,
    is_filled: np.ndarray,
    line: Timeline,
    rng: np.random.Generator,
) -> pl.Series:
    """A value for each row of the timeline, from each subject's `start`."""
    now, before = changes_of(pl.Series(np.where(is_filled, 0, np.nan), nan_to_null=True), line)
    rows = now[rng.random(len(now)) < np.array(drift.chances)[_kinds_of_time(line, now, before)]]
    subject, is_change = line.subject[rows], np.zeros(len(line.subject), bool)
    is_change[rows] = True
    latest = ragged.pick(np.cumsum(is_change) - 1, ragged.latest(is_change, line.subject), -1)
    if isinstance(first, Number) and drift.steps:
        begins = start.to_numpy()
        low, high = first.distribution.range
        moved = begins[subject] + ragged.running_sum(drift.steps.draw(len(rows), rng), subject)
        # The range is that of first values, so it gives way as far as one step goes.
        reach = drift.steps.range
        moved = first.precision.round(
            folded(
                moved,
                max(low + min(reach[0], 0), min(low, low / 2)) if low >= 0 else low + reach[0],
                high + max(reach[1], 0),
            )
        )
        return pl.Series(
            start.name,
            np.where(latest >= 0, ragged.pick(moved, latest), begins[line.subject]),
            nan_to_null=True,
        )
    assert isinstance(first, Category)
    size, begins = len(first.levels), np.nan_to_num(_positions(start, first), nan=-1).astype(int)
    weights = 1e-9 * np.eye(size)
    for a, b, weight in drift.moves:
        weights[a, b] = weight
    edges, level, uniform = (
        np.cumsum(weights, axis=1),
        np.zeros(len(rows), int),
        rng.random(len(rows)),
    )
    for number, step in enumerate(in_step(subject)):
        own = edges[level[step - 1] if number else begins[subject[step]]]
        level[step] = (own[:, :-1] <= uniform[step, None] * own[:, -1:]).sum(axis=1)
    level = np.where(
        (latest >= 0) & (begins[line.subject] >= 0),
        ragged.pick(level, latest, -1),
        begins[line.subject],
    )
    return pl.Series(start.name, [*first.levels, None], strict=False)[level]


def _positions(column: pl.Series, category: Category) -> np.ndarray:
    known = {level: position for position, level in enumerate(category.levels) if level is not None}
    return column.replace_strict(known, default=None, return_dtype=pl.Float64).to_numpy()


def _kinds_of_time(line: Timeline, now: np.ndarray, before: np.ndarray) -> np.ndarray:
    occasion = line.occasion if line.has_occasions else line.period
    is_dosed = np.isin(line.moment[now], line.moment[line.dose_rows])
    return np.where(occasion[now] != occasion[before], 0, np.where(is_dosed, 1, 2))
