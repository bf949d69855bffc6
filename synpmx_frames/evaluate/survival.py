"""Endpoints that record events, and their Kaplan-Meier curves."""

from typing import NamedTuple

import numpy as np

from synpmx_frames.evaluate.timeline import elapsed, observed_rows
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

MAX_CAUSES = 3  # competing events may share an endpoint, as the codes 1, 2 and 3
MIN_EVENTS = 3
EXCEPTIONS = 0.02  # the share of rows that may be slips of data entry


class History(NamedTuple):
    """One endpoint's events, in one table."""

    subject: np.ndarray  # of each event, sorted
    time: np.ndarray
    cause: np.ndarray
    end: np.ndarray  # per subject, the time of the last row; NaN if they have none

    @property
    def first(self) -> np.ndarray:
        """Per subject, the time of the first event, or NaN."""
        return ragged.group_min(self.time, self.subject, len(self.end))


def event_endpoints(source: Study) -> dict[str, bool]:
    """The endpoints that record events, and whether each can happen only once.

    Such an endpoint is 0 until the event, which is then the subject's last row of it. Or, where
    events repeat, it has a 1 for each event and a 0 only to open and close the follow-up.
    """
    events, found = source.events, {}
    for name, rows in events.observations.items():
        dv, subject = events.dv[rows], events.subject[rows]
        is_event, is_first, is_last = dv != 0, ragged.opens(subject), ragged.closes(subject)
        if is_event.sum() < MIN_EVENTS or not np.isin(dv, np.arange(MAX_CAUSES + 1)).all():
            continue
        # A score that is taken once, at a fixed visit, has the same shape.
        is_coded = dv.max() == 1 or len(np.unique(events.clock[rows][is_event])) > MAX_CAUSES
        is_inner = ~is_first & ~is_last
        if is_coded and (~is_last)[is_event].mean() <= EXCEPTIONS:
            found[name] = True
        elif dv.max() == 1 and is_inner.any() and is_event[is_inner].mean() >= 1 - EXCEPTIONS:
            found |= {name: False} if (~is_event[is_last]).mean() > 0.5 else {}
    return found


def history(study: Study, source: Study, endpoint: str) -> History:
    events = study.events
    rows = observed_rows(events, endpoint)
    subject, time, dv = events.subject[rows], elapsed(events, source.events)[rows], events.dv[rows]
    is_event = (dv != 0) & (events.cens[rows] == 0)
    end = ragged.group_max(time, subject, events.n_subjects)
    return History(subject[is_event], time[is_event], dv[is_event], end)


def stacked_history(source: Study, synthetic: Study, endpoint: str) -> History:
    real, made = (history(study, source, endpoint) for study in (source, synthetic))
    made = made._replace(subject=made.subject + len(real.end))
    return History(*map(np.concatenate, zip(real, made, strict=True)))


def excess_events(events: History, is_counted: np.ndarray) -> np.ndarray:
    """Per subject, the counted events less those expected in their follow-up (Nelson-Aalen).

    Comparing this between two groups is the log-rank test.
    """
    times, ends = np.sort(events.time[is_counted]), np.sort(events.end[~np.isnan(events.end)])
    hazard = np.append(0, np.cumsum(1 / (len(ends) - np.searchsorted(ends, times))))
    expected = hazard[np.searchsorted(times, events.end, side="right")]
    counts = np.bincount(events.subject[is_counted], minlength=len(events.end))
    return np.where(np.isnan(events.end), np.nan, counts - expected)


def kaplan_meier(events: History, is_chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times, and the share of the chosen subjects who have had no event by each."""
    is_chosen, first = is_chosen & ~np.isnan(events.end), events.first
    times, position = np.unique(np.fmin(first, events.end)[is_chosen], return_inverse=True)
    leaving = np.bincount(position, minlength=len(times))
    happened = np.bincount(position, ~np.isnan(first[is_chosen]), len(times))
    return times, np.cumprod(1 - happened / np.cumsum(leaving[::-1])[::-1])
