"""Before the fit: a subject whose whole profile lies far off is scaled back toward the others.

Drawing in single values does not do that. A profile ten times too high is mostly within the range
of the others' peaks, and would still set the between-subject variability.
"""

import numpy as np
import polars as pl

from synpmx_frames.generate.disclosure.extremes import drawn_in
from synpmx_frames.generate.precision import precision_of
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

FAR = np.log(1.5)  # beyond the limit that the next most extreme people set
TIME_BINS = 8
FEWEST_VALUES = 13  # distinct ones; with fewer, the endpoint is a score or a state
FEWEST_PEOPLE = 6


def with_levels_drawn_in(study: Study) -> Study:
    events, dv = study.events, study.events.dv.copy()
    dose = ragged.pick(events.amount, events.last_dose_row)
    time = np.where(np.isnan(events.tad), events.clock, events.tad)
    for observed in events.observations.values():
        measured = observed[events.cens[observed] == 0]
        rows = measured[dv[measured] > 0]
        who = study.people[events.subject[rows]]
        if len(np.unique(dv[rows])) < FEWEST_VALUES or len(np.unique(who)) < FEWEST_PEOPLE:
            continue
        # A concentration is judged per unit of dose, since levels then agree more closely.
        choices = [(rows, np.log(dv[rows]))]
        if len(dosed := rows[dose[rows] > 0]) > len(rows) / 2:
            choices.append((dosed, np.log(dv[dosed]) - np.log(dose[dosed])))
        levels = [_levels(logs, time[own], events.subject[own]) for own, logs in choices]
        subjects, level = min(levels, key=lambda own: np.median(np.abs(own[1])))
        excess = np.zeros(events.n_subjects)
        excess[subjects] = level - drawn_in(level, study.people[subjects])
        if len(far := measured[np.abs(excess[events.subject[measured]]) > FAR]):
            precision = precision_of(dv[np.setdiff1d(rows, far)])
            sizes = np.abs(dv[far]) / np.exp(excess[events.subject[far]])
            dv[far] = np.sign(dv[far]) * precision.positive(sizes)
    if np.array_equal(dv, events.dv, equal_nan=True):
        return study
    return study.with_columns([pl.Series(study.roles.dv, dv, nan_to_null=True)])


def _levels(logs: np.ndarray, time: np.ndarray, subject: np.ndarray) -> tuple[np.ndarray, ...]:
    """The subjects, and each one's median distance from the median at like times."""
    edges = np.quantile(time, np.arange(1, TIME_BINS) / TIME_BINS, method="lower")
    phase = np.searchsorted(edges, time)
    distance = logs - ragged.group_median(logs, phase, TIME_BINS)[phase]
    subjects, position = np.unique(subject, return_inverse=True)
    # Of two middle values the nearer counts, so that one wild sample of two moves no profile.
    low, high = (s * ragged.lower_median(s * distance, position, len(subjects)) for s in (1, -1))
    return subjects, np.clip(0, low, high)
