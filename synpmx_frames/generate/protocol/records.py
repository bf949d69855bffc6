"""The source's rows in time order, each with its kind and its cycle."""

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.kinetics import routes
from synpmx_frames.generate.sharing import holders
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study


@dataclass(frozen=True)
class Records(ragged.Aligned):
    row: np.ndarray  # in the source
    subject: np.ndarray
    who: np.ndarray
    period: np.ndarray
    run: np.ndarray  # numbers each stretch of one subject's running clock
    time: np.ndarray
    start: np.ndarray  # of the run: its first dose or, without one, its entry
    opens_cycle: np.ndarray  # a dose or a reset
    kind: np.ndarray  # equal for doses by one route, and for samples of one endpoint
    replicate: np.ndarray  # counts the rows of one kind at one time
    is_placebo: np.ndarray
    is_blank: np.ndarray  # a sample's row without a value
    line: np.ndarray  # route and replicate of a dose, else -1


def records_of(study: Study, is_scheduled: np.ndarray) -> Records:
    events = study.events
    row = events.in_order(is_scheduled & ~events.is_stop)
    subject, period, time = events.subject[row], events.period[row], events.time[row]
    who, route = study.people[subject], routes(study)[row]
    run = np.cumsum(ragged.opens(subject) | ragged.opens(period)) - 1
    opens_cycle = (events.is_dose | events.is_reset)[row]
    endpoint = np.where(events.is_dose, -1, events.endpoint)[row]
    kind = ragged.codes_of(route, endpoint, opens_cycle)
    replicate = ragged.nth_of_each(run, time, kind)
    line = np.full(len(row), -1)
    line[route >= 0] = ragged.codes_of(route[route >= 0], replicate[route >= 0])

    is_placebo = (events.amount == 0) & (study.zero_filled("rate") == 0)
    first_dose = ragged.first_rows(opens_cycle, run, run.max(initial=-1) + 1)
    entry, end = time[ragged.opens(run)], time[ragged.closes(run)]
    # Without doses, a record starts at 0 unless subjects enter on a calendar, each in their turn.
    is_calendar = len(run) and entry.std() > 0.5 * np.median(end - entry) > 0
    is_calendar = is_calendar and (holders(who[ragged.opens(run)], entry) > 1).mean() < 0.8
    start = np.where(first_dose >= 0, time[first_dose], entry * is_calendar)[run]
    return Records(
        row,
        subject,
        who,
        period,
        run,
        time,
        start,
        opens_cycle,
        kind,
        replicate,
        is_placebo[row],
        (events.is_sample & ~events.is_observation)[row],
        line,
    )
