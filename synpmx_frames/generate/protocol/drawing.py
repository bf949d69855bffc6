"""Draw new subjects' rows and times from a protocol."""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.special import ndtr

from synpmx_frames.generate.disclosure.uncertainty import even_scores
from synpmx_frames.generate.precision import Precision
from synpmx_frames.generate.protocol import timing
from synpmx_frames.generate.protocol.cycles import draw_cycles
from synpmx_frames.generate.protocol.plan import ANCHORS, Protocol
from synpmx_frames.simulate.course import in_step
from synpmx_frames.table import ragged
from synpmx_frames.table.events import TIME_DECIMALS


@dataclass(frozen=True)
class Schedule(ragged.Aligned):
    """New rows, by subject and time."""

    subject: np.ndarray
    planned: np.ndarray  # its planned row
    run: np.ndarray  # changes where a subject's clock starts again
    time: np.ndarray
    start: np.ndarray  # of the run
    duration: np.ndarray
    repeats: np.ndarray


def draw_schedule(
    protocol: Protocol,
    length_scores: np.ndarray,
    intervals: np.ndarray,
    precision: Precision,
    extra_missing: float,
    rng: np.random.Generator,
) -> Schedule:
    """One subject for each score; a higher score stays longer. `intervals` is per planned row."""
    plan, n = protocol.row, len(length_scores)
    length = protocol.length.at(length_scores.clip(-8, 8), timing.WHOLE).astype(int).clip(1)
    if protocol.stages:
        owner, cycle = draw_cycles(protocol, length, rng)
        last = np.full(n, len(protocol.rows))
    else:
        ends = np.append(np.flatnonzero(plan.may_end), len(protocol.rows) - 1)
        last = ends[np.minimum(np.where(np.isinf(length_scores), len(ends), length), len(ends)) - 1]
        owner, cycle = ragged.spread(ragged.pick(plan.cycle, last, 0) + 1)

    sizes = np.bincount(plan.cycle, minlength=len(protocol.cycles))
    taken, place = ragged.spread(sizes[cycle])
    planned, subject = (np.cumsum(sizes) - sizes)[cycle[taken]] + place, owner[taken]
    duration = _durations(protocol, planned, rng)
    infusion = ragged.group_max(duration, taken, len(cycle), 0)
    anchors, run = _cycle_times(protocol, owner, cycle, infusion, precision, rng)
    is_open = ragged.closes(run)[taken]
    time = _row_times(protocol, planned, subject, taken, anchors, is_open, precision, rng)

    # Where a reset starts the clock again, no row can come before it.
    opening = ragged.latest(ragged.opens(run[taken]), subject)
    is_reset = (plan.visit[planned] < 0) & ~ragged.opens(subject)
    time = np.where(is_reset[opening], np.maximum(time, time[opening]), time)

    is_kept = _is_attended(protocol, planned, subject, taken, last, extra_missing, rng)
    rows = Schedule(
        subject,
        planned,
        run[taken],
        time,
        anchors[2, taken] * (not protocol.from_zero),
        duration,
        np.zeros(len(time), int),
    )[is_kept]
    if protocol.keeps_order:
        rows = replace(rows, time=_in_planned_order(protocol, rows))
    rows = rows[np.lexsort((rows.time, rows.run))]
    rows = _without_twins(protocol, rows, precision)
    rows = _with_courses(protocol, rows, intervals, rng)
    if extra_missing:
        rows.repeats[(rows.repeats > 0) & (rng.random(len(rows.time)) < 2 * extra_missing)] -= 1
    return rows


def _in_planned_order(protocol: Protocol, rows: Schedule) -> np.ndarray:
    """The times, with any sample that came before the previous visit's put level with it."""
    visit = protocol.row.visit[rows.planned]
    stretch = np.cumsum(ragged.opens(rows.run) | (visit < 0) | ragged.previous(visit < 0))
    so_far = np.maximum.accumulate(ragged.ordering(stretch, rows.time)).imag
    opening = ragged.latest(ragged.opens(visit) & ~ragged.opens(stretch), stretch)
    return np.maximum(rows.time, ragged.pick(so_far, opening - (opening > 0), -np.inf))


def _without_twins(protocol: Protocol, rows: Schedule, precision: Precision) -> Schedule:
    """Of two samples that fell on one time, the second is put off or, on a grid, dropped."""
    timings = [row.timing for row in protocol.rows]
    is_timed = np.array([own is not None for own in timings], bool)
    leader, plan = ragged.latest(is_timed, protocol.row.cycle)[rows.planned], protocol.row
    moment = np.cumsum(ragged.opens(rows.run) | ragged.opens(rows.time))
    sampled = np.flatnonzero((plan.visit[rows.planned] >= 0) & (np.bincount(moment)[moment] > 1))
    place = moment[sampled], plan.endpoint[rows.planned[sampled]]
    twins = sampled[ragged.nth_of_each(*place) > ragged.nth_of_each(*place, leader[sampled])]
    if not len(twins):
        return rows
    is_twin = np.isin(moment * len(timings) + leader, (moment * len(timings) + leader)[twins]) & (
        plan.visit[rows.planned] >= 0
    )
    can_move = np.array([bool(own and (own.offset.quantiles or own.phase)) for own in timings])[
        leader
    ]
    rows.time[is_twin] = np.round(
        rows.time[is_twin] + precision.step_at(rows.time[is_twin]), TIME_DECIMALS
    )
    rows = rows[~is_twin | can_move]
    return rows[np.lexsort((rows.time, rows.run))]


def _durations(protocol: Protocol, planned: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    duration = np.zeros(len(planned))
    infused = [code for code, row in enumerate(protocol.rows) if row.infusion]
    for code, own in zip(infused, _rows_of(infused, planned), strict=True):
        if infusion := protocol.rows[code].infusion:
            duration[own] = np.round(infusion.duration.draw(len(own), rng), 6)
    return duration


def _scores(subject: np.ndarray, correlation: float, rng: np.random.Generator) -> np.ndarray:
    shared = even_scores(subject.max(initial=0) + 1, 1, rng)[subject, 0]
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.standard_normal(
        len(subject)
    )


def _cycle_times(
    protocol: Protocol,
    owner: np.ndarray,
    cycle: np.ndarray,
    infusion: np.ndarray,
    precision: Precision,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The time of each anchor in each cycle that is gone through, and the cycle's run."""
    scores = _scores(owner, protocol.cycle_correlation, rng)
    gap, anchor = timing.draw_offsets(
        [own.next for own in protocol.cycles], cycle, scores, precision, rng
    )
    is_from_first, gap = anchor == 2, gap + infusion * (anchor == 3)
    # A kind of cycle that is usually the last has no length of its own.
    usual = (
        np.median(gap[is_known])
        if (is_known := ~np.isnan(gap) & ~is_from_first).any()
        else precision.step
    )
    known_gap = np.maximum(np.nan_to_num(gap, nan=usual), precision.step)
    start, opens = np.zeros(len(cycle)), ragged.opens(owner)
    for own, rows in zip(protocol.cycles, ragged.members(cycle, len(protocol.cycles)), strict=True):
        if protocol.stages and not own.stage:  # taken later for want of another, it has no reset
            rows = rows[opens[rows]]
        if own.start and len(rows):
            start[rows], opens[rows] = own.start.draw(len(rows), rng, precision), True
    run = np.cumsum(opens) - 1
    first_dose = start[opens][run]
    is_set = opens | ragged.previous(is_from_first)
    time = first_dose + ragged.running_sum(
        np.where(opens, 0, ragged.previous(known_gap)), np.cumsum(is_set)
    )
    following = np.where(
        np.isnan(gap), np.inf, np.where(is_from_first, first_dose, time) + known_gap
    )
    following = np.where(ragged.closes(run), following, np.roll(time, -1))
    return np.array([time, following, first_dose, time + infusion]), run


def _row_times(
    protocol: Protocol,
    planned: np.ndarray,
    subject: np.ndarray,
    taken: np.ndarray,
    anchors: np.ndarray,
    is_open: np.ndarray,
    precision: Precision,
    rng: np.random.Generator,
) -> np.ndarray:
    """`is_open` marks the rows of a run's last cycle, which no dose ends."""
    scores = _scores(taken if protocol.stages else subject, protocol.sample_correlation, rng)
    timings = [row.timing for row in protocol.rows]
    offset, anchor = timing.draw_offsets(timings, planned, scores, precision, rng)
    by_repeat = anchor == ANCHORS.index("repeat")
    dose, following = anchors[0, taken], anchors[1, taken]
    time = anchors[anchor * ~by_repeat, taken] + offset
    time = np.where(np.isinf(time), dose + np.abs(offset), time)
    if len(rows := np.flatnonzero(by_repeat)):
        interval = np.array([own.interval if own else 0 for own in timings])[planned]
        before = np.where(
            ragged.opens(taken), -1, np.roll(ragged.latest(~np.isnan(time), taken), 1)
        )
        for own in (rows[now] for now in in_step(taken[rows])):
            last = np.fmax(ragged.pick(time, before[own]), dose[own])
            time[own] = timing.nearest_repeat(dose[own], interval[own], last) + offset[own]
    # A sample stays between its two doses: one that overshoots is put back by as much.
    gap = following - dose
    is_late = (time > following) & (anchor != 1) & ~is_open
    is_early = (time < dose) & (anchor == 1)
    if (rows := np.flatnonzero((is_late | is_early) & (gap > 0))).size:
        excess = np.where(is_late, time - following, dose - time)[rows]
        inside = precision.round(
            np.where(excess < gap[rows] / 2, excess, gap[rows] * rng.uniform(0.05, 0.95, len(rows)))
        )
        time[rows] = np.where(is_late[rows], following[rows] - inside, dose[rows] + inside)
    time = np.where(np.isnan(time) & ragged.opens(taken), dose, time)
    return np.round(time[ragged.latest(~np.isnan(time), taken)], TIME_DECIMALS) + 0.0


def _is_attended(
    protocol: Protocol,
    planned: np.ndarray,
    subject: np.ndarray,
    taken: np.ndarray,
    last: np.ndarray,
    extra_missing: float,
    rng: np.random.Generator,
) -> np.ndarray:
    plan = protocol.row
    is_dose = plan.visit[planned] < 0
    visit = ragged.codes_of(taken, plan.visit[planned])
    comes, collects = rng.random((2, visit.max(initial=0) + 1))[:, visit]
    if protocol.attendance_correlation:
        comes = ndtr(_scores(subject[ragged.is_new(visit)], protocol.attendance_correlation, rng))[
            visit
        ]
    chance = plan.attendance[planned]
    if protocol.visits:
        # Pareto sampling (Rosén, 1997) draws a set number with nearly the given chances.
        first = np.flatnonzero(ragged.is_new(visit) & ~is_dose)
        odds = comes[first] * (1 - chance[first]) / ((1 - comes[first]) * chance[first]).clip(1e-9)
        order = first[np.lexsort((odds, subject[first]))]
        is_there = np.isin(
            visit, visit[order[ragged.position_in_run(subject[order]) < protocol.visits]]
        )
    else:
        is_there = (comes < chance) | (
            plan.visit[planned]
            == ragged.pick(plan.visit, np.minimum(last, len(plan.visit) - 1), -1)[subject]
        )
    is_there &= (collects < plan.collected[planned]) | (
        (planned == last[subject]) & (not protocol.visits)
    )
    is_kept = (is_dose | is_there) & (planned <= last[subject])
    if extra_missing:
        starts_clock = np.array([own.start is not None for own in protocol.cycles])[
            plan.cycle[planned]
        ]
        is_kept &= (rng.random(len(planned)) >= extra_missing) | (is_dose & starts_clock)
    return is_kept | (ragged.opens(subject) & (np.bincount(subject, is_kept) == 0)[subject])


def _with_courses(
    protocol: Protocol, rows: Schedule, intervals: np.ndarray, rng: np.random.Generator
) -> Schedule:
    """What depends on the rows that follow: ADDL, and the length of a slice of an infusion."""
    is_sliced = np.array(
        [bool(row.infusion and row.infusion.until_next_row) for row in protocol.rows], bool
    )
    if is_sliced.any():
        to_next_row = ragged.gaps(rows.time, rows.run)[1]
        own = is_sliced[rows.planned] & np.isfinite(to_next_row) & (to_next_row > 0)
        rows.duration[own] = np.round(to_next_row[own], TIME_DECIMALS)
    repeated = [
        code for code, row in enumerate(protocol.rows) if row.course and intervals[code] > 0
    ]
    if not repeated:
        return rows
    spans = timing.spans_ahead(rows.time, rows.run, protocol.row.line[rows.planned])
    moment = np.cumsum(ragged.opens(rows.run) | ragged.opens(rows.time)) - 1
    scores = rng.standard_normal(len(rows.time))[moment]
    # Courses that run side by side, such as morning and evening doses, end together.
    together = even_scores(rows.subject.max() + 1, 1, rng)[rows.subject, 0]
    for code, own in zip(repeated, _rows_of(repeated, rows.planned), strict=True):
        if not (course := protocol.rows[code].course):
            continue
        to_next, to_last = (timing.repeats_within(span[own], intervals[code]) for span in spans)
        reach = {
            "nothing": 0,
            "next dose": np.where(np.isnan(to_next), to_last, to_next),
            "last row": to_last,
        }
        score = np.where(np.isnan(to_next) | course.may_overlap, together[own], scores[own])
        repeats = reach[course.reaches] + course.excess.at(score, timing.WHOLE)
        room = (
            np.inf
            if course.may_overlap
            else np.ceil(np.round(spans[0][own] / intervals[code], 6)) - 1
        )
        rows.repeats[own] = np.fmin(repeats, room).clip(0)
    return rows


def _rows_of(codes: list[int], planned: np.ndarray) -> list[np.ndarray]:
    position = np.full(max(planned.max(initial=0), *codes, 0) + 1, -1)
    position[codes] = np.arange(len(codes))
    return ragged.members(position[planned], len(codes))
