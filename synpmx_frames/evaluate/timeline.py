"""One time axis on which a source and the tables compared with it line up."""

import numpy as np

from synpmx_frames.table import ragged
from synpmx_frames.table.events import TIME_DECIMALS, Events

PERIOD_GAP = 0.05  # of a period's length, so that its end is not the next one's start


def elapsed(events: Events, source: Events | None = None) -> np.ndarray:
    """Per row, the time since the subject's first dose, with restarted clocks laid end to end.

    Each period takes the room that it has in `source`, so equal times mean the same in both.
    """
    if not events.period.any():
        return events.clock
    n_periods = int(events.period.max()) + 1
    lengths = _period_lengths(source or events, n_periods)
    lengths = np.where(np.isnan(lengths), _period_lengths(events, n_periods), lengths)
    room = np.nan_to_num(lengths).clip(0) * (1 + PERIOD_GAP)
    return np.round(_time_in_period(events) + (room.cumsum() - room)[events.period], TIME_DECIMALS)


def observed_rows(events: Events, endpoint: str | None = None) -> np.ndarray:
    """The observations that have a time, of one endpoint or of all, by subject and time."""
    if endpoint is not None:
        return events.observations.get(endpoint, np.zeros(0, int))
    return events.in_order(events.is_observation & np.isfinite(events.time))


def observed_endpoints(events: Events) -> list[str]:
    return [events.endpoints[code] for code in np.unique(events.endpoint[events.is_observation])]


def _time_in_period(events: Events) -> np.ndarray:
    return np.where(events.period == 0, events.clock, events.time)


def _period_lengths(events: Events, n_periods: int) -> np.ndarray:
    rows = (events.period < n_periods) & np.isfinite(events.time)
    return ragged.group_max(_time_in_period(events)[rows], events.period[rows], n_periods)
