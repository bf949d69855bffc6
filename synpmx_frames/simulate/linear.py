"""Closed forms for linear models with one to three compartments.

The concentration is a weighted sum of modes, each a compartment that empties at one rate. A mode is
carried from sample to sample, and ADDL and SS are geometric series, so the cost is that of the dose
rows plus the samples.
"""

import numpy as np
lazy from scipy.linalg.blas import dtbsv

from synpmx_frames.simulate.course import Course, Inflow
from synpmx_frames.simulate.model import PERIPHERALS, Parameters, StructuralModel

SLOWEST_RATE = 1e-12  # infusions and steady states divide by the rate
CLOSEST_RATES = 1e-8  # ka is kept this far from the other rates, which costs as much as rounding
LARGEST_AMOUNT = 1e200
LOWEST_EXPONENT = -300  # what is left of a dose is then nothing, and `exp` is slow to underflow


def concentration(model: StructuralModel, parameters: Parameters, course: Course) -> np.ndarray:
    """The concentration at each sample."""
    rates, weights = disposition(parameters, len(model.peripherals) + 1)
    if model.route == "oral":
        rates, weights = absorbed(rates, weights, parameters["ka"])
    order = course.sampling.order
    profile = course.sample_profile[order]
    result = np.empty(len(order))
    result[order] = (weights[:, profile] * amounts(rates[:, profile], course.inflow)).sum(axis=0)
    return result.clip(0)


def disposition(parameters: Parameters, compartments: int) -> tuple[np.ndarray, np.ndarray]:
    """Each mode's rate and its concentration per unit of dose: a row per mode, slowest first."""
    cl, v = parameters["cl"], parameters["v"]
    if compartments == 1:
        return (cl / v)[None], (1 / v)[None]
    if compartments == 2:
        k10, k12, k21 = cl / v, parameters["q"] / v, parameters["q"] / parameters["v2"]
        gap = np.sqrt((k10 + k12 - k21) ** 2 + 4 * k12 * k21)
        fast = (k10 + k12 + k21 + gap) / 2
        slow = k10 * k21 / fast
        return np.array([slow, fast]), np.array([k21 - slow, fast - k21]) / (gap * v)
    # Scaled by the square roots of the volumes, the rate matrix is symmetric, so its eigenvectors
    # stay well defined even where two rates coincide.
    matrix = np.zeros((len(cl), 3, 3))
    matrix[:, 0, 0] = cl / v
    for i, (flow, volume) in enumerate(PERIPHERALS, 1):
        matrix[:, 0, 0] += parameters[flow] / v
        matrix[:, i, i] = parameters[flow] / parameters[volume]
        matrix[:, i, 0] = -parameters[flow] / np.sqrt(v * parameters[volume])
    # One overflow would make the whole batch raise, so it spoils only its own profile.
    overflows = ~np.isfinite(matrix).all(axis=(1, 2))
    matrix[overflows] = 0
    rates, vectors = np.linalg.eigh(matrix)
    vectors[overflows] = np.nan
    return rates.T, vectors[:, 0].T ** 2 / v


def absorbed(
    rates: np.ndarray, weights: np.ndarray, ka: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The modes of a dose that passes through a depot, which is the last of them."""
    is_close = (np.abs(ka - rates) < CLOSEST_RATES * ka).any(axis=0)
    ka = ka * (1 + 2 * CLOSEST_RATES * is_close)
    weights = weights * ka / (ka - rates)
    return np.concatenate([rates, ka[None]]), np.concatenate([weights, -weights.sum(axis=0)[None]])


def amounts(rates: np.ndarray, inflow: Inflow) -> np.ndarray:
    """At each sample, what a compartment with that sample's rate holds: a row per row of rates.

    With infusions, it is the current rate of infusion over k, less each past change of that rate
    over k, which decays as a bolus does.
    """
    rates = np.fmax(rates, SLOWEST_RATE)
    k = rates.take(inflow.sample, axis=1)
    is_infused = inflow.rate_change.any()
    left = np.exp(np.maximum(k * -inflow.age, LOWEST_EXPONENT))
    left *= inflow.bolus - inflow.rate_change / k if is_infused else inflow.bolus
    if (inflow.count != 1).any():
        step = k * -inflow.interval
        left *= np.expm1(step * inflow.count) / np.expm1(step)
    place = inflow.sample + rates.shape[1] * np.arange(len(rates))[:, None]
    added = np.bincount(place.ravel(), left.ravel(), rates.size)
    held = _carried(added, np.exp(rates * -inflow.elapsed).ravel()).reshape(rates.shape)
    if is_infused:
        held += _carried(inflow.net_rate_change, np.isfinite(inflow.elapsed) * 1.0) / rates
    return held


def _carried(added: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """x[i] = kept[i] x[i - 1] + added[i], which is a triangular system with one band."""
    if not len(added):
        return np.zeros(0)
    band = np.empty((2, len(added)), order="F")
    # Zero times NaN or infinity would carry one profile's overflow into the next.
    band[1, :-1] = -np.fmax(kept[1:], 0)
    finite = np.fmax(np.fmin(added, LARGEST_AMOUNT), -LARGEST_AMOUNT)
    return dtbsv(1, band, finite, lower=True, diag=True, overwrite_x=True)
