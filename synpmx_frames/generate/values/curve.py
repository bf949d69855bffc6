"""An endpoint's typical curve: a penalised regression on time, time after dose and exposure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.values.places import Places
from synpmx_frames.generate.values.restraint import Restraint

CHUNK = 20_000
PENALTIES = np.geomspace(0.01, 3000, 12)
# What cross-validation charges for each degree of freedom.
CENTRE_CAUTION = 0.8
SPREAD_CAUTION = 1.5
MAX_KNOTS = 24
MIN_SUPPORT = 8  # values per knot


@dataclass(frozen=True)
class Terms:
    clock_knots: np.ndarray
    tad_knots: np.ndarray
    exposure_range: np.ndarray  # lowest, mean and highest, by rate
    n_arms: int
    n_settings: int


@dataclass(frozen=True)
class Curve:
    terms: Terms
    coefficients: np.ndarray  # two columns: the centre, and the square root of the spread
    bend: float  # values are modelled as asinh(value / bend): logarithmic above it; 0 is linear
    limits: np.ndarray  # the least and most of each, so that nothing is extrapolated far

    def at(self, places: Places) -> tuple[np.ndarray, np.ndarray]:
        """The typical value on the modelled scale, and the spread around it."""
        rows = np.arange(len(places.clock))
        parts = [
            _design(self.terms, places[rows[start : start + CHUNK]]) @ self.coefficients
            for start in range(0, len(rows), CHUNK)
        ]
        centre, root = np.concatenate(parts).clip(*self.limits).T
        return centre, root**2


def straightened(values: np.ndarray, bend: float) -> np.ndarray:
    return np.arcsinh(values / bend) if bend else values


def bent(values: np.ndarray, bend: float) -> np.ndarray:
    return np.sinh(values) * bend if bend else values


def quantiles_of(values: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` values with equally many between them, kept off the lone extremes."""
    ordered = np.sort(values)
    if not len(ordered):
        return np.zeros(1)
    margin = min(2, (len(ordered) - 1) // 2)
    return np.unique(ordered[np.linspace(margin, len(ordered) - 1 - margin, most).astype(int)])


def knots_of(times: np.ndarray, most: int) -> np.ndarray:
    """Quantiles in which each distinct time counts too, so a thinly sampled phase has knots."""
    distinct = np.unique(times)
    evened = np.append(times, distinct.repeat(len(times) // max(len(distinct), 1)))
    inner = quantiles_of(times, 2)
    return np.unique(quantiles_of(evened, most).clip(inner[0], inner[-1]))


def hats(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The basis of functions that are linear between the knots and flat beyond them."""
    place = np.interp(values, knots, np.arange(len(knots)))
    left, rows = place.astype(int), np.arange(len(place))
    basis = np.zeros((len(place), len(knots)))
    basis[rows, np.minimum(left + 1, len(knots) - 1)] = place - left
    basis[rows, left] = 1 - (place - left)
    return basis


def fit_curve(
    places: Places, values: np.ndarray, bends: list[float], restraint: Restraint
) -> Curve:
    """Fit on whichever scale in `bends` is likeliest."""
    dosed = places.tad >= 0
    n_knots = int(np.clip(len(values) // max(restraint.cell_people, MIN_SUPPORT), 2, MAX_KNOTS))
    exposure = places.exposure[dosed] if dosed.any() else places.exposure
    terms = Terms(
        restraint.shown(knots_of(places.clock, n_knots), places.clock, places.subject),
        restraint.shown(knots_of(places.tad[dosed], n_knots), places.tad, places.subject),
        np.round([exposure.min(axis=0), exposure.mean(axis=0), exposure.max(axis=0)], 1),
        int(places.arm.max()) + 1,
        int(places.setting.max()) + 1,
    )
    design = _design(terms, places)
    targets = np.column_stack([straightened(values, bend) for bend in bends])

    solve = _ridge(design)
    residuals = targets - design @ solve(targets, CENTRE_CAUTION * restraint.caution)
    stretch = [np.log(np.hypot(values, bend)).mean() if bend else 0.0 for bend in bends]
    best = int(np.argmin(np.log(np.abs(residuals).mean(axis=0) + 1e-300) + stretch))
    root = np.sqrt(np.abs(residuals[:, best])) + 1e-9
    spreads = solve(root[:, None], SPREAD_CAUTION * restraint.caution)
    extremes = np.array([0.4, 2.5]) * root.mean()
    weight = (root.mean() / (design @ spreads).clip(*extremes)) ** 2

    solve_weighted = _ridge(design * weight)
    centres = solve_weighted(targets[:, [best]] * weight, CENTRE_CAUTION * restraint.caution)
    fitted = design @ centres
    slack = 0.15 * np.ptp(fitted)
    limits = np.column_stack([[fitted.min() - slack, fitted.max() + slack], extremes])
    return Curve(terms, np.hstack([centres, spreads]), bends[best], limits)


def _design(terms: Terms, places: Places) -> np.ndarray:
    """Columns are scaled by how freely each term may move: one penalty then serves them all."""
    dosed = (places.tad >= 0)[:, None]
    low, mean, high = terms.exposure_range
    exposure = (places.exposure.clip(low - 0.5, high + 0.5) - mean) * dosed
    clock = _smooth(hats(places.clock, terms.clock_knots))
    tad = _smooth(hats(places.tad, terms.tad_knots)) * dosed
    coarse_clock = hats(places.clock, _every_few(terms.clock_knots))
    dose = exposure[:, -1:].sum(axis=1, keepdims=True)  # zero where there are no doses
    blocks = [np.full(dosed.shape, 1e3), 10.0 * dosed, 3 * exposure, clock, tad]
    blocks += [0.7 * coarse_clock * dosed, 0.5 * coarse_clock * dose]
    if terms.n_arms > 1:
        blocks.append(0.5 * _by_level(coarse_clock, places.arm, terms.n_arms))
    if terms.n_settings > 1:
        blocks.append(
            0.7 * _by_level(np.hstack([tad, dosed]), places.setting - 1, terms.n_settings - 1)
        )
    return np.hstack(blocks)


def _every_few(knots: np.ndarray) -> np.ndarray:
    return np.unique(knots[np.linspace(0, len(knots) - 1, 5).astype(int)])


def _smooth(basis: np.ndarray) -> np.ndarray:
    """Tie each knot to its neighbours, so that the penalty falls on wiggles before trends."""
    index = np.arange(basis.shape[1])
    return basis @ np.exp(-np.abs(index[:, None] - index) / 1.5)


def _by_level(basis: np.ndarray, level: np.ndarray, n_levels: int) -> np.ndarray:
    is_level = level[:, None] == np.arange(n_levels)
    return (is_level[:, :, None] * basis[:, None, :]).reshape(len(basis), -1)


def _ridge(design: np.ndarray) -> Callable[[np.ndarray, float], np.ndarray]:
    """A solver that gives each target the ridge penalty that cross-validates best (GCV)."""
    strengths, axes = np.linalg.eigh(design.T @ design)
    strengths = strengths.clip(0)
    inverse = 1 / (strengths + PENALTIES[:, None])

    def solve(targets: np.ndarray, caution: float) -> np.ndarray:
        along = axes.T @ (design.T @ targets)
        gain = (2 * inverse - strengths * inverse**2) @ along**2
        spare = (len(design) - caution * (strengths * inverse).sum(axis=1)).clip(1e-3)
        error = ((targets**2).sum(axis=0) - gain).clip(0) / spare[:, None] ** 2
        return axes @ (along * inverse[error.argmin(axis=0)].T)

    return solve
