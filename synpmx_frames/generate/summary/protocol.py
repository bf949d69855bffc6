"""A protocol per arm: its planned rows, and how often subjects depart from them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError
from synpmx_frames.generate.cohort import MIN_PEOPLE, Cohort
from synpmx_frames.generate.precision import precision_of
from synpmx_frames.generate.sharing import fingerprints, holders
from synpmx_frames.generate.skeletons.amounts import Amounts
from synpmx_frames.generate.skeletons.schedules import Moments, pivot_of
from synpmx_frames.generate.summary.departures import departures, reductions
from synpmx_frames.generate.summary.slots import MEANS, Slots, find_slots, typical_of
from synpmx_frames.generate.values.measurements import holds_a_measurement
from synpmx_frames.generate.values.population import Design
from synpmx_frames.table import ragged
from synpmx_frames.table.events import Events

MIN_COVERAGE = 0.9
MIN_ENDPOINT_COVERAGE = 0.7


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


def fit_protocol(
    cohort: Cohort, moments: Moments, amounts: Amounts, design: Design, min_people: int
) -> list[Arm]:
    events = cohort.study.events
    arm = _arms(cohort, moments, amounts)
    slots = find_slots(cohort, moments, arm, min_people)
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
            arms.append(_arm(cohort, moments, amounts, design, slots[own], is_measured))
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
        held = holders(subjects, arm, ragged.codes_of(column))
        if ragged.group_max(held, arm, arm.max() + 1).sum() < MIN_COVERAGE * len(arm):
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
    is_common = holders(person, *kinds) >= np.maximum(MIN_PEOPLE, 0.15 * holders(person, group))
    arm = np.where(is_common, ragged.codes_of(*kinds), -1)
    has_none = np.bincount(group, arm >= 0)[group] == 0
    arm = np.where(has_none & (holders(person, group) >= MIN_PEOPLE), n + group, arm)
    by_size = np.argsort(-holders(person, arm), kind="stable")
    for depth in (3, 2, 1):
        like = ragged.codes_of(*kinds[:depth])
        largest = ragged.first_rows(arm[by_size] >= 0, like[by_size], n)[like]
        arm = np.where(arm >= 0, arm, ragged.pick(arm[by_size], largest, -1))
    return ragged.codes_of(np.where(arm >= 0, arm, -1 - cohort.stratum))


def _arm(
    cohort: Cohort,
    moments: Moments,
    amounts: Amounts,
    design: Design,
    slots: Slots,
    is_measured: np.ndarray,
) -> Arm:
    events, roles, rows = cohort.study.events, cohort.study.roles, slots.rows
    subject, is_measured = events.subject[rows], is_measured[rows]
    slot, first = _in_planned_order(events, moments, slots)
    lead, time, own_moment = rows[first], slots.time[first], slots.moment[first]
    moment = np.cumsum(ragged.opens(time) | ragged.opens(events.period[lead])) - 1

    measured = np.bincount(slot, is_measured) > 0
    columns = _planned_columns(cohort, amounts, rows, slot, is_measured)
    columns[roles.time] = time.tolist()
    columns[roles.dv] = [0.0 if m else v for m, v in zip(measured, columns[roles.dv], strict=True)]

    is_dose = (events.is_dose | events.is_stop)[lead]
    is_later_dose = is_dose & (np.cumsum(events.is_dose[lead]) > 1)
    size = np.where(events.is_dose[rows], amounts.unit[rows], 0)
    usual_size = typical_of(size, slot, cohort.who[rows], cohort.floor)[slot]
    is_pivot = np.isin(moment, moment[moments.is_pivot[own_moment] & ~events.is_stop[lead]])
    blank = np.bincount(slot, events.is_sample[rows] & ~is_measured) / np.bincount(slot)
    on_time = np.bincount(subject, np.abs(events.time[rows] - slots.time) < 1e-9)
    return Arm(
        design_arm=int(np.bincount(design.arm[subject] + 1).argmax() - 1),
        rows=columns,
        is_dose=is_dose,
        is_measured=measured,
        setting=design.setting[lead],
        moment=moment,
        pivot=moment[pivot_of(is_pivot, moments.hangs_on_next[own_moment], events.period[lead])],
        scatter=slots.scatter[first],
        blank=np.where(measured, blank, 0),
        is_plan_common=bool((on_time == len(time)).sum() >= MIN_PEOPLE),
        **departures(subject, slot, moment, is_dose, is_later_dose),
        **reductions(subject, size, usual_size, is_later_dose[slot]),
    )


def _in_planned_order(
    events: Events, moments: Moments, slots: Slots
) -> tuple[np.ndarray, np.ndarray]:
    """Slots renumbered by time, with ties as the source lists them; and an example of each."""
    slot = ragged.codes_of(slots.slot)
    first = ragged.first_of_each(slot)
    place_in_moment = slots.rows - moments.rows[moments.first[slots.moment]]
    listed = ragged.group_mean(place_in_moment, slot, len(first))
    order = np.lexsort((listed, slots.time[first], events.period[slots.rows[first]]))
    return np.argsort(order)[slot], first[order]


def _planned_columns(
    cohort: Cohort, amounts: Amounts, rows: np.ndarray, slot: np.ndarray, is_measured: np.ndarray
) -> dict[str, list[Any]]:
    """Each slot's usual cells. Individual amounts are given per unit of the subject's factor."""
    study, roles, who = cohort.study, cohort.study.roles, cohort.who[rows]
    factor = amounts.basis * (1 if amounts.scale is None else np.exp(np.nan_to_num(amounts.scale)))
    is_individual = bool(amounts.covariate) or amounts.scale is not None
    sizes, spans = (roles.amt, roles.rate), (roles.dur, roles.ii, roles.tad, roles.nominal_time)
    columns = {}
    for column in study.data.drop(*cohort.drawn, *{roles.id, roles.person or roles.id}):
        if column.name in (*sizes, *spans):
            values = study.floats(column.name)[rows]
            precision = precision_of(values).finest()
            if is_individual and column.name in sizes:
                is_size = (values > 0) | study.events.is_stop[rows]
                per_unit = values / factor[study.events.subject[rows]]
                values, precision = np.where(is_size, per_unit, values), MEANS
            typical = typical_of(values, slot, who, cohort.floor, precision)
            usual = pl.Series(typical, nan_to_null=True)
        else:
            usual = _commonest(column.gather(rows), slot, who, cohort.floor, is_measured)
        columns[column.name] = usual.to_list()
    return columns


def _commonest(
    column: pl.Series, slot: np.ndarray, who: np.ndarray, floor: int, is_preferred: np.ndarray
) -> pl.Series:
    """Per slot, the commonest value among rows that hold a measurement, if any do."""
    codes = ragged.codes_of(column)
    held = holders(who, slot, codes) * (holders(who, codes) >= floor)
    order = np.lexsort((-held, ~is_preferred, slot))
    best = order[ragged.opens(slot[order])]
    return column.gather(best).set(pl.Series(held[best] == 0), None)
