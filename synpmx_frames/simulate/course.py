"""Doses and sample times as the solvers take them. No profile's numbers touch another's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from synpmx_frames.simulate.model import Parameters, StructuralModel
from synpmx_frames.table import ragged


@dataclass(frozen=True)
class Dosing:
    profile: np.ndarray  # a subject, or a stretch of one between resets
    time: np.ndarray
    amount: np.ndarray
    duration: np.ndarray


@dataclass(frozen=True)
class Course:
    """The changes in each profile's drug input, by profile and time, and the times to predict."""

    profile: np.ndarray
    time: np.ndarray
    bolus: np.ndarray
    rate_change: np.ndarray
    sample_profile: np.ndarray
    sample_time: np.ndarray

    @cached_property
    def last_change(self) -> np.ndarray:
        """Per sample, the position of its profile's last change strictly before it, or -1."""
        return ragged.last_before(self.profile, self.time, self.sample_profile, self.sample_time)


def chart(
    model: StructuralModel,
    parameters: Parameters,
    doses: Dosing,
    sample_profile: np.ndarray,
    sample_time: np.ndarray,
) -> Course:
    """Apply lag and bioavailability, and split each infusion into a start and an end."""
    start = doses.time + (parameters["tlag"][doses.profile] if "tlag" in parameters else 0)
    amount = doses.amount * (parameters["f"][doses.profile] if "f" in parameters else 1)
    infused = np.flatnonzero((start + doses.duration > start) & (model.route != "oral"))
    rate = np.zeros(len(amount))
    rate[infused] = amount[infused] / doses.duration[infused]
    amount[infused] = 0
    profile = np.r_[doses.profile, doses.profile[infused]]
    time = np.r_[start, start[infused] + doses.duration[infused]]
    bolus, rate_change = np.r_[amount, np.zeros(len(infused))], np.r_[rate, -rate[infused]]
    order = np.argsort(ragged.ordering(profile, time), kind="stable")
    changes = (profile[order], time[order], bolus[order], rate_change[order])
    return Course(*changes, sample_profile, sample_time)


def in_step(profile: np.ndarray) -> Iterator[np.ndarray]:
    """The position of every profile's first element, then of every second one, and so on."""
    positions = np.flatnonzero(ragged.opens(profile))
    goes_on = ~ragged.closes(profile)
    while len(positions):
        yield positions
        positions = positions[goes_on[positions]] + 1
