"""The size of each new dose, and whether it is given."""

from dataclasses import replace

import numpy as np
import polars as pl

from synpmx_frames.generate.model import StudyModel, first_dose_name
from synpmx_frames.generate.protocol.amounts import PLACEBO
from synpmx_frames.generate.protocol.dose_changes import DueDoses, draw_steps
from synpmx_frames.generate.protocol.drawing import Schedule
from synpmx_frames.generate.records.subjects import Subjects
from synpmx_frames.generate.timeline import Conditions, Timeline
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import numbers


def dose_sizes(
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
    is_fixed = np.repeat([not own.stages for own in model.protocols], np.diff(model.first_planned))[
        planned
    ]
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
        after = np.where(ragged.opens(line.subject)[at], -1, at - 1)
        due = DueDoses(who, after, np.where(is_fixed[own], planned[own], -1), steps)
        steps = draw_steps(
            rule, model.lines[code].changes, due, can_miss[own], conditions, subjects.arm, rng
        )
        covariate = np.zeros(len(own))
        if rule.covariate in columns:
            covariate = numbers(
                columns[rule.covariate][at]
                if rule.follows_covariate
                else subjects.covariates[rule.covariate][who]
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


def with_doses(model: StudyModel, rows: Schedule, line: Timeline, sizes: np.ndarray) -> Timeline:
    planned, sizes = rows.planned[line.dose_rows], np.nan_to_num(sizes)
    rates = np.array(
        [row.infusion.rate if row.infusion else 0 for p in model.protocols for row in p.rows], float
    )[planned]
    is_rate = is_rate_of(model, planned)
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


def is_rate_of(model: StudyModel, planned: np.ndarray) -> np.ndarray:
    return np.array([*(own.rule.is_rate for own in model.lines), False])[
        model.planned.line[planned]
    ]
