"""Draw new subjects from a summary: their rows, then their doses, covariates and values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.generate.identifiers import Numbering
from synpmx_frames.generate.precision import Precision
from synpmx_frames.generate.summary.enrolment import Enrolled, enrol
from synpmx_frames.generate.summary.protocol import Arm
from synpmx_frames.generate.values.blend import draw_scores
from synpmx_frames.generate.values.columns import draw_columns
from synpmx_frames.generate.values.measurements import (
    Conventions,
    draw_measurements,
    draw_trajectories,
    measured_columns,
)
from synpmx_frames.generate.values.population import (
    DOSE_SCALE,
    Design,
    Population,
    dose_factors,
    places_of,
)
from synpmx_frames.table.cells import as_columns
from synpmx_frames.table.events import TIME_DECIMALS
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.study import Study, roles_from

DTYPES = {"integer": pl.Int64, "number": pl.Float64, "text": pl.String, "boolean": pl.Boolean}


@dataclass(frozen=True, repr=False)
class Trial:
    """What a summary holds. These fields, and theirs in turn, are its stored format."""

    subjects: int
    min_cell_subjects: int
    library: str
    roles: dict[str, Any]
    dtypes: dict[str, str]
    precisions: dict[str, Precision]
    numbering: Numbering
    dose_covariate: str | None
    usual_dose_covariate: float
    arms: list[Arm]
    population: Population
    conventions: Conventions
    support: dict[str, int]  # the subjects behind each covariate and endpoint


def draw_subjects(
    trial: Trial,
    metadata: Metadata,
    arm_of: np.ndarray,
    blur: float,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """One subject for each entry of `arm_of`, numbered from 0."""
    roles, population, n = roles_from(metadata), trial.population, len(arm_of)
    for_rows, for_scores, for_columns, for_values = rng.spawn(4)
    table, rows = _enrolled(trial, roles.time, arm_of, for_rows)
    made = Study(None, table.with_columns(pl.Series(roles.id, rows.subject)), roles, metadata)

    design = Design(np.array([arm.design_arm for arm in trial.arms])[arm_of], rows.setting)
    scores = draw_scores(population.copula, population.given(made, design.arm), for_scores)
    column_scores, *series_scores = population.split(scores)
    baseline = draw_columns(population.columns, column_scores, blur, for_columns)
    basis, scale = dose_factors(baseline, trial.dose_covariate, trial.usual_dose_covariate, n)
    factor = (basis * scale)[rows.subject] * rows.dose_share
    is_scaled = (factor != 1) | bool(trial.dose_covariate) | (DOSE_SCALE in baseline)
    made = made.with_columns(_scaled_doses(trial, made, factor, is_scaled))

    events, places = made.events, places_of(made, design, population.rates, basis)
    drawn = events.in_order(rows.is_measured & ~rows.is_blank)
    dv, cens = draw_measurements(population, events, places, drawn, series_scores, blur, for_values)
    blanks = {roles.dv: np.nan, roles.cens: 0, roles.limit: np.nan, roles.mdv: 1}
    values = {c: np.where(rows.is_blank, blanks[c], made.floats(c)) for c in blanks if c}
    for name, new in measured_columns(trial.conventions, made, drawn, dv, cens).items():
        values[name][drawn] = new
    if roles.tad and roles.tad != roles.time:
        stated = made.values("tad")
        moved = np.round(stated + rows.delay * (stated != 0), TIME_DECIMALS)
        values[roles.tad] = np.where((stated > 0) & ~np.isnan(events.tad), events.tad, moved)

    columns: dict[str, Any] = {name: None for name in trial.dtypes if name not in made.data}
    columns |= {name: column.gather(rows.subject) for name, column in baseline.items()}
    columns |= draw_trajectories(population, made, places, series_scores, for_values)
    return made.data.with_columns(as_columns(values)).with_columns(**columns)


def _enrolled(
    trial: Trial, time: str, arm_of: np.ndarray, rng: np.random.Generator
) -> tuple[pl.DataFrame, Enrolled]:
    tables, parts = [], []
    for code, arm in enumerate(trial.arms):
        # A planned amount is fractional where it is given per kilogram.
        schema = {c: DTYPES[trial.dtypes[c].replace("integer", "number")] for c in arm.rows}
        planned = pl.DataFrame(arm.rows, schema, strict=False)
        subjects = np.flatnonzero(arm_of == code)
        table, rows = enrol(arm, subjects, planned, time, trial.precisions[time], rng)
        tables.append(table)
        parts.append(rows)
    rows = Enrolled.stacked(parts)
    order = np.argsort(rows.subject, kind="stable")
    return pl.concat(tables)[order], rows[order]


def _scaled_doses(
    trial: Trial, made: Study, factor: np.ndarray, is_scaled: np.ndarray
) -> list[pl.Series]:
    columns, stops_infusion = {}, made.zero_filled("amt") < 0
    for name in filter(None, (made.roles.amt, made.roles.rate)):
        planned, precision = made.floats(name), trial.precisions[name]
        sized = np.sign(planned) * precision.round(np.abs(planned) * factor).clip(precision.step)
        columns[name] = np.where(is_scaled & ((planned > 0) | stops_infusion), sized, planned)
    return as_columns(columns)
