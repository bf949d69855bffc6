"""The records of subjects whose arms, covariates and random effects are drawn already."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from synpmx_frames.generate import encode
from synpmx_frames.generate.covariates import Category, Number, Traits
from synpmx_frames.generate.drift import draw_drift
from synpmx_frames.generate.endpoints.events import OutcomeRows, draw_outcomes
from synpmx_frames.generate.model import DTYPES, StudyModel, first_dose_name, measured_name
from synpmx_frames.generate.protocol.amounts import PLACEBO
from synpmx_frames.generate.protocol.dose_changes import DueDoses, draw_steps, reacts
from synpmx_frames.generate.protocol.drawing import Schedule, draw_schedule
from synpmx_frames.generate.reactions import draw_drop_out
from synpmx_frames.generate.timeline import Conditions, Timeline, timeline_of
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import as_columns, numbers
from synpmx_frames.table.events import TIME_DECIMALS
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.study import Study

MAX_PASSES = 25  # doses and values settle within one pass for each reaction that a subject has


@dataclass(frozen=True)
class Subjects:
    arm: np.ndarray
    covariates: dict[str, pl.Series]
    traits: Traits
    effects: np.ndarray
    shifts: np.ndarray  # for each series, under a closeness below 1
    stay: np.ndarray  # the normal score of the record's length

    def of(self, chosen: np.ndarray) -> Subjects:
        covariates = {name: column.gather(chosen) for name, column in self.covariates.items()}
        return Subjects(
            self.arm[chosen],
            covariates,
            self.traits.of(chosen),
            self.effects[chosen],
            self.shifts[chosen],
            self.stay[chosen],
        )


@dataclass(frozen=True)
class _Values:
    conditions: Conditions
    drawn: dict[str, np.ndarray]  # by series and row, blank samples included
    cens: np.ndarray
    has_ended: np.ndarray


def draw_records(
    model: StudyModel, subjects: Subjects, extra_missing: float, rng: np.random.Generator
) -> Study:
    """Subjects are numbered from 0. `extra_missing` is a further chance of missing each sample."""
    for_rows, for_columns, for_ends = rng.spawn(3)
    rows, seed = _schedule(model, subjects, extra_missing, for_rows), int(rng.integers(2**62))
    made, plan = _as_study(model, _planned_table(model, rows)), model.planned
    line = _timeline(model, made, rows, subjects.arm)
    # One draw for a row, so that a sample that is blank lacks its further columns too.
    chance = for_columns.random(len(rows.time))
    is_blank = chance < plan.blank[rows.planned]
    is_filled = {
        name: chance >= 1 - share[rows.planned] for name, share in _filled_shares(model).items()
    }
    columns = _covariate_columns(model, subjects, line, is_filled, for_columns)

    sizes, values = _dose_sizes(model, subjects, rows, line, columns, None, seed), None
    for _ in range(MAX_PASSES):
        dosed = _with_doses(model, rows, line, sizes)
        values = _draw_values(model, subjects, rows, dosed, is_blank, is_filled, seed)
        if not any(reacts(own.changes) for own in model.lines):
            break
        before, sizes = (
            sizes,
            _dose_sizes(model, subjects, rows, dosed, columns, values.conditions, seed),
        )
        if np.array_equal(before, sizes, equal_nan=True):
            break
    assert values
    is_kept = ~values.has_ended
    is_kept[line.dose_rows[np.isnan(sizes)]] = False
    if model.drop_out:
        deciding = np.flatnonzero(
            np.concatenate([p.leaving_rows for p in model.protocols])[rows.planned] & is_kept
        )
        is_kept &= draw_drop_out(
            model.drop_out, values.conditions, deciding, rows.planned[deciding], for_ends
        )

    columns = {
        name: column.set(pl.Series(~is_filled[name]), None) if name in is_filled else column
        for name, column in columns.items()
    }
    table = made.data.with_columns(
        *columns.values(), *_cells(model, made, rows, dosed, sizes, values, is_blank, is_filled)
    )
    duration = np.zeros(len(rows.time))
    duration[line.dose_rows] = dosed.doses.duration
    rows = replace(rows, duration=duration)
    if model.outcomes:
        events, ends = draw_outcomes(
            model.outcomes,
            model.follow_up,
            values.conditions,
            is_kept,
            subjects.traits,
            model.time_precision,
            for_ends,
        )
        table, rows, is_kept = _with_outcomes(
            model, made, table, rows, is_kept, events, ends, subjects
        )
    return _finished(model, table.filter(is_kept), rows[is_kept], subjects)


def _schedule(
    model: StudyModel, subjects: Subjects, extra_missing: float, rng: np.random.Generator
) -> Schedule:
    protocol_of, parts = np.array([arm.protocol for arm in model.arms])[subjects.arm], []
    intervals = (
        numbers(model.cells[model.role.ii]).fill_null(0).to_numpy()
        if model.role.ii
        else np.zeros(model.cells.height)
    )
    for protocol, first, own in zip(
        model.protocols,
        model.first_planned,
        ragged.members(protocol_of, len(model.protocols)),
        strict=False,
    ):
        if len(own):
            # Where values decide who leaves, everyone is first planned to stay.
            stay = (
                np.full(len(own), np.inf)
                if model.drop_out and not protocol.stages
                else subjects.stay[own]
            )
            rows = draw_schedule(
                protocol, stay, intervals[first:], model.time_precision, extra_missing, rng
            )
            parts.append(replace(rows, subject=own[rows.subject], planned=first + rows.planned))
    rows = Schedule.stacked(parts)
    rows = rows[np.argsort(rows.subject, kind="stable")]
    return replace(rows, run=np.cumsum(ragged.opens(rows.subject) | ragged.opens(rows.run)) - 1)


def _planned_table(model: StudyModel, rows: Schedule) -> pl.DataFrame:
    roles, encoding = model.role, model.encoding
    table, columns = model.cells[rows.planned], {roles.time: rows.time}
    protocol = np.searchsorted(model.first_planned, rows.planned, "right") - 1
    if roles.nominal_time and encoding.nominal_times is not None:
        is_planned = np.array(
            [own.on_grid and bool(encoding.nominal_times) for own in model.protocols]
        )[protocol]
        nominal = encode.nominal_cells(
            encoding, rows.time - rows.start * bool(encoding.nominal_times), model.time_precision
        )
        columns[roles.nominal_time] = np.where(
            is_planned, table[roles.nominal_time].to_numpy(), nominal
        )
    table = table.with_columns(*as_columns(columns), pl.Series(roles.id, rows.subject))
    if (
        roles.occasion
        and encoding.occasions
        and (is_counted := np.array([bool(own.stages) for own in model.protocols])[protocol]).any()
    ):
        count = ragged.running_sum(
            model.planned.opens_occasion[rows.planned].astype(int), rows.subject
        )
        counted = model.column(roles.occasion, encoding.occasions).gather(
            count.clip(max=len(encoding.occasions) - 1)
        )
        table = table.with_columns(counted.zip_with(pl.Series(is_counted), table[roles.occasion]))
    return _with_repeats(model, table, rows.planned, rows.repeats)


def _with_repeats(
    model: StudyModel, table: pl.DataFrame, planned: np.ndarray, repeats: np.ndarray
) -> pl.DataFrame:
    roles = model.role
    if not roles.addl or not roles.ii:
        return table
    has_course = np.array(
        [
            *(row.course is not None for p in model.protocols for row in p.rows),
            *[False] * len(model.outcomes),
        ],
        bool,
    )[planned]
    addl, ii = (table[name].to_numpy() for name in (roles.addl, roles.ii))
    is_single = (
        (has_course | (addl > 0))
        & (repeats == 0)
        & ~(table[roles.ss].to_numpy() > 0 if roles.ss else False)
    )
    return table.with_columns(
        as_columns(
            {
                roles.addl: np.where(has_course | (addl > 0), repeats, addl),
                roles.ii: np.where(is_single, 0, ii),
            }
        )
    )


def _as_study(model: StudyModel, table: pl.DataFrame) -> Study:
    return Study(None, table, model.role, Metadata())


def _timeline(model: StudyModel, made: Study, rows: Schedule, arm: np.ndarray) -> Timeline:
    """The plan, and not the cells, says whose rows these are and which route a dose takes."""
    line = timeline_of(made, np.arange(len(rows.time)), rows.start, arm, list(model.design_labels))
    routes = np.array([*(own.rule.route for own in model.lines), -1])[
        model.planned.line[rows.planned[line.dose_rows]]
    ]
    doses = replace(line.doses, route=routes, subject=rows.subject[line.dose_rows])
    return replace(line, subject=rows.subject, doses=doses)


def _filled_shares(model: StudyModel) -> dict[str, np.ndarray]:
    filled = [row.filled for protocol in model.protocols for row in protocol.rows]
    return {
        name: np.array([own.get(name, 1.0) for own in filled])
        for name in dict.fromkeys(n for own in filled for n in own)
    }


def _covariate_columns(
    model: StudyModel,
    subjects: Subjects,
    line: Timeline,
    is_filled: dict[str, np.ndarray],
    rng: np.random.Generator,
) -> dict[str, pl.Series]:
    """Each covariate on each row, gaps aside."""
    firsts: dict[str, Category | Number] = {
        own.column: own for own in (*model.covariates.categories, *model.covariates.numbers)
    }
    columns = {
        name: column.gather(line.subject)
        for name, column in subjects.covariates.items()
        if name in model.columns
    }
    for drift in model.drifts:
        name = drift.column
        filled = is_filled.get(name, np.ones(len(line.subject), bool))
        columns[name] = draw_drift(
            drift,
            firsts[name],
            subjects.covariates[name],
            filled,
            line,
            bool(model.role.occasion),
            rng,
        )
    return {name: column.cast(DTYPES[model.columns[name]]) for name, column in columns.items()}


def _dose_sizes(
    model: StudyModel,
    subjects: Subjects,
    rows: Schedule,
    line: Timeline,
    columns: dict[str, pl.Series],
    conditions: Conditions | None,
    seed: int,
) -> np.ndarray:
    """Per dose row, its amount or rate; NaN if it is not given."""
    planned, subject = rows.planned[line.dose_rows], line.subject[line.dose_rows]
    sizes, rng = np.zeros(len(planned)), np.random.default_rng([seed, 0])
    by_plan = np.zeros((len(model.arms), model.first_planned[-1]))
    for code, arm in enumerate(model.arms):
        for row, change in arm.planned_changes:
            by_plan[code, row] = change
    # A dose that resets the system, or starts the clock again, is never missed.
    can_miss = np.repeat([own.on_grid for own in model.protocols], np.diff(model.first_planned))[
        planned
    ]
    can_miss &= ~ragged.opens(line.segment[line.dose_rows])
    lines = np.where(_gives_drug(model)[planned], model.planned.line[planned], -1)
    for code, own in enumerate(ragged.members(lines, len(model.lines))):
        rule, first = (
            model.lines[code].rule,
            np.array([arm.first_steps[code] for arm in model.arms], float)[subjects.arm],
        )
        own = own[first[subject[own]] != PLACEBO]
        who, at = subject[own], line.dose_rows[own]
        if (drawn := subjects.covariates.get(first_dose_name(code))) is not None:
            first = np.where(np.isnan(first), rule.step_of(numbers(drawn).to_numpy()), first)
        first = np.where(np.isnan(first), rule.middle_step, first)
        steps = first[who] + ragged.running_sum(by_plan[subjects.arm[who], planned[own]], who)
        due = DueDoses(
            who, np.where(ragged.opens(line.subject)[at], -1, at - 1), planned[own], steps
        )
        steps = draw_steps(
            rule, model.lines[code].changes, due, can_miss[own], conditions, subjects.arm, rng
        )
        covariate = np.zeros(len(own))
        if rule.covariate in columns:
            covariate = numbers(
                columns[rule.covariate].gather(at)
                if rule.follows_covariate
                else subjects.covariates[rule.covariate].gather(who)
            ).to_numpy()
        sizes[own] = np.where(np.isnan(steps), np.nan, rule.sizes(np.nan_to_num(steps), covariate))
    return sizes


def _gives_drug(model: StudyModel) -> np.ndarray:
    """Per planned row: whether it has an amount or a rate to fill in, and so is no placebo."""
    names = [name for name in (model.encoding.amount_column, model.role.rate) if name]
    return np.logical_or.reduce(
        [
            *(model.cells[name].to_numpy() > 0 for name in names),
            np.full(model.cells.height, not names),
        ]
    )


def _with_doses(model: StudyModel, rows: Schedule, line: Timeline, sizes: np.ndarray) -> Timeline:
    planned, sizes = rows.planned[line.dose_rows], np.nan_to_num(sizes)
    rates = np.array(
        [row.infusion.rate if row.infusion else 0 for p in model.protocols for row in p.rows], float
    )[planned]
    is_rate = _is_rate(model, planned)
    rates[is_rate] = 0
    duration = np.where(
        rates > 0, sizes / np.where(rates > 0, rates, 1), rows.duration[line.dose_rows]
    )
    is_constant = np.isinf(line.doses.duration)
    doses = replace(
        line.doses,
        amount=np.where(is_rate & ~is_constant, sizes * duration, sizes),
        duration=np.where(is_constant, np.inf, duration),
    )
    return replace(line, doses=doses)


def _is_rate(model: StudyModel, planned: np.ndarray) -> np.ndarray:
    return np.array([*(own.rule.is_rate for own in model.lines), False])[
        model.planned.line[planned]
    ]


def _draw_values(
    model: StudyModel,
    subjects: Subjects,
    rows: Schedule,
    line: Timeline,
    is_blank: np.ndarray,
    is_filled: dict[str, np.ndarray],
    seed: int,
) -> _Values:
    n, endpoint = len(line.time), model.planned.endpoint[rows.planned]
    values = _Values(Conditions(line, {}), {}, np.zeros(n, int), np.zeros(n, bool))
    owners = np.array([effect.series for effect in model.random_effects.effects], str)
    for code, series in enumerate(model.series):
        if series.column:
            is_own = is_filled.get(series.column, np.ones(n, bool))
            if (has_any := subjects.covariates.get(measured_name(series.column))) is not None:
                is_own = is_own & has_any.to_numpy()[line.subject]
            own = np.flatnonzero(is_own)
            own = own[ragged.opens(line.moment[own])]
        else:
            own = np.flatnonzero(
                (endpoint == code) & ~(is_blank & (model.role.dv in model.encoding.blank))
            )
        drawn = values.drawn[series.name] = np.full(n, np.nan)
        if len(own):
            effects, rng = (
                subjects.effects[:, owners == series.name],
                np.random.default_rng([seed, code + 1]),
            )
            drawn[own], cens, has_ended = series.draw(
                values.conditions, own, effects, subjects.shifts[:, code], rng
            )
            if not series.column:
                values.cens[own], values.has_ended[own] = cens, has_ended
        values.conditions.series[series.name] = (
            drawn if series.column else np.where(is_blank, np.nan, drawn)
        )
    return values


def _cells(
    model: StudyModel,
    made: Study,
    rows: Schedule,
    line: Timeline,
    sizes: np.ndarray,
    values: _Values,
    is_blank: np.ndarray,
    is_filled: dict[str, np.ndarray],
) -> list[pl.Series]:
    """The columns that hold doses and measurements."""
    roles, encoding, planned = model.role, model.encoding, rows.planned[line.dose_rows]
    duration = np.where(np.isinf(line.doses.duration), 0, line.doses.duration)
    columns = encode.dose_cells(
        encoding, made, line.dose_rows, np.nan_to_num(sizes), duration, _is_rate(model, planned)
    )
    endpoint = model.planned.endpoint[rows.planned]
    own, dv, further = np.flatnonzero(endpoint >= 0), np.full(len(endpoint), np.nan), []
    limits = np.array(
        [encoding.limits.get(series.name, (None,) * 3) for series in model.series], float
    ).reshape(-1, 3)
    for code, series in enumerate(model.series):
        drawn = values.drawn[series.name]
        if not series.column:
            dv = np.where(endpoint == code, drawn, dv)
            continue
        # Rows at one time share a value.
        drawn = ragged.pick(drawn, ragged.latest(~np.isnan(drawn), line.moment))
        column = pl.Series(
            series.column,
            np.where(is_filled.get(series.column, True), drawn, np.nan),
            nan_to_null=True,
        )
        if series.labels:
            column = pl.Series(series.column, series.labels).gather(column.cast(pl.Int64))
            column = column == "true" if model.columns[series.column] == "boolean" else column
        further.append(column)
    cens = values.cens[own]
    columns |= encode.sample_cells(
        encoding,
        made,
        columns.get(roles.dv, made.floats(roles.dv)),
        own,
        dv[own],
        cens,
        is_blank[own],
        limits[endpoint[own], cens + 1],
    )
    return [*as_columns(columns), *further]


def _with_outcomes(
    model: StudyModel,
    made: Study,
    table: pl.DataFrame,
    rows: Schedule,
    is_kept: np.ndarray,
    events: OutcomeRows,
    ends: np.ndarray,
    subjects: Subjects,
) -> tuple[pl.DataFrame, Schedule, np.ndarray]:
    """Cut each record where it ends, and add the outcomes' rows."""
    roles, clock, n = model.role, rows.time - rows.start, len(subjects.arm)
    is_kept = is_kept & (clock <= ends[-1, rows.subject])
    for outcome, end in zip(model.outcomes, ends, strict=False):
        is_kept &= ~(
            made.events.is_endpoint(outcome.name) & (clock >= end[rows.subject]) & (clock > 0)
        )
    interval = made.events.interval
    room = np.floor((ends[-1, rows.subject] - clock) / np.where(interval > 0, interval, 1)).clip(0)
    table = _with_repeats(model, table, rows.planned, np.minimum(rows.repeats, room))

    start, run = (
        ragged.group_max(values, rows.subject, n, 0)[events.subject]
        for values in (rows.start, rows.run)
    )
    time, nothing = np.round(start + events.clock, TIME_DECIMALS), np.zeros(len(start))
    added = Schedule(
        events.subject,
        model.first_planned[-1] + events.outcome,
        run.astype(int),
        time,
        start,
        nothing,
        nothing.astype(int),
    )
    cells = model.cells[added.planned].with_columns(
        pl.Series(roles.id, added.subject), *as_columns({roles.time: time, roles.dv: events.value})
    )
    # An outcome's row has the covariates and labels of the row before it.
    kept = np.flatnonzero(is_kept)
    before = ragged.pick(
        kept,
        ragged.last_before(rows.subject[kept], clock[kept], events.subject, events.clock + 1e-9),
        -1,
    )
    carried = [
        name
        for name in (*roles.covariates, *roles.time_varying, *roles.keep, roles.occasion)
        if name and name not in roles.strata
    ]
    measured, columns = {series.column for series in model.series}, []
    for name in dict.fromkeys(carried):
        column = table[name].gather(
            pl.Series(np.where(before >= 0, before, np.nan), nan_to_null=True).cast(pl.Int64)
        )
        if name in subjects.covariates:
            column = column.fill_null(
                subjects.covariates[name].gather(events.subject).cast(column.dtype)
            )
        columns += [column] * (name not in measured or not table[name].has_nulls())
    if roles.nominal_time and roles.nominal_time != roles.time:
        columns += as_columns(
            {roles.nominal_time: np.where(cells[roles.nominal_time].is_null(), np.nan, time)}
        )
    return (
        pl.concat([table, cells.with_columns(columns)]),
        Schedule.stacked([rows, added]),
        np.append(is_kept, np.ones(len(time), bool)),
    )


def _finished(model: StudyModel, table: pl.DataFrame, rows: Schedule, subjects: Subjects) -> Study:
    """In the source's order of rows, with the strata and TAD."""
    roles = model.role
    stops, starts = encode.stop_rows(table, roles, rows.duration)
    if len(starts):
        table, rows = (
            pl.concat([table, stops]),
            Schedule.stacked([rows, replace(rows[starts], time=stops[roles.time].to_numpy())]),
        )
    block = np.append(model.planned.block, [outcome.block for outcome in model.outcomes])[
        rows.planned
    ]
    if len(starts) or model.outcomes or block.any():
        order = np.lexsort((rows.time, block, rows.run, rows.subject))
        table, rows = table[order], rows[order]
    arm = subjects.arm[rows.subject]
    columns = [
        model.column(name, [own.strata.get(name) for own in model.arms]).gather(arm)
        for name in roles.strata
    ]
    if roles.person:
        columns.append(table[roles.id].alias(roles.person))
    made = _as_study(model, table.with_columns(columns))
    if (
        roles.tad
        and roles.tad != roles.time
        and roles.tad not in (series.column for series in model.series)
    ):
        excess = np.array(
            [
                *(row.tad_excess for p in model.protocols for row in p.rows),
                *(0 if roles.tad in o.cells else None for o in model.outcomes),
            ],
            float,
        )[rows.planned]
        tad = np.where(
            np.isnan(excess),
            made.values("tad"),
            np.round(encode.position_of(made.events) + excess, TIME_DECIMALS),
        )
        made = made.with_columns(as_columns({roles.tad: tad + 0.0}))
    return made
