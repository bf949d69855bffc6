"""Lay out new subjects' rows from a summarised protocol."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.generate.precision import Precision
from synpmx_frames.generate.skeletons.schedules import ROOM
from synpmx_frames.generate.summary.protocol import Arm
from synpmx_frames.table import ragged
from synpmx_frames.table.events import TIME_DECIMALS

LEAST_SHIFT = 0.005  # of the distance to the nearest other time


@dataclass(frozen=True)
class Enrolled(ragged.Aligned):
    """Per row of the output."""

    subject: np.ndarray
    setting: np.ndarray
    is_measured: np.ndarray
    is_blank: np.ndarray
    dose_share: np.ndarray  # of the planned amount
    delay: np.ndarray  # from the planned time


def enrol(
    arm: Arm,
    subjects: np.ndarray,
    planned: pl.DataFrame,
    time_column: str,
    precision: Precision,
    rng: np.random.Generator,
) -> tuple[pl.DataFrame, Enrolled]:
    """Arrays here are subjects by moments, until the rows that take place are picked out."""
    lead = np.flatnonzero(ragged.opens(arm.moment))
    shape, index = (len(subjects), len(lead)), np.arange(len(lead))
    has_dose = np.logical_or.reduceat(arm.is_dose, lead)
    is_later_dose = has_dose & (np.cumsum(has_dose) > 1) & (arm.pivot[lead] == index)
    is_start = index <= has_dose.argmax() + 1
    is_on = np.cumsum((rng.random(shape) < arm.stopping) & ~is_start, axis=1) == 0
    is_given = ~((rng.random(shape) < arm.interruption) & is_later_dose)
    is_given &= np.cumsum((rng.random(shape) < arm.discontinuation) & is_later_dose, axis=1) == 0
    is_reduced = np.cumsum((rng.random(shape) < arm.reduction) & is_later_dose, axis=1) > 0

    # One draw per moment, so that a missed visit loses all of its samples.
    is_kept = is_on[:, arm.moment] & (rng.random(shape)[:, arm.moment] < arm.attendance)
    is_kept = np.where(arm.is_dose, (is_on & is_given)[:, arm.pivot], is_kept)
    is_kept[:, 0] |= ~is_kept.any(axis=1)
    who, row = np.nonzero(is_kept)

    time = planned[time_column].to_numpy().astype(float)[lead]
    is_blank = rng.random(len(row)) < arm.blank[row]
    is_real = is_kept.copy()
    is_real[who[is_blank], row[is_blank]] = False
    delay = _delays(arm, time, lead, precision, is_real, rng)[who, arm.moment[row]]
    time = time[arm.moment[row]]
    time = np.where(delay, np.round(time + delay, TIME_DECIMALS), time)
    share = np.where(is_reduced[who, arm.pivot[row]], arm.reduced_to, 1)
    rows = Enrolled(subjects[who], arm.setting[row], arm.is_measured[row], is_blank, share, delay)
    return planned[row].with_columns(pl.Series(time_column, time)), rows


def _delays(
    arm: Arm,
    time: np.ndarray,
    lead: np.ndarray,
    precision: Precision,
    is_real: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A dose's delay carries its samples along, and nothing passes a neighbour."""
    pivot, index = arm.pivot[lead], np.arange(len(lead))
    run = np.cumsum(time <= ragged.previous(time))
    before, after = ragged.gaps(time, run)
    is_own = pivot == index
    # The free time between one dose's last row and the next dose's first is shared four ways.
    is_first, is_last = ragged.opens(pivot), ragged.closes(pivot)
    free = np.full((2, len(lead)), np.inf)
    np.minimum.at(free[0], pivot, np.where(is_first, before, np.inf))
    np.minimum.at(free[1], pivot, np.where(is_last, after, np.inf))
    share = np.where(is_first, 0.5, 1), np.where(is_last, 0.5, 1)
    down, up = (
        ROOM * np.where(is_own, edge / 2, gap * part)
        for edge, gap, part in zip(free, (before, after), share, strict=True)
    )
    drawn = arm.scatter[lead] * rng.standard_normal((len(is_real), len(lead)))
    drawn = precision.round(np.where((drawn < -down) | (drawn > up), drawn / 3, drawn))
    drawn = np.where((drawn < -down) | (drawn > up), 0, drawn)

    # With no source to check against, a chance pattern of visits could be somebody's. One time
    # of each such record is therefore put slightly off the plan.
    least = precision.round(LEAST_SHIFT * np.nan_to_num(before, posinf=0)).clip(precision.step)
    shift = np.where(least <= up, least, np.where(least <= down, -least, 0)) * np.isfinite(before)
    for rows in (arm.is_dose, arm.is_measured):
        departs = np.flatnonzero((rows & ~is_real).any(axis=1) | (not arm.is_plan_common))
        can_move = np.logical_or.reduceat(is_real[departs] & rows, lead, axis=1) & (shift != 0)
        moment = (can_move * rng.random(can_move.shape)).argmax(axis=1)
        drawn[departs, moment] = np.where(
            can_move.any(axis=1) & (drawn[departs, moment] == 0),
            shift[moment],
            drawn[departs, moment],
        )
    return drawn + np.where(is_own, 0, drawn[:, pivot])
