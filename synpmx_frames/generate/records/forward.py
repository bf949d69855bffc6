"""Draw records forward in time: planned rows, doses and values in turn, and then their ends."""

from dataclasses import replace

import numpy as np
import polars as pl

from synpmx_frames.generate.drift import draw_drift
from synpmx_frames.generate.endpoints.events import draw_outcomes
from synpmx_frames.generate.model import DTYPES, StudyModel, measured_name
from synpmx_frames.generate.protocol.dose_changes import reacts
from synpmx_frames.generate.protocol.drawing import Schedule, draw_schedule
from synpmx_frames.generate.reactions import draw_drop_out
from synpmx_frames.generate.records.doses import dose_sizes, with_doses
from synpmx_frames.generate.records.rows import (
    as_study,
    drawn_cells,
    finished,
    planned_table,
    with_outcomes,
)
from synpmx_frames.generate.records.subjects import Subjects, Values
from synpmx_frames.generate.timeline import Conditions, Timeline, timeline_of
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import numbers
from synpmx_frames.table.study import Study

MAX_PASSES = 25  # doses and values settle within one pass for each reaction that a subject has


def draw_records(
    model: StudyModel, subjects: Subjects, extra_missing: float, rng: np.random.Generator
) -> Study:
    """Subjects are numbered from 0. `extra_missing` is a further chance of missing each sample."""
    for_rows, for_columns, for_ends = rng.spawn(3)
    rows, seed = _schedule(model, subjects, extra_missing, for_rows), int(rng.integers(2**62))
    made, plan = as_study(model, planned_table(model, rows)), model.planned
    line = _timeline(model, made, rows, subjects.arm)
    # One draw for a row, so that a sample that is blank lacks its further columns too.
    chance = for_columns.random(len(rows.time))
    is_blank = chance < plan.blank[rows.planned]
    is_filled = {
        name: chance >= 1 - share[rows.planned] for name, share in _filled_shares(model).items()
    }
    columns = _covariate_columns(model, subjects, line, is_filled, for_columns)

    sizes, values = dose_sizes(model, subjects, rows, line, columns, None, seed), None
    for _ in range(MAX_PASSES):
        dosed = with_doses(model, rows, line, sizes)
        values = _draw_values(model, subjects, rows, dosed, is_blank, is_filled, seed)
        if not any(reacts(own.changes) for own in model.lines):
            break
        before, sizes = (
            sizes,
            dose_sizes(model, subjects, rows, dosed, columns, values.conditions, seed),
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
        *columns.values(),
        *drawn_cells(model, made, rows, dosed, sizes, values, is_blank, is_filled),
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
        table, rows, is_kept = with_outcomes(
            model, made, table, rows, is_kept, events, ends, subjects
        )
    return finished(model, table.filter(is_kept), rows[is_kept], subjects)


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
    firsts = model.covariates.by_column
    columns = {
        name: column[line.subject]
        for name, column in subjects.covariates.items()
        if name in model.columns
    }
    for drift in model.drifts:
        name = drift.column
        filled = is_filled.get(name, np.ones(len(line.subject), bool))
        columns[name] = draw_drift(
            drift, firsts[name], subjects.covariates[name], filled, line, rng
        )
    return {name: column.cast(DTYPES[model.columns[name]]) for name, column in columns.items()}


def _draw_values(
    model: StudyModel,
    subjects: Subjects,
    rows: Schedule,
    line: Timeline,
    is_blank: np.ndarray,
    is_filled: dict[str, np.ndarray],
    seed: int,
) -> Values:
    n, endpoint = len(line.time), model.planned.endpoint[rows.planned]
    values = Values(Conditions(line, {}), {}, np.zeros(n, int), np.zeros(n, bool))
    owners = np.array([effect.series for effect in model.random_effects.effects], str)
    for code, series in enumerate(model.series):
        if series.column:
            is_own = is_filled.get(series.column, np.ones(n, bool))
            if (has_any := subjects.covariates.get(measured_name(series.column))) is not None:
                is_own = is_own & has_any.to_numpy()[line.subject]
            own = np.flatnonzero(is_own)
            own = own[ragged.opens(line.moment[own]) | series.by_row]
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
