"""After the draw: no subject carries a sequence that few real people hold.

The gate stops exact copies only. Rejecting draws that merely resemble somebody would leave a gap
around each real subject, which gives them away just as well.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.generate.kinetics import routes
from synpmx_frames.generate.precision import UNROUNDED
from synpmx_frames.generate.sharing import fingerprints, holders, rare_among
from synpmx_frames.numeric import is_among
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import is_filled
from synpmx_frames.table.events import Events
from synpmx_frames.table.study import Study

COINCIDING = 0.2  # the share of real people who share theirs with another
SHORT = 3  # different numbers; one or two may well coincide
Prints = dict[str, np.ndarray]


@dataclass(frozen=True)
class Gate:
    """Fingerprints of real subjects' rare sequences. It is never stored."""

    rare: Prints
    short: Prints  # those of them that have only one or two different numbers
    columns: list[str]

    def copies(self, study: Study, *, spare_short: bool = False) -> Prints:
        """By kind of sequence, which subjects of a synthetic study carry a rare real one."""
        return {
            name: is_among(own, self.rare[name]) & ~(spare_short & is_among(own, self.short[name]))
            for name, (own, _) in _sequences(study, self.columns, count=False).items()
            if name in self.rare
        }


def gate_of(source: Study, changing: list[str], has_events: bool, floor: int) -> Gate:
    """`changing` are the further columns whose values change within subjects.

    Some sequences are left to chance, if real people often coincide in them: whole-number values,
    and one or two numbers of a single endpoint or of a record that an event ends. Barring those
    would hide nobody, and would bend the output.
    """
    person, rare, short, events = source.people, {}, {}, source.events
    values = {f"values of {name}": events.dv[rows] for name, rows in events.observations.items()}
    values["values"] = events.dv[events.is_observation]
    for name, (prints, distinct) in _sequences(source, changing, count=True).items():
        is_short = (distinct < SHORT) & (not name.startswith("column "))
        may_be_short = name.startswith(("values of", "times of")) or (
            has_events and name == "sample times"
        )
        is_coarse = (prints > 0) & (
            (is_short & may_be_short) | (name in values and not (values[name] % 1).any())
        )
        if (holders(person, prints)[is_coarse] > 1).sum() > COINCIDING * is_coarse.sum():
            prints = prints * ~is_coarse
        rare[name], short[name] = rare_among(prints, person, floor), np.unique(prints[is_short])
    return Gate(rare, short, changing)


def _sequences(
    study: Study, columns: list[str], *, count: bool
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By kind, each subject's fingerprint (0 for none) and, if asked, its different numbers."""
    events, n = study.events, study.events.n_subjects

    def distinct(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        if not count:
            return rows[:0]
        return np.bincount(
            events.subject[rows][ragged.first_of_each(events.subject[rows], values[rows])],
            minlength=n,
        )

    seen, dosed = np.flatnonzero(events.is_observation), np.flatnonzero(events.amount > 0)
    subject, times = events.subject[seen], distinct(seen, events.time)
    plans = plan_prints(study)
    found = {
        "dose times": (plans["dose times"], events.n_doses),
        "dose amounts": (plans["dose amounts"], distinct(dosed, events.amount)),
        "sample times": (plans["sample times"], times),
        "values": (value_prints(subject, n, events.dv[seen]), distinct(seen, events.dv)),
    }
    if events.period.any():
        found["dose times by period"] = (
            dose_time_prints(events, events.period * np.pi),
            events.n_doses,
        )
        found["sample times by period"] = (
            fingerprints(subject, n, events.time[seen] + 1, events.period[seen]),
            times,
        )
    for name, rows in events.observations.items() if len(events.endpoints) > 1 else ():
        for kind, values in (("values", events.dv), ("times", events.time)):
            found[f"{kind} of {name}"] = (
                _changing(events.subject[rows], n, values[rows]),
                distinct(rows, values),
            )
    for name in columns:
        column = study.data[name]
        rows = np.flatnonzero(is_filled(column))
        codes = (
            column.to_physical().cast(pl.Float64)
            if column.dtype != pl.String
            else column.hash(0) % 10**9
        )
        found[f"column {name}"] = (
            _changing(events.subject[rows], n, codes.to_numpy()[rows].astype(float)),
            times,
        )
    return found


def plan_prints(study: Study) -> Prints:
    """Per subject, of when and how much they were dosed, and when they were sampled."""
    events = study.events
    seen = np.flatnonzero(events.is_observation)
    return {
        "dose times": dose_time_prints(events),
        "dose amounts": _amount_prints(study),
        "sample times": fingerprints(
            events.subject[seen], events.n_subjects, events.time[seen] + 1
        ),
    }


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
    wave, series = np.exp(1j * time), np.flatnonzero(count > 1)
    ratio = np.exp(1j * interval[series])  # never 1, since no II is a multiple of 2π
    wave[series] *= (1 - ratio ** count[series]) / (1 - ratio)
    parts = (count, count * (time + interval * (count - 1) / 2), wave.real, wave.imag)
    sums = [np.round(np.bincount(events.subject[rows], part, n), 4) for part in parts]
    return np.where(sums[0] > 0, fingerprints(np.arange(n), n, *sums), np.uint64(0))


def _amount_prints(study: Study) -> np.ndarray:
    """Amounts in order. One amount by each route, however often it is given, is no signature."""
    events = study.events
    rows = np.flatnonzero(events.amount > 0)
    subject, amount = events.subject[rows], events.amount[rows]
    is_change = ragged.opens(amount) | ragged.opens(subject)
    if np.bincount(subject[is_change], minlength=1).max() < 2:
        return np.zeros(events.n_subjects, np.uint64)
    route = routes(study)[rows]
    kinds = (ragged.first_of_each(subject, route, *more) for more in ((), (amount,)))
    n_routes, n_amounts = (np.bincount(subject[own], minlength=events.n_subjects) for own in kinds)
    given = np.bincount(np.cumsum(is_change) - 1, events.repeats[rows] + 1)
    subject, n = subject[is_change], events.n_subjects
    prints = fingerprints(
        subject, n, *_unitless(amount[is_change]), given, ragged.position_in_run(subject)
    )
    return np.where(n_amounts > n_routes, prints, np.uint64(0))


def _changing(subject: np.ndarray, n: int, values: np.ndarray) -> np.ndarray:
    """Of values in order, if they change at all."""
    changes = np.bincount(subject, ragged.opens(values) & ~ragged.opens(subject), n)
    prints = fingerprints(subject, n, *_unitless(values), ragged.position_in_run(subject))
    return np.where(changes > 0, prints, np.uint64(0))


def _unitless(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mantissa and exponent, so that a comparison is as fine in mol/L as in ng/mL."""
    mantissa, exponent = np.frexp(UNROUNDED.round(values))
    return mantissa + 1, exponent
