"""Event skeletons for avatars: the protocol as it is, and everything rarer masked."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError
from synpmx_frames.generate.amounts import Amounts, fit_amounts
from synpmx_frames.generate.cohort import Cohort, screen
from synpmx_frames.generate.crowd import Crowd, best_hidden, crowd_of
from synpmx_frames.generate.scatter import (
    Scatter,
    fit_scatter,
    new_durations,
    runs_of,
    scattered,
    with_other_repeats,
)
from synpmx_frames.generate.schedules import Moments, moments_of
from synpmx_frames.generate.sharing import fingerprints, holders
from synpmx_frames.generate.signatures import Prints, Rarity, amount_prints, time_prints
from synpmx_frames.generate.splice import Course, Joints, find_joints, spliced
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

MAX_ATTEMPTS = 16
NEW_ANCHOR_FROM = 5
# In a small cohort each masked avatar gets several candidates, and takes the first with enough cover.
BATCH = 15_000  # rows
MAX_TRIES = 8
OWN_TRIES = 5
HANDFUL = 5
COUNT_QUANTILES = (0.1, 0.25, 0.4, 0.6, 0.75, 0.87, 0.95)
PRICING_ROUNDS = 8
PRICE_STEP = 0.05
ENOUGH_COVER = 0.9


@dataclass(frozen=True)
class Skeleton:
    """Per row of the output, in avatar and time order."""

    avatar: np.ndarray
    origin: np.ndarray  # the source row that lends its kind and labels
    time: np.ndarray
    repeats: np.ndarray
    duration: np.ndarray

    def __getitem__(self, kept: np.ndarray) -> Skeleton:
        return Skeleton(*(values[kept] for values in vars(self).values()))


@dataclass(frozen=True)
class Plan:
    """What is learned once about a cohort's skeletons. Flags are per subject."""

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
    on_grid = follows_a_grid(cohort, moments)
    grid = events.time.copy()
    grid[moments.rows] = moments.per_row(moments.grid if on_grid else moments.time)

    rows = moments.rows
    own = Skeleton(events.subject[rows], rows, events.time[rows], events.repeats[rows], rows)
    planned = _planned_prints(cohort, amounts, own, grid[rows], n)
    exact = time_prints(events, rows, own.avatar, n, own.time, own.repeats)
    rarity = Rarity(recorded.rare | Rarity.of(planned, person, floor).rare)
    flags = rarity.flags(planned)
    rare_doses = flags["planned doses"] | flags["planned dose times"] | flags["planned amounts"]
    dose_times = {name: prints for name, prints in exact.items() if name.startswith("dose")}
    # Exact times that only a handful share would show that this handful took part.
    handful = max(floor, min(HANDFUL, n // 4))
    rare_dose_times = holders(person, *dose_times.values()) < handful
    rare_times = holders(person, *exact.values()) < handful

    follow_up = ragged.group_max(events.clock, events.subject, n)
    n_doses = np.bincount(events.doses.subject, minlength=n)
    is_extreme = _is_far_out(follow_up) | _is_far_out(n_doses)
    is_extreme &= holders(person, is_extreme, planned["planned dose times"]) < floor
    may_anchor = ~is_extreme | (np.bincount(cohort.stratum, ~is_extreme) == 0)[cohort.stratum]
    last = ragged.group_max(moments.grid + 1e9 * moments.period, moments.subject, n)
    stops_early = (
        holders(person, cohort.stratum, last) < np.bincount(cohort.stratum)[cohort.stratum] / 4
    )

    outlines = _outlines(cohort, amounts, own, n)
    joints = find_joints(cohort, moments, amounts, may_anchor, on_grid, rng)
    scatter = fit_scatter(cohort, moments, on_grid, amounts.is_sliced)
    return Plan(
        *(
            cohort,
            moments,
            amounts,
            joints,
            scatter,
            on_grid,
            grid,
            planned,
            rarity,
            outlines,
            crowd_of(outlines),
            may_anchor,
        ),
        *(rare_doses, flags["planned visits"], rare_dose_times, rare_times, stops_early),
    )


def draw_skeletons(
    plan: Plan, anchors: np.ndarray, rng: np.random.Generator
) -> tuple[Skeleton, np.ndarray]:
    """A skeleton per anchor that repeats no rare vector, and the anchors that were used in the end."""
    anchors, waiting, parts = anchors.copy(), np.arange(len(anchors)), []
    for attempt in range(MAX_ATTEMPTS):
        is_changed = (plan.rare_doses | plan.rare_visits | plan.rare_times)[anchors[waiting]] | (
            attempt > 0
        )
        rows = is_changed.sum() * len(plan.moments.rows) // len(plan.may_anchor)
        owner, turn = ragged.spread(
            np.where(is_changed, np.clip(BATCH // (rows + 1), 1, MAX_TRIES), 1)
        )
        owner = waiting[owner]
        # A record that cannot be masked gives way to another from its stratum.
        is_rare = (plan.rare_doses | plan.rare_visits)[anchors[owner]]
        gives_way = (is_rare & (turn >= OWN_TRIES)) | (attempt >= NEW_ANCHOR_FROM)
        tried = np.where(gives_way, _others_like(plan, anchors[owner], rng), anchors[owner])
        skeleton, is_copy = _candidates(plan, tried, attempt, rng)
        merit = -0.05 * turn
        if plan.crowd and len(owner) > len(waiting):
            outlines = _outlines(plan.cohort, plan.amounts, skeleton, len(owner))
            merit += plan.crowd.cover(outlines).clip(max=ENOUGH_COVER)
            wanted = plan.outlines[anchors[waiting], :2]
            merit = _balanced(np.where(is_copy, np.nan, merit), owner, outlines[:, :2], wanted)
        chosen = best_hidden(np.where(is_copy, np.nan, merit), owner, len(anchors), np.inf)
        anchors = np.where(chosen >= 0, tried[chosen], anchors)
        skeleton = skeleton[chosen[owner[skeleton.avatar]] == skeleton.avatar]
        parts.append(replace(skeleton, avatar=owner[skeleton.avatar]))
        if not len(waiting := waiting[chosen[waiting] < 0]):
            fields = zip(*(vars(part).values() for part in parts), strict=True)
            skeleton = Skeleton(*map(np.concatenate, fields))
            return skeleton[np.argsort(skeleton.avatar, kind="stable")], anchors
    raise GenerationError(
        f"{len(waiting)} avatar(s) could not be given a schedule that no real subject has. "
        "Pool more subjects, declare coarser strata, or lower min_pattern_share."
    )


def planned_prints(plan: Plan, skeleton: Skeleton, n: int) -> Prints:
    grid = plan.grid[skeleton.origin] if plan.on_grid else skeleton.time
    return _planned_prints(plan.cohort, plan.amounts, skeleton, grid, n)


def maskability(study: Study, floor: int) -> pl.DataFrame:
    """Per subject: whether a rare dose course, or visit set, has nobody's to be spliced with."""
    cohort = screen(study, floor, floor)
    plan = plan_skeletons(cohort, Rarity({}), np.random.default_rng(0))
    alone = ~plan.joints.has_partner
    flags = {
        "unmaskable_dosing": plan.rare_doses & alone,
        "unmaskable_visits": plan.rare_visits & alone,
    }
    ids = [part.baseline.select(part.roles.id) for part in (study, cohort.study)]
    table = ids[0].join(ids[1].with_columns(**flags), study.roles.id, "left", maintain_order="left")
    return table.select(pl.col(list(flags)).fill_null(True))


def _balanced(
    merit: np.ndarray, owner: np.ndarray, counts: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """Merits priced so that the winners' numbers of doses and samples are spread like `wanted`."""
    shares = (len(wanted) * np.array(COUNT_QUANTILES)).astype(int)
    edges = np.sort(wanted, axis=0)[shares] - 1e-9
    is_over = (counts[:, None] > edges).reshape(len(counts), -1).astype(float)
    target = (wanted[:, None] > edges).reshape(len(wanted), -1).sum(axis=0)
    best, least = merit, np.inf
    for turn in range(PRICING_ROUNDS):
        chosen = best_hidden(merit, owner, owner[-1] + 1, np.inf)
        winners = is_over[chosen[chosen >= 0]]
        excess = winners.sum(axis=0) - target * len(winners) / len(wanted)
        if (error := np.abs(excess).sum()) < least:
            best, least = merit, error
        if error < 1:
            break
        merit = merit - is_over @ (
            excess / np.sqrt(target * (1 - target / len(wanted)) + 1)
        ) * PRICE_STEP / (1 + turn / 4)
    return best


def _candidates(
    plan: Plan, anchors: np.ndarray, attempt: int, rng: np.random.Generator
) -> tuple[Skeleton, np.ndarray]:
    """Skeletons for these anchors, changed more boldly at each attempt, and which are copies."""
    moments, scatter, events = plan.moments, plan.scatter, plan.cohort.study.events
    n = len(anchors)
    is_masked = (plan.rare_doses | plan.rare_visits)[anchors] | (attempt > 1)
    course = spliced(moments, plan.joints, anchors, is_masked, rng)
    course = _trimmed(plan, course, anchors, is_masked, attempt, rng)
    changes_repeats = (is_masked & plan.rare_dose_times[anchors]) | (attempt > 2)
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
    last = course.source[np.append(ragged.opens(course.avatar)[1:], True)]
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
        "planned doses": np.where(levels > 0, doses + levels, levels),
        "planned amounts": levels,
        "planned visits": fingerprints(avatar[seen], n, *visits),
    }


def _outlines(cohort: Cohort, amounts: Amounts, skeleton: Skeleton, n: int) -> np.ndarray:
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


def follows_a_grid(cohort: Cohort, moments: Moments) -> bool:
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


def with_stand_ins(plan: Plan, anchors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Records too long to be anchors give way to some of the longest that may be."""
    return np.where(plan.may_anchor[anchors], anchors, _others_like(plan, anchors, rng, 0.15))


def _others_like(
    plan: Plan, anchors: np.ndarray, rng: np.random.Generator, longest: float = 1.0
) -> np.ndarray:
    """Anchors from the same strata, out of the `longest` share of their records."""
    stratum, allowed = plan.cohort.stratum, np.flatnonzero(plan.may_anchor)
    allowed = allowed[np.lexsort((-plan.outlines[allowed, :2].sum(axis=1), stratum[allowed]))]
    low, high = (np.searchsorted(stratum[allowed], stratum[anchors] + end) for end in (0, 1))
    return allowed[low + (rng.random(len(anchors)) * longest * (high - low)).astype(int)]
