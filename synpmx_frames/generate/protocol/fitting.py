"""From a protocol's source rows to its plan: times, attendance, drop-out and the cells of rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.generate.distribution import (
    Distribution,
    completed,
    constant,
    correlation_within,
    fit_distribution,
)
from synpmx_frames.generate.precision import stored
from synpmx_frames.generate.protocol import timing
from synpmx_frames.generate.protocol.cells import usual_cells
from synpmx_frames.generate.protocol.cycles import with_weights
from synpmx_frames.generate.protocol.finding import FoundProtocol
from synpmx_frames.generate.protocol.plan import Cycle, PlannedRow, Protocol
from synpmx_frames.generate.sharing import MIN_PEOPLE, commonest, people_in
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

USUALLY = 0.8  # what this share of a planned row's rows do, the planned row does


@dataclass(frozen=True)
class RowFacts:
    """Per row of the source, what planned rows summarise."""

    cells: pl.DataFrame
    endpoint: np.ndarray  # whose value the row has a place for, or -1
    is_blank: np.ndarray
    block: np.ndarray
    tad_excess: np.ndarray
    opens_occasion: np.ndarray
    filled: dict[str, np.ndarray]  # NaN for a subject who has no value at all


def fit_protocol(
    study: Study, layout: FoundProtocol, facts: RowFacts, follow_up: np.ndarray, floor: int
) -> tuple[Protocol, np.ndarray]:
    """The plan and, for each of its subjects, whether an event or the study's end cut them short.

    `follow_up` is the time at which that happened to each subject of the study, or infinity.
    """
    records, planned, n_rows = layout.records, layout.planned, len(layout.cycle)
    cycles, cycle_correlation, offsets = _cycles(study, layout, floor)
    rows, who = records.row, records.who
    interval = _course_intervals(study, layout)[layout.cycle]
    together = layout.took_place if layout.stages else who
    first, like = np.unique(planned, return_index=True)[1], np.arange(n_rows)
    kind, is_dose = records.kind[first], records.opens_cycle[first]
    if layout.stages:
        # A kind of cycle has few people, whose times alone would not show a peak and a trough.
        place = ragged.codes_of(kind, records.is_blank[first], np.sign(offsets[0, first]))
        is_last = np.array([bool(own.is_last) for own in cycles])[layout.cycle]
        family = ragged.codes_of(place, ragged.nth_of_each(layout.cycle, place), interval, is_last)
        like = timing.alike(planned, family, offsets[0])
    follows = (planned == ragged.previous(planned) + 1) & ~ragged.opens(layout.took_place)
    before = np.where(follows, ragged.previous(records.time), np.nan)
    repeat = timing.nearest_repeat(records.time - offsets[0], interval[planned], before)
    offsets = np.vstack([offsets, records.time - repeat])
    timings, sample_correlation = timing.fit_timings(
        like[planned], n_rows, offsets, interval, who, floor, together
    )
    timings = [timings[code] for code in like]
    is_tied = (
        _share(records.time == ragged.previous(records.time), planned, n_rows, follows) >= USUALLY
    )

    def usual(values: np.ndarray) -> np.ndarray:
        return values[rows[commonest(planned, n_rows, ragged.codes_of(values[rows]), who)[0]]]

    endpoint = np.full(n_rows, -1)
    np.maximum.at(endpoint, planned, facts.endpoint[rows])
    is_blank = facts.is_blank[rows] | (facts.endpoint[rows] < 0)
    blank = _pooled(
        np.bincount(planned, is_blank, n_rows), np.bincount(planned, minlength=n_rows), kind
    )
    is_censored = _is_cut_short(layout, follow_up)
    columns: dict[str, Any] = {
        "cycle": layout.cycle,
        "people": people_in(planned, n_rows, who),
        "endpoint": np.where(is_dose & (blank > 1 - 1 / MIN_PEOPLE / 10), -1, endpoint),
        "visit": np.where(is_dose, -1, layout.visit),
        "blank": np.where(endpoint >= 0, stored(blank, 2), 0),
        "line": records.line[first],
        "block": usual(facts.block) if facts.block.any() else np.zeros(n_rows, int),
        "opens_occasion": _share(facts.opens_occasion[rows], planned, n_rows) > 0.5,
    }
    person = study.people[layout.subjects]
    attendance, length, visits = _attendance(layout, person, kind, is_dose, is_censored, floor)
    columns = {name: values.tolist() for name, values in (columns | attendance).items()}
    columns["cells"] = usual_cells(facts.cells, study.roles, rows, planned, who)
    columns["timing"] = [None if tied else own for own, tied in zip(timings, is_tied, strict=True)]
    columns |= _dose_rules(study, layout, max(floor, MIN_PEOPLE))
    if study.roles.tad:
        columns["tad_excess"] = _tad_excess(facts, study, layout)
        for cells, excess in zip(columns["cells"], columns["tad_excess"], strict=True):
            if excess is not None:
                cells.pop(study.roles.tad, None)
    shares = {
        name: stored(_share(filled[rows] == 1, planned, n_rows, ~np.isnan(filled[rows]), 1), 2)
        for name, filled in facts.filled.items()
    }
    columns["filled"] = [
        {name: own[i] for name, own in shares.items() if own[i] < 1} for i in range(n_rows)
    ]
    plan = tuple(
        PlannedRow(**dict(zip(columns, own, strict=True)))
        for own in zip(*columns.values(), strict=True)
    )
    protocol = Protocol(
        people=len(np.unique(person)),
        cycles=_with_stated_restarts(study, layout, cycles, plan),
        rows=plan,
        length=length,
        stages=layout.stages,
        on_grid=layout.on_grid,
        keeps_order=layout.on_grid and _keeps_order(layout),
        from_zero=not records.start.any(),
        visits=visits,
        attendance_correlation=_attendance_correlation(layout)
        if layout.on_grid and not visits
        else 0.0,
        sample_correlation=sample_correlation,
        cycle_correlation=cycle_correlation,
    )
    return with_weights(
        protocol, layout.taken.cycle, layout.taken.subject
    ) if layout.stages else protocol, is_censored


def last_planned(layout: FoundProtocol) -> np.ndarray:
    """Per subject of the layout, their last planned row, or -1."""
    subject = np.searchsorted(layout.subjects, layout.records.subject)
    return ragged.group_max(layout.planned, subject, len(layout.subjects), -1).astype(int)


def _keeps_order(layout: FoundProtocol) -> bool:
    visit, records = layout.visit[layout.planned], layout.records
    is_back = (visit < ragged.previous(visit)) & ~ragged.opens(records.run)
    return len(np.unique(records.who[is_back])) < MIN_PEOPLE


def _cycles(
    study: Study, layout: FoundProtocol, floor: int
) -> tuple[tuple[Cycle, ...], float, np.ndarray]:
    """The cycles with their times, and each record's offset from each anchor."""
    taken, records, n = layout.taken, layout.records, len(layout.cycles)
    who, opens = study.people[taken.subject], ragged.opens(taken.run)
    following = np.where(ragged.closes(taken.run), np.nan, np.roll(taken.time, -1))
    duration = ragged.group_max(study.events.duration[records.row], layout.took_place, len(who), 0)
    first_dose = taken.time[ragged.latest(opens, taken.run)]
    anchors = np.array(
        [taken.time, following, first_dose, np.where(duration > 0, taken.time + duration, np.nan)]
    )

    rows = np.flatnonzero((taken.cycle >= 0) & ~np.isnan(following))
    gaps = following[rows] - anchors[:, rows]
    gaps[1] = np.nan
    if layout.stages:
        gaps[2] = np.nan  # a cycle that can come at any turn has no set time from the first dose
    intervals = _course_intervals(study, layout)
    timings, correlation = timing.fit_timings(
        taken.cycle[rows], n, gaps, intervals, who[rows], max(floor, MIN_PEOPLE), who[rows]
    )
    starts = np.flatnonzero((taken.cycle >= 0) & ~np.isnan(taken.time))
    cycles = []
    for cycle, after, own in zip(
        layout.cycles, timings, ragged.members(taken.cycle[starts], n), strict=True
    ):
        own, start = starts[own], None
        if len(own) and opens[own].mean() > 0.5:
            own = own[opens[own]]
            start = fit_distribution(taken.time[own], who[own], max(floor, MIN_PEOPLE))
        cycles.append(replace(cycle, start=start, next=after))
    return tuple(cycles), correlation, records.time - anchors[:, layout.took_place]


def _with_stated_restarts(
    study: Study, layout: FoundProtocol, cycles: tuple[Cycle, ...], plan: tuple[PlannedRow, ...]
) -> tuple[Cycle, ...]:
    """The clock runs on through a cycle whose reset row too few people share for it to be kept."""
    events, evid = study.events, study.roles.evid
    restarts = events.order[ragged.opens(events.period[events.order])]
    if not evid or not events.is_reset[restarts[events.period[restarts] > 0]].any():
        return cycles
    opening = {row.cycle: row for row in reversed(plan)}
    stated = set(layout.taken.cycle[ragged.opens(layout.taken.subject)].tolist())
    stated |= {
        c for c, row in opening.items() if row.cells.get(evid) in (3, 4) or row.opens_occasion
    }
    return tuple(
        cycle if code in stated else replace(cycle, start=None) for code, cycle in enumerate(cycles)
    )


def _course_intervals(study: Study, layout: FoundProtocol) -> np.ndarray:
    """Per cycle, the II of its ADDL course, or 0."""
    events, rows = study.events, layout.records.row
    own = np.flatnonzero(events.is_dose[rows])
    every = (events.interval * (events.repeats > 0))[rows[own]]
    return np.nan_to_num(
        ragged.lower_median(every, layout.cycle[layout.planned[own]], len(layout.cycles))
    )


def _is_cut_short(layout: FoundProtocol, follow_up: np.ndarray) -> np.ndarray:
    """Whether follow-up ended before the subject had left.

    Someone who is absent from the last visits that were due either left, or only missed them. They
    are put down to each in proportion to its likelihood.
    """
    records, n = layout.records, len(layout.subjects)
    if np.isinf(follow_up).all() or not len(records.row):
        return np.zeros(n, bool)
    visits = np.flatnonzero(ragged.closes(records.run) | ragged.closes(records.time))
    time, planned = records.time[visits], layout.planned[visits]
    wait = ragged.gaps(time, records.run[visits])[1]
    if not (is_known := np.isfinite(wait)).any():
        return np.isfinite(follow_up[layout.subjects])
    usual = ragged.group_median(wait[is_known], planned[is_known], len(layout.cycle))
    usual = np.nan_to_num(usual, nan=np.median(wait[is_known]))[planned]
    missing = np.mean((wait > 1.5 * usual)[is_known])

    subject = np.searchsorted(layout.subjects, records.subject[visits])
    last = ragged.group_max(np.arange(len(visits)), subject, n, -1).astype(int)
    ahead = follow_up[layout.subjects] - ragged.pick(time, last, 0)
    # Off a grid, a visit is not overdue until a fifth of the usual wait has passed.
    absences = (np.ceil(ahead / ragged.pick(usual, last, 1) - 0.2 * (not layout.on_grid)) - 1).clip(
        0
    )
    leaving, stayed = np.count_nonzero(absences) / len(visits), missing**absences
    left = leaving * (1 - stayed) / (1 - missing)
    return ragged.evenly_spread(n) * (stayed + left) < stayed


def _attendance(
    layout: FoundProtocol,
    person: np.ndarray,
    kind: np.ndarray,
    is_dose: np.ndarray,
    is_censored: np.ndarray,
    floor: int,
) -> tuple[dict[str, np.ndarray], Distribution, int]:
    """Who has each planned row, where records end, and the number of visits if that is set."""
    records, planned, n_rows, n = layout.records, layout.planned, len(kind), len(layout.subjects)
    taken, present = layout.taken, np.bincount(planned, minlength=n_rows)
    ones = np.ones(n_rows)
    if layout.stages:
        turns = np.bincount(np.searchsorted(layout.subjects, taken.subject), minlength=n)
        length = _fit_length(turns, is_censored, person, floor)
        reach = np.bincount(taken.cycle[taken.cycle >= 0])[layout.cycle]
        return {"collected": np.where(is_dose, 1, stored(present / reach, 2))}, length, 0
    if not n_rows:
        return {}, constant(0), 0

    subject, last = np.searchsorted(layout.subjects, records.subject), last_planned(layout)
    visit, n_visits = layout.visit, layout.visit[-1] + 1
    sampled = np.flatnonzero(~records.opens_cycle)
    attended = np.zeros((n, n_visits), bool)
    attended[subject[sampled], visit[planned[sampled]]] = True
    counts = attended.sum(axis=1)
    usual = np.bincount(counts).argmax()
    if (
        layout.on_grid
        and 0 < usual < 0.75 * attended.any(axis=0).sum()
        and (counts == usual).mean() >= USUALLY
    ):
        columns = {
            "attendance": np.array(stored(attended.mean(axis=0)[visit], 2)),
            "may_end": np.arange(n_rows) == n_rows - 1,
        }
        collected = np.where(is_dose, 1, stored(present / attended.sum(axis=0).clip(1)[visit], 2))
        return columns | {"collected": collected}, constant(1), int(usual)

    # A record's last row is there by definition, so it says nothing of attendance.
    is_due = np.arange(n_rows) < last[:, None]
    absent = np.bincount(last[last >= 0], minlength=n_rows) - present
    if layout.on_grid:
        before_last = np.arange(n_visits) < ragged.pick(visit, last, 0)[:, None]
        visit_kind = ragged.codes_of(np.bincount(visit, ~is_dose * np.sqrt(2 + kind)))
        is_first = ragged.is_new(visit_kind)
        missed = _pooled(
            (before_last & ~attended).sum(axis=0), before_last.sum(axis=0), visit_kind, is_first
        )
        is_due &= attended[:, visit]
    else:
        missed = np.zeros(n_visits)
    lacking = _pooled(
        is_due.sum(axis=0) + absent, is_due.sum(axis=0), kind, ragged.is_new(ragged.codes_of(kind))
    )

    ending = ragged.codes_of(kind, ragged.closes(visit))
    left = last[(last >= 0) & ~is_censored]
    may_end = np.bincount(ending[left], minlength=ending.max() + 1)[ending] >= floor
    may_end |= (ending == ending[-1]) & ragged.closes(visit)
    rank = np.maximum(np.cumsum(may_end)[last], 1)
    length = _fit_length(rank, is_censored, person, floor)
    columns = {
        "attendance": 1 - np.array(stored(missed[visit], 2)),
        "collected": 1 - np.array(stored(lacking, 2)),
    }
    return (
        {name: np.where(is_dose, ones, own.round(3)) for name, own in columns.items()}
        | {"may_end": may_end},
        length,
        0,
    )


def _fit_length(
    lengths: np.ndarray, is_censored: np.ndarray, person: np.ndarray, floor: int
) -> Distribution:
    lengths, who = completed(lengths, is_censored, person)
    return fit_distribution(lengths, who, max(floor, MIN_PEOPLE), most_levels=4, coverage=1)


def _attendance_correlation(layout: FoundProtocol) -> float:
    """Whether those who miss one visit miss others, as a correlation of latent normal scores."""
    records, visit = layout.records, layout.visit
    attended = np.zeros((len(layout.subjects), visit[-1] + 1), bool)
    attended[np.searchsorted(layout.subjects, records.subject), visit[layout.planned]] = True
    subject, due = np.nonzero(
        np.arange(visit[-1] + 1) < ragged.pick(visit, last_planned(layout), 0)[:, None]
    )
    rate = ragged.group_mean(attended[subject, due], due, visit[-1] + 1)[due]
    is_open = (rate > 0) & (rate < 1)
    scores = (attended[subject, due] - rate)[is_open] / np.sqrt(rate * (1 - rate))[is_open]
    return round(float(np.sin(np.pi / 2 * correlation_within(scores, subject[is_open]))), 2)


def _pooled(
    count: np.ndarray, out_of: np.ndarray, kind: np.ndarray, is_apart: np.ndarray | None = None
) -> np.ndarray:
    """Rates. Where one or two people make the count, it is pooled with others of its kind."""
    count, size = count.clip(0), kind.max(initial=0) + 1
    is_own = (count >= MIN_PEOPLE) | ((count == out_of) & (count > 0))
    if is_apart is not None:
        is_own |= is_apart & (count == 0)
    rate = np.bincount(kind, count * ~is_own, size) / np.bincount(
        kind, out_of * ~is_own, size
    ).clip(1)
    rates = np.where(is_own, count / out_of.clip(1), rate[kind])
    return np.where(
        out_of - count < MIN_PEOPLE,
        np.where(rates > 0.7, 1.0 * (count == out_of) + rates * (count < out_of), rates),
        rates,
    )


def _dose_rules(study: Study, layout: FoundProtocol, floor: int) -> dict[str, list[Any]]:
    events, records, n_rows = study.events, layout.records, len(layout.cycle)
    duration, repeats, interval = (
        a[records.row] for a in (events.duration, events.repeats, events.interval)
    )
    infusions: list[Any] = [None] * n_rows
    courses: list[Any] = [None] * n_rows
    if not (duration > 0).any() and not repeats.any():
        return {"infusion": infusions, "course": courses}
    to_next_row = ragged.gaps(records.time, records.run)[1]
    to_next_dose, to_last_row = timing.spans_ahead(records.time, records.run, records.line)
    for code, own in enumerate(
        ragged.members(np.where(records.line >= 0, layout.planned, -1), n_rows)
    ):
        if len(infused := own[duration[own] > 0]) > len(own) / 2:
            rate = events.amount[records.row[infused]] / duration[infused]
            infusions[code] = timing.fit_infusion(
                duration[infused], rate, to_next_row[infused], records.who[infused], floor
            )
        if repeats[own].any() and len(spaced := own[interval[own] > 0]):
            to_next, to_last = (
                timing.repeats_within(span[spaced], interval[spaced])
                for span in (to_next_dose, to_last_row)
            )
            courses[code] = timing.fit_course(
                repeats[spaced], to_next, to_last, records.who[spaced], floor
            )
    return {"infusion": infusions, "course": courses}


def _tad_excess(facts: RowFacts, study: Study, layout: FoundProtocol) -> list[float | None]:
    """What TAD adds to the true time after dose, unless it is empty or 0 whatever that is."""
    rows, planned, n = layout.records.row, layout.planned, len(layout.cycle)
    stated, excess = study.values("tad")[rows], facts.tad_excess[rows]
    is_filler = _share(np.isnan(stated) | ((stated == 0) & (excess != 0)), planned, n) > 0.5
    known = np.flatnonzero(~np.isnan(excess))
    example, people = commonest(
        planned[known], n, ragged.codes_of(excess[known].round(2)), layout.records.who[known]
    )
    usual = np.where(people >= MIN_PEOPLE, ragged.pick(excess[known].round(2), example, 0), 0)
    return [
        None if filler else value for filler, value in zip(is_filler, usual.tolist(), strict=True)
    ]


def _share(
    flag: np.ndarray, group: np.ndarray, n: int, among: np.ndarray | None = None, empty: float = 0.0
) -> np.ndarray:
    rows = slice(None) if among is None else among
    return ragged.group_mean(flag[rows], group[rows], n, empty)
