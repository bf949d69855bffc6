"""Where in the design each row lies: its time, its time after dose and the drug behind it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.precision import ROUGH
from synpmx_frames.table import ragged
from synpmx_frames.table.events import Events

N_RATES = 5
FORGOTTEN = 40.0  # e to the minus this is nothing
FLOOR = 1e-3


@dataclass(frozen=True)
class Places(ragged.Aligned):
    subject: np.ndarray
    clock: np.ndarray
    tad: np.ndarray  # -1 where no drug has been given
    exposure: np.ndarray  # rows by rates: the log of the drug left, had it decayed at that rate
    arm: np.ndarray  # a code, or -1
    setting: np.ndarray  # a code for the route and formulation in force, or -1


def decay_rates(events: Events) -> np.ndarray:
    """Rates that span the study's time scales; mixed, they can mimic most kinetics."""
    tad = events.tad[events.is_observation & (events.tad > 0)]
    if not len(tad):
        return np.zeros(0)
    shortest, longest = np.quantile(tad, [0.15, 0.95])
    elapsed = events.clock[events.is_observation & (events.period == 0)]
    longest = max(longest, np.quantile(elapsed, 0.75) if len(elapsed) else 0)
    return ROUGH.round(1 / np.geomspace(shortest, 3 * longest, N_RATES))


def exposure_at(
    events: Events, rows: np.ndarray, rates: np.ndarray, basis: np.ndarray, is_steady: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Time after dose and exposure at `rows`, by superposing every dose of the segment.

    Amounts count per unit of the subject's `basis`, such as weight. `is_steady` is per row.
    """
    doses, last, tad = events.doses, events.last_dose[rows], events.tad[rows]
    exposure = np.zeros((len(rows), len(rates)))
    amount = np.nan_to_num(doses.amount).clip(0) / basis[doses.subject]
    segment = events.segment[doses.row]
    active = ragged.latest(amount > 0, segment)
    dosed = np.flatnonzero(ragged.pick(active, last, -1) >= 0)
    has_drug = np.full(len(rows), -1.0)
    if not len(dosed):
        return has_drug, exposure
    last, tad = last[dosed], tad[dosed]
    has_drug[dosed] = tad

    opens = ragged.opens(segment)
    gap = np.where(opens, np.inf, doses.time - ragged.previous(doses.time))
    duration = events.duration[doses.row].clip(1e-9)
    steady = np.flatnonzero(is_steady[doses.row] & (doses.repeat == 0))
    interval = events.interval[doses.row[steady]]
    running, whole = np.minimum(tad, duration[last]), duration[last]
    for column, rate in enumerate(rates):
        # What is left of each dose when the next one comes, and then of all earlier ones together.
        ahead = np.append(gap[1:], np.inf)
        given = np.minimum(duration, ahead).clip(1e-9)
        left = amount * -np.expm1(-rate * given) / (rate * given)
        left *= np.exp(-rate * (ahead - given).clip(0))
        before = np.zeros(len(amount))
        before[steady] = amount[steady] / np.expm1(np.minimum(rate * interval, FORGOTTEN))
        left += before * np.exp(-rate * ahead)
        elapsed = np.cumsum(np.minimum(rate * gap, FORGOTTEN))
        total = np.logaddexp.accumulate(np.log(left[:-1] + 1e-300) + elapsed[1:])
        before[1:] += np.exp(total - elapsed[1:])
        own = amount[last] * -np.expm1(-rate * running) / (rate * whole)
        own = np.where(whole > 1e-9, own * np.exp(-rate * (tad - running)), 0)
        own += (before[last] + np.where(whole > 1e-9, 0, amount[last])) * np.exp(-rate * tad)
        exposure[dosed, column] = np.log(own + FLOOR * amount[active[last]])
    return has_drug, exposure
