"""Which endpoints are times to an event, how the table encodes them, and when follow-up ends."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from synpmx_frames.generate.covariates import Traits
from synpmx_frames.generate.disclosure.extremes import drawn_in
from synpmx_frames.generate.disclosure.uncertainty import even_scores
from synpmx_frames.generate.distribution import Distribution, completed, fit_distribution
from synpmx_frames.generate.endpoints.hazard import Hazard, fit_hazard
from synpmx_frames.generate.precision import Precision
from synpmx_frames.generate.protocol.cells import usual_cells
from synpmx_frames.generate.protocol.records import Records
from synpmx_frames.generate.ranges import Count
from synpmx_frames.generate.regression import with_drawn_errors
from synpmx_frames.generate.sharing import MIN_PEOPLE, holders
from synpmx_frames.generate.timeline import Conditions, Timeline
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import Cell
from synpmx_frames.table.study import Study

MAX_CAUSES = 5
NEARLY_ALL = 0.95
MOSTLY = 0.8


@dataclass(frozen=True)
class Outcome:
    """An endpoint that has a row for each event, and a row with 0 when follow-up ends without."""

    name: str
    people: Count
    cells: dict[str, Cell]
    causes: tuple[Hazard, ...]
    repeats: bool = False
    is_terminal: bool = False  # nothing follows the event, in any endpoint
    is_certain: bool = False  # nobody is censored
    has_closing_row: bool = True
    ends_with_visits: bool = False  # it is censored at the last visit, and not at the study's end
    at_visits: bool = False  # an event is noticed at the next visit
    arms: tuple[int, ...] = ()  # those that have the endpoint, if not all
    block: int = 0

    def with_drawn_errors(self, scale: float, rng: np.random.Generator) -> Outcome:
        causes = (
            replace(cause, terms=with_drawn_errors(cause.terms, scale, rng))
            for cause in self.causes
        )
        return replace(self, causes=tuple(causes))


@dataclass(frozen=True)
class FollowUp:
    """When a subject who has had no terminal event is last seen."""

    time: Distribution
    after_last_visit: bool = False  # what the time counts from; otherwise it is the first dose


@dataclass(frozen=True)
class OutcomeRows(ragged.Aligned):
    outcome: np.ndarray
    subject: np.ndarray
    clock: np.ndarray
    value: np.ndarray


def outcome_rows(study: Study) -> dict[str, np.ndarray]:
    """Per endpoint that is a time to event, the rows whose times the events set."""
    events, found = study.events, {}
    for name in study.endpoint_types if not events.period.any() else ():
        rows = events.in_order(events.is_observation & events.is_endpoint(name) & ~events.is_dose)
        value, subject, time = events.dv[rows], events.subject[rows], events.clock[rows]
        if (
            not len(rows)
            or len(np.unique(value)) > MAX_CAUSES + 1
            or (value % 1).any()
            or value.min() < 0
        ):
            continue
        is_last, is_event = ragged.closes(subject), value > 0
        is_inner = ~is_last & ~ragged.opens(subject)
        is_single = (is_event & ~is_last).sum() <= (1 - NEARLY_ALL) * is_event.sum()
        is_repeated = (
            is_inner.any()
            and is_event[is_inner].mean() >= NEARLY_ALL
            and (
                not is_event[ragged.opens(subject) & ~is_last].all()
                or is_event[is_last].mean() <= 1 - NEARLY_ALL
            )
        )
        is_own = is_last | is_event
        # A yes or no at planned visits is a state. Times to an event differ between people.
        times = time[is_event] if is_event.any() else time[is_own]
        is_planned = holders(study.people[subject[is_own]], time[is_own]) >= max(
            MIN_PEOPLE, 0.1 * is_last.sum()
        )
        is_timed = not is_planned[is_event[is_own]].mean() > MOSTLY if is_event.any() else False
        is_timed |= not is_inner.any() and len(np.unique(times)) > 3
        # Causes are told from a score by an opening row, or by ending the subject's record.
        ends = ragged.group_max(events.clock, events.subject, events.n_subjects)[subject]
        is_marked = not ragged.opens(subject).all() or (time >= ends).mean() >= NEARLY_ALL
        is_binary = value.max() <= 1 or (is_single and (value == 0).any() and is_marked)
        if (
            (is_single or is_repeated)
            and is_timed
            and is_binary
            and _outlasts_visits(
                study, rows[is_own], is_inner.any() or not ragged.opens(subject).all()
            )
        ):
            found[name] = rows[is_own]
    return found


def _outlasts_visits(study: Study, rows: np.ndarray, has_opening: bool) -> bool:
    """A lone yes or no beside other samples of one visit is a measurement there, and no event."""
    events = study.events
    others = np.setdiff1d(np.flatnonzero(events.is_observation), rows)
    return has_opening or np.isin(events.key[rows], events.key[others]).mean() < NEARLY_ALL


def follow_up_of(
    study: Study, found: dict[str, np.ndarray], records: Records
) -> tuple[np.ndarray, bool]:
    """Per subject, the time at which their visits were cut short, or infinity.

    Then whether follow-up ends soon after the last visit, rather than at a time of its own. If so,
    only an event cuts visits short.
    """
    events, n = study.events, study.events.n_subjects
    rows = np.concatenate([np.zeros(0, int), *found.values()])
    end, has_event = (
        ragged.group_max(events.time[own], events.subject[own], n)
        for own in (rows, rows[events.dv[rows] > 0])
    )
    last_visit, start = (
        ragged.group_max(own, records.subject, n) for own in (records.time, records.start)
    )
    is_closed = ~np.isnan(end + last_visit) & (has_event != end)
    spreads = [
        own.std() for own in ((end - last_visit)[is_closed], (end - start)[is_closed]) if len(own)
    ]
    follows_visits = bool(spreads and spreads[0] < spreads[1] / 2)
    return np.where(np.isnan(end) | (is_closed & follows_visits), np.inf, end), follows_visits


def fit_outcomes(
    study: Study,
    found: dict[str, np.ndarray],
    cells: pl.DataFrame,
    block: np.ndarray,
    conditions: Conditions,
    traits: Traits,
    follows_visits: bool,
    floor: int,
) -> tuple[tuple[Outcome, ...], FollowUp | None]:
    if not found:
        return (), None
    events, line, person, n = (
        study.events,
        conditions.timeline,
        study.people,
        study.events.n_subjects,
    )
    start = ragged.group_min(line.time - line.clock, line.subject, n)
    clock = events.time - np.nan_to_num(start)[events.subject]
    clock = clock.clip(max=drawn_in(clock, person[events.subject]).max())
    last_visit, last_row = (
        ragged.group_max(line.clock, line.subject, n, -np.inf),
        ragged.group_max(clock, events.subject, n),
    )
    outcomes, closed, seen = [], np.full(n, np.nan), np.zeros(n)
    for name, rows in found.items():
        subject, time, value = events.subject[rows], clock[rows].clip(0), events.dv[rows]
        is_event, is_last = value > 0, ragged.closes(subject)
        repeats = len(np.unique(person[subject[is_event & ~is_last]])) >= MIN_PEOPLE
        has_event = np.isin(subject, subject[is_event])
        is_closing = ~is_event if repeats else ~has_event
        end = ragged.group_max(time, subject, n) if repeats else ragged.group_min(time, subject, n)
        causes = []
        for code in np.unique(value[is_event & (holders(person[subject], value) >= floor)]):
            own = (value == code) & (time <= end[subject])
            causes.append(
                fit_hazard(
                    float(code), subject[own], time[own], end, repeats, conditions, traits, person
                )
            )
        with_visits = (
            is_closing.any() and (time == last_visit[subject])[is_closing].mean() >= MOSTLY
        )
        visits = ragged.ordering(line.subject, line.clock)
        arms = np.unique(line.arm[subject])
        outcomes.append(
            Outcome(
                name=name,
                people=len(np.unique(person[subject])),
                cells=usual_cells(
                    cells, study.roles, rows, np.zeros(len(rows), int), person[subject]
                )[0],
                causes=tuple(causes),
                repeats=repeats,
                is_terminal=bool(
                    not repeats
                    and is_event.any()
                    and (time >= last_row[subject])[is_event].mean() >= NEARLY_ALL
                ),
                is_certain=bool(not repeats and causes and not is_closing.any()),
                has_closing_row=bool(not repeats or is_closing[is_last].mean() > 0.5),
                ends_with_visits=bool(with_visits),
                at_visits=bool(
                    is_event.any()
                    and np.isin(ragged.ordering(subject, time)[is_event], visits).mean() >= MOSTLY
                ),
                arms=tuple(arms.tolist()) if len(arms) <= line.arm.max() else (),
                block=int(np.median(block[rows])),
            )
        )
        seen[subject[is_last]] = np.maximum(seen[subject[is_last]], time[is_last])
        if not with_visits:
            own = is_last & (is_closing | (repeats and not outcomes[-1].has_closing_row))
            closed[subject[own]] = np.fmax(closed[subject[own]], time[own])
    if all(outcome.ends_with_visits for outcome in outcomes):
        return tuple(outcomes), None
    # Follow-up is hidden by a terminal event, even where another outcome is closed at that time.
    is_hidden = np.isnan(closed)
    for outcome, rows in zip(outcomes, found.values(), strict=True):
        is_hidden[events.subject[rows[(events.dv[rows] > 0) & outcome.is_terminal]]] = True
    floor = max(floor, MIN_PEOPLE)
    if follows_visits and len(known := np.flatnonzero(~is_hidden & np.isfinite(last_visit))):
        waits = fit_distribution(
            np.round(seen - last_visit, 6)[known].clip(0),
            person[known],
            floor,
            most_levels=4,
            coverage=1,
        )
        return tuple(outcomes), FollowUp(waits, after_last_visit=True)
    known = np.flatnonzero(seen > 0) if seen.any() else np.arange(n)
    ends, who = completed(drawn_in(seen[known], person[known]), is_hidden[known], person[known])
    return tuple(outcomes), FollowUp(fit_distribution(ends, who, floor, most_levels=4, coverage=1))


def draw_outcomes(
    outcomes: tuple[Outcome, ...],
    follow_up: FollowUp | None,
    conditions: Conditions,
    is_kept: np.ndarray,
    traits: Traits,
    precision: Precision,
    rng: np.random.Generator,
) -> tuple[OutcomeRows, np.ndarray]:
    """The outcomes' rows, and per outcome and subject the time after which it has no other row.

    A further line of those times holds the end of the whole record.
    """
    line, n = conditions.timeline, len(conditions.timeline.arm)
    visits = np.flatnonzero(is_kept)
    end = np.full(n, np.inf)
    if follow_up:
        start = _last_visit(line, visits, end) * follow_up.after_last_visit
        end = (start + follow_up.time.at(even_scores(n, 1, rng)[:, 0], precision)).clip(0)
    drawn = []
    for outcome in outcomes:
        until = (
            np.minimum(end, _last_visit(line, visits, end))
            if outcome.ends_with_visits or outcome.at_visits
            else end
        )
        until = np.where(np.isin(line.arm, outcome.arms) | (not outcome.arms), until, np.nan)
        causes = [
            (
                *cause.draw(conditions, traits, until, outcome.repeats, outcome.is_certain, rng),
                cause.value,
            )
            for cause in outcome.causes
        ]
        rows = OutcomeRows.stacked(
            [
                OutcomeRows(subject * 0, subject, time, np.full(len(time), value))
                for subject, time, value in [(visits[:0], end[:0], 0.0), *causes]
            ]
        )
        time = np.minimum(precision.round(rows.clock).clip(precision.step), until[rows.subject])
        if outcome.at_visits:
            following = np.searchsorted(
                ragged.ordering(line.subject[visits], line.clock[visits]),
                ragged.ordering(rows.subject, time),
            )
            time = line.clock[visits[following.clip(max=len(visits) - 1)]]
        rows = replace(rows, clock=time)[np.lexsort((time, rows.subject))]
        rows = rows[ragged.opens(rows.subject) | (ragged.opens(rows.clock) & outcome.repeats)]
        drawn.append(rows)
        if outcome.is_terminal:
            end[rows.subject] = np.minimum(end[rows.subject], rows.clock)

    parts, limits = [], np.full((len(outcomes) + 1, n), np.inf)
    limits[-1] = end
    for code, (outcome, rows) in enumerate(zip(outcomes, drawn, strict=True)):
        rows = rows[rows.clock <= end[rows.subject]]
        closes = _last_visit(line, visits, end) if outcome.ends_with_visits else end.copy()
        is_open = (np.isin(line.arm, outcome.arms) | (not outcome.arms)) & outcome.has_closing_row
        is_open[rows.subject[(rows.clock >= closes[rows.subject]) | (not outcome.repeats)]] = False
        closing = np.flatnonzero(is_open)
        rows = OutcomeRows.stacked(
            [rows, OutcomeRows(closing, closing, closes[closing], np.zeros(len(closing)))]
        )
        parts.append(replace(rows, outcome=np.full(len(rows.subject), code)))
        limits[code] = ragged.group_max(rows.clock, rows.subject, n, np.inf)
    return OutcomeRows.stacked(parts), limits


def _last_visit(line: Timeline, visits: np.ndarray, end: np.ndarray) -> np.ndarray:
    rows = visits[line.clock[visits] <= end[line.subject[visits]]]
    return ragged.group_max(line.clock[rows], line.subject[rows], len(end), 0).clip(0)
