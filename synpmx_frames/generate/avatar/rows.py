"""Write a skeleton out as rows in the source's own encoding."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import polars as pl

from synpmx_frames.generate.cohort import Cohort
from synpmx_frames.generate.precision import precision_of
from synpmx_frames.generate.sharing import holders
from synpmx_frames.generate.skeletons.plan import Plan, Skeleton
from synpmx_frames.generate.skeletons.pools import pool_of
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import as_columns, numbers
from synpmx_frames.table.events import TIME_DECIMALS
from synpmx_frames.table.study import Study


def in_source_order(plan: Plan, skeleton: Skeleton) -> Skeleton:
    """With the rows that stop classic infusions put back, and ordered as the source orders them."""
    events = plan.cohort.study.events
    if (starts := np.flatnonzero(events.stop_row[skeleton.origin] >= 0)).size:
        ends = skeleton[starts]
        time = np.round(ends.time + ends.duration, TIME_DECIMALS)
        ends = replace(ends, origin=events.stop_row[ends.origin], time=time)
        skeleton = Skeleton.stacked([skeleton, ends])
    # Where most subjects' rows run endpoint by endpoint, so do the avatars'.
    run = events.subject * (events.period.max() + 1) + events.period
    falls = (events.time < ragged.previous(events.time)) & ~ragged.opens(run)
    is_by_block = len(np.unique(events.subject[falls])) > events.n_subjects / 2
    if not (is_by_block or len(starts)):
        return skeleton
    block = ragged.running_sum(falls.astype(int), run) * is_by_block
    keys = skeleton.time, block[skeleton.origin], events.period[skeleton.origin], skeleton.avatar
    return skeleton[np.lexsort(keys)]


def skeleton_table(plan: Plan, skeleton: Skeleton, anchors: np.ndarray) -> pl.DataFrame:
    """The origin rows at their new times. Amounts and values are still the origins'."""
    cohort, study = plan.cohort, plan.cohort.study
    roles, events, origin = study.roles, study.events, skeleton.origin
    table = study.data.drop(cohort.drawn)[origin]

    recorded = study.zero_filled("time")
    time = np.where(skeleton.time == events.time[origin], recorded[origin], skeleton.time)
    columns = {roles.id: skeleton.avatar, roles.time: time}
    if roles.addl:
        is_changed = skeleton.repeats != events.repeats[origin]
        columns[roles.addl] = np.where(is_changed, skeleton.repeats, numbers(table[roles.addl]))
    if roles.nominal_time and roles.nominal_time != roles.time and plan.moments.nominal is None:
        nominal = study.values("nominal_time")
        columns[roles.nominal_time] = precision_of(nominal).round(
            nominal[origin] + time - recorded[origin]
        )
    first = events.first_rows[anchors][skeleton.avatar]
    fixed = [
        _filled(study, name).gather(first) for name in cohort.carried if name not in cohort.varying
    ]
    return table.with_columns(*fixed, *as_columns(columns))


def dose_columns(plan: Plan, skeleton: Skeleton, size: np.ndarray) -> list[pl.Series]:
    """AMT, RATE and DUR for these sizes. Cells that need not change stay exactly as they were."""
    study, origin, duration = plan.cohort.study, skeleton.origin, skeleton.duration
    events, amounts = study.events, plan.amounts
    is_classic = (events.is_stop | (events.stop_row >= 0))[origin]
    is_rate = amounts.is_rate[origin]
    rate = np.where(is_rate, size, size / np.where(duration > 0, duration, np.inf))
    new = {
        "amt": np.where(is_rate, size * duration, np.where(is_classic, rate, size)),
        "rate": rate,
        "dur": duration,
    }
    is_changed = (size != amounts.size[origin]) | (duration != events.duration[origin])
    columns = {}
    for role, values in new.items():
        if name := getattr(study.roles, role):
            source = study.values(role)
            old, finest = source[origin], precision_of(source).finest()
            is_set = (old > 0) | ((old < 0) & (is_classic | (role == "amt")))
            rounded = np.sign(old) * finest.round(values).clip(finest.step)
            columns[name] = np.where(is_changed & is_set & (values > 0), rounded, old)
    return as_columns(columns)


def time_after_dose(
    cohort: Cohort, made: Study, origin: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Derived again. Rows that the source leaves empty, zero or negative keep that convention."""
    source = cohort.study
    recorded = source.values("tad")
    stated = recorded[origin]

    def position(study: Study) -> np.ndarray:
        events = study.events
        opening = ragged.latest(ragged.opens(events.segment), events.segment)
        before_dose = np.where(events.period == 0, events.clock, events.time - events.time[opening])
        return np.where(np.isnan(events.tad), before_dose, events.tad)

    before = position(source)
    old, new, excess = before[origin], position(made), np.round(recorded - before, 6)
    follows_dose = ~np.isnan(made.events.tad) & (stated > 0)
    derived = np.where(follows_dose, new, np.where(stated == 0, 0, stated + new - old))
    derived = np.where((stated == 0) & (old == 0), new, derived)
    # A time since a dose that the table does not list is the subject's own, so it is drawn anew.
    is_unlisted = (np.nan_to_num(excess * recorded) != 0) & (
        np.isnan(source.events.tad) | (recorded < 0)
    )
    own = np.flatnonzero(is_unlisted)
    is_unlisted[own] = holders(cohort.who[own], excess[own]) < cohort.floor
    if (rows := np.flatnonzero(is_unlisted[origin] & ~follows_dose)).size:
        moment = ragged.codes_of(made.events.key[rows], derived[rows])
        kept = derived[rows][ragged.is_new(moment)]
        pool = pool_of(recorded[own], 0, cohort.who[own], cohort.floor)
        derived[rows] = pool.draw(kept, 0, (0.2 * abs(kept), 0.2 * abs(kept)), rng)[moment]
    return np.where(np.abs(derived - stated) < 1e-8, stated, np.round(derived, TIME_DECIMALS))


def _filled(study: Study, name: str) -> pl.Series:
    column = study.data[name]
    if not column.has_nulls():
        return column
    return study.data.select(pl.col(name).first(ignore_nulls=True).over(study.roles.id))[name]
