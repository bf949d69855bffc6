"""Give a new record its own times: the cohort's scatter on doses, samples and infusions."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from synpmx_frames.generate.cohort import MIN_PEOPLE, Cohort
from synpmx_frames.generate.sharing import holders
from synpmx_frames.generate.skeletons.pools import Pool, pool_of
from synpmx_frames.generate.skeletons.schedules import ROOM, Moments, pivot_of
from synpmx_frames.generate.skeletons.splice import Course
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table import ragged
from synpmx_frames.table.events import TIME_DECIMALS

DOSE_SCATTER = 0.2
OPENING = -1  # the pool key of a run's first pivot


@dataclass(frozen=True)
class Scatter:
    drifts: bool  # the intervals between doses scatter, and not their times around the protocol's
    key: np.ndarray  # per moment: the pool that its time is drawn from
    doses: Pool
    samples: Pool
    durations: Pool
    is_set_duration: np.ndarray  # per row: an infusion length that the protocol fixes
    ends_after: np.ndarray  # per row: the moments from an infusion's start to its end, or 0


def fit_scatter(cohort: Cohort, moments: Moments, on_grid: bool, is_sliced: bool) -> Scatter:
    events, floor, who = cohort.study.events, cohort.floor, cohort.person[moments.subject]
    key = _pool_keys(cohort, moments, on_grid)
    pivots, others = np.flatnonzero(moments.is_pivot), ~moments.is_pivot
    spans = moments.repeats * moments.interval
    lateness = (moments.time - moments.start - moments.grid)[pivots]
    steps = np.diff(lateness)[~ragged.opens(moments.run[pivots])[1:]]
    drifts = not on_grid or bool(
        len(steps) and np.abs(steps).mean() < 0.7 * np.abs(lateness - np.median(lateness)).mean()
    )
    placed, is_opening = _placed(moments.time[pivots], spans[pivots], moments.run[pivots], drifts)
    doses = pool_of(placed, np.where(is_opening, OPENING, key[pivots]), who[pivots], floor)
    # Everyone is in the pool, or the few whose times are unusual would be drawn too often.
    samples = pool_of(moments.offset[others], key[others], who[others], floor)

    is_infused = events.duration[moments.rows] > 0
    rows, moment = moments.rows[is_infused], moments.per_row(np.arange(len(who)))[is_infused]
    duration = np.round(events.duration[rows], 6)
    is_set, ends_after = np.ones(len(events.time), bool), np.zeros(len(events.time), int)
    is_set[rows] = holders(who[moment], np.round(duration, 2)) >= max(floor, events.n_subjects / 10)
    if len(rows):
        run, time = moments.run, moments.time
        nearly_over = ragged.ordering(run[moment], time[moment] + 0.98 * duration)
        end = np.searchsorted(ragged.ordering(run, time), nearly_over).clip(max=len(who) - 1)
        miss = np.abs(time[end] - time[moment] - duration)
        coincides = (run[end] == run[moment]) & (miss < np.minimum(0.02 * duration, 0.9))
        ends_after[rows] = np.where(coincides & (is_sliced | ~is_set[rows]), end - moment, 0)
    durations = pool_of(duration, 0, who[moment], floor)
    return Scatter(drifts, key, doses, samples, durations, is_set, ends_after)


def _pool_keys(cohort: Cohort, moments: Moments, on_grid: bool) -> np.ndarray:
    """Times stand in for each other within one planned visit, and only for the same endpoints."""
    if moments.nominal is not None:
        return ragged.codes_of(moments.nominal)
    endpoint = cohort.study.events.endpoint[moments.rows]
    measured = np.bitwise_or.reduceat(1 << (endpoint + 1) % 62, moments.first)
    visit = np.zeros(len(measured))
    if on_grid:
        visit = np.round(moments.grid - moments.grid[moments.pivot], 6)
        visit = np.round(visit - (moments.time - moments.offset - moments.time[moments.pivot]), 6)
        held = holders(cohort.person[moments.subject], visit)
        shared = np.unique(np.append(visit[held >= max(cohort.floor, MIN_PEOPLE)], 0))
        visit = shared[nearest_of(visit, shared)]
    return np.where(moments.is_pivot, 0, ragged.codes_of(measured, visit))


def runs_of(course: Course, moments: Moments) -> np.ndarray:
    return np.cumsum(ragged.opens(course.avatar) | ragged.opens(moments.period[course.source])) - 1


def with_other_repeats(
    course: Course, moments: Moments, changes: np.ndarray, rng: np.random.Generator
) -> Course:
    """Lengthen or shorten the ADDL courses of the avatars that `changes` marks."""
    rows = np.flatnonzero((course.repeats > 0) & changes[course.avatar])
    if not len(rows):
        return course
    time, run, is_fixed = course.time, runs_of(course, moments), moments.nominal is not None
    repeats, interval = course.repeats[rows], moments.interval[course.source[rows]]
    end = time[rows] + repeats * interval
    following = np.append(ragged.upcoming(moments.is_pivot[course.source], run)[1:], -1)[rows]
    next_pivot = np.where(run[following] == run[rows], ragged.pick(time, following, np.inf), np.inf)
    after = np.searchsorted(ragged.ordering(run, time), ragged.ordering(run[rows], end + 1e-9))

    # Samples inside a course keep their dose. What follows moves with its end, unless the
    # nominal times are declared.
    fewest = np.ceil((time[after - 1] - time[rows]) / interval).clip(1)
    is_free = next_pivot > end
    most = np.where(
        is_fixed & is_free, np.ceil((next_pivot - time[rows]) / interval - 1e-9) - 1, np.inf
    )
    # Courses that run side by side, such as morning and evening doses, change together.
    together = np.cumsum(ragged.previous(is_free) | ragged.opens(run[rows]))
    stretch = rng.standard_normal(together[-1] + 1)[together]
    wanted = np.rint(repeats + np.maximum(1, 0.12 * repeats) * stretch)
    fewest = np.where(is_fixed, 1, fewest)
    changed = wanted.clip(fewest, np.maximum(most, fewest)).astype(int)
    all_repeats, delay = course.repeats.copy(), np.zeros(len(time) + 1)
    all_repeats[rows] = changed
    if not is_fixed:
        goes_on = is_free & (np.append(run, -1)[after] == run[rows])
        delay[after[goes_on]] = ((changed - repeats) * interval)[goes_on]
    return replace(course, time=time + ragged.running_sum(delay[:-1], run), repeats=all_repeats)


def scattered(
    course: Course,
    moments: Moments,
    scatter: Scatter,
    moves_doses: np.ndarray,
    moves_samples: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """New times. A dose carries its samples with it, and no moment passes another."""
    source, time, run = course.source, course.time, runs_of(course, moments)
    is_pivot = moments.is_pivot[source]
    pivot, pivots = pivot_of(is_pivot, moments.hangs_on_next[source], run), np.flatnonzero(is_pivot)
    if moves_doses.any() and len(pivots):
        spans = (course.repeats * moments.interval[source])[pivots]
        placed, is_opening = _placed(time[pivots], spans, run[pivots], scatter.drifts)
        # The free time before a pivot runs from the last sample or dose to its first trough.
        head = ragged.latest(ragged.opens(pivot), pivot)[pivots]
        busy = np.maximum(time[head - 1], ragged.previous(time[pivots] + spans))
        slack = np.where(is_opening, np.inf, time[head] - busy).clip(0)
        reach = DOSE_SCATTER * np.where(
            is_opening, np.abs(placed), time[pivots] - ragged.previous(time[pivots] + spans)
        ).clip(0)
        reach = np.where(is_opening, np.minimum(reach, DOSE_SCATTER * np.abs(time[head])), reach)
        window = np.minimum(reach, 0.9 * slack), reach
        if not scatter.drifts:
            # The first pivot takes the whole record with it, so nothing is in its way.
            ahead = np.where(is_opening, np.inf, np.append(slack[1:], np.inf))
            window = np.minimum(reach, ROOM * slack), np.minimum(reach, ROOM * ahead)
        key = np.where(is_opening, OPENING, scatter.key[source[pivots]])
        step = np.zeros(len(time))
        step[pivots] = scatter.doses.draw(placed, key, window, rng) - placed
        step *= moves_doses[course.avatar]
        carried = step.copy()
        carried[pivots[~is_opening]] *= scatter.drifts
        time = time + (ragged.running_sum(carried, run) + step - carried)[pivot]

    if (rows := np.flatnonzero(~is_pivot & moves_samples[course.avatar])).size:
        down, up = moments.windows(source, time, run)
        offset, time = moments.offset[source[rows]], time.copy()
        drawn = scatter.samples.draw(offset, scatter.key[source[rows]], (down[rows], up[rows]), rng)
        time[rows] += drawn - offset
    return np.round(time, TIME_DECIMALS)


def new_durations(
    scatter: Scatter,
    duration: np.ndarray,
    origin: np.ndarray,
    moment: np.ndarray,
    course: Course,
    run: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Infusion lengths for copies of `origin` rows; one that ended on a moment still does."""
    if not (rows := np.flatnonzero(duration > 0)).size:
        return duration
    old, start, lag = duration[rows], moment[rows], scatter.ends_after[origin[rows]]
    room = np.minimum(0.2 * old, ROOM * np.abs(ragged.gaps(course.time, run)[1][start] - old))
    drawn = scatter.durations.draw(np.round(old, 6), 0, (0.2 * old, room), rng)
    end = (start + lag).clip(max=len(run) - 1)
    is_tied = (end > start) & (run[end] == run[start])
    is_tied &= (lag == 1) | (course.source[end] == course.source[start] + lag)
    duration = duration.copy()
    free = np.where(scatter.is_set_duration[origin[rows]], old, drawn)
    duration[rows] = np.where(is_tied, course.time[end] - course.time[start], free)
    return duration


def _placed(
    time: np.ndarray, spans: np.ndarray, run: np.ndarray, drifts: bool
) -> tuple[np.ndarray, np.ndarray]:
    """What scatters about each pivot: its time since the last one, or else since the first."""
    is_opening = ragged.opens(run)
    since = ragged.previous(time + spans) if drifts else time[ragged.latest(is_opening, run)]
    return np.round(np.where(is_opening, time, time - since), TIME_DECIMALS), is_opening
