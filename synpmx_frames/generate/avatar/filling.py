"""Fill avatars' skeletons with covariates, amounts and measurements."""

from __future__ import annotations

import numpy as np
import polars as pl

from synpmx_frames.generate.avatar.rows import dose_columns, time_after_dose
from synpmx_frames.generate.sharing import fingerprints
from synpmx_frames.generate.skeletons.plan import Plan, Skeleton
from synpmx_frames.generate.skeletons.signatures import amount_prints, value_prints
from synpmx_frames.generate.values.changes import changing
from synpmx_frames.generate.values.columns import (
    away_from_subjects,
    draw_columns,
    without_rare_values,
)
from synpmx_frames.generate.values.measurements import (
    conventions_of,
    draw_measurements,
    draw_trajectories,
    holds_a_measurement,
    measured_columns,
)
from synpmx_frames.generate.values.places import Places
from synpmx_frames.generate.values.population import Design, Fit, dose_factors, places_of
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import as_columns, numbers
from synpmx_frames.table.events import Events
from synpmx_frames.table.study import Study

MAX_REDRAWS = 12


def filled(
    plan: Plan,
    fit: Fit,
    made: Study,
    skeleton: Skeleton,
    anchors: np.ndarray,
    scores: np.ndarray,
    blur: float,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """`made` with every cell that still holds a real subject's value replaced."""
    for_columns, for_amounts, for_changes, for_values = rng.spawn(4)
    population, roles, origin = fit.population, made.roles, skeleton.origin
    column_scores, *series_scores = population.split(scores)
    column_scores = away_from_subjects(
        fit.scored,
        column_scores,
        population.copula.covariance,
        fit.design.arm[anchors],
        for_columns,
    )
    baseline = draw_columns(population.columns, column_scores, blur, for_columns)
    baseline = without_rare_values(baseline, fit.scored)

    basis, scale = dose_factors(
        baseline, plan.amounts.covariate, np.median(plan.amounts.basis), len(anchors)
    )
    made = _with_amounts(plan, made, skeleton, basis * scale, for_amounts)
    if roles.tad and roles.tad != roles.time:
        tad = time_after_dose(plan.cohort, made, origin, for_amounts)
        made = made.with_columns(as_columns({roles.tad: tad}))

    design = Design(fit.design.arm[anchors], fit.design.setting[origin])
    places = places_of(made, design, population.rates, basis)
    covariates = _covariates(plan, fit, made, places, origin, baseline, series_scores, for_changes)
    measured, is_kept = _measurements(
        plan, fit, made, places, origin, series_scores, blur, for_values
    )
    table = made.data.with_columns(*covariates, *measured)
    return table if is_kept.all() else table.filter(is_kept)


def _with_amounts(
    plan: Plan, made: Study, skeleton: Skeleton, factor: np.ndarray, rng: np.random.Generator
) -> Study:
    amounts, events, avatar = plan.amounts, plan.cohort.study.events, skeleton.avatar
    size = amounts.sizes(amounts.redrawn_units(skeleton.origin, avatar, rng), factor[avatar])
    starts, stops = _infusion_pairs(events, skeleton)
    while True:
        size[stops] = size[starts]  # the row that stops a classic infusion repeats its size
        columns = dose_columns(plan, skeleton, size)
        is_same = all(column.equals(numbers(made.data[column.name])) for column in columns)
        dosed = made if is_same else made.with_columns(columns)
        prints = amount_prints(avatar, len(factor), dosed.events.amount, dosed.events.repeats)
        if not (is_copy := plan.rarity.any(prints)).any():
            return dosed
        size = size + (is_copy[avatar] & (size > 0)) * amounts.precision.step_at(size)


def _infusion_pairs(events: Events, skeleton: Skeleton) -> tuple[np.ndarray, np.ndarray]:
    """The skeleton's rows that start classic infusions and, in the same order, that stop them."""
    avatar, origin = skeleton.avatar, skeleton.origin
    starts = np.flatnonzero(events.stop_row[origin] >= 0)
    stops = np.flatnonzero(events.is_stop[origin])
    return (
        starts[np.lexsort((events.stop_row[origin[starts]], avatar[starts]))],
        stops[np.lexsort((origin[stops], avatar[stops]))],
    )


def _covariates(
    plan: Plan,
    fit: Fit,
    made: Study,
    places: Places,
    origin: np.ndarray,
    baseline: dict[str, pl.Series],
    series_scores: list[np.ndarray],
    rng: np.random.Generator,
) -> list[pl.Series]:
    cohort, population, events = plan.cohort, fit.population, made.events
    source, order, avatar = cohort.study, events.order, events.subject
    trajectories = draw_trajectories(population, made, places, series_scores, rng)
    labels = {c.name for c in population.columns if not c.is_measured and not c.marks_missing}
    back = np.argsort(order) if cohort.varying else order
    columns = []
    for name in source.data.columns:
        if name in made.data:
            continue
        if name in trajectories:
            column = trajectories[name]
        elif name not in baseline:
            column = source.data[name].clear(len(order))
        elif name in cohort.varying:
            column = changing(
                cohort, baseline[name], name in labels, avatar[order], origin[order], rng
            ).gather(back)
        else:
            column = baseline[name].gather(avatar)
        if source.data[name].has_nulls():
            # A covariate that the source gives on some of a subject's rows only keeps that layout.
            subject, is_gap = source.events.subject, source.data[name].is_null().to_numpy()
            is_gap = is_gap & (np.bincount(subject, ~is_gap) > 0)[subject]
            column = column.set(pl.Series(is_gap[origin]), None)
        columns.append(column.alias(name))
    return columns


def _measurements(
    plan: Plan,
    fit: Fit,
    made: Study,
    places: Places,
    origin: np.ndarray,
    scores: list[np.ndarray],
    blur: float,
    rng: np.random.Generator,
) -> tuple[list[pl.Series], np.ndarray]:
    """The columns that hold measurements, and which rows to keep."""
    events, n = made.events, made.events.n_subjects
    rows = events.in_order(holds_a_measurement(plan.cohort)[origin])
    subject, is_counted = events.subject[rows], events.is_observation[rows]
    dv, cens = draw_measurements(fit.population, events, places, rows, scores, blur, rng)

    # A short or coarse record can equal a real one by chance: draw again, at worst drop a sample.
    is_kept = np.ones(len(origin), bool)
    suspects = np.flatnonzero(is_counted)
    for attempt in range(MAX_REDRAWS + len(rows)):
        prints = value_prints(subject[suspects], n, dv[suspects])
        if attempt > MAX_REDRAWS:
            prints["sample times"] = fingerprints(subject[suspects], n, events.time[rows[suspects]])
        if not len(suspects := suspects[plan.rarity.any(prints)[subject[suspects]]]):
            break
        if attempt < MAX_REDRAWS:
            again = draw_measurements(
                fit.population, events, places, rows[suspects], scores, blur, rng
            )
            dv[suspects], cens[suspects] = again
        else:
            is_last = ragged.closes(subject[suspects])
            is_kept[rows[suspects[is_last]]], suspects = False, suspects[~is_last]

    columns = {}
    for name, values in measured_columns(conventions_of(plan.cohort), made, rows, dv, cens).items():
        columns[name] = made.floats(name).copy()
        columns[name][rows] = values
    return as_columns(columns), is_kept
