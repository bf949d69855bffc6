"""How often the subjects of an arm stop, miss doses or take less than was planned."""

from __future__ import annotations

from typing import Any

import numpy as np

from synpmx_frames.generate.cohort import MIN_PEOPLE
from synpmx_frames.table import ragged

LOWER = 0.85  # a dose under this share of the usual one is a reduction


def departures(
    subject: np.ndarray,
    slot: np.ndarray,
    moment: np.ndarray,
    is_dose: np.ndarray,
    is_later: np.ndarray,
) -> dict[str, Any]:
    """The fields of `Arm` on attendance, stopping and missed doses.

    `subject` and `slot` are per recorded row, and the rest per planned row. `is_later` marks the
    doses after the first.
    """
    people, n_moments, present = np.bincount(slot), moment[-1] + 1, np.unique(subject)
    last, last_dose = (
        ragged.group_max(moments[slot], subject, present[-1] + 1)[present]
        for moments in (moment, np.where(is_dose, moment, -1))
    )
    is_due = np.bincount(moment, is_later) > 0
    due = np.append(np.flatnonzero(is_due), np.inf)
    first_missed = due[np.searchsorted(due, last_dose, "right")]
    discontinued = np.where(first_missed <= last, first_missed, np.inf)
    dosing = _at_risk(last_dose, moment[is_later]).sum()
    return {
        "subjects": len(present),
        "people": people,
        "attendance": np.where(is_dose, 1, people / _at_risk(last, moment)),
        "stopping": _hazard(last + 1, last + 1, n_moments),
        "discontinuation": _hazard(discontinued, np.minimum(first_missed, last), n_moments, is_due),
        "interruption": float(1 - people[is_later].sum() / dosing) if dosing else 0.0,
    }


def reductions(
    subject: np.ndarray, size: np.ndarray, usual: np.ndarray, is_later: np.ndarray
) -> dict[str, Any]:
    """The fields of `Arm` on reduced doses. All arrays are per recorded row."""
    is_lower = (size > 0) & (size < LOWER * usual) & is_later
    if (reduced := len(np.unique(subject[is_lower]))) < MIN_PEOPLE:
        return {"reduction": 0.0, "reduced_to": 1.0}
    return {
        "reduction": reduced / max(int((is_later & ~is_lower).sum()), 1),
        "reduced_to": round(float((size[is_lower] / usual[is_lower]).mean()), 1),
    }


def _at_risk(last: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """How many subjects last until each moment."""
    return len(last) - np.searchsorted(np.sort(last), moments)


def _hazard(
    event: np.ndarray, followed: np.ndarray, n_moments: int, is_possible: np.ndarray | bool = True
) -> np.ndarray:
    """Per moment, the rate of an event. A moment at which few have it shares one pooled rate."""
    moments = np.arange(n_moments)
    counts = np.bincount(event[event < n_moments].astype(int), minlength=n_moments)
    at_risk = _at_risk(followed, moments) * is_possible
    is_usual = counts >= MIN_PEOPLE
    pooled = counts[~is_usual].sum() / max(at_risk[~is_usual].sum(), 1)
    return np.where(is_usual, counts / at_risk.clip(1), pooled) * is_possible
