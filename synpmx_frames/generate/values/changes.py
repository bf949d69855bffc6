"""Covariates that change slowly: a new baseline, then changes like the cohort's."""

from __future__ import annotations

import numpy as np
import polars as pl

from synpmx_frames.generate.cohort import MIN_PEOPLE, Cohort
from synpmx_frames.generate.precision import precision_of
from synpmx_frames.generate.sharing import holders
from synpmx_frames.generate.values.margins import folded, natural_bounds, point_masses
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import numbers

MAX_RANK = 8
STEADINESS = 0.92  # how closely one subject's successive changes keep their rank in the cohort


def is_trajectory(cohort: Cohort, name: str) -> bool:
    """Whether a covariate moves as a measurement does: often, and far for its spread."""
    study = cohort.study
    if study.is_categorical(name):
        return False
    rows, _, is_change = _changes(cohort, name)
    if len(np.unique(cohort.who[rows])) < max(cohort.floor, MIN_PEOPLE):
        return False
    subject, values = study.events.subject[rows], study.floats(name)[rows]
    is_later = ragged.opens(study.events.key[rows]) & ~ragged.opens(subject)
    own = ragged.group_mean(values, subject, study.events.n_subjects)[subject]
    return bool(
        is_change.sum() > 0.4 * is_later.sum() and (values - own).var() > 0.15 * values.var()
    )


def changing(
    cohort: Cohort,
    baseline: pl.Series,
    is_label: bool,
    avatar: np.ndarray,
    origin: np.ndarray,
    rng: np.random.Generator,
) -> pl.Series:
    """The covariate on rows in time order. It changes on the rows where their origins did."""
    column = cohort.study.data[baseline.name]
    rows, codes, is_change = _changes(cohort, baseline.name)
    if len(np.unique(cohort.who[rows[is_change]])) < cohort.floor:
        return baseline.gather(avatar)
    if is_label:
        is_shared = holders(cohort.who[rows], codes) >= cohort.floor
        rows, codes = rows[is_shared], codes[is_shared]
        if not len(rows):
            return baseline.gather(avatar)
        _, first, codes = np.unique(codes, return_index=True, return_inverse=True)
        levels = column.gather(rows[first]).cast(baseline.dtype)
        step = np.zeros(len(column), int)
        follows = ~ragged.opens(cohort.study.events.subject[rows])
        step[rows] = (codes - ragged.previous(codes)) * follows
        start = baseline.replace_strict(levels, range(len(levels)), default=None)
        return levels.gather(
            (start.gather(avatar) + ragged.running_sum(step[origin], avatar)) % len(levels)
        )

    from scipy.special import ndtr

    values, subject = numbers(column).to_numpy()[rows], cohort.study.events.subject[rows]
    precision = precision_of(values)
    atoms = point_masses(values, cohort.who[rows], cohort.floor)
    is_relative = bool((values > 0).all())
    scaled = np.log(values) if is_relative else values
    drift = (scaled - scaled[ragged.latest(ragged.opens(subject), subject)])[is_change]
    rank = ragged.running_sum(is_change.astype(int), subject)[is_change].clip(max=MAX_RANK)
    order = np.lexsort((drift, rank))
    drift, rank = drift[order], rank[order]

    changes_here = np.isin(origin, rows[is_change]) & ~ragged.opens(avatar)
    at = np.flatnonzero(changes_here)
    nth = ragged.running_sum(changes_here.astype(int), avatar)[at].clip(max=rank.max())
    score = STEADINESS * rng.standard_normal(len(baseline))[avatar[at]]
    score += np.sqrt(1 - STEADINESS**2) * rng.standard_normal(len(at))
    low, high = np.searchsorted(rank, nth), np.searchsorted(rank, nth + 1)
    moved = np.zeros(len(avatar))
    moved[at] = np.interp(low + ndtr(score) * (high - 1 - low), np.arange(len(drift)), drift)
    moved = ragged.pick(moved, ragged.latest(changes_here, avatar), 0)
    start = numbers(baseline).to_numpy()[avatar]
    later = start * np.exp(moved) if is_relative else start + moved
    later = precision.round(folded(later, *natural_bounds(values, atoms, precision.step)))
    return pl.Series(baseline.name, np.where(moved == 0, start, later), nan_to_null=True)


def _changes(cohort: Cohort, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that have a value, in time order; their values as codes; and which are changes."""
    column, events = cohort.study.data[name], cohort.study.events
    rows = events.in_order(column.is_not_null().to_numpy())
    codes = ragged.codes_of(column)[rows]
    return rows, codes, ragged.opens(codes) & ~ragged.opens(events.subject[rows])
