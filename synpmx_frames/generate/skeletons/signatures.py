"""The vectors that could single out a subject, and which of them too few people hold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.precision import UNROUNDED
from synpmx_frames.generate.sharing import fingerprints, rare_among
from synpmx_frames.numeric import is_among
from synpmx_frames.table import ragged
from synpmx_frames.table.events import Events
from synpmx_frames.table.study import Study

Prints = dict[str, np.ndarray]


@dataclass(frozen=True)
class Rarity:
    rare: Prints

    @classmethod
    def of(cls, prints: Prints, person: np.ndarray, floor: int) -> Rarity:
        return cls({name: rare_among(values, person, floor) for name, values in prints.items()})

    def flags(self, prints: Prints) -> Prints:
        return {
            name: is_among(values, self.rare.get(name, values[:0]))
            for name, values in prints.items()
        }

    def any(self, prints: Prints) -> np.ndarray:
        return np.logical_or.reduce(list(self.flags(prints).values()))


def source_rarity(study: Study, floor: int) -> Rarity:
    """What is rare in the table as it was given, at its recorded times and amounts."""
    return Rarity.of(recorded_prints(study.events), study.people, floor)


def recorded_prints(events: Events) -> Prints:
    n, every_row = events.n_subjects, np.arange(len(events.time))
    prints = time_prints(events, every_row, events.subject, n, events.time, events.repeats)
    prints |= amount_prints(events.subject, n, events.amount, events.repeats)
    prints |= value_prints(
        events.subject[events.is_observation], n, events.dv[events.is_observation]
    )
    return prints


def time_prints(
    events: Events,
    origin: np.ndarray,
    subject: np.ndarray,
    n: int,
    time: np.ndarray,
    repeats: np.ndarray,
) -> Prints:
    """Dose and sample times of rows that are copies of the source's `origin` rows."""
    dosed, observed = np.flatnonzero(events.is_dose[origin]), events.is_observation[origin]
    owner, repeat = ragged.spread(repeats[dosed] + 1)
    rows = dosed[owner]
    dose_times = time[rows] + repeat * events.interval[origin[rows]]
    doses, samples = (subject[rows], n, dose_times), (subject[observed], n, time[observed])
    prints = {"dose times": fingerprints(*doses), "sample times": fingerprints(*samples)}
    if (period := events.period[origin]).any():
        prints["dose times by period"] = fingerprints(*doses, period[rows])
        prints["sample times by period"] = fingerprints(*samples, period[observed])
    return prints


def amount_prints(subject: np.ndarray, n: int, amount: np.ndarray, repeats: np.ndarray) -> Prints:
    """Amounts in order. One amount, however often it is given, is a level and no signature."""
    rows = np.flatnonzero(amount > 0)
    subject, amount, given = subject[rows], amount[rows], repeats[rows] + 1
    is_change = ragged.opens(amount) | ragged.opens(subject)
    step = np.cumsum(is_change) - 1
    subject, amount, given = subject[is_change], amount[is_change], np.bincount(step, given)
    prints = fingerprints(subject, n, *_unitless(amount), given, ragged.position_in_run(subject))
    return {"dose amounts": np.where(np.bincount(subject, minlength=n) > 1, prints, np.uint64(0))}


def value_prints(subject: np.ndarray, n: int, values: np.ndarray) -> Prints:
    return {"values": fingerprints(subject, n, *_unitless(values))}


def _unitless(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mantissa and exponent, so that a comparison is as fine in mol/L as in ng/mL."""
    return np.frexp(UNROUNDED.round(values))
