"""A study's dose rows and measured concentrations, as the fit reads them."""

from dataclasses import dataclass

import numpy as np

from synpmx_frames.simulate.course import Dosing
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study


@dataclass(frozen=True)
class Concentrations(ragged.Aligned):
    profile: np.ndarray
    subject: np.ndarray
    time: np.ndarray
    follows: np.ndarray  # whether it is listed after a dose row with the same time
    value: np.ndarray
    cens: np.ndarray  # 1 if the true value is below `value`, -1 if above, else 0


def routes(study: Study) -> np.ndarray:
    """Per row, a code for its CMT, its ADM and whether it is an infusion; -1 off dose rows."""
    events, roles = study.events, study.roles
    rows = np.flatnonzero(events.is_dose)
    columns = [study.data[name][rows] for name in (roles.cmt, roles.adm) if name]
    is_infused = (events.duration[rows] > 0) | (study.values("rate", 0)[rows] > 0)
    route = np.full(len(events.time), -1)
    route[rows] = ragged.codes_of(*columns, is_infused)
    return route


def dose_rows(study: Study, mask: np.ndarray) -> Dosing:
    """The flagged dose rows, in row order. A missing amount or time gives no drug."""
    events, rows = study.events, np.flatnonzero(mask)
    time, amount, interval = events.time[rows], events.amount[rows], events.interval[rows]
    amount = np.where(np.isfinite(amount) & np.isfinite(time), amount, 0)
    ss, rate = events.steady_state[rows], study.zero_filled("rate")[rows]
    is_constant = (ss > 0) & (interval == 0) & (amount == 0) & (rate > 0)
    is_steady = (interval > 0) | is_constant
    return Dosing(
        profile=events.segment[rows],
        time=np.where(np.isfinite(time), time, 0),
        amount=np.where(is_constant, rate, amount),
        duration=np.where(is_constant, np.inf, events.duration[rows].clip(0)),
        repeats=events.repeats[rows],
        interval=interval,
        ss=np.where(is_steady, ss, 0).astype(int),
        route=routes(study)[rows],
        subject=events.subject[rows],
    )


def concentration_rows(study: Study, mask: np.ndarray) -> Concentrations:
    """The flagged observations, in row order."""
    events, rows = study.events, np.flatnonzero(mask)
    follows = np.empty(len(mask), bool)
    follows[events.order] = (
        ragged.latest(events.is_dose[events.order], events.key[events.order]) >= 0
    )
    columns = (events.segment, events.subject, events.time, follows, events.dv, events.cens)
    return Concentrations(*(column[rows] for column in columns))
