"""The residual error: asinh(y / floor) = asinh(f / floor) + sigma * eps.

Its SD is about sigma * sqrt(f^2 + floor^2), so it is lognormal for a floor near 0, additive for a
large one, and combined in between. A censored value counts by its probability (Beal's M3 method).
"""

import numpy as np
lazy from scipy.special import log_ndtr

from synpmx_frames.generate.kinetics.profiles import Profiles

OUTLYING = 4.0  # SDs, beyond which a residual's pull falls as the inverse square
SMALLEST_SIGMA = 1e-3  # simulated data may have no residual error at all
FLOOR_STEPS = np.array([1, 1 / 5, 1 / 2, 1 / 1.25, 1.25, 2, 5])
LOG_ROOT_2PI = np.log(2 * np.pi) / 2


def standardised(
    value: np.ndarray, predicted: np.ndarray, sigma: float | np.ndarray, floor: float | np.ndarray
) -> np.ndarray:
    # One log takes under half the time of two asinh.
    observed, expected = (y + np.sqrt(y * y + floor * floor) for y in (value, predicted))
    return np.log(observed / expected) / sigma


def weighed(z: np.ndarray, profiles: Profiles) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For residuals in SDs: minus twice the log density, and half its slope and its curvature."""
    within = OUTLYING / np.maximum(np.abs(z), OUTLYING)  # 1 unless the residual is outlying
    weight = within * within * within
    cost, pull = (z * within) ** 2 + 2 * OUTLYING**2 * (1 - within), z * weight
    if (censored := np.flatnonzero(profiles.cens)).size:
        side = profiles.cens.ravel()[censored]
        room = side * z.ravel()[censored]
        is_outlying, room = room < -OUTLYING, np.maximum(room, -OUTLYING)
        log_chance = log_ndtr(room)
        hazard = np.exp(-room * room / 2 - LOG_ROOT_2PI - log_chance)
        beyond = is_outlying * (cost.ravel()[censored] - OUTLYING**2)
        fading = np.where(is_outlying, within.ravel()[censored], 1)
        cost.ravel()[censored] = beyond - 2 * log_chance
        pull.ravel()[censored] = -side * hazard * fading**2
        weight.ravel()[censored] = hazard * (hazard + room) * fading**3
    return cost, pull, weight


def log_scale(profiles: Profiles, sigma: float, floor: float) -> float:
    """Minus twice the log of the factor that turns a density of `z` into one of the values."""
    values = profiles.value[profiles.is_measured]
    return np.log(2 * np.pi * sigma**2 * (values**2 + floor**2)).sum()


def next_error(
    profiles: Profiles,
    predicted: np.ndarray,
    leverage: np.ndarray,
    sigma: float,
    floor: float,
    move_floor: bool,
) -> tuple[float, float]:
    """A likelier sigma and floor. A sample counts for less, the more its prediction follows it."""
    rows = profiles.is_measured
    y, f, df = profiles.value[rows], predicted[rows], 1 - leverage[rows]
    total_df = max(len(y) - leverage.sum(), 1)
    z = standardised(profiles.value, predicted, sigma, floor)
    squares = (z * weighed(z, profiles)[1]).sum()
    sigma = max(sigma * np.sqrt(np.clip(squares / total_df, 0.1, 4)), SMALLEST_SIGMA)
    if not move_floor:
        return sigma, floor

    floors = np.clip(floor * FLOOR_STEPS, *profiles.range_of_floors)[:, None]
    squares = standardised(y, f, 1, floors) ** 2
    # Outliers are told at the present floor, and keep their lower weight at the others.
    squares /= np.maximum(squares[0] / (OUTLYING * sigma) ** 2, 1) ** 1.5
    sums = squares.sum(axis=1) + SMALLEST_SIGMA**2
    sigmas = sigma * np.sqrt(sums / sums[0])
    cost = df.sum() * np.log(sums) + np.log(y * y + floors * floors) @ df
    if (rows := profiles.cens != 0).any():
        z = standardised(profiles.value[rows], predicted[rows], sigmas[:, None], floors)
        cost -= 2 * log_ndtr(np.maximum(z * profiles.cens[rows], -OUTLYING)).sum(axis=1)
    best = np.argmin(cost)
    return sigmas[best], floors[best, 0]
