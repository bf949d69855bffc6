"""Doses and sample times as the solvers take them. No profile's numbers touch another's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from synpmx_frames.simulate.model import Parameters, StructuralModel
from synpmx_frames.table import ragged

BRIEFEST_INFUSION = 1e-6  # a shorter one is a bolus, since its rate would be lost to rounding
LONG_AGO = 1e30  # when a constant infusion at steady state began
TIE = 1e-9  # of an interval: a sample this close to an ADDL repeat is taken before it
UNSTATED: Any = None


@dataclass(frozen=True)
class Dosing(ragged.Aligned):
    """Dose rows, in any order. One row stands for its ADDL repeats and its steady state.

    As in NONMEM, SS 1 or 3 replaces all that went before, pending repeats too, and SS 2 adds to it.
    An infinite `duration` is a constant infusion at steady state that ends at `time`; its `amount`
    is its rate. Only the closed forms in `linear.py` read `repeats`, `interval` and `ss`.
    """

    profile: np.ndarray  # a subject, or a stretch of one between resets
    time: np.ndarray
    amount: np.ndarray
    duration: np.ndarray
    repeats: np.ndarray = UNSTATED
    interval: np.ndarray = UNSTATED
    ss: np.ndarray = UNSTATED
    route: np.ndarray = UNSTATED
    subject: np.ndarray = UNSTATED  # the profile, if unstated; the others are then 0

    def __post_init__(self) -> None:
        for name in [name for name, values in vars(self).items() if values is None]:
            default = self.profile if name == "subject" else np.zeros(len(self.time), int)
            object.__setattr__(self, name, default)


@dataclass(frozen=True)
class Changes(ragged.Aligned):
    """Boluses, and the starts and ends of infusions. Each happens `count` times."""

    row: np.ndarray  # of `Dosing`
    profile: np.ndarray
    time: np.ndarray
    bolus: np.ndarray
    rate_change: np.ndarray
    count: np.ndarray
    interval: np.ndarray
    is_steady: np.ndarray  # it has also happened at that interval for ever before


@dataclass(frozen=True)
class Sampling:
    """Samples by profile and time, and the run of them that each dose row can reach."""

    order: np.ndarray  # the caller's position of each
    key: np.ndarray  # as `ragged.ordering` makes it
    elapsed: np.ndarray  # since the previous sample; infinite where nothing carries over from it
    first: np.ndarray  # per dose row
    stop: np.ndarray


@dataclass(frozen=True)
class Inflow:
    """The changes since the previous sample, with those of one dose row taken together."""

    sample: np.ndarray  # position in `Sampling`
    age: np.ndarray  # of the latest of them
    count: np.ndarray  # infinite at steady state
    interval: np.ndarray
    bolus: np.ndarray
    rate_change: np.ndarray
    net_rate_change: np.ndarray  # per sample, as is `elapsed`
    elapsed: np.ndarray


@dataclass(frozen=True)
class Course:
    """Each profile's drug input, and the times to predict."""

    doses: Dosing
    changes: Changes
    sample_profile: np.ndarray
    sample_time: np.ndarray

    @cached_property
    def sampling(self) -> Sampling:
        return sampling_of(self.doses, self.sample_profile, self.sample_time)

    @cached_property
    def inflow(self) -> Inflow:
        return inflow_of(self.changes, self.sampling)


def chart(
    model: StructuralModel,
    parameters: Parameters,
    doses: Dosing,
    sample_profile: np.ndarray,
    sample_time: np.ndarray,
) -> Course:
    """Apply the model's lag, bioavailability and route to the doses."""
    lag = parameters["tlag"][doses.profile] if "tlag" in parameters else 0.0
    amount = doses.amount * (parameters["f"][doses.profile] if "f" in parameters else 1)
    doses = replace(doses, amount=amount, duration=doses.duration * (model.route != "oral"))
    return Course(doses, changes_of(doses, lag), sample_profile, sample_time)


def changes_of(doses: Dosing, lag: np.ndarray | float = 0.0) -> Changes:
    """Delay each dose by `lag`, and split each infusion into a start and an end."""
    is_constant = np.isinf(doses.duration)
    is_periodic = (doses.interval > 0) & ~is_constant
    is_steady = is_periodic & (doses.ss > 0)
    interval = np.where(is_periodic, doses.interval, 1.0)
    duration = np.where(is_constant, 1.0, doses.duration)
    # A steady state is listed from the last dose that was fully given by the row's own time.
    earlier = np.ceil((lag + duration) / interval) * is_steady
    count = doses.repeats * is_periodic + earlier + 1
    start = doses.time + lag - earlier * interval
    end = start + duration * ~is_constant
    start[is_constant] = -LONG_AGO

    is_infused = duration >= BRIEFEST_INFUSION
    rate = np.where(is_infused, doses.amount / np.maximum(duration, BRIEFEST_INFUSION), 0)
    infused = np.flatnonzero(is_infused)
    row = np.concatenate([np.arange(len(start)), infused])
    return Changes(
        row=row,
        profile=doses.profile[row],
        time=np.concatenate([start, end[infused]]),
        bolus=np.where(is_infused, 0.0, doses.amount)[row],
        rate_change=np.concatenate([rate, -rate[infused]]),
        count=count[row],
        interval=interval[row],
        is_steady=is_steady[row],
    )


def sampling_of(
    doses: Dosing, profile: np.ndarray, time: np.ndarray, follows: np.ndarray | None = None
) -> Sampling:
    """A sample that is tied with a dose row is taken before it, unless it `follows` it."""
    if follows is not None:
        time = np.where(follows, np.nextafter(time, np.inf), time)
    key = ragged.ordering(profile, time)
    order = np.argsort(key, kind="stable")
    key = key[order]
    elapsed = ragged.gaps(key.imag, key.real)[0]
    dose_key = ragged.ordering(doses.profile, doses.time)
    first = key.searchsorted(dose_key, side="right")
    stop = key.real.searchsorted(doses.profile, side="right")

    replaces = (doses.ss == 1) | (doses.ss == 3)
    if replaces.any():
        elapsed[first[replaces & (first < stop)]] = np.inf
        cuts = np.sort(dose_key[replaces])
        cut_at = np.append(key.searchsorted(cuts, side="right"), len(key))
        stop = np.minimum(stop, cut_at[cuts.searchsorted(dose_key, side="right")])
    return Sampling(order, key, elapsed, first, stop)


def inflow_of(changes: Changes, sampling: Sampling) -> Inflow:
    """Hand each change to the first sample after it."""

    def sample_after(time: np.ndarray) -> np.ndarray:
        after = sampling.key.searchsorted(ragged.ordering(changes.profile, time), side="right")
        return np.maximum(after, sampling.first[changes.row])

    first = last = sample_after(changes.time)
    if (changes.count > 1).any():
        last = sample_after(changes.time + (changes.count - 1 + 2 * TIE) * changes.interval)
    reach = np.minimum(last + 1, sampling.stop[changes.row]) - first
    change, position = ragged.spread(np.maximum(reach, 0))
    sample, interval = first[change] + position, changes.interval[change]
    since = sampling.key.imag[sample] - changes.time[change]
    so_far = np.minimum(np.maximum(np.ceil(since / interval - TIE), 1), changes.count[change])
    count = so_far - ragged.previous(so_far) * (position > 0)
    rate_change = changes.rate_change[change]
    return Inflow(
        sample=sample,
        age=since - (so_far - 1) * interval,
        count=np.where(changes.is_steady[change] & (position == 0), np.inf, count),
        interval=interval,
        bolus=changes.bolus[change],
        rate_change=rate_change,
        net_rate_change=np.bincount(sample, rate_change * count, len(sampling.key)),
        elapsed=sampling.elapsed,
    )


def in_step(profile: np.ndarray) -> Iterator[np.ndarray]:
    """The position of every profile's first element, then of every second one, and so on."""
    positions = np.flatnonzero(ragged.opens(profile))
    goes_on = ~ragged.closes(profile)
    while len(positions):
        yield positions
        positions = positions[goes_on[positions]] + 1
