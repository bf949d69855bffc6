"""Where each recorded row belongs in the plan, and when such rows typically take place."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.generate.cohort import MIN_PEOPLE, Cohort
from synpmx_frames.generate.precision import Precision, precision_of, significant
from synpmx_frames.generate.sharing import holders
from synpmx_frames.generate.skeletons.schedules import Moments
from synpmx_frames.table import ragged
from synpmx_frames.table.events import TIME_DECIMALS

NEAR = 0.2  # of the planned time
MEANS = significant(5)


@dataclass(frozen=True)
class Slots(ragged.Aligned):
    """Per source row in time order: its planned place, and whether enough people have it."""

    rows: np.ndarray
    moment: np.ndarray
    slot: np.ndarray
    is_planned: np.ndarray
    is_near: np.ndarray  # to the planned time
    time: np.ndarray  # the place's typical time, and the SD around it, over all arms
    scatter: np.ndarray


def find_slots(cohort: Cohort, moments: Moments, arm: np.ndarray, min_people: int) -> Slots:
    study, events = cohort.study, cohort.study.events
    rows, moment = moments.rows, moments.per_row(np.arange(len(moments.time)))
    starts = np.flatnonzero(events.stop_row[rows] >= 0)  # an infusion's end has its start's place
    is_end = np.arange(len(rows) + len(starts)) >= len(rows)
    rows, moment = np.append(rows, events.stop_row[rows[starts]]), np.append(moment, moment[starts])
    grid = moments.grid[moment]
    if moments.nominal is not None:  # rows at one time can differ in nominal time
        grid = study.zero_filled("nominal_time")[rows]
    where = (study.data[name].gather(rows) for name in (study.roles.cmt, study.roles.adm) if name)
    kind = events.is_dose[rows], events.is_reset[rows], events.endpoint[rows], is_end
    place = ragged.codes_of(moments.period[moment], grid, *kind, *where)
    own = pl.Series(place * events.n_subjects + events.subject[rows]).to_frame("own")
    replicate = own.select(pl.int_range(pl.len()).over("own")).to_series().to_numpy()
    slot, who = ragged.codes_of(place, replicate), cohort.who[rows]
    in_arm = holders(who, slot, arm[events.subject[rows]])
    is_planned = (holders(who, slot) >= min_people) & (in_arm >= max(cohort.floor, MIN_PEOPLE))

    is_at_dose = ragged.group_mean(moments.is_pivot[moment], slot, slot.max() + 1) > 0.5
    head_start, origin = (values[moment] for values in _starts(cohort, moments, arm))
    times = np.round(events.time[rows] - head_start, TIME_DECIMALS)
    visit = ragged.codes_of(moments.period[moment], grid, is_end, is_at_dose[slot], origin)
    typical = typical_of(times, visit, who, cohort.floor, precision_of(times).finest())
    pivot_time = moments.time[moments.pivot[moment]] - head_start
    lateness = times - np.where(moments.is_pivot[moment] & ~is_end, origin, pivot_time)
    lateness = np.abs(lateness - typical_of(lateness, visit, who, cohort.floor)[visit])
    scatter = np.sqrt(np.pi / 2) * ragged.group_mean(lateness, visit, len(typical))
    is_near = np.abs(times - typical[visit]) <= NEAR * np.abs(typical[visit])
    is_near = is_planned & (is_near | (moments.nominal is not None))
    return Slots(rows, moment, slot, is_planned, is_near, typical[visit], scatter[visit])


def _starts(cohort: Cohort, moments: Moments, arm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per moment: how far to move its record, and when such records start.

    Where an arm has no common start, as on a calendar clock, dosed records move to the cohort's.
    """
    events = cohort.study.events
    first = ragged.first_rows(moments.is_pivot, moments.run, moments.run[-1] + 1)
    subject, period = moments.subject[first], moments.period[first]
    start, who = moments.time[first], cohort.person[subject]
    if moments.nominal is not None:
        start = np.round(start - moments.nominal[first], TIME_DECIMALS)
    is_dosed = events.n_doses[subject] > 0
    group, pooled = ragged.codes_of(arm[subject], period), ragged.codes_of(period, is_dosed)
    held = holders(who, group, start)
    is_usual = (held >= cohort.floor) & (2 * held >= np.bincount(group)[group])
    usual = ragged.first_rows(is_usual, group, len(group))[group]
    overall = typical_of(start, pooled, who, cohort.floor, precision_of(start).finest())[pooled]
    origin = np.where(usual >= 0, start[usual], overall)
    head_start = np.where((usual < 0) & is_dosed, start - origin, 0)
    return head_start[moments.run], origin[moments.run]


def typical_of(
    values: np.ndarray, slot: np.ndarray, who: np.ndarray, floor: int, precision: Precision = MEANS
) -> np.ndarray:
    """Per slot, the value that most of its people share or else their mean."""
    held, n = holders(who, slot, values), slot.max() + 1
    is_known = ~np.isnan(values)
    mean = ragged.group_mean(values[is_known], slot[is_known], n)
    usual = ragged.first_rows((held >= floor) & (2 * held >= np.bincount(slot)[slot]), slot, n)
    return np.where(usual >= 0, values[usual], precision.round(mean))
