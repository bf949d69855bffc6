"""A protocol per arm: its planned rows, and how often subjects depart from them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError
from synpmx_frames.generate.cohort import MIN_PEOPLE, Cohort
from synpmx_frames.generate.precision import Precision, precision_of
from synpmx_frames.generate.sharing import fingerprints, holders
from synpmx_frames.generate.skeletons.amounts import Amounts, column_values
from synpmx_frames.generate.skeletons.schedules import Moments, pivot_of
from synpmx_frames.generate.values.measurements import holds_a_measurement
from synpmx_frames.generate.values.population import Design
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import numbers
from synpmx_frames.table.events import TIME_DECIMALS

MIN_COVERAGE = 0.9
MIN_ENDPOINT_COVERAGE = 0.7
NEAR = 0.2  # of the planned time
MEANS = Precision(12, 1e-12, digits=5)


@dataclass(frozen=True)
class Arm:
    """`rows` holds the table's own columns; the arrays are per planned row."""

    subjects: int
    design_arm: int
    rows: dict[str, list[Any]]
    is_dose: np.ndarray  # or the end of one
    is_measured: np.ndarray
    setting: np.ndarray
    moment: np.ndarray  # rows at one time share a moment
    pivot: np.ndarray  # the moment of the dose that the row moves with
    scatter: np.ndarray  # the SD of the time: around the plan for doses, after the dose for samples
    attendance: np.ndarray  # the probability of the row, for a subject who has not stopped
    blank: np.ndarray  # the probability that a sample has no value
    people: np.ndarray  # who have the row, in this arm
    stopping: np.ndarray  # per moment: the probability that the record ended just before it
    discontinuation: np.ndarray  # likewise that dosing ended, while the record went on
    interruption: float  # per dose
    reduction: float  # per dose
    reduced_to: float
    is_plan_common: bool  # several subjects have every planned row, exactly on time


@dataclass(frozen=True)
class _Slots:
    """Per source row in time order: its planned place, and whether enough people have it."""

    rows: np.ndarray
    moment: np.ndarray
    slot: np.ndarray
    is_planned: np.ndarray
    is_near: np.ndarray  # to the planned time
    time: np.ndarray  # the place's typical time, and the SD around it, over all arms
    scatter: np.ndarray


def fit_protocol(
    cohort: Cohort, moments: Moments, amounts: Amounts, design: Design, min_people: int
) -> list[Arm]:
    events = cohort.study.events
    arm = _arms(cohort, moments, amounts)
    slots = _slots(cohort, moments, arm, min_people)
    wanted = [
        ("doses", events.is_dose, slots.is_planned, MIN_COVERAGE),
        ("observations", events.is_observation, slots.is_planned, MIN_COVERAGE),
    ]
    for code, name in enumerate(events.endpoints):  # such as event times beside planned samples
        is_own = events.is_observation & (events.endpoint == code) & (events.clock != 0)
        wanted.append((f"observations of {name!r}", is_own, slots.is_near, MIN_ENDPOINT_COVERAGE))
    for what, is_counted, is_covered, least in wanted:
        covered = is_covered[is_counted[slots.rows]]
        if len(covered) and covered.mean() < least:
            raise GenerationError(
                f"Only {covered.mean():.0%} of the {what} fall at times that {min_people} or more "
                "subjects share, so the study has no protocol to summarise. Declare nominal_time "
                "if it has planned times, or use df.pmx.avatar(), which keeps individual schedules."
            )
    is_measured = holds_a_measurement(cohort)
    arms = []
    for own in (arm[events.subject[slots.rows]] == code for code in range(arm.max() + 1)):
        if (own := own & slots.is_planned).any():
            part = _Slots(*(values[own] for values in vars(slots).values()))
            arms.append(_arm(cohort, moments, amounts, design, part, is_measured))
    return arms


def with_kept_as_covariates(cohort: Cohort, moments: Moments, amounts: Amounts) -> Cohort:
    """An arm's plan holds one value of a kept column, so one that differs within arms is drawn."""
    study, roles = cohort.study, cohort.study.roles
    if not (fixed := [name for name in roles.keep if name not in cohort.varying]):
        return cohort
    arm, subjects = _arms(cohort, moments, amounts), np.arange(study.events.n_subjects)
    first = study.data.group_by(roles.id, maintain_order=True)
    drawn = []
    for column in first.agg(pl.col(fixed).first(ignore_nulls=True)).select(fixed):
        usual = ragged.group_max(
            holders(subjects, arm, ragged.codes_of(column)), arm, arm.max() + 1
        )
        if usual.sum() < MIN_COVERAGE * len(arm):
            drawn.append(column.name)
    roles = replace(roles, covariates=(*roles.covariates, *drawn))
    carried = [name for name in cohort.carried if name not in drawn]
    return replace(cohort, study=replace(study, roles=roles), carried=carried)


def _arms(cohort: Cohort, moments: Moments, amounts: Amounts) -> np.ndarray:
    """A common regimen is an arm. Anyone else joins the largest arm that is most like them."""
    events, person, n = cohort.study.events, cohort.person, cohort.study.events.n_subjects
    is_dose = events.is_dose[moments.rows]
    rows, level = moments.rows[is_dose], amounts.level * (amounts.scale is None)
    when = events.period[rows], moments.per_row(moments.grid)[is_dose], events.repeats[rows]
    course = fingerprints(events.subject[rows], n, *when, level[rows])
    first = ragged.pick(level, ragged.first_rows(events.is_dose, events.subject, n), 0)
    kinds = [cohort.stratum, cohort.route, first, course]
    group = ragged.codes_of(*kinds[:3])
    size = holders(person, *kinds)
    arm = np.where(
        size >= np.maximum(MIN_PEOPLE, 0.15 * holders(person, group)), ragged.codes_of(*kinds), -1
    )
    has_none = np.bincount(group, arm >= 0)[group] == 0
    arm = np.where(has_none & (holders(person, group) >= MIN_PEOPLE), n + group, arm)
    by_size = np.argsort(-holders(person, arm), kind="stable")
    for depth in (3, 2, 1):
        like = ragged.codes_of(*kinds[:depth])
        largest = ragged.first_rows(arm[by_size] >= 0, like[by_size], n)[like]
        arm = np.where(arm >= 0, arm, ragged.pick(arm[by_size], largest, -1))
    return ragged.codes_of(np.where(arm >= 0, arm, -1 - cohort.stratum))


def _slots(cohort: Cohort, moments: Moments, arm: np.ndarray, min_people: int) -> _Slots:
    study, events = cohort.study, cohort.study.events
    rows, moment = moments.rows, moments.per_row(np.arange(len(moments.time)))
    starts = np.flatnonzero(events.stop_row[rows] >= 0)  # an infusion's end has its start's place
    is_end = np.arange(len(rows) + len(starts)) >= len(rows)
    rows, moment = np.append(rows, events.stop_row[rows[starts]]), np.append(moment, moment[starts])
    grid = moments.grid[moment]
    if moments.nominal is not None:  # rows at one time can differ in nominal time
        grid = column_values(study, "nominal_time")[rows]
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
    typical = _typical(times, visit, who, cohort.floor, precision_of(times).finest())
    pivot_time = moments.time[moments.pivot[moment]] - head_start
    lateness = times - np.where(moments.is_pivot[moment] & ~is_end, origin, pivot_time)
    lateness = np.abs(lateness - _typical(lateness, visit, who, cohort.floor)[visit])
    scatter = np.sqrt(np.pi / 2) * ragged.group_mean(lateness, visit, len(typical))
    is_near = np.abs(times - typical[visit]) <= NEAR * np.abs(typical[visit])
    is_near = is_planned & (is_near | (moments.nominal is not None))
    return _Slots(rows, moment, slot, is_planned, is_near, typical[visit], scatter[visit])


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
    is_dosed = (np.bincount(events.subject, events.is_dose) > 0)[subject]
    group, pooled = ragged.codes_of(arm[subject], period), ragged.codes_of(period, is_dosed)
    held = holders(who, group, start)
    is_usual = (held >= cohort.floor) & (2 * held >= np.bincount(group)[group])
    usual = ragged.first_rows(is_usual, group, len(group))[group]
    overall = _typical(start, pooled, who, cohort.floor, precision_of(start).finest())[pooled]
    origin = np.where(usual >= 0, start[usual], overall)
    head_start = np.where((usual < 0) & is_dosed, start - origin, 0)
    return head_start[moments.run], origin[moments.run]


def _arm(
    cohort: Cohort,
    moments: Moments,
    amounts: Amounts,
    design: Design,
    slots: _Slots,
    is_measured: np.ndarray,
) -> Arm:
    study, events, roles = cohort.study, cohort.study.events, cohort.study.roles
    rows, moment, subject = slots.rows, slots.moment, events.subject[slots.rows]
    slot = ragged.codes_of(slots.slot)

    def typical(values: np.ndarray, precision: Precision = MEANS) -> np.ndarray:
        return _typical(values, slot, cohort.who[rows], cohort.floor, precision)

    # Rows go by planned time, and ties as the source lists them.
    first, is_end = np.unique(slot, return_index=True)[1], np.isin(rows, events.stop_row)
    time = slots.time[first]
    listed = ragged.group_mean(rows - moments.rows[moments.first[moment]], slot, len(time))
    order = np.lexsort((listed, time, events.period[rows[first]]))
    slot, first, time = np.argsort(order)[slot], first[order], time[order]
    lead, people = rows[first], np.bincount(slot)
    planned = np.cumsum(ragged.opens(time) | ragged.opens(events.period[lead])) - 1

    factor = (
        amounts.basis * (1 if amounts.scale is None else np.exp(np.nan_to_num(amounts.scale)))
    )[subject]
    columns: dict[str, list[Any]] = {}
    for column in study.data.drop(*{*roles.covariates, *roles.time_varying} - set(cohort.carried)):
        if column.name == roles.time:
            columns[column.name] = time.tolist()
        elif column.name in (
            roles.amt,
            roles.rate,
            roles.dur,
            roles.ii,
            roles.tad,
            roles.nominal_time,
        ):
            values = numbers(column).to_numpy()[rows]
            is_scaled = column.name in (roles.amt, roles.rate) and (
                amounts.covariate or amounts.scale is not None
            )
            precision = MEANS if is_scaled else precision_of(values).finest()
            if is_scaled:
                values = np.where((values > 0) | is_end, values / factor, values)
            columns[column.name] = pl.Series(typical(values, precision), nan_to_null=True).to_list()
        elif column.name not in (roles.id, roles.person):
            columns[column.name] = _commonest(
                column.gather(rows), slot, cohort.who[rows], cohort.floor, is_measured[rows]
            ).to_list()
    measured = np.bincount(slot, is_measured[rows]) > 0
    columns[roles.dv] = [0.0 if m else v for m, v in zip(measured, columns[roles.dv], strict=True)]

    # A subject is at risk of a row until their last; one who ends before the plan does has stopped.
    last = ragged.group_max(planned[slot], subject, events.n_subjects)[np.unique(subject)]
    at_risk = len(last) - np.searchsorted(np.sort(last), planned)
    is_dose = events.is_dose[lead] | is_end[first]
    later_doses = is_dose & (np.cumsum(events.is_dose[lead]) > 1)
    is_due = np.bincount(planned, later_doses) > 0
    last_dose = ragged.group_max(np.where(is_dose, planned, -1)[slot], subject, events.n_subjects)[
        np.unique(subject)
    ]
    due = np.append(np.flatnonzero(is_due), np.inf)
    missed = due[np.searchsorted(due, last_dose, "right")]
    dosing = (len(last) - np.searchsorted(np.sort(last_dose), planned))[later_doses]
    size = np.where(events.is_dose[rows], amounts.unit[rows], 0)
    share = size / np.where(size > 0, typical(size)[slot], 1)
    is_lower = (size > 0) & (share < 0.85) & later_doses[slot]
    reduced = len(np.unique(subject[is_lower]))
    reduced *= reduced >= MIN_PEOPLE

    on_time = np.bincount(subject, np.abs(events.time[rows] - slots.time) < 1e-9)
    pivots = np.isin(planned, planned[moments.is_pivot[moment[first]] & ~is_end[first]])
    hangs_on_next = moments.hangs_on_next[moment[first]]
    blank = np.bincount(slot, events.is_sample[rows] & ~is_measured[rows]) / people
    return Arm(
        subjects=len(last),
        design_arm=int(np.bincount(design.arm[subject] + 1).argmax() - 1),
        rows=columns,
        is_dose=is_dose,
        is_measured=measured,
        setting=design.setting[lead],
        moment=planned,
        pivot=planned[pivot_of(pivots, hangs_on_next, events.period[lead])],
        scatter=slots.scatter[first],
        attendance=np.where(is_dose, 1, people / at_risk),
        blank=np.where(measured, blank, 0),
        people=people,
        stopping=_hazard(last + 1, last + 1, planned[-1] + 1),
        discontinuation=_hazard(
            np.where(missed <= last, missed, np.inf),
            np.minimum(missed, last),
            planned[-1] + 1,
            is_due,
        ),
        interruption=float(1 - people[later_doses].sum() / dosing.sum()) if dosing.any() else 0.0,
        reduction=reduced / max(int((later_doses[slot] & ~is_lower).sum()), 1),
        reduced_to=round(float(share[is_lower].mean()), 1) if reduced else 1.0,
        is_plan_common=bool((on_time == len(time)).sum() >= MIN_PEOPLE),
    )


def _hazard(
    event: np.ndarray, followed: np.ndarray, n_moments: int, is_possible: np.ndarray | bool = True
) -> np.ndarray:
    """Per moment, the rate of an event. A moment at which few have it shares one pooled rate."""
    moments = np.arange(n_moments)
    counts = np.bincount(event[event < n_moments].astype(int), minlength=n_moments)
    at_risk = (len(followed) - np.searchsorted(np.sort(followed), moments)) * is_possible
    is_usual = counts >= MIN_PEOPLE
    pooled = counts[~is_usual].sum() / max(at_risk[~is_usual].sum(), 1)
    return np.where(is_usual, counts / at_risk.clip(1), pooled) * is_possible


def _typical(
    values: np.ndarray, slot: np.ndarray, who: np.ndarray, floor: int, precision: Precision = MEANS
) -> np.ndarray:
    """Per slot, the value that most of its people share or else their mean."""
    held, n = holders(who, slot, values), slot.max() + 1
    is_known = ~np.isnan(values)
    mean = ragged.group_mean(values[is_known], slot[is_known], n)
    usual = ragged.first_rows((held >= floor) & (2 * held >= np.bincount(slot)[slot]), slot, n)
    return np.where(usual >= 0, values[usual], precision.round(mean))


def _commonest(
    column: pl.Series, slot: np.ndarray, who: np.ndarray, floor: int, is_preferred: np.ndarray
) -> pl.Series:
    """Per slot, the commonest value among rows that hold a measurement, if any do."""
    codes = ragged.codes_of(column)
    held = holders(who, slot, codes) * (holders(who, codes) >= floor)
    order = np.lexsort((-held, ~is_preferred, slot))
    best = order[ragged.opens(slot[order])]
    return column.gather(best).set(pl.Series(held[best] == 0), None)
