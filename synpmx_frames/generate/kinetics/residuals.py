"""The residual error: asinh(y / floor) = asinh(f / floor) + sigma * eps.

Its SD is about sigma * sqrt(f^2 + floor^2), so it is lognormal for a floor near 0, additive for a
large one, and combined in between. A censored value counts by its probability (Beal's M3 method).
"""

from __future__ import annotations

import numpy as np

from synpmx_frames.generate.kinetics.profiles import Profiles

OUTLYING = 3.0  # SDs, beyond which a residual's pull falls off as in a t distribution
LOG_ROOT_2PI = np.log(2 * np.pi) / 2


def weighed(z: np.ndarray, profiles: Profiles) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For residuals in SDs: minus twice the log density, and half its slope and its curvature."""
    squares = z * z
    excess = np.maximum(squares / OUTLYING**2, 1)
    cost = squares / excess + OUTLYING**2 * np.log(excess)
    pull, weight = z / excess, 1 / excess
    if (censored := np.flatnonzero(profiles.cens)).size:
        from scipy.special import log_ndtr

        side = profiles.cens.ravel()[censored]
        room = side * z.ravel()[censored]
        is_outlying, room = room < -OUTLYING, np.maximum(room, -OUTLYING)
        log_chance = log_ndtr(room)
        hazard = np.exp(-room * room / 2 - LOG_ROOT_2PI - log_chance)
        beyond = is_outlying * (cost.ravel()[censored] - OUTLYING**2)
        fading = np.where(is_outlying, weight.ravel()[censored], 1)
        cost.ravel()[censored] = beyond - 2 * log_chance
        pull.ravel()[censored] = -side * hazard * np.sqrt(fading) ** is_outlying
        weight.ravel()[censored] = hazard * (hazard + room) * fading
    return cost, pull, weight


def log_scale(profiles: Profiles, sigma: float, floor: float) -> float:
    """Minus twice the log of the factor that turns a density of `z` into one of the values."""
    values = profiles.value[profiles.is_measured]
    return np.log(2 * np.pi * sigma**2 * (values**2 + floor**2)).sum()


def floors(profiles: Profiles) -> np.ndarray:
    """The floors to choose from, between lognormal and additive error."""
    sizes = np.abs(profiles.value[profiles.is_present])
    low, high = np.quantile(sizes[sizes > 0], [0.02, 0.98])
    return np.geomspace(low / 4, high * 4, 14)


def best_floor(
    profiles: Profiles, predicted: np.ndarray, variance: np.ndarray, choices: np.ndarray
) -> tuple[float, float]:
    """The likeliest floor and its sigma, given individual predictions and their variance."""
    y, f, variance = (x[profiles.is_measured] for x in (profiles.value, predicted, variance))
    floor = choices[:, None]
    squares = (np.arcsinh(y / floor) - np.arcsinh(f / floor)) ** 2
    squares += variance / (f * f + floor * floor)
    spread = squares.mean(axis=1, keepdims=True)
    for _ in range(2):
        spread = np.minimum(squares, OUTLYING**2 * spread).mean(axis=1, keepdims=True)
    excess = np.maximum(squares / (OUTLYING**2 * spread), 1)
    cost = np.log(spread * (y * y + floor * floor)) + OUTLYING**2 * np.log(excess)
    best = np.argmin(cost.sum(axis=1))
    return choices[best], np.sqrt(spread[best, 0])
