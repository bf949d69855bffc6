"""What is learned once about a cohort's skeletons: which are protocol, and which are rare."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.cohort import Cohort
from synpmx_frames.generate.crowd import Crowd, crowd_of
from synpmx_frames.generate.sharing import fingerprints, holders
from synpmx_frames.generate.skeletons.amounts import Amounts, fit_amounts
from synpmx_frames.generate.skeletons.scatter import Scatter, fit_scatter
from synpmx_frames.generate.skeletons.schedules import Moments, moments_of
from synpmx_frames.generate.skeletons.signatures import Prints, Rarity, amount_prints, time_prints
from synpmx_frames.generate.skeletons.splice import Joints, find_joints
from synpmx_frames.table import ragged

HANDFUL = 5


@dataclass(frozen=True)
class Skeleton(ragged.Aligned):
    """Per row of the output, in avatar and time order."""

    avatar: np.ndarray
    origin: np.ndarray  # the source row that lends its kind and labels
    time: np.ndarray
    repeats: np.ndarray
    duration: np.ndarray


@dataclass(frozen=True)
class Plan:
    """The flags, from `may_anchor` on, are per subject."""

    cohort: Cohort
    moments: Moments
    amounts: Amounts
    joints: Joints
    scatter: Scatter
    on_grid: bool
    grid: np.ndarray  # per row; the recorded time where the study follows no grid
    planned: Prints
    rarity: Rarity  # of planned and of recorded vectors
    outlines: np.ndarray
    crowd: Crowd | None
    may_anchor: np.ndarray
    rare_doses: np.ndarray
    rare_visits: np.ndarray
    rare_dose_times: np.ndarray
    rare_times: np.ndarray
    stops_early: np.ndarray


def plan_skeletons(cohort: Cohort, recorded: Rarity, rng: np.random.Generator) -> Plan:
    study, floor, person = cohort.study, cohort.floor, cohort.person
    events, n = study.events, study.events.n_subjects
    moments, amounts = moments_of(study, floor), fit_amounts(cohort)
    on_grid = _follows_a_grid(cohort, moments)
    grid = events.time.copy()
    grid[moments.rows] = moments.per_row(moments.grid if on_grid else moments.time)

    rows = moments.rows
    every_row = np.arange(len(events.time))
    own = Skeleton(events.subject, every_row, events.time, events.repeats, events.duration)[rows]
    planned = _planned_prints(cohort, amounts, own, grid[rows], n)
    exact = time_prints(events, rows, own.avatar, n, own.time, own.repeats)
    rarity = Rarity(recorded.rare | Rarity.of(planned, person, floor).rare)
    flags = rarity.flags(planned)
    rare_doses = flags["planned course"] | flags["planned dose times"] | flags["planned amounts"]
    dose_times = {name: prints for name, prints in exact.items() if name.startswith("dose")}
    # Exact times that only a handful share would show that this handful took part.
    handful = max(floor, min(HANDFUL, n // 4))
    entry = moments.start[ragged.opens(moments.subject)]  # stands for them where there is no dose
    rare_dose_times = holders(person, entry, *dose_times.values()) < handful
    rare_times = holders(person, *exact.values()) < handful

    follow_up = ragged.group_max(events.clock, events.subject, n)
    n_doses = events.n_doses
    is_extreme = _is_far_out(follow_up) | _is_far_out(n_doses)
    is_extreme &= holders(person, is_extreme, planned["planned dose times"]) < floor
    may_anchor = ~is_extreme | (np.bincount(cohort.stratum, ~is_extreme) == 0)[cohort.stratum]
    last = ragged.group_max(moments.grid + 1e9 * moments.period, moments.subject, n)
    stratum_size = np.bincount(cohort.stratum)[cohort.stratum]
    stops_early = holders(person, cohort.stratum, last) < stratum_size / 4

    outlines = outlines_of(cohort, amounts, own, n)
    joints = find_joints(cohort, moments, amounts, may_anchor, on_grid, rng)
    scatter = fit_scatter(cohort, moments, on_grid, amounts.is_sliced)
    return Plan(
        cohort=cohort,
        moments=moments,
        amounts=amounts,
        joints=joints,
        scatter=scatter,
        on_grid=on_grid,
        grid=grid,
        planned=planned,
        rarity=rarity,
        outlines=outlines,
        crowd=crowd_of(outlines),
        may_anchor=may_anchor,
        rare_doses=rare_doses,
        rare_visits=flags["planned visits"],
        rare_dose_times=rare_dose_times,
        rare_times=rare_times,
        stops_early=stops_early,
    )


def planned_prints(plan: Plan, skeleton: Skeleton, n: int) -> Prints:
    grid = plan.grid[skeleton.origin] if plan.on_grid else skeleton.time
    return _planned_prints(plan.cohort, plan.amounts, skeleton, grid, n)


def _planned_prints(
    cohort: Cohort, amounts: Amounts, skeleton: Skeleton, grid: np.ndarray, n: int
) -> Prints:
    events, origin, avatar = cohort.study.events, skeleton.origin, skeleton.avatar
    dosed, seen = events.is_dose[origin], events.is_observation[origin]
    when = events.period[origin], grid
    # Individual amounts are all drawn anew, so only set levels can be repeated.
    unit = amounts.unit[origin] * (dosed & (amounts.scale is None))
    doses = fingerprints(avatar[dosed], n, *(a[dosed] for a in (*when, skeleton.repeats)))
    levels = amount_prints(avatar, n, unit, skeleton.repeats)["dose amounts"]
    visits = (a[seen] for a in (*when, events.endpoint[origin]))
    return {
        "planned dose times": doses,
        "planned course": np.where(levels > 0, doses + levels, levels),
        "planned amounts": levels,
        "planned visits": fingerprints(avatar[seen], n, *visits),
    }


def outlines_of(cohort: Cohort, amounts: Amounts, skeleton: Skeleton, n: int) -> np.ndarray:
    """What an acquaintance might know of a record: how much was done, and over how long."""
    events, origin, avatar = cohort.study.events, skeleton.origin, skeleton.avatar
    given = events.is_dose[origin] * (skeleton.repeats + 1)
    seen, opening = events.is_observation[origin], ragged.latest(ragged.opens(avatar), avatar)
    clock = skeleton.time + (events.clock - events.time)[origin] * (events.period[origin] > 0)
    clock -= skeleton.time[opening]
    last_dose = (clock + skeleton.repeats * events.interval[origin]) * (given > 0)
    unit = amounts.unit[origin]
    features = [np.bincount(avatar, weights, n) for weights in (given, seen, given * unit)]
    features += [ragged.group_max(values, avatar, n) for values in (unit, last_dose, clock * seen)]
    return np.arcsinh([*features, ragged.group_mean(clock[seen], avatar[seen], n, 0)]).T


def _follows_a_grid(cohort: Cohort, moments: Moments) -> bool:
    """Whether subjects are seen at common times, and not each at times of their own."""
    later = np.flatnonzero(moments.time > moments.start)
    if moments.nominal is not None or not len(later):
        return True
    subject = moments.subject[later]
    slot = moments.period[later], moments.grid[later], moments.is_pivot[later]
    held, n = holders(cohort.person[subject], *slot), len(cohort.person)
    is_close = (
        np.abs(moments.time - moments.start - moments.grid)[later] <= 0.1 * moments.since[later]
    )
    is_common = (held >= max(cohort.floor, 0.2 * n)) & (is_close | ~moments.is_pivot[later])
    whole = holders(cohort.person, fingerprints(subject, n, *slot))
    doses = is_common[moments.is_pivot[later]]
    if len(doses) >= 2 * n and doses.mean() >= 0.7:
        return True
    return bool(is_common.mean() >= 0.7 or (whole >= max(cohort.floor, 0.02 * n)).mean() >= 0.6)


def _is_far_out(values: np.ndarray) -> np.ndarray:
    usual = np.sort(values)[int(0.9 * (len(values) - 1) + 0.5)]
    return (values > 2 * usual) & (usual > 0)
