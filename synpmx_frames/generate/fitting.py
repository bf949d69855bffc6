"""Fit the model of a study. Nothing here is random: the same table gives the same model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError
from synpmx_frames.generate import encode, reactions
from synpmx_frames.generate.covariates import Category, Number, Traits, fit_covariates
from synpmx_frames.generate.disclosure.screen import Cohort, screen, strata_of
from synpmx_frames.generate.distribution import constant
from synpmx_frames.generate.drift import changes_often, fit_drift
from synpmx_frames.generate.effects import fit_effects
from synpmx_frames.generate.endpoints import events as outcomes
from synpmx_frames.generate.endpoints.mixed import Posterior
from synpmx_frames.generate.endpoints.series import Series, fit_series, is_discrete
from synpmx_frames.generate.kinetics import routes
from synpmx_frames.generate.model import Arm, Kind, Line, StudyModel, first_dose_name, measured_name
from synpmx_frames.generate.precision import precision_of
from synpmx_frames.generate.protocol import arms as arm_finding
from synpmx_frames.generate.protocol import cells as planned_cells
from synpmx_frames.generate.protocol.amounts import fit_amounts
from synpmx_frames.generate.protocol.dose_changes import fit_dose_changes
from synpmx_frames.generate.protocol.finding import Layout, find_layouts
from synpmx_frames.generate.protocol.fitting import RowFacts, fit_protocol
from synpmx_frames.generate.protocol.grid import declared_times, found_times
from synpmx_frames.generate.protocol.plan import Cycle, Protocol
from synpmx_frames.generate.protocol.records import Records, records_of
from synpmx_frames.generate.sharing import MIN_PEOPLE, commonest, holders
from synpmx_frames.generate.timeline import DOSED, Conditions, Timeline, timeline_of
from synpmx_frames.numeric import apportion
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import labels
from synpmx_frames.table.results import plain
from synpmx_frames.table.study import Study

# A larger study is fitted on a sample, which pins the model down to about 3% of an SD.
FIT_SUBJECTS, FIT_ROWS, FEWEST_SAMPLED = 1000, 40_000, 40
LEAST_PLANNED = 1 / 3  # of the observations; with fewer, the output would not be like the study
TAD_AGREES = 0.5  # if fewer of its values follow the doses, TAD is drawn as a measurement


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


def fit_model(
    source: Study, floor: int, sparse_floor: int, arms_known: np.ndarray | None = None
) -> Fit:
    """A level needs `floor` people, and a planned time of a sparse design `sparse_floor`.

    `arms_known` gives each subject an arm that has a protocol of its own; otherwise they are found.
    """
    cohort = screen(source, floor)
    study, sampled, weight = _sample(cohort.study)
    events, roles, person, stratum = study.events, study.roles, study.people, strata_of(study)
    least, sparse_floor = max(floor, MIN_PEOPLE), max(sparse_floor, 2)

    # Protocols and arms
    event_rows, is_scheduled = outcomes.outcome_rows(study), np.ones(study.data.height, bool)
    for rows in event_rows.values():
        is_scheduled[rows] = False
    records = records_of(study, is_scheduled)
    position = np.full(study.data.height, -1)
    position[records.row] = np.arange(len(records.row))
    declared = declared_times(study, records)
    planned_time = found_times(records) if declared is None else declared
    changing = _changing_columns(study)
    design_labels = [
        n
        for n in changing
        if planned_cells.follows_the_design(study, n, records, planned_time, stratum)
    ]
    changing = [name for name in changing if name not in design_labels] + _own_tad(study)
    is_measurement = planned_cells.is_measurement(study)
    for name in event_rows:
        is_measurement &= ~events.is_endpoint(name)
    carried = [*design_labels, *filter(None, [roles.occasion, roles.nominal_time])]
    cells = planned_cells.shared_cells(study, carried, is_measurement, floor)
    rules, steps = fit_amounts(study, records, routes(study)[records.row], floor)
    group, first_steps, is_set = arm_finding.dose_groups(records, steps, rules, stratum, person)
    if arms_known is not None:
        group = ragged.codes_of(group, arms_known[cohort.subjects[sampled]])
    detail = _detail(study, cells, records, design_labels)
    layouts = (
        find_layouts(
            records,
            detail,
            planned_time,
            declared is not None,
            group,
            (least, sparse_floor),
            arms_known is not None,
        )
        if len(records.row)
        else []
    )
    _require_planned(study, records, layouts, least)
    arm, arm_protocol, typical = arm_finding.arms_of(layouts, group, stratum, person)
    line = timeline_of(study, records.row, records.start, arm, design_labels)

    # Covariates
    measured = [n for n in changing if _is_series(study, n, line, records)]
    slow = [name for name in changing if name not in measured]
    table = _subject_table(study, design_labels, measured)
    for code in np.flatnonzero(~np.array(is_set, bool)):
        table[first_dose_name(code)] = pl.Series(
            rules[code].first_dose(first_steps[:, code]), nan_to_null=True
        )
    categorical = [name for name in table if name in study.data and study.is_categorical(name)]
    covariates, traits = fit_covariates(pl.DataFrame(table), categorical, arm, person, floor)
    firsts: dict[str, Category | Number] = {
        own.column: own for own in (*covariates.categories, *covariates.numbers)
    }
    drifts = (
        fit_drift(study.data[n].gather(records.row), firsts[n], line, person, bool(roles.occasion))
        for n in slow
        if n in firsts
    )

    # Endpoints, and their random effects
    conditions = Conditions(line, {})
    is_blank = events.is_sample & ~events.is_observation
    series, posteriors, is_blq = _fit_all_series(
        study, records, conditions, list(event_rows), measured, is_blank, floor
    )
    random_effects, effects = fit_effects(posteriors, traits, person)

    facts = _row_facts(
        study, cells, series, is_measurement, is_blank & ~is_blq, [*table, *measured], measured
    )
    follow_up, follows_visits = outcomes.follow_up_of(study, event_rows, records)
    fitted = [fit_protocol(study, layout, facts, follow_up, sparse_floor) for layout in layouts]
    protocols = tuple(protocol for protocol, _ in fitted) or (
        Protocol(len(np.unique(person)), (Cycle(),), (), constant(0)),
    )

    # Reactions and outcomes
    planned = arm_finding.planned_rows(layouts, position, len(records.row))
    lines, planned_changes = [], list[tuple[int, int, int]]()
    for code, rule in enumerate(rules):
        due = arm_finding.due_doses(code, records, steps, planned, layouts, position)
        changes, plan = fit_dose_changes(rule, due, conditions, person)
        lines.append(Line(rule, changes))
        planned_changes += plan
    found, ends = (
        outcomes.fit_outcomes(
            study, event_rows, cells, facts.block, conditions, traits, follows_visits, floor
        )
        if event_rows
        else ((), None)
    )

    sizes = apportion(cohort.study.events.n_subjects, np.bincount(arm, weight))
    strata = (
        study.baseline.select(roles.strata)[typical].to_dicts()
        if roles.strata
        else [{}] * len(typical)
    )
    arms = tuple(
        Arm(
            subjects=int(sizes[code]),
            protocol=int(arm_protocol[code]),
            strata=strata[code],
            first_steps=arm_finding.steps_of(
                first_steps[typical[code]], first_steps[arm == code], is_set
            ),
            planned_changes=tuple(
                (row, change) for own, row, change in planned_changes if own == code
            ),
        )
        for code in range(len(typical))
    )
    model = StudyModel(
        people=len(np.unique(person)),
        roles={
            role: value
            for role, value in plain(roles).items()
            if value and role != "endpoint_types"
        },
        columns={column.name: _kind(column) for column in study.data},
        design_labels=tuple(design_labels),
        time_precision=precision_of(
            np.round(
                events.time
                - events.time[events.first_rows][events.subject]
                * events.time[events.first_rows].any(),
                9,
            )
        ),
        arms=arms,
        protocols=protocols,
        lines=tuple(lines),
        covariates=covariates,
        drifts=tuple(filter(None, drifts)),
        random_effects=random_effects,
        series=tuple(series),
        drop_out=_fit_drop_out(conditions, planned, layouts, fitted, person),
        outcomes=found,
        follow_up=ends,
        encoding=encode.fit_encoding(study, is_blank, is_measurement, declared is not None, floor),
    )
    return Fit(model, cohort, study, cohort.subjects[sampled], arm, traits, effects, changing)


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


def _require_planned(study: Study, records: Records, layouts: list[Layout], least: int) -> None:
    kept = np.concatenate([np.zeros(0, int), *(layout.records.row for layout in layouts)])
    is_observation = study.events.is_observation
    observed, planned = (is_observation[rows].sum() for rows in (records.row, kept))
    if planned < LEAST_PLANNED * observed or (len(records.row) and not len(kept)):
        raise GenerationError(
            f"Only {planned} of the {observed} observations in column {study.roles.dv!r} have a "
            f"place in the design that {least} subjects share. Pool more subjects, or simulate "
            "from a public model with spx.prior()."
        )


def _changing_columns(study: Study) -> list[str]:
    roles = study.roles
    names = list(dict.fromkeys([*roles.covariates, *roles.time_varying, *roles.keep]))
    if not names:
        return []
    counts = (
        study.data.group_by(roles.id).agg(pl.col(names).drop_nulls().n_unique()).select(names).max()
    )
    return [name for name in names if counts[name][0] > 1 and name not in roles.strata]


def _own_tad(study: Study) -> list[str]:
    """TAD, if it counts from doses that the table does not list."""
    name, stated = study.roles.tad, study.values("tad")
    if not name or name == study.roles.time or not (is_known := np.nan_to_num(stated) != 0).any():
        return []
    excess, who = (
        np.round(stated - encode.position_of(study.events), 1)[is_known],
        study.people[study.events.subject],
    )
    is_shared = (excess == 0) | (
        holders(who[is_known], excess) >= max(MIN_PEOPLE, study.events.n_subjects / 5)
    )
    return (
        [name]
        if is_shared.mean() < TAD_AGREES
        and np.isnan(study.events.tad[is_known]).mean() > TAD_AGREES
        else []
    )


def _detail(
    study: Study, cells: pl.DataFrame, records: Records, design_labels: list[str]
) -> np.ndarray:
    """Equal for rows that are coded and labelled alike and, if many share that, repeat as often."""
    repeats, names = study.events.repeats[records.row], planned_cells.coding_columns(study.roles)
    is_usual = holders(records.who, repeats) >= max(MIN_PEOPLE, 0.3 * study.events.n_subjects)
    # A course that is cut short is still the usual one.
    usual = commonest(records.kind, records.kind.max(initial=0) + 1, repeats, records.who)[0][
        records.kind
    ]
    repeats = np.where(
        is_usual,
        repeats,
        np.where(is_usual[usual] & (repeats[usual] > repeats), repeats[usual], -1),
    )
    coding = ragged.codes_of(repeats, *(cells[name].gather(records.row) for name in names))
    return ragged.codes_of(
        np.where(records.opens_cycle, coding, -1),
        *(cells[name].gather(records.row) for name in design_labels),
    )


def _is_series(study: Study, name: str, line: Timeline, records: Records) -> bool:
    column, who = study.data[name].gather(records.row), records.who
    is_label = study.is_categorical(name) or column.n_unique() <= 6
    is_known = column.is_not_null().to_numpy()
    if len(np.unique(who[is_known])) < MIN_PEOPLE or (
        is_label and (holders(who, ragged.codes_of(column)) > 1).mean() < 0.5
    ):
        return False
    is_countable = column.dtype.is_numeric() or column.n_unique() <= 30
    return name == study.roles.tad or (
        is_countable
        and name != study.roles.dose_covariate
        and changes_often(column, line, is_label)
    )


def _subject_table(
    study: Study, design_labels: list[str], measured: list[str]
) -> dict[str, pl.Series]:
    """Each subject's first value in the columns that are drawn as covariates."""
    roles = study.roles
    names = [
        n
        for n in dict.fromkeys([*roles.keep, *roles.covariates, *roles.time_varying])
        if n not in (*roles.strata, *design_labels)
    ]
    first = study.data.group_by(roles.id, maintain_order=True).agg(
        pl.col([*dict.fromkeys(names + measured)]).first(ignore_nulls=True)
    )
    table = {name: first[name] for name in names if name not in measured}
    return table | {
        measured_name(name): first[name].is_not_null()
        for name in measured
        if first[name].has_nulls()
    }


def _fit_all_series(
    study: Study,
    records: Records,
    conditions: Conditions,
    skipped: list[str],
    columns: list[str],
    is_blank: np.ndarray,
    floor: int,
) -> tuple[list[Series], dict[str, Posterior], np.ndarray]:
    """Concentrations first and scores last, since each may depend on those before it."""
    events, rows, line = study.events, records.row, conditions.timeline
    waiting = []
    for name, kind in study.endpoint_types.items():
        if name not in skipped:
            values = np.where(
                (events.is_observation & events.is_endpoint(name))[rows], events.dv[rows], np.nan
            )
            waiting.append(
                (name, None, values, bool(kind.levels) if kind.reason == "declared" else None, ())
            )
    for column in columns:
        cells, levels = study.data[column].gather(rows), tuple[str, ...]()
        if not cells.dtype.is_numeric():
            text = labels(cells)
            levels = tuple(
                text.filter(
                    cells.is_not_null().to_numpy()
                    & (holders(records.who, ragged.codes_of(cells)) >= floor)
                )
                .unique()
                .sort()
            )
            cells = text.replace_strict(levels, range(len(levels)), default=None)
        values = cells.cast(pl.Float64).to_numpy().copy()
        known = np.flatnonzero(~np.isnan(values))
        values[known[~ragged.opens(line.moment[known])]] = np.nan
        name = column if column not in study.endpoint_types else f"column {column}"
        waiting.append(
            (name, column, values, True if study.is_categorical(column) else None, levels)
        )  # type: ignore[arg-type]

    def rank(values: np.ndarray, declared: bool | None) -> tuple[bool, bool]:
        is_known = ~np.isnan(values)
        before_dose = np.abs(values[is_known & ~conditions[DOSED]])
        has_baseline = (
            len(before_dose) > 0 and np.median(before_dose) > 0.2 * np.abs(values[is_known]).mean()
        )
        return bool(is_discrete(values[is_known]) if declared is None else declared), bool(
            has_baseline
        )

    fitted, posteriors, is_blq = [], {}, np.zeros(len(is_blank), bool)
    for name, column, values, declared, levels in sorted(
        waiting, key=lambda own: (*rank(own[2], own[3]), own[1] is not None)
    ):
        others, conditions.series[name] = list(conditions.series), values
        is_own = events.is_endpoint(name)[rows] & (column is None)
        series, posteriors[name], blq = fit_series(
            name,
            conditions,
            events.cens[rows] * is_own,
            is_blank[rows] & is_own,
            study.people,
            declared,
            others,
            floor,
        )
        fitted.append(replace(series, column=column, labels=levels))
        is_blq[rows[blq]] = True
    return fitted, posteriors, is_blq


def _row_facts(
    study: Study,
    cells: pl.DataFrame,
    series: list[Series],
    is_measurement: np.ndarray,
    is_blank: np.ndarray,
    drawn: list[str],
    measured: list[str],
) -> RowFacts:
    events, roles = study.events, study.roles
    endpoint = np.full(study.data.height, -1)
    for code, own in reversed(list(enumerate(series))):
        if own.column is None:
            # A value on a dose row, as simulators write one, is taken for the first endpoint's.
            endpoint[events.is_endpoint(own.name) | (is_measurement & ~events.is_sample)] = code
    run = ragged.codes_of(events.subject, events.period)
    falls = (events.time < ragged.previous(events.time)) & ~ragged.opens(run)
    is_by_block = len(np.unique(events.subject[falls])) > events.n_subjects / 2
    opens_occasion = np.zeros(len(run), bool)
    if roles.occasion:
        opens_occasion[events.order] = ragged.opens(
            ragged.codes_of(study.data[roles.occasion])[events.order]
        )
        opens_occasion[events.order[ragged.opens(events.subject[events.order])]] = False
    filled = {}
    for name in drawn:
        if name in study.data and study.data[name].has_nulls():
            is_filled = study.data[name].is_not_null().to_numpy()
            filled[name] = np.where(
                (np.bincount(events.subject, is_filled) > 0)[events.subject], is_filled, np.nan
            )
    excess = (
        np.round(study.values("tad") - encode.position_of(events), 6) if roles.tad else np.zeros(0)
    )
    return RowFacts(
        cells,
        endpoint,
        is_blank,
        ragged.running_sum(falls.astype(int), run) * is_by_block,
        excess,
        opens_occasion,
        filled,
    )


def _fit_drop_out(
    conditions: Conditions,
    planned: np.ndarray,
    layouts: list[Layout],
    fitted: list[tuple[Protocol, np.ndarray]],
    person: np.ndarray,
) -> tuple[reactions.DropOut, ...]:
    subject, is_censored = conditions.timeline.subject, np.zeros(len(person), bool)
    for layout, (_, own) in zip(layouts, fitted, strict=True):
        is_censored[layout.subjects] = own
    can_leave = np.concatenate([*(protocol.leaving_rows for protocol, _ in fitted), [False]])
    is_last = ragged.closes(subject)
    rows = np.flatnonzero(can_leave[planned] & ~(is_last & is_censored[subject]))
    return reactions.fit_drop_out(
        conditions, rows, is_last[rows], planned[rows], person[subject[rows]]
    )


def _kind(column: pl.Series) -> Kind:
    return (
        "number"
        if column.dtype.is_numeric()
        else "boolean"
        if column.dtype == pl.Boolean
        else "text"
    )
