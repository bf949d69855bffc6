"""Fit the model of a study. Nothing here is random: the same table gives the same model."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from synpmx_frames.generate import encode, reactions
from synpmx_frames.generate.covariates import Traits, fit_covariates
from synpmx_frames.generate.disclosure.levels import with_levels_drawn_in
from synpmx_frames.generate.disclosure.screen import Cohort, screen, strata_of
from synpmx_frames.generate.distribution import constant
from synpmx_frames.generate.drift import fit_drift
from synpmx_frames.generate.effects import fit_effects
from synpmx_frames.generate.endpoints import events as outcomes
from synpmx_frames.generate.measurements import changing_columns, fit_all_series, is_series, own_tad
from synpmx_frames.generate.model import (
    Arm,
    Kind,
    Line,
    StudyModel,
    dose_traits,
    first_dose_name,
    measured_name,
)
from synpmx_frames.generate.precision import precision_of
from synpmx_frames.generate.protocol.arms import due_doses, planned_rows, steps_of
from synpmx_frames.generate.protocol.cells import measurement_rows
from synpmx_frames.generate.protocol.design import Design, find_design
from synpmx_frames.generate.protocol.dose_changes import PlannedChange, fit_dose_changes
from synpmx_frames.generate.protocol.fitting import fit_protocol
from synpmx_frames.generate.protocol.plan import Cycle, Protocol
from synpmx_frames.generate.row_facts import row_facts
from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.generate.timeline import Conditions, timeline_of
from synpmx_frames.numeric import apportion
from synpmx_frames.table import ragged
from synpmx_frames.table.results import plain
from synpmx_frames.table.study import Study

# A larger study is fitted on a sample, which pins the model down to about 3% of an SD.
FIT_SUBJECTS, FIT_ROWS, FEWEST_SAMPLED = 1000, 40_000, 40


@dataclass(frozen=True)
class Fit:
    """The model, and what it knows of real subjects, which must not be stored."""

    model: StudyModel
    cohort: Cohort
    study: Study  # the subjects that it was fitted to; the arrays below are per such subject
    subjects: np.ndarray  # their positions in the study as it was given
    arm: np.ndarray
    traits: Traits
    effects: np.ndarray  # standardised
    changing: list[str]  # the further columns that change within subjects and are drawn


def fit_model(source: Study, floor: int, arms_known: np.ndarray | None = None) -> Fit:
    """A level needs `floor` people, and so does a planned time of a sparse design.

    `arms_known` gives each subject an arm that has a protocol of its own; otherwise they are found.
    """
    cohort, sparse_floor = screen(source, floor), max(floor, 2)
    study, sampled, weight = _sample(cohort.study)
    study = with_levels_drawn_in(study)
    events, person = study.events, study.people

    event_rows, is_scheduled = outcomes.outcome_rows(study), np.ones(study.data.height, bool)
    is_measurement = measurement_rows(study)
    for name, rows in event_rows.items():
        is_scheduled[rows] = is_measurement[events.is_endpoint(name)] = False
    changing = changing_columns(study)
    known = None if arms_known is None else arms_known[cohort.subjects[sampled]]
    design = find_design(
        study, is_scheduled, is_measurement, changing, (floor, sparse_floor), known
    )
    records, changing = (
        design.records,
        [name for name in changing if name not in design.labels] + own_tad(study),
    )
    line = timeline_of(study, records.row, records.start, design.arm, design.labels)

    # Series are drawn given the doses, so what sets the doses cannot be one.
    bases = {study.roles.dose_covariate, *(rule.covariate for rule in design.rules)}
    measured = [
        name for name in changing if name not in bases and is_series(study, name, line, records)
    ]
    table = _subject_table(study, design, measured)
    categorical = [name for name in table if name in study.data and study.is_categorical(name)]
    covariates, traits = fit_covariates(pl.DataFrame(table), categorical, design.arm, person, floor)
    first_steps = [
        steps_of(design.first_steps[typical], design.first_steps[design.arm == code], design.is_set)
        for code, typical in enumerate(design.typical)
    ]
    traits.update(dose_traits(design.rules, first_steps, design.arm))
    drifts = (
        fit_drift(study.data[name][records.row], first, line, person, max(floor, MIN_PEOPLE))
        for name, first in covariates.by_column.items()
        if name in changing
    )

    conditions, is_blank = Conditions(line, {}), events.is_sample & ~events.is_observation
    series, posteriors, is_blq = fit_all_series(
        study, records, conditions, list(event_rows), measured, is_blank, floor
    )
    random_effects, effects = fit_effects(posteriors, traits, person)

    facts = row_facts(
        study, design.cells, series, is_measurement, is_blank & ~is_blq, [*table, *measured]
    )
    follow_up, follows_visits = outcomes.follow_up_of(study, event_rows, records)
    fitted = [
        fit_protocol(study, layout, facts, follow_up, sparse_floor) for layout in design.layouts
    ]
    no_rows = Protocol(len(np.unique(person)), (Cycle(),), (), constant(0))
    lines, planned_changes, drop_out = _fit_reactions(study, design, conditions, fitted, floor)
    found, ends = outcomes.fit_outcomes(
        study, event_rows, design.cells, facts.block, conditions, traits, follows_visits, floor
    )

    sizes = apportion(cohort.study.events.n_subjects, np.bincount(design.arm, weight))
    model = StudyModel(
        people=len(np.unique(person)),
        roles={k: v for k, v in plain(study.roles).items() if v and k != "endpoint_types"},
        columns={column.name: _kind(column) for column in study.data},
        design_labels=tuple(design.labels),
        time_precision=precision_of(
            np.round(events.time - events.time[events.first_rows][events.subject], 9)
        ),
        arms=_arms(study, design, sizes, first_steps, planned_changes),
        protocols=tuple(protocol for protocol, _ in fitted) or (no_rows,),
        lines=lines,
        covariates=covariates,
        drifts=tuple(filter(None, drifts)),
        random_effects=random_effects,
        series=tuple(series),
        drop_out=drop_out,
        outcomes=found,
        follow_up=ends,
        encoding=encode.fit_encoding(study, is_blank, is_measurement, design.is_nominal, floor),
    )
    return Fit(
        model, cohort, study, cohort.subjects[sampled], design.arm, traits, effects, changing
    )


def _sample(study: Study) -> tuple[Study, np.ndarray, np.ndarray]:
    """Subjects taken evenly from each stratum; their positions, and how many each stands for."""
    events, n = study.events, study.events.n_subjects
    share = max(min(FIT_SUBJECTS / n, FIT_ROWS / study.data.height), FEWEST_SAMPLED / n)
    if share > 0.8:
        return study, np.arange(n), np.ones(n)
    stratum = strata_of(study)
    sizes, order = (
        np.bincount(stratum),
        np.argsort(ragged.evenly_spread(n)[study.people], kind="stable"),
    )
    wanted = np.minimum(np.maximum(np.ceil(share * sizes), 4 * MIN_PEOPLE), sizes)
    chosen = np.sort(order[ragged.nth_of_each(stratum[order]) < wanted[stratum[order]]])
    return (
        replace(study, data=study.data.filter(np.isin(events.subject, chosen))),
        chosen,
        (sizes / wanted)[stratum[chosen]],
    )


def _subject_table(study: Study, design: Design, measured: list[str]) -> dict[str, pl.Series]:
    """What is drawn once a subject: covariates' first values, and individual first doses."""
    roles = study.roles
    described = dict.fromkeys([*roles.keep, *roles.covariates, *roles.time_varying, *measured])
    names = [name for name in described if name not in (*roles.strata, *design.labels)]
    first = study.data.group_by(roles.id, maintain_order=True).agg(
        pl.col(names).first(ignore_nulls=True)
    )
    table = {name: first[name] for name in names if name not in measured}
    table |= {
        measured_name(name): first[name].is_not_null()
        for name in measured
        if first[name].has_nulls()
    }
    for line, (rule, is_set) in enumerate(zip(design.rules, design.is_set, strict=True)):
        if not is_set:
            table[first_dose_name(line)] = pl.Series(
                rule.first_dose(design.first_steps[:, line]), nan_to_null=True
            )
    return table


def _fit_reactions(
    study: Study,
    design: Design,
    conditions: Conditions,
    fitted: list[tuple[Protocol, np.ndarray]],
    floor: int,
) -> tuple[tuple[Line, ...], list[PlannedChange], tuple[reactions.DropOut, ...]]:
    records, layouts, person = design.records, design.layouts, study.people
    position = np.full(study.data.height, -1)
    position[records.row] = np.arange(len(records.row))
    planned, lines, planned_changes = planned_rows(layouts, position, len(records.row)), [], []
    for code, rule in enumerate(design.rules):
        due = due_doses(code, records, design.steps, planned, layouts, position)
        changes, plan = fit_dose_changes(rule, due, conditions, person, max(floor, MIN_PEOPLE))
        lines.append(Line(rule, changes))
        planned_changes += plan

    is_censored, is_last = np.zeros(len(person), bool), ragged.closes(records.subject)
    for layout, (_, own) in zip(layouts, fitted, strict=True):
        is_censored[layout.subjects] = own
    can_leave = np.concatenate([*(protocol.leaving_rows for protocol, _ in fitted), [False]])
    rows = np.flatnonzero(can_leave[planned] & ~(is_last & is_censored[records.subject]))
    drop_out = reactions.fit_drop_out(
        conditions, rows, is_last[rows], planned[rows], records.who[rows]
    )
    return tuple(lines), planned_changes, drop_out


def _arms(
    study: Study,
    design: Design,
    sizes: np.ndarray,
    first_steps: list[tuple[int | None, ...]],
    planned_changes: list[PlannedChange],
) -> tuple[Arm, ...]:
    strata = study.baseline.select(study.roles.id, *study.roles.strata)
    return tuple(
        Arm(
            subjects=int(sizes[code]),
            protocol=int(design.protocol[code]),
            strata={name: strata[name][typical] for name in study.roles.strata},
            first_steps=first_steps[code],
            planned_changes=tuple(
                (row, change) for arm, row, change in planned_changes if arm == code
            ),
        )
        for code, typical in enumerate(design.typical.tolist())
    )


def _kind(column: pl.Series) -> Kind:
    return (
        "number"
        if column.dtype.is_numeric()
        else "boolean"
        if column.dtype == pl.Boolean
        else "text"
    )
