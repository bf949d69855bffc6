"""New subjects' rows as a table."""

from dataclasses import replace

import numpy as np
import polars as pl

from synpmx_frames.generate import encode
from synpmx_frames.generate.endpoints.events import OutcomeRows
from synpmx_frames.generate.model import StudyModel
from synpmx_frames.generate.protocol.drawing import Schedule
from synpmx_frames.generate.records.doses import is_rate_of
from synpmx_frames.generate.records.subjects import Subjects, Values
from synpmx_frames.generate.timeline import Timeline
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import as_columns
from synpmx_frames.table.events import TIME_DECIMALS
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.study import Study


def planned_table(model: StudyModel, rows: Schedule) -> pl.DataFrame:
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
        counted = model.column(roles.occasion, encoding.occasions)[
            count.clip(max=len(encoding.occasions) - 1)
        ]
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
    is_single = (has_course | (addl > 0)) & (repeats == 0)
    if roles.ss:
        is_single &= ~(table[roles.ss].to_numpy() > 0)
    return table.with_columns(
        as_columns(
            {
                roles.addl: np.where(has_course | (addl > 0), repeats, addl),
                roles.ii: np.where(is_single, 0, ii),
            }
        )
    )


def as_study(model: StudyModel, table: pl.DataFrame) -> Study:
    return Study(None, table, model.role, Metadata())


def drawn_cells(
    model: StudyModel,
    made: Study,
    rows: Schedule,
    line: Timeline,
    sizes: np.ndarray,
    values: Values,
    is_blank: np.ndarray,
    is_filled: dict[str, np.ndarray],
) -> list[pl.Series]:
    """The columns that hold doses and measurements."""
    roles, encoding, planned = model.role, model.encoding, rows.planned[line.dose_rows]
    duration = np.where(np.isinf(line.doses.duration), 0, line.doses.duration)
    columns = encode.dose_cells(
        encoding, made, line.dose_rows, np.nan_to_num(sizes), duration, is_rate_of(model, planned)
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


def with_outcomes(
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
            column = column.fill_null(subjects.covariates[name][events.subject].cast(column.dtype))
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


def finished(model: StudyModel, table: pl.DataFrame, rows: Schedule, subjects: Subjects) -> Study:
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
        model.column(name, [own.strata.get(name) for own in model.arms])[arm]
        for name in roles.strata
    ]
    if roles.person:
        columns.append(table[roles.id].alias(roles.person))
    made = as_study(model, table.with_columns(columns))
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
