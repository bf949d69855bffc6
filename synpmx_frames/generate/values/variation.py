"""Split normal scores into each subject's smooth course and noise, and draw both anew."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.values.curve import hats, knots_of, quantiles_of
from synpmx_frames.generate.values.margins import Ranks
from synpmx_frames.generate.values.places import Places
from synpmx_frames.generate.values.restraint import Restraint
from synpmx_frames.table import ragged

ITERATIONS = 10
PRIOR_SUBJECTS = 2.0
PRIOR_VALUES = 6.0
MAX_KNOTS = 8
MAX_PHASES = 6
MAX_BLENDED = 3
PERSISTENCES = np.linspace(-0.2, 0.95, 8)
CHUNK = 50_000


@dataclass(frozen=True)
class Variation:
    clock_knots: np.ndarray
    tad_knots: np.ndarray
    loadings: np.ndarray  # knots by principal components of the smooth part
    n_blended: int  # leading components that go with the subject's other scores
    phase_edges: np.ndarray  # of time after dose or, with no doses, of the clock
    noise: np.ndarray  # its variance in each phase
    persistence: float  # its correlation from one sample to the next

    def shapes(self, places: Places) -> np.ndarray:
        return _basis(places, self.clock_knots, self.tad_knots) @ self.loadings

    def components(self, places: Places, scores: np.ndarray, n: int) -> np.ndarray:
        """Each subject's expected leading components; NaN for one without observations."""
        found = np.full((n, self.n_blended), np.nan)
        starts = np.flatnonzero(ragged.opens(places.subject))
        edges = [*starts[np.unique(starts // CHUNK, return_index=True)[1]], len(scores)]
        for rows in map(np.arange, edges[:-1], edges[1:]):
            part = places[rows]
            is_first, prior = ragged.opens(part.subject), np.eye(self.loadings.shape[1])
            scale = self.noise[_phase(part, self.phase_edges)] ** -0.5
            shapes, first = self.shapes(part) * scale[:, None], np.flatnonzero(is_first)
            products = _products(shapes, np.cumsum(is_first) - 1, len(first))
            precision = products.reshape(-1, *prior.shape) + prior
            mean, _ = _posterior(shapes, scores[rows] * scale, first, precision)
            found[part.subject[first]] = mean[:, : self.n_blended]
        return found

    def draw(
        self, places: Places, blended: np.ndarray, tries: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Rows of standard normal scores at `places`, all from each subject's `blended` part."""
        shapes, variance = self.shapes(places), self.noise[_phase(places, self.phase_edges)]
        leading, others = np.split(shapes, [self.n_blended], axis=1)
        memory = self.persistence ** np.arange(1 + int(6 / (1 - abs(self.persistence))))
        scores = np.tile(np.einsum("ij,ij->i", leading, blended[places.subject]), (tries, 1))
        for row in scores:
            fresh = rng.standard_normal((len(blended), others.shape[1]))
            white = rng.standard_normal(len(variance) + len(memory) - 1)
            row += np.einsum("ij,ij->i", others, fresh[places.subject])
            row += np.sqrt(variance) * np.convolve(white, memory / np.linalg.norm(memory), "valid")
        return scores / np.sqrt(np.einsum("ij,ij->i", shapes, shapes) + variance)


def fit_variation(
    places: Places, ranks: Ranks, restraint: Restraint, rng: np.random.Generator
) -> Variation:
    """Fit by expectation-maximisation. Rows are in time order within each subject."""
    from scipy.special import ndtri

    is_first = ragged.opens(places.subject)
    first, subject = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    clock_knots, tad_knots = _knots(places, np.quantile(np.bincount(subject), 0.75))
    edges = quantiles_of(_elapsed(places), int(np.clip(len(subject) / 40, 1, MAX_PHASES)) + 1)[1:-1]
    clock_knots = restraint.shown(clock_knots, places.clock, subject)
    tad_knots = restraint.shown(tad_knots, places.tad, subject)
    edges = restraint.shown(edges, _elapsed(places), subject)
    phase, n_phases = _phase(places, edges), len(edges) + 1
    basis = _basis(places, clock_knots, tad_knots)
    prior = covariance = _smooth_prior(len(clock_knots), len(tad_knots))
    noise, counts = np.full(n_phases, 0.15), np.bincount(phase, minlength=n_phases)

    scores, weight = ranks.scores(), PRIOR_SUBJECTS * restraint.caution
    coarse = np.flatnonzero(ranks.high - ranks.low > 0.12)
    low, high = ndtri(ranks.low[coarse]), ndtri(ranks.high[coarse])
    if len(coarse):
        scores[coarse] = _between(low, high, 0, 1, rng)
    products = _products(basis, subject * n_phases + phase, len(first) * n_phases)
    products = products.reshape(len(first), n_phases, -1)
    for _ in range(ITERATIONS):
        precision = (1 / noise @ products).reshape(-1, *prior.shape) + np.linalg.inv(covariance)
        mean, spread = _posterior(basis, scores / noise[phase], first, precision)
        scatter = mean.T @ mean + spread.sum(axis=0)
        covariance = (scatter + weight * prior) / (len(first) + weight)
        misses = (scores - np.einsum("ij,ij->i", basis, mean[subject])) ** 2
        doubt = (products @ spread.reshape(len(first), -1, 1)).sum(axis=0)[:, 0]
        error = np.bincount(phase, misses, n_phases) + doubt
        usual = 0.6 * error.sum() / len(scores)  # about the median, which no wild phase can lift
        noise = ((error + PRIOR_VALUES * usual) / (counts + PRIOR_VALUES)).clip(1e-4)
        if len(coarse):  # a level or a censored value only says in which stretch the score lies
            wobble = np.linalg.cholesky(spread) @ rng.standard_normal((*mean.shape, 1))
            centre = np.einsum("ij,ij->i", basis[coarse], (mean + wobble[..., 0])[subject[coarse]])
            scores[coarse] = _between(low, high, centre, np.sqrt(noise[phase[coarse]]), rng)

    root = np.linalg.cholesky(covariance)
    explained, axes = np.linalg.eigh(root.T @ (basis.T @ basis / len(basis)) @ root)
    loadings = (root @ axes)[:, ::-1][:, : max((explained > 1e-3).sum(), 1)]
    loadings *= np.where((basis @ loadings).sum(axis=0) < 0, -1, 1)
    n_blended = int(np.clip((explained > 0.04).sum(), 1, MAX_BLENDED))
    persistence = _persistence(basis @ loadings, noise[phase], scores, ~is_first[1:])
    return Variation(clock_knots, tad_knots, loadings, n_blended, edges, noise, persistence)


def _elapsed(places: Places) -> np.ndarray:
    return np.where(places.tad >= 0, places.tad, places.clock)


def _phase(places: Places, edges: np.ndarray) -> np.ndarray:
    return np.searchsorted(edges, _elapsed(places), "right")


def _knots(places: Places, per_subject: float) -> tuple[np.ndarray, np.ndarray]:
    n_knots = int(np.clip(np.rint(per_subject / 1.8), 2 if per_subject > 1.5 else 1, MAX_KNOTS))
    dosed = places.tad >= 0
    # After a single dose the two clocks are one.
    if not dosed.any() or (places.tad[dosed] == places.clock[dosed]).mean() > 0.85 or n_knots < 3:
        return knots_of(places.clock, n_knots), np.zeros(0)
    return knots_of(places.clock, max(n_knots - 3, 2)), knots_of(places.tad[dosed], n_knots - 1)


def _basis(places: Places, clock_knots: np.ndarray, tad_knots: np.ndarray) -> np.ndarray:
    clock = hats(places.clock, clock_knots)
    return np.hstack([clock, hats(places.tad, tad_knots)]) if len(tad_knots) else clock


def _smooth_prior(*sizes: int) -> np.ndarray:
    block = np.repeat(np.arange(len(sizes)), sizes)
    place = np.concatenate([np.linspace(0, 1, size) for size in sizes])
    alike = 0.5 + 0.5 * np.exp(-2 * np.abs(place[:, None] - place))
    return 0.7 * alike * (block[:, None] == block) / np.count_nonzero(sizes)


def _products(basis: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    """Per group, the sum of its rows' outer products, flattened."""
    from scipy.sparse import csc_array

    rows = np.arange(len(group) + 1)
    adder = csc_array((np.ones(len(group)), group, rows), (n_groups, len(group)))
    return adder @ (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)


def _posterior(
    basis: np.ndarray, weighted_scores: np.ndarray, first: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Per subject, the mean and the covariance of their coefficients."""
    spread = np.linalg.inv(precision)
    evidence = np.add.reduceat(basis * weighted_scores[:, None], first)
    return (spread @ evidence[..., None])[..., 0], spread


def _between(
    low: np.ndarray,
    high: np.ndarray,
    centre: np.ndarray | float,
    spread: np.ndarray | float,
    rng: np.random.Generator,
) -> np.ndarray:
    from scipy.special import ndtr, ndtri

    start, end = ndtr((low - centre) / spread), ndtr((high - centre) / spread)
    share = (start + rng.random(len(low)) * (end - start)).clip(1e-12, 1 - 1e-12)
    return (centre + spread * ndtri(share)).clip(low, high)


def _persistence(
    shapes: np.ndarray, noise: np.ndarray, scores: np.ndarray, follows: np.ndarray
) -> float:
    """The noise correlation at which successive scores differ as much as the source's do."""
    if follows.sum() < 10:
        return 0.0
    total = np.sqrt((shapes**2).sum(axis=1) + noise)
    shapes, spread = shapes / total[:, None], np.sqrt(noise) / total
    unlinked = (np.diff(shapes, axis=0) ** 2).sum(axis=1) + spread[1:] ** 2 + spread[:-1] ** 2
    linked = 2 * spread[1:] * spread[:-1]
    # Mean sizes are matched, not mean squares, so that a few jumps do not roughen every profile.
    wanted = np.abs(np.diff(scores))[follows].mean() * np.sqrt(np.pi / 2)
    sizes = np.sqrt((unlinked - PERSISTENCES[:, None] * linked)[:, follows].clip(0)).mean(axis=1)
    return float(np.interp(-wanted, -sizes, PERSISTENCES))
