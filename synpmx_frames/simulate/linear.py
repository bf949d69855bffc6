"""Closed forms for linear models with one to three compartments.

The central amount is a weighted sum of modes that each decay at one rate. The modes are carried
from dose to dose, so the cost is that of the doses plus the samples, not their product.
"""

from __future__ import annotations

import numpy as np

from synpmx_frames.simulate.course import Course, in_step
from synpmx_frames.simulate.model import Parameters, StructuralModel


def concentration(model: StructuralModel, parameters: Parameters, course: Course) -> np.ndarray:
    """The concentration at each sample."""
    decay, weight = _modes(model, parameters)
    ka = parameters["ka"] if model.route == "oral" else None
    profile, time = course.profile, course.time
    # Just after each change: the modes, and the depot's amount or else the infusion rate.
    modes = np.zeros((len(decay), len(time)))
    supply = (course.rate_change if ka is None else course.bolus).copy()
    if ka is None:
        modes += course.bolus

    def carried(since: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
        rates = decay[:, profile[since]]
        absorption = 0.0 if ka is None else ka[profile[since]]
        inflow = supply[since] if ka is None else supply[since] * absorption
        kept = modes[:, since] * np.exp(-rates * elapsed)
        return kept + inflow * _convolved(rates, absorption, elapsed)

    steps = in_step(profile)
    next(steps, None)
    for now in steps:
        elapsed = time[now] - time[now - 1]
        modes[:, now] += carried(now - 1, elapsed)
        supply[now] += supply[now - 1] * (1 if ka is None else np.exp(-ka[profile[now]] * elapsed))

    dosed = np.flatnonzero(course.last_change >= 0)
    since = course.last_change[dosed]
    at_sample = carried(since, course.sample_time[dosed] - time[since])
    result = np.zeros(len(course.sample_time))
    result[dosed] = (weight[:, profile[since]] * at_sample).sum(axis=0)
    return result.clip(0)


def _modes(model: StructuralModel, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """Each mode's rate and its concentration per unit of dose: a row per mode."""
    cl, v = parameters["cl"], parameters["v"]
    if not model.peripherals:
        return (cl / v)[None], (1 / v)[None]
    # Scaled by the square roots of the volumes, the rate matrix is symmetric, so its eigenvectors
    # stay well defined even where two rates coincide.
    size = len(model.peripherals) + 1
    matrix = np.zeros((len(cl), size, size))
    matrix[:, 0, 0] = cl / v
    for i, (flow, volume) in enumerate(model.peripherals, 1):
        matrix[:, 0, 0] += parameters[flow] / v
        matrix[:, i, i] = parameters[flow] / parameters[volume]
        matrix[:, i, 0] = -parameters[flow] / np.sqrt(v * parameters[volume])
    # One overflow would make the whole batch raise, so it spoils only its own profile.
    overflows = ~np.isfinite(matrix).all(axis=(1, 2))
    matrix[overflows] = 0
    rates, vectors = np.linalg.eigh(matrix)
    rates[overflows] = np.nan
    return rates.T.clip(0), vectors[:, 0].T ** 2 / v


def _convolved(a: np.ndarray, b: np.ndarray | float, t: np.ndarray) -> np.ndarray:
    """(exp(-a t) - exp(-b t)) / (b - a), which tends to t exp(-a t) as the rates meet."""
    gap = np.maximum(np.abs(a - b) * t, 1e-300)
    return t * np.exp(-np.minimum(a, b) * t) * (-np.expm1(-gap) / gap)
