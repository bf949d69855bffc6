"""Each subject's record as a sequence of moments, tied to their doses and snapped to a grid.

A moment is all the rows at one time. A pivot is a moment that others hang on: a dose, a reset or
the start of a record. Every other moment is an offset from a dose, negative for a trough.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from synpmx_frames.generate.cohort import MAX_OFF_GRID
from synpmx_frames.generate.sharing import holders
from synpmx_frames.generate.skeletons.pools import snapped
from synpmx_frames.table import ragged
from synpmx_frames.table.events import TIME_DECIMALS
from synpmx_frames.table.study import Study

TROUGH = 0.1  # a sample this near the next dose, as a share of the time since the last, precedes it
ROOM = 0.45  # the share of the distance to a neighbour that a moment may move
Window = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Moments:
    rows: np.ndarray  # source rows in time order; the rows that stop infusions are left out
    first: np.ndarray  # per moment from here on: where its rows start in `rows`
    count: np.ndarray
    subject: np.ndarray
    period: np.ndarray
    time: np.ndarray
    is_pivot: np.ndarray
    hangs_on_next: np.ndarray  # moves with the next pivot, not the last
    offset: np.ndarray
    since: np.ndarray  # the latest dose, ADDL repeats included; infinite if there is none
    until: np.ndarray  # the next dose, likewise
    repeats: np.ndarray
    interval: np.ndarray
    nominal: np.ndarray | None  # the declared grid

    @cached_property
    def run(self) -> np.ndarray:
        """Numbers each stretch of one subject's running clock."""
        return np.cumsum(ragged.opens(self.subject) | ragged.opens(self.period)) - 1

    @cached_property
    def pivot(self) -> np.ndarray:
        return pivot_of(self.is_pivot, self.hangs_on_next, self.run)

    @cached_property
    def start(self) -> np.ndarray:
        """The time of the run's first pivot."""
        return self.time[ragged.first_rows(self.is_pivot, self.run, self.run[-1] + 1)][self.run]

    @cached_property
    def grid(self) -> np.ndarray:
        """The planned time of each moment, counted from its run's first pivot."""
        if self.nominal is not None:
            return self.nominal
        pivots, samples = np.flatnonzero(self.is_pivot), np.flatnonzero(~self.is_pivot)
        grid = np.round(self.time - self.start, TIME_DECIMALS)
        before, after = ragged.gaps(self.time[pivots], self.run[pivots])
        reach = 0.25 * np.where(np.isinf(before), 0, np.minimum(before, after))
        grid[pivots] = snapped(grid[pivots], (reach, reach))
        down, up = self.windows(np.arange(len(grid)), self.time, self.run)
        offset, pivot = self.offset[samples], self.pivot[samples]
        planned = snapped(offset, (down[samples], up[samples]))
        grid[samples] = grid[pivot] + (self.time[samples] - offset - self.time[pivot]) + planned
        return np.round(grid, 6)

    def per_row(self, values: np.ndarray) -> np.ndarray:
        """Per-moment values, aligned with `rows`."""
        return np.repeat(values, self.count)

    def windows(self, source: np.ndarray, time: np.ndarray, run: np.ndarray) -> Window:
        """How far down and up copies of `source` moments, now at `time`, may move.

        Two samples share the room between them. A dose does not move toward a sample.
        """
        before, after = ragged.gaps(time, run)
        is_pivot, offset = self.is_pivot[source], self.offset[source]
        down = before * np.where(ragged.previous(is_pivot), 0.95, ROOM)
        up = after * np.where(np.append(is_pivot[1:], False), 0.95, ROOM)
        down = np.minimum(down, 0.95 * self.since[source])
        up = np.minimum(up, 0.95 * self.until[source])
        if self.nominal is not None:
            return down, up
        fold = np.where(offset > 0, 1.35, np.where(np.isinf(self.since[source]), 1.5, 4.0))
        nearer, further = np.abs(offset) * (1 - 1 / fold), np.abs(offset) * (fold - 1)
        down = np.minimum(down, np.where(offset > 0, nearer, further))
        return down, np.minimum(up, np.where(offset > 0, further, nearer))


def pivot_of(is_pivot: np.ndarray, hangs_on_next: np.ndarray, run: np.ndarray) -> np.ndarray:
    last, following = ragged.latest(is_pivot, run), ragged.upcoming(is_pivot, run)
    pivot = np.where((hangs_on_next & (following >= 0)) | (last < 0), following, last)
    return np.where(pivot >= 0, pivot, np.arange(len(run)))


def moments_of(study: Study, floor: int) -> Moments:
    events = study.events
    rows = events.in_order(~events.is_stop)
    opens_run = ragged.opens(events.subject[rows]) | ragged.opens(events.period[rows])
    first = np.flatnonzero(opens_run | ragged.opens(events.time[rows]))
    lead, opens_run = rows[first], opens_run[first]
    time, run = events.time[lead], np.cumsum(opens_run) - 1

    is_pivot = np.logical_or.reduceat((events.is_dose | events.is_reset)[rows], first)
    is_pivot |= opens_run & ((time == 0) | (np.bincount(run, is_pivot) == 0)[run])
    from_pivot = time - ragged.pick(time, ragged.latest(is_pivot, run), -np.inf)
    to_pivot = ragged.pick(time, ragged.upcoming(is_pivot, run), np.inf) - time
    doses, tad = events.doses, events.tad[lead]
    following = np.searchsorted(doses.key, events.key[lead])
    following[following == len(doses.key)] = -1
    is_due = ragged.pick(events.segment[doses.row], following, -1) == events.segment[lead]
    until = np.where(is_due, ragged.pick(doses.time, following) - time, np.inf)
    since, until = np.where(np.isnan(tad), from_pivot, tad), np.minimum(until, to_pivot)
    is_trough = np.isinf(since) | (until < TROUGH * since)
    offset = np.round(np.where(is_pivot, 0, np.where(is_trough, -until, since)), TIME_DECIMALS)

    return Moments(
        rows=rows,
        first=first,
        count=np.diff(first, append=len(rows)),
        subject=events.subject[lead],
        period=events.period[lead],
        time=time,
        is_pivot=is_pivot,
        hangs_on_next=~is_pivot & is_trough & (to_pivot <= until + 1e-9),
        offset=offset,
        since=since,
        until=until,
        repeats=np.maximum.reduceat(events.repeats[rows], first),
        interval=np.maximum.reduceat(np.where(events.repeats, events.interval, 0)[rows], first),
        nominal=_declared_grid(study, lead, time, floor),
    )


def _declared_grid(
    study: Study, lead: np.ndarray, time: np.ndarray, floor: int
) -> np.ndarray | None:
    name = study.roles.nominal_time
    if not name or name == study.roles.time:
        return None
    nominal = study.values("nominal_time")[lead]
    is_rare = holders(study.people[study.events.subject[lead]], nominal) < floor
    is_off = is_rare | ~np.isfinite(nominal)
    return np.where(np.isfinite(nominal), nominal, time) if is_off.mean() <= MAX_OFF_GRID else None


def nominal_times(study: Study, floor: int = 2) -> np.ndarray:
    """Per row, its time on the declared grid or else on one derived from the cohort."""
    moments, times = moments_of(study, floor), study.events.time.copy()
    times[moments.rows] = moments.per_row(moments.grid)
    return times
