"""After the draw: no subject carries a sequence that few real people hold.

The gate stops exact copies only. Rejecting draws that merely resemble somebody would leave a gap
around each real subject, which gives them away just as well.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.generate.precision import UNROUNDED
from synpmx_frames.generate.sharing import fingerprints, holders, rare_among
from synpmx_frames.numeric import is_among
from synpmx_frames.table import ragged
from synpmx_frames.table.events import Events
from synpmx_frames.table.study import Study

# Whole-number values are so coarse that chance repeats them if this share of people coincide.
COINCIDING = 0.2
SHORT = 3
Prints = dict[str, np.ndarray]


@dataclass(frozen=True)
class Gate:
    """Fingerprints of real subjects' rare sequences. It is never stored."""

    rare: Prints
    columns: list[str]

    def copies(self, study: Study, *, spare_short: bool = False) -> Prints:
        """By kind of sequence, which subjects of a synthetic study carry a rare real one.

        With `spare_short`, one or two numbers are taken to coincide by chance.
        """
        prints, events = prints_of(study, self.columns), study.events
        if spare_short:
            n, seen = events.n_subjects, events.is_observation
            is_short = {"dose times": events.n_doses < SHORT}
            for name, values in (("sample times", events.time), ("values", events.dv)):
                distinct = ragged.first_of_each(events.subject[seen], values[seen])
                is_short[name] = np.bincount(events.subject[seen][distinct], minlength=n) < SHORT
            kinds = {
                name: name.removesuffix(" by period")
                for name in prints
                if not name.startswith(("times of", "values of"))
            }
            prints = {
                name: prints[name] * ~is_short.get(kind, np.zeros(n, bool))
                for name, kind in kinds.items()
            }
        return {
            name: is_among(own, self.rare[name])
            for name, own in prints.items()
            if name in self.rare
        }


def gate_of(source: Study, changing: list[str], floor: int) -> Gate:
    """`changing` are the further columns whose values change within subjects."""
    prints, events = prints_of(source, changing), source.events
    rare = {name: rare_among(own, source.people, floor) for name, own in prints.items()}
    observed = {f"values of {name}": rows for name, rows in events.observations.items()}
    for name, rows in (observed | {"values": events.is_observation}).items():
        if name in prints and (events.dv[rows] % 1 == 0).all():
            is_known = prints[name] > 0
            if (
                holders(source.people, prints[name])[is_known] > 1
            ).sum() > COINCIDING * is_known.sum():
                del rare[name]
    return Gate(rare, changing)


def prints_of(study: Study, columns: list[str]) -> Prints:
    """One number a subject for each kind of sequence; 0 where they have none."""
    events, n = study.events, study.events.n_subjects
    observed = np.flatnonzero(events.is_observation)
    subject = events.subject[observed]
    prints = {
        "dose times": dose_time_prints(events),
        "dose amounts": _amount_prints(events),
        "sample times": fingerprints(subject, n, events.time[observed] + 1),
        "values": value_prints(subject, n, events.dv[observed]),
    }
    if events.period.any():
        prints["dose times by period"] = dose_time_prints(events, events.period * np.pi)
        prints["sample times by period"] = fingerprints(
            subject, n, events.time[observed] + 1, events.period[observed]
        )
    if len(events.endpoints) > 1:
        for name, own in events.observations.items():
            prints[f"values of {name}"] = _changing(events.subject[own], n, events.dv[own])
            prints[f"times of {name}"] = _changing(events.subject[own], n, events.time[own])
    for name in columns:
        column = study.data[name]
        own = np.flatnonzero(column.is_not_null().to_numpy())
        values = (
            column.to_physical().cast(pl.Float64)
            if column.dtype != pl.String
            else column.hash(0) % 10**9
        )
        prints[f"column {name}"] = _changing(
            events.subject[own], n, values.to_numpy()[own].astype(float)
        )
    return prints


def value_prints(subject: np.ndarray, n: int, values: np.ndarray) -> np.ndarray:
    """Of values in any order."""
    return fingerprints(subject, n, *_unitless(values))


def dose_time_prints(events: Events, shift: np.ndarray | float = 0.0) -> np.ndarray:
    """Equal where the dose times are, however ADDL groups them, at a cost that goes by rows.

    The doses are counted and summed, and so is a wave over their times, as a geometric series.
    """
    rows, n = np.flatnonzero(events.is_dose), events.n_subjects
    time, count, interval = (
        (events.time + shift)[rows],
        events.repeats[rows] + 1,
        events.interval[rows],
    )
    ratio = np.exp(
        1j * np.where(count > 1, interval, 1)
    )  # never 1, since no II is a multiple of 2π
    wave = np.exp(1j * time) * (1 - ratio**count) / (1 - ratio)
    parts = (count, count * (time + interval * (count - 1) / 2), wave.real, wave.imag)
    sums = [np.round(np.bincount(events.subject[rows], part, n), 4) for part in parts]
    return np.where(sums[0] > 0, fingerprints(np.arange(n), n, *sums), np.uint64(0))


def _amount_prints(events: Events) -> np.ndarray:
    """Amounts in order. One amount, however often it is given, is a level and no signature."""
    rows = np.flatnonzero(events.amount > 0)
    subject, amount = events.subject[rows], events.amount[rows]
    is_change = ragged.opens(amount) | ragged.opens(subject)
    given = np.bincount(np.cumsum(is_change) - 1, events.repeats[rows] + 1)
    subject, n = subject[is_change], events.n_subjects
    prints = fingerprints(
        subject, n, *_unitless(amount[is_change]), given, ragged.position_in_run(subject)
    )
    return np.where(np.bincount(subject, minlength=n) > 1, prints, np.uint64(0))


def _changing(subject: np.ndarray, n: int, values: np.ndarray) -> np.ndarray:
    """Of values in order, if they change at all."""
    changes = np.bincount(subject, ragged.opens(values) & ~ragged.opens(subject), n)
    prints = fingerprints(subject, n, *_unitless(values), ragged.position_in_run(subject))
    return np.where(changes > 0, prints, np.uint64(0))


def _unitless(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mantissa and exponent, so that a comparison is as fine in mol/L as in ng/mL."""
    mantissa, exponent = np.frexp(UNROUNDED.round(values))
    return mantissa + 1, exponent
