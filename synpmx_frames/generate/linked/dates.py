"""When a subject's visits and events start and end, given the dates in the subject table.

At each planned visit, a date either falls on another of the subject's dates, as the last exposure
ends on the day of the last dose, or lies a drawn time from the one that it keeps closest to. It
then stays on the same side of every other date as the real ones do.
"""

from collections.abc import Mapping

import numpy as np

from synpmx_frames.generate.columns.sheet import EXCEPTIONS
from synpmx_frames.generate.columns.spelling import DAY
from synpmx_frames.generate.distribution import (
    correlation_within,
    fit_distribution,
    normal_scores,
)
from synpmx_frames.generate.linked.sides import ORIGIN, KnownRows, Run, draw_codes
from synpmx_frames.generate.sharing import fingerprints, rare_among
from synpmx_frames.table import ragged

Dates = Mapping[str, np.ndarray]
START, PREVIOUS, DUE = "(start)", "(previous start)", "(due)"
OWN = PREVIOUS, START
SAME_VISIT = "(same visit, first)", "(same visit, latest)"
MIN_COINCIDING = 0.1  # of the dates; fewer fall on another date by chance
MIN_TELLING = 2  # different days
REDRAWS = 4  # of a copy; or of a date outside its bounds, before it is moved onto one


def draw_dates(
    days: np.ndarray,
    sides: tuple[KnownRows, KnownRows],
    others: tuple[Dates, Dates],
    visits: tuple[np.ndarray, np.ndarray],
    run: Run,
    in_turn: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The synthetic dates; and on each side which other date each is, from 2, or 1 for a gap.

    `others` are the dates that it may be counted from. With `in_turn`, so is the visit before.
    """
    (real, made), (visit, made_visit) = sides, visits
    n_visits = max(visit.max(), made_visit.max()) + 1
    everywhere = tuple(
        _bounds(days, others[0], real.subject, 1, share) for share in (EXCEPTIONS, 0)
    )
    usual = np.nan_to_num(ragged.lower_median(days - others[0][ORIGIN], visit, n_visits))
    drawn, marks = np.full(len(made), np.nan), (np.zeros(len(real), int), np.zeros(len(made), int))
    pairs = zip(ragged.members(visit, n_visits), ragged.members(made_visit, n_visits), strict=True)
    for rows, made_rows in pairs:
        if not (len(rows) and len(made_rows)):
            continue
        near = {name: values[rows] for name, values in others[0].items()}
        made_near = {name: values[made_rows] for name, values in others[1].items()}
        if in_turn:
            near |= _after_previous(days, rows, real.subject, usual[visit])
            made_near |= _after_previous(drawn, made_rows, made.subject, usual[made_visit])
        drawn[made_rows], marks[0][rows], marks[1][made_rows] = _draw_at_visit(
            days[rows], real.of(rows), made.of(made_rows), (near, made_near), everywhere, run
        )
    return drawn, *marks


def _after_previous(
    days: np.ndarray, rows: np.ndarray, subject: np.ndarray, usual: np.ndarray
) -> dict[str, np.ndarray]:
    """The start of the visit before, and when this one is due if it comes as usual after that."""
    previous = np.where((rows == 0) | (subject[rows - 1] != subject[rows]), np.nan, days[rows - 1])
    return {PREVIOUS: previous, DUE: previous + usual[rows] - usual[rows - 1]}


def _draw_at_visit(
    y: np.ndarray,
    real: KnownRows,
    made: KnownRows,
    bases: tuple[Dates, Dates],
    everywhere: tuple[set[tuple[str, int]], ...],
    run: Run,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`everywhere` are the bounds that nearly all subjects keep at every visit, and that all do."""
    near, made_near = ({n: days for n, days in dates.items() if n != DUE} for dates in bases)
    bounds = everywhere[0] | _bounds(y, near, real.subject, run.floor, EXCEPTIONS)
    # A sample that is moved no longer fits its nominal time, so its bounds have no exceptions.
    if min(_spread(y - days) for days in near.values()) <= _spread(y % 1):
        before = {name: near[name] for name in near if name == PREVIOUS}
        bounds = everywhere[1] | _bounds(y, before, real.subject, run.floor, 0)
    limits, mark = _limits(bounds, made_near), _marks(y, near, real.subject, run.floor)
    free = mark == 0
    if len(np.unique(real.subject[free])) < run.floor:
        free = ~np.isnan(y)
    if len(np.unique(real.subject[free])) < run.floor:
        return np.full(len(made), np.nan), np.ones(len(real), int), np.ones(len(made), int)

    own = {name: days[free] for name, days in bases[0].items()}
    values = _draw_free(y[free], real.subject[free], own, made, bases[1], limits, run)
    made_mark = draw_codes(mark, real, made, run)
    on_other = np.array([np.full(len(made), np.nan)] * 2 + list(made_near.values()))
    day = np.floor(on_other[made_mark, np.arange(len(made))])
    if (made_mark > 1).any():
        clock = _draw_clock(y[mark > 1], real.subject[mark > 1], made, run)
        values = np.where(np.isnan(day), values, day + clock)
    # On one day, it also keeps after the times that it never comes before.
    after = [n for n in near if n not in OWN and (y % 1 > 0).any() and not (y < near[n]).any()]
    after = [name for name in (*after, *OWN) if (name, 1) in bounds]
    values = np.round(_kept_within(values, limits, after, made_near) * DAY) / DAY
    is_gap = made_mark == 1
    return np.where(is_gap, np.nan, values), mark, np.where(np.isnan(day), is_gap, made_mark)


def draw_starts(
    days: np.ndarray,
    sides: tuple[KnownRows, KnownRows],
    others: tuple[Dates, Dates],
    visits: tuple[np.ndarray, np.ndarray],
    run: Run,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of planned visits. A subject who gets the study days of a real one has them drawn again."""
    real, made = sides
    drawn, mark, made_mark = draw_dates(days, sides, others, visits, run, in_turn=True)
    prints = _study_days(days - np.floor(others[0][ORIGIN]), real)
    rare = rare_among(prints, np.arange(len(prints)), run.floor)
    for attempt in range(REDRAWS):
        is_copy = np.isin(_study_days(drawn - np.floor(others[1][ORIGIN]), made), rare)
        if not len(rows := np.flatnonzero(is_copy[made.subject])):
            break
        own = others[0], {name: values[rows] for name, values in others[1].items()}
        if attempt:  # it may be an earlier table's dates that make it a copy
            own[1].update(
                {name: np.full(len(rows), np.nan) for name in SAME_VISIT if name in own[1]}
            )
        drawn[rows], _, made_mark[rows] = draw_dates(
            days, (real, made.of(rows)), own, (visits[0], visits[1][rows]), run, in_turn=True
        )
    return drawn, mark, made_mark


def _study_days(days: np.ndarray, side: KnownRows) -> np.ndarray:
    """Per subject, a fingerprint of their different days; 0 if those are too few to tell."""
    days, n = np.floor(np.nan_to_num(days)), len(side.subjects)
    rows = ragged.first_of_each(side.subject, ragged.codes_of(days))
    is_telling = np.bincount(side.subject[rows], minlength=n) >= MIN_TELLING
    return fingerprints(side.subject[rows], n, days[rows]) * is_telling


def _marks(y: np.ndarray, others: Dates, who: np.ndarray, floor: int) -> np.ndarray:
    """The dates that it falls on most often come first. Timed samples fall on none."""
    mark = np.isnan(y).astype(int)
    is_on = np.array([np.floor(y) == np.floor(values) for values in others.values()])
    if _is_timed(y, others):
        return mark
    for _ in others:
        best = int((is_on & (mark == 0)).sum(axis=1).argmax())
        rows = is_on[best] & (mark == 0)
        is_often = rows.sum() >= MIN_COINCIDING * min(
            np.sum(mark == 0), np.sum(~np.isnan(list(others.values())[best]))
        )
        if len(np.unique(who[rows])) < floor or not is_often:
            break
        mark[rows] = best + 2
    return mark


def _spread(values: np.ndarray) -> float:
    """The mean distance from the median; infinite if most are unknown."""
    known = np.sort(values[~np.isnan(values)])
    if len(known) <= len(values) / 2:
        return np.inf
    return round(float(np.abs(known - known[len(known) // 2]).sum()) / len(known), 7)


def follows_another(y: np.ndarray, others: Dates) -> bool:
    """Whether its days from some other date vary no more than it does in the calendar."""
    return min(_spread(np.floor(y) - np.floor(x)) for x in others.values()) <= _spread(np.floor(y))


def _is_timed(y: np.ndarray, others: Dates) -> bool:
    """Whether the time since another date says more than the time of day does."""
    return min(_spread(y - values) for values in others.values()) < _spread(y % 1) < np.inf


def _draw_free(
    y: np.ndarray,
    who: np.ndarray,
    bases: Dates,
    made: KnownRows,
    made_bases: Dates,
    limits: tuple[np.ndarray, np.ndarray],
    run: Run,
) -> np.ndarray:
    is_timed, drawn = _is_timed(y, bases), np.full(len(made), np.nan)
    whole = (lambda days: days) if is_timed else np.floor
    seconds = np.round(y % 1 * DAY)
    steps = 1 if not is_timed else DAY if (seconds % 60).any() else DAY // 60  # in a day
    # A subject who lacks the closest date has theirs counted from the origin.
    closest = min(bases, key=lambda name: _spread(whole(y) - whole(bases[name])))
    for name in dict.fromkeys([closest, ORIGIN]):
        offsets = np.round((whole(y) - whole(bases[name])) * steps)
        known, rows = ~np.isnan(offsets), np.flatnonzero(np.isnan(drawn))
        if not len(rows) or len(np.unique(who[known])) < run.floor:
            continue
        # Long tails, such as a complaint that began years ago, must not blur the usual times.
        low, middle, high = np.quantile(offsets[known], (0.1, 0.5, 0.9))
        scale = max(high - low, 1)
        distribution = fit_distribution(
            np.arcsinh((offsets[known] - middle) / scale), who[known], run.floor
        )
        shared = correlation_within(normal_scores(offsets[known]), who[known])
        for _ in range(REDRAWS):
            scores = (
                np.sqrt(shared) * run.rng.standard_normal(len(made.subjects))[made.subject[rows]]
            )
            scores += np.sqrt(1 - shared) * run.rng.standard_normal(len(rows))
            drawn[rows] = (
                whole(made_bases[name][rows])
                + np.round(middle + scale * np.sinh(distribution.at(scores))) / steps
            )
            day = np.floor(drawn[rows])
            rows = rows[(day < limits[0][rows]) | (day > limits[1][rows])]
    return drawn if is_timed else drawn + _draw_clock(y, who, made, run)


def _draw_clock(y: np.ndarray, who: np.ndarray, made: KnownRows, run: Run) -> np.ndarray:
    """A time of day, as a fraction of one."""
    seconds = np.round(y % 1 * DAY)
    step = 1 if (seconds % 60).any() else 60
    drawn = fit_distribution(seconds / step, who, run.floor).draw(len(made), run.rng)
    return (np.round(drawn) * step).clip(0, DAY - step) / DAY


def _bounds(
    y: np.ndarray, others: Dates, who: np.ndarray, fewest: int, exceptions: float
) -> set[tuple[str, int]]:
    """The days that it never falls before (1) or after (-1), but for a share of the people."""
    found = set()
    for name, values in others.items():
        days = np.floor(y) - np.floor(values)
        people = len(np.unique(who[~np.isnan(days)]))
        for sign in (1, -1):
            if people >= fewest and len(np.unique(who[sign * days < 0])) <= exceptions * people:
                found.add((name, sign))
    return found


def _limits(bounds: set[tuple[str, int]], others: Dates) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last day that the bounds allow."""
    nowhere = np.full(len(others[ORIGIN]), np.inf)
    low = np.fmax.reduce([-nowhere, *(others[name] for name, sign in bounds if sign > 0)])
    high = np.fmin.reduce([nowhere, *(others[name] for name, sign in bounds if sign < 0)])
    return np.floor(low), np.floor(high)


def _kept_within(
    values: np.ndarray,
    limits: tuple[np.ndarray, np.ndarray],
    after: list[str],
    others: Dates,
) -> np.ndarray:
    """Where bounds conflict, the subject's last dates win, and then the row's own start."""
    values = np.minimum(np.maximum(np.floor(values), limits[0]), limits[1]) + values % 1
    for name in after:
        is_due = (name == START) | (np.floor(others[name]) <= limits[1])
        values = np.where(is_due & (values < others[name]), others[name], values)
    return values
