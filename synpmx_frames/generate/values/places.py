"""Where in the design each row lies: its time, its time after dose and the drug behind it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.precision import ROUGH
from synpmx_frames.table import ragged
from synpmx_frames.table.events import Doses, Events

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
    events: Events, rates: np.ndarray, basis: np.ndarray, is_steady: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Per row, the time after dose and the exposure, by superposing every dose of the segment.

    Amounts count per unit of the subject's `basis`, such as weight. `is_steady` is per row.
    """
    doses, last, skipped = _needed_doses(events)
    exposure, tad = np.zeros((len(last), len(rates))), np.full(len(last), -1.0)
    amount = np.nan_to_num(doses.amount).clip(0) / basis[doses.subject]
    segment = events.segment[doses.row]
    active = ragged.latest(amount > 0, segment)
    if not len(dosed := np.flatnonzero(ragged.pick(active, last, -1) >= 0)):
        return tad, exposure
    last, since = last[dosed], events.tad[dosed]
    tad[dosed] = since

    gap, ahead = ragged.gaps(doses.time, segment)
    interval, duration = events.interval[doses.row], events.duration[doses.row].clip(1e-9)
    given = np.minimum(duration, ahead / (np.append(skipped[1:], 0) + 1))
    steady, after_skip = np.flatnonzero(is_steady[doses.row] & (doses.repeat == 0)), skipped > 0
    every = interval[after_skip]
    running, whole = np.minimum(since, duration[last]), duration[last]
    for column, rate in enumerate(rates):
        # What the doses that are not listed have left at each dose: two geometric series.
        before, step = np.zeros(len(amount)), rate * interval
        before[steady] = amount[steady] / np.expm1(np.minimum(step[steady], FORGOTTEN))
        one = _left(amount[after_skip], np.minimum(duration[after_skip], every), every, rate)
        before[after_skip] = (
            one * np.expm1(-(step * skipped)[after_skip]) / np.expm1(-step[after_skip])
        )
        # What is left of each dose when the next one comes, and then of all earlier ones together.
        left = _left(amount, given, ahead, rate) + before * np.exp(-rate * ahead)
        elapsed = np.cumsum(np.minimum(rate * gap, FORGOTTEN))
        total = np.logaddexp.accumulate(np.log(left[:-1] + 1e-300) + elapsed[1:])
        before[1:] += np.exp(total - elapsed[1:])
        own = amount[last] * -np.expm1(-rate * running) / (rate * whole)
        own = np.where(whole > 1e-9, own * np.exp(-rate * (since - running)), 0)
        own += (before[last] + np.where(whole > 1e-9, 0, amount[last])) * np.exp(-rate * since)
        exposure[dosed, column] = np.log(own + FLOOR * amount[active[last]])
    return tad, exposure


def _needed_doses(events: Events) -> tuple[Doses, np.ndarray, np.ndarray]:
    """The doses, less the ADDL repeats that only other repeats follow.

    Then, per row, the position of its latest dose and, per dose, how many were skipped before it.
    """
    doses, last = events.doses, events.last_dose
    is_needed = ragged.opens(doses.row) | ragged.closes(doses.row)
    is_needed[last[last >= 0]] = True
    kept = np.flatnonzero(is_needed)
    return (
        doses[kept],
        np.where(last >= 0, np.searchsorted(kept, last), -1),
        np.diff(kept, prepend=-1) - 1,
    )


def _left(amount: np.ndarray, duration: np.ndarray, elapsed: np.ndarray, rate: float) -> np.ndarray:
    """Of an amount that is given evenly over `duration`, at `elapsed` after its start."""
    duration = duration.clip(1e-9)
    left = amount * -np.expm1(-rate * duration) / (rate * duration)
    return left * np.exp(-rate * (elapsed - duration).clip(0))
