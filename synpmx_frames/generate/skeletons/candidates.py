"""Candidate skeletons: an anchor's record, masked where it is rare."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from synpmx_frames.generate.skeletons.plan import Plan, Skeleton, planned_prints
from synpmx_frames.generate.skeletons.scatter import (
    new_durations,
    runs_of,
    scattered,
    with_other_repeats,
)
from synpmx_frames.generate.skeletons.signatures import time_prints
from synpmx_frames.generate.skeletons.splice import Course, spliced
from synpmx_frames.table import ragged


def candidates(
    plan: Plan, anchors: np.ndarray, attempt: int, rng: np.random.Generator
) -> tuple[Skeleton, np.ndarray]:
    """Skeletons for these anchors, changed more boldly at each attempt, and which are copies."""
    moments, scatter, events = plan.moments, plan.scatter, plan.cohort.study.events
    n = len(anchors)
    is_masked = (plan.rare_doses | plan.rare_visits)[anchors] | (attempt > 1)
    course = spliced(moments, plan.joints, anchors, is_masked, rng)
    course = _trimmed(plan, course, anchors, is_masked, attempt, rng)
    has_rare = np.bincount(course.avatar, plan.rare_dose_times[moments.subject[course.source]]) > 0
    changes_repeats = (is_masked & has_rare) | (attempt > 2)
    course = with_other_repeats(course, moments, changes_repeats, rng)
    moves = is_masked | (attempt > 0)
    moves = moves | plan.rare_dose_times[anchors], moves | plan.rare_times[anchors]
    course = replace(course, time=scattered(course, moments, scatter, *moves, rng))

    moment, step = ragged.spread(moments.count[course.source])
    origin = moments.rows[moments.first[course.source][moment] + step]
    extra = (course.repeats - moments.repeats[course.source])[moment]
    repeats = np.where(events.repeats[origin] > 0, (events.repeats[origin] + extra).clip(1), 0)
    run = runs_of(course, moments)
    duration = new_durations(scatter, events.duration[origin], origin, moment, course, run, rng)
    skeleton = Skeleton(course.avatar[moment], origin, course.time[moment], repeats, duration)
    if is_masked.any():
        skeleton = _with_gaps(plan, skeleton, anchors, is_masked, attempt, rng)

    prints = planned_prints(plan, skeleton, n)
    prints |= time_prints(
        events, skeleton.origin, skeleton.avatar, n, skeleton.time, skeleton.repeats
    )
    is_out_of_order = ~ragged.opens(run) & (course.time <= ragged.previous(course.time))
    return skeleton, plan.rarity.any(prints) | (np.bincount(course.avatar, is_out_of_order) > 0)


def _trimmed(
    plan: Plan,
    course: Course,
    anchors: np.ndarray,
    is_masked: np.ndarray,
    attempt: int,
    rng: np.random.Generator,
) -> Course:
    """A drop-out stays one, but stops at another visit."""
    if not is_masked.any():
        return course
    length = np.diff(plan.joints.starts)[anchors]
    last = course.source[ragged.closes(course.avatar)]
    has_become_complete = ~plan.stops_early[plan.moments.subject[last]]
    stops = plan.stops_early[anchors] & has_become_complete & plan.on_grid
    stops |= (attempt > 1) & (rng.random(len(anchors)) < 0.3)
    length = np.rint(length + (1 + 0.1 * length) * rng.standard_normal(len(anchors))).clip(2)
    keeps = (
        ragged.position_in_run(course.avatar)
        < np.where(stops & is_masked, length, np.inf)[course.avatar]
    )
    # Whatever else goes, a record keeps its first dose.
    is_pivot = plan.moments.is_pivot[course.source]
    keeps |= ragged.running_sum(is_pivot.astype(int), course.avatar) - is_pivot == 0
    return course[keeps]


def _with_gaps(
    plan: Plan,
    skeleton: Skeleton,
    anchors: np.ndarray,
    is_masked: np.ndarray,
    attempt: int,
    rng: np.random.Generator,
) -> Skeleton:
    """On a grid, avatars miss as many samples in all as their anchors did, at other visits."""
    events, n = plan.cohort.study.events, len(anchors)
    is_spare = events.is_sample & ~events.is_dose
    rows = np.flatnonzero(is_spare[skeleton.origin] & is_masked[skeleton.avatar])
    has = np.bincount(skeleton.avatar[rows], minlength=n)
    is_redrawn = plan.rare_visits[anchors] & plan.on_grid
    surplus = (has - np.bincount(events.subject, is_spare)[anchors])[is_redrawn]
    missed = is_redrawn * max(surplus.sum() / max(len(surplus), 1), 0) + 0.7 * (attempt > 1)
    keeps = np.ones(len(skeleton.avatar), bool)
    keeps[rows] = rng.random(len(rows)) >= (missed / has.clip(4))[skeleton.avatar[rows]]
    keeps |= ragged.opens(skeleton.avatar)
    return skeleton[keeps]
