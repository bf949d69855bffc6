"""Decide which doses an endpoint follows, and under which model."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from synpmx_frames.generate.kinetics import screen, starts
from synpmx_frames.generate.kinetics.estimation import Effects, Estimate, Start, estimate
from synpmx_frames.generate.kinetics.profiles import Profiles
from synpmx_frames.generate.kinetics.rows import Concentrations
from synpmx_frames.generate.kinetics.structure import Structure, is_by, predict
from synpmx_frames.simulate.course import Dosing

FEWEST_SAMPLES = 12  # measured after a dose
SEARCH_SAMPLES = 800  # what so many cannot tell apart does not show in a synthetic table either
SEARCH_SUBJECTS = 24  # at least, so that omega can be estimated however rich the sampling
SEARCH_TOLERANCE = 3.0  # in deviance, which is about what BIC charges for one number
LEAST_GAIN = 0.15  # of a pooled curve over a level line: about that share of the variance
NEAR_GAIN = 0.3  # a pooled curve this close to the best is a candidate too
LARGEST_SIGMA = 0.9  # with a 30-fold range about each subject's own curve, it explains nothing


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


@dataclass(frozen=True)
class Selection:
    profiles: Profiles
    estimate: Estimate
    candidates: list[Estimate]


def fit_endpoint(doses: Dosing, samples: Concentrations, n_subjects: int) -> KineticFit | None:
    """Fit the endpoint to whichever routes it follows, or None if it is no concentration."""
    found = select_model(doses, samples)
    return _for_everyone(found, doses, samples, n_subjects) if found else None


def fit_kinetics(doses: Dosing, samples: Concentrations, n_subjects: int) -> KineticFit | None:
    """As `fit_endpoint`, for doses that are known to be all of one drug."""
    found = select_model(doses, samples, choose_routes=False)
    return _for_everyone(found, doses, samples, n_subjects) if found else None


def select_model(
    doses: Dosing,
    samples: Concentrations,
    *,
    choose_routes: bool = True,
    wanted: Structure | None = None,
    is_known: bool = False,
) -> Selection | None:
    """Choose a structure on some of the subjects, and estimate it on all.

    Of a `wanted` structure only the label matters, not the routes. If the endpoint `is_known` to
    be a concentration, it is fitted however unlike one it looks.
    """
    with np.errstate(all="ignore"):
        return _select(doses, screen.with_limits(samples), choose_routes, wanted, is_known)


def refine(profiles: Profiles, start: Start, effects: Effects | None = None) -> Estimate | None:
    tolerance = 0.1 + profiles.shape[0] / 500
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        return estimate(profiles, start, effects, tolerance=tolerance, iterations=40, is_final=True)
    return None


def _select(
    doses: Dosing,
    samples: Concentrations,
    choose_routes: bool,
    wanted: Structure | None,
    is_known: bool,
) -> Selection | None:
    since_dose = screen.since_dose(doses, samples)
    is_dosed = ~np.isnan(since_dose)
    is_telling = (since_dose > 0) & (samples.cens == 0) & (samples.value > 0)
    if is_telling.sum() < FEWEST_SAMPLES:
        return None
    if not is_known and (screen.has_baseline(samples, is_dosed) or screen.never_falls(samples)):
        return None
    is_searched = is_dosed & np.isin(
        samples.subject, _some_subjects(doses, samples.subject[is_telling])
    )
    few = Profiles(doses, samples[is_searched])
    early, late = np.quantile(since_dose[is_telling], [0.03, 0.97])
    curves = starts.pooled_curves(few, early, late, choose_routes=choose_routes)
    # Doses that are chosen for each subject hide the curve between subjects, but not within them.
    if not (is_known or max(curves[0].gain, curves[0].gain_within / 2) > LEAST_GAIN):
        return None
    curves = [c for c in curves if not wanted or c.structure.absorption == wanted.absorption]
    if not curves or not np.isfinite(curves[0].gain):
        return None
    routes = curves[0].structure.routes
    if not is_by(doses, routes)[doses.amount > 0].all() and choose_routes:
        return _select(doses[is_by(doses, routes)], samples, False, wanted, is_known)

    firsts = [
        starts.first_start(curve, few)
        for curve in curves
        if set(curve.structure.routes) == set(routes) and curve.gain > curves[0].gain - NEAR_GAIN
    ]
    candidates = _search(few, firsts[:2], early, wanted)
    suitable = [c for c in candidates if not wanted or c.structure.label == wanted.label]
    if not suitable:
        return None
    best = min(suitable, key=lambda candidate: candidate.bic)
    everyone = few if (is_searched == is_dosed).all() else Profiles(doses, samples[is_dosed])
    final = refine(everyone, starts.for_subjects(best, few.subjects, everyone))
    if not final or (final.sigma > LARGEST_SIGMA and not is_known):
        return None
    return Selection(everyone, final, candidates)


def _search(
    profiles: Profiles, firsts: list[Start], early: float, wanted: Structure | None
) -> list[Estimate]:
    """Change one part at a time in the best model so far, while that lowers the BIC."""
    tried: dict[Structure, Estimate | None] = {}
    best: Estimate | None = None
    # With nothing to choose, a fit here only gives the final one its start.
    iterations = 3 if wanted and [s.structure.label for s in firsts] == [wanted.label] else 25

    def is_better(start: Start) -> bool:
        nonlocal best
        to_beat, fitted = best.bic if best else np.inf, None
        if wanted and best and start.structure.label != best.structure.label:
            to_beat = np.inf
        with suppress(np.linalg.LinAlgError):
            fitted = estimate(
                profiles, start, tolerance=SEARCH_TOLERANCE, iterations=iterations, to_beat=to_beat
            )
        tried[start.structure] = fitted
        if fitted and fitted.bic < to_beat:
            best = fitted
        return bool(fitted) and best is fitted

    for start in firsts:
        is_better(start)
    while best and any(
        is_better(starts.start_from(best, structure, profiles, early))
        for structure in _neighbours(best.structure, profiles, wanted)
        if structure not in tried
    ):
        pass
    return [fitted for fitted in tried.values() if fitted]


def _neighbours(
    structure: Structure, profiles: Profiles, wanted: Structure | None
) -> Iterator[Structure]:
    # The lag comes first, since a missing lag distorts every other parameter. It may go again.
    if structure.oral and (not wanted or wanted.lag > structure.lag):
        yield replace(structure, lag=not structure.lag)
    if structure.compartments < (wanted.compartments if wanted else 3):
        yield replace(structure, compartments=structure.compartments + 1)
    # Fast absorption and a distribution phase look alike until both are in the model.
    infused = set(profiles.doses.route[profiles.doses.duration > 0].tolist())
    if not wanted and len(structure.routes) <= starts.MOST_ROUTES:
        for route in sorted(set(structure.routes) - infused):
            direct, oral = (
                tuple(sorted({*own} ^ {route})) for own in (structure.direct, structure.oral)
            )
            if oral:
                yield replace(structure, direct=direct, oral=oral)
            if oral and not structure.oral and starts.shows_late(profiles):
                yield replace(structure, direct=direct, oral=oral, lag=True)


def _some_subjects(doses: Dosing, sample_subject: np.ndarray) -> np.ndarray:
    """Subjects taken evenly through the table, and a few with each route, however rare it is."""
    subjects = np.unique(sample_subject)
    n = max(len(subjects) * SEARCH_SAMPLES // len(sample_subject), SEARCH_SUBJECTS)
    if n > 0.8 * len(subjects):
        return np.unique(doses.subject)
    # Steps of the golden ratio fall in with no repeating pattern of arms.
    chosen = subjects[np.argsort(np.arange(len(subjects)) * 0.6180339887 % 1)[:n]]
    given = doses[(doses.amount > 0) & np.isin(doses.subject, subjects)]
    by_route = (np.unique(given.subject[given.route == r])[:3] for r in np.unique(given.route))
    return np.concatenate([chosen, *by_route])


def _for_everyone(found: Selection, doses: Dosing, samples: Concentrations, n: int) -> KineticFit:
    best, subjects = found.estimate, found.profiles.subjects
    modes, covariances = np.tile(best.typical, (n, 1)), np.tile(best.omega, (n, 1, 1))
    modes[subjects], covariances[subjects] = best.modes, best.covariances
    at = (samples.profile, samples.time, samples.follows)
    by_bic = sorted(found.candidates, key=lambda candidate: -candidate.bic)
    return KineticFit(
        structure=best.structure,
        typical=best.typical,
        omega=best.omega,
        sigma=float(best.sigma),
        floor=float(best.floor),
        modes=modes,
        covariances=covariances,
        informed=np.isin(np.arange(n), subjects),
        predicted=predict(best.structure, modes, doses, *at),
        log_likelihood=float(-best.deviance / 2),
        bic=float(best.bic),
        candidates={candidate.structure.label: float(candidate.bic) for candidate in by_bic},
    )
