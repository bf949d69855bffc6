"""Decide whether an endpoint is a concentration, of which doses, and under which model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from synpmx_frames.generate.kinetics import starts
from synpmx_frames.generate.kinetics.estimation import Estimate, Start, estimate
from synpmx_frames.generate.kinetics.profiles import Profiles
from synpmx_frames.generate.kinetics.rows import Concentrations
from synpmx_frames.generate.kinetics.structure import Structure, is_by, predict
from synpmx_frames.simulate.course import Dosing
from synpmx_frames.table import ragged

FEWEST_SAMPLES = 12
SEARCH_SAMPLES = 800  # what so many cannot tell apart does not show in a synthetic table either
LEAST_GAIN = 0.15  # of a pooled curve over a level line: about that share of the variance


@dataclass(frozen=True)
class KineticFit:
    """Parameters are logs, in the order of `structure.names`. `residuals.py` states the error."""

    structure: Structure
    typical: np.ndarray
    omega: np.ndarray
    sigma: float
    floor: float
    modes: np.ndarray  # per subject; `typical` for one who is not `informed`
    covariances: np.ndarray  # per subject, given their samples
    informed: np.ndarray  # per subject, whether they have a sample after a dose
    predicted: np.ndarray  # per sample, from the subject's own parameters
    log_likelihood: float  # of the samples after a dose
    bic: float
    candidates: dict[str, float]  # each one's BIC, on the subjects that the search used


def fit_endpoint(doses: Dosing, samples: Concentrations, n_subjects: int) -> KineticFit | None:
    """Fit the endpoint to whichever routes it follows, or None if it is no concentration."""
    return _fit(doses, samples, n_subjects, choose_routes=True)


def fit_kinetics(doses: Dosing, samples: Concentrations, n_subjects: int) -> KineticFit | None:
    """As `fit_endpoint`, for doses that are known to be all of one drug."""
    return _fit(doses, samples, n_subjects, choose_routes=False)


def _fit(doses: Dosing, samples: Concentrations, n: int, choose_routes: bool) -> KineticFit | None:
    if not (found := search(doses, samples, choose_routes=choose_routes)):
        return None
    profiles, best, candidates = found
    modes, covariances = np.tile(best.typical, (n, 1)), np.tile(best.omega, (n, 1, 1))
    modes[profiles.subjects], covariances[profiles.subjects] = best.modes, best.covariances
    return KineticFit(
        structure=best.structure,
        typical=best.typical,
        omega=best.omega,
        sigma=float(best.sigma),
        floor=float(best.floor),
        modes=modes,
        covariances=covariances,
        informed=np.isin(np.arange(n), profiles.subjects),
        predicted=predict(
            best.structure, modes, doses, samples.profile, samples.time, samples.follows
        ),
        log_likelihood=float(-best.deviance / 2),
        bic=float(best.bic),
        candidates=candidates,
    )


def search(
    doses: Dosing, samples: Concentrations, *, choose_routes: bool
) -> tuple[Profiles, Estimate, dict[str, float]] | None:
    """The samples used, the best model's estimate, and the BIC of each candidate."""
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        return _search(doses, _with_limits(samples), choose_routes)
    return None


def _search(
    doses: Dosing, samples: Concentrations, choose_routes: bool
) -> tuple[Profiles, Estimate, dict[str, float]] | None:
    if (dosed := _after_a_dose(doses, samples)) is None:
        return None
    few = Profiles(doses, _of_some_subjects(dosed))
    since_dose = _since_dose(few.doses, few.samples)
    if not (since_dose > 0).any() or (few.value[few.is_measured] > 0).sum() < FEWEST_SAMPLES:
        return None
    curves = starts.pooled_curves(few, since_dose, choose_routes=choose_routes)
    routes = curves[0].structure.routes
    if not curves[0].gain > LEAST_GAIN:
        return None
    if set(routes) != set(doses.route[doses.amount > 0].tolist()):
        return _search(doses[is_by(doses, routes)], samples, False)

    early = np.quantile(since_dose[since_dose > 0], 0.03)
    tried: dict[Structure, Estimate | None] = {}
    best = None

    def attempt(start: Start) -> bool:
        nonlocal best
        to_beat = best.bic if best else np.inf
        fitted = tried[start.structure] = None
        with suppress(np.linalg.LinAlgError):
            fitted = estimate(few, start, tolerance=0.5, iterations=25, to_beat=to_beat)
        tried[start.structure] = fitted
        if is_best := bool(fitted and fitted.bic < to_beat):
            best = fitted
        return is_best

    for curve in [curve for curve in curves if set(curve.structure.routes) == set(routes)][:2]:
        if curve.gain > curves[0].gain - 0.3:
            attempt(starts.first_start(curve, few))
    infused = set(doses.route[doses.duration > 0].tolist())
    while best and any(
        attempt(starts.start_from(best, structure, early))
        for structure in _larger(best.structure, infused)
        if structure not in tried
    ):
        pass
    if not best:
        return None
    everyone = few if len(few.subjects) == len(np.unique(dosed.subject)) else Profiles(doses, dosed)
    start = best if everyone is few else starts.for_subjects(best, everyone.shape[0])
    final = estimate(everyone, start, tolerance=0.1 + everyone.shape[0] / 500, iterations=40)
    candidates = {s.label: float(fitted.bic) for s, fitted in tried.items() if fitted}
    return (everyone, final, candidates) if final else None


def _larger(structure: Structure, infused: set[int]) -> Iterator[Structure]:
    if structure.compartments < 3:
        yield replace(structure, compartments=structure.compartments + 1)
    if structure.oral:
        yield replace(structure, lag=True)
    elif not infused & set(structure.direct):
        yield replace(structure, direct=(), oral=structure.direct)


def _with_limits(samples: Concentrations) -> Concentrations:
    """Values piled at the lowest, and zeros, stand for anything below the next lowest."""
    samples = samples[np.isfinite(samples.value) & np.isfinite(samples.time)]
    value, is_measured = samples.value, samples.cens == 0
    lowest = value[is_measured].min(initial=np.inf)
    is_lowest = is_measured & (value == lowest)
    limit = value[is_measured & (value > max(lowest, 0))].min(initial=np.inf)
    is_piled = is_lowest.sum() >= max(3, 0.02 * len(value))
    is_below = (is_lowest & (is_piled or lowest == 0)) | ((samples.cens == 1) & (value <= 0))
    if np.isinf(limit):
        return samples
    return replace(
        samples, value=np.where(is_below, limit, value), cens=np.where(is_below, 1, samples.cens)
    )


def _after_a_dose(doses: Dosing, samples: Concentrations) -> Concentrations | None:
    """None if the values before any dose, or the negative ones, rule out a concentration."""
    is_dosed = ~np.isnan(_since_dose(doses, samples))
    values = np.where(samples.cens == 1, 0, samples.value)
    measured = values[is_dosed & (samples.cens == 0)]
    if len(measured) < FEWEST_SAMPLES:
        return None
    low, high = np.quantile(measured, [0.05, 0.9])
    before = ragged.group_mean(
        np.abs(values[~is_dosed]), samples.subject[~is_dosed], samples.subject.max() + 1
    )
    has_baseline = (before > 0.2 * high).sum() > max((before <= 0.2 * high).sum(), 2)
    return None if has_baseline or low <= -0.2 * high else samples[is_dosed]


def _since_dose(doses: Dosing, samples: Concentrations) -> np.ndarray:
    """The time since the latest dose that gave any drug, or NaN."""
    given = doses[doses.amount > 0]
    given = given[np.lexsort((given.time, given.profile))]
    time = np.where(samples.follows, np.nextafter(samples.time, np.inf), samples.time)
    last = ragged.last_before(given.profile, given.time, samples.profile, time)
    since, interval = (
        samples.time - ragged.pick(given.time, last),
        ragged.pick(given.interval, last),
    )
    repeats = np.fmin(np.ceil(since / interval) - 1, ragged.pick(given.repeats, last)).clip(0)
    return since - repeats * interval


def _of_some_subjects(samples: Concentrations) -> Concentrations:
    """Subjects taken evenly through the table, so that every arm and pooled study has some."""
    subjects = np.unique(samples.subject)
    wanted = max(int(len(subjects) * SEARCH_SAMPLES / len(samples.time)), 24)
    if wanted > 0.8 * len(subjects):
        return samples
    # Steps of the golden ratio fall in with no repeating pattern of arms.
    chosen = np.argsort(np.arange(len(subjects)) * 0.6180339887 % 1)[:wanted]
    return samples[np.isin(samples.subject, subjects[chosen])]
