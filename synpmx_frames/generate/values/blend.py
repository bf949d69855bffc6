"""New subjects' scores: a blend of donors, topped up with noise to the cohort's correlations."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.numeric import square_root
from synpmx_frames.table import ragged

EXPLAINED = 0.9
MAX_AXES = 10
BARRIER = 1e6
EXACT_SEARCH_UP_TO = 5000
MIN_RELIABILITY = 0.35
CHANCE = 3.0  # a correlation whose squared z statistic is this large is halved


@dataclass(frozen=True)
class Copula:
    """The scores' normal distribution, given what the design has fixed."""

    slopes: np.ndarray  # given by drawn
    covariance: np.ndarray  # of the drawn scores around their regression


@dataclass(frozen=True)
class Donors(ragged.Aligned):
    index: np.ndarray  # subjects by k
    distance: np.ndarray  # infinite where the cohort has no further donor


def fit_copula(given: np.ndarray, scores: np.ndarray) -> Copula:
    """`given` is standardised. A score is a mean over what was observed, NaN if nothing was."""
    table = np.column_stack([given, scores])
    known, table = (~np.isnan(table)).astype(float), np.nan_to_num(table)
    pairs = (known.T @ known).clip(1)
    products = table.T @ table / pairs
    # A coarse or noisy score has a variance under 1, and its correlations are weakened to match.
    spread = np.sqrt(np.diag(products).clip(1e-12))
    observed = products / np.outer(spread, spread)
    gain = 1 / np.sqrt(np.diag(products).clip(MIN_RELIABILITY, 1))
    # Correlations that chance explains would only describe these particular subjects.
    evidence = (observed**2 * pairs / CHANCE) ** 3
    trust = evidence / (evidence + 1)
    n = given.shape[1]
    trust[:n, :n] = 1
    correlation = (observed * trust * np.outer(gain, gain)).clip(-1, 1)
    np.fill_diagonal(correlation, 1)
    root = square_root(correlation)
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    correlation = root @ root.T
    slopes = np.linalg.solve(correlation[:n, :n] + 0.02 * np.eye(n), correlation[:n, n:])
    explained = slopes.T @ correlation[:n, :n] @ slopes
    return Copula(slopes, correlation[n:, n:] - explained)


def nearest_donors(space: np.ndarray, route: np.ndarray, person: np.ndarray, k: int) -> Donors:
    """Each subject's k nearest other people on the same route, in the leading principal axes."""
    from scipy.spatial import cKDTree

    space = space - space.mean(axis=0)
    variances, axes = (part[..., ::-1] for part in np.linalg.eigh(space.T @ space))
    n_axes = np.searchsorted(np.cumsum(variances), EXPLAINED * variances.sum()) + 1
    points = np.column_stack([space @ axes[:, : min(n_axes, MAX_AXES)], route * BARRIER])
    is_large = len(points) > EXACT_SEARCH_UP_TO
    distance, index = cKDTree(points, leafsize=32).query(
        points,
        k + int(np.bincount(person).max()),
        eps=2.0 if is_large else 0,
        distance_upper_bound=BARRIER / 2,
        workers=-1 if is_large else 1,
    )
    index = index.clip(max=len(points) - 1)
    distance[person[index] == person[:, None]] = np.inf
    nearest = np.argsort(distance, axis=1, kind="stable")[:, :k]
    return Donors(*(np.take_along_axis(a, nearest, axis=1) for a in (index, distance)))


def donor_weights(distance: np.ndarray, cap: float, rng: np.random.Generator) -> np.ndarray:
    """Random weights that favour near donors (Guillaudeux et al., 2023), with none over the cap."""
    rank = rng.random(distance.shape).argsort(axis=1)
    weights = rng.exponential(size=distance.shape) * 0.5**rank / (distance + 1e-3)
    is_capped = np.zeros(distance.shape, bool)
    for _ in range(distance.shape[1]):
        free = np.where(is_capped, 0, weights)
        room = 1 - cap * is_capped.sum(axis=1, keepdims=True)
        share = room * free / free.sum(axis=1, keepdims=True).clip(1e-300)
        weights = np.where(is_capped, cap, share)
        if not (weights > cap).any():
            break
        is_capped |= weights > cap
    return weights.clip(max=cap)


def blended(
    scores: np.ndarray,
    donors: np.ndarray,
    weights: np.ndarray,
    is_label: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The donors' weighted mean. A category has no mean, so it comes from one of them."""
    blend = np.zeros((len(donors), scores.shape[1]))
    for donor, weight in zip(donors.T, weights.T, strict=True):
        blend += weight[:, None] * scores[donor]
    edges = np.cumsum(weights, axis=1)[:, :-1]
    for column in np.flatnonzero(is_label):
        chosen = (edges < rng.random((len(donors), 1))).sum(axis=1)
        blend[:, column] = scores[donors[np.arange(len(donors)), chosen], column]
    return blend


def draw_scores(
    copula: Copula,
    given: np.ndarray,
    rng: np.random.Generator,
    blend: np.ndarray | None = None,
    donor_share: float = 0.0,
) -> np.ndarray:
    """Scores for new subjects, with `donor_share` of their free variance taken from `blend`."""
    n, covariance = len(given), copula.covariance
    if not covariance.size:
        return np.zeros((n, 0))
    scores, noise = given @ copula.slopes, rng.standard_normal((n, len(covariance)))
    if blend is not None and blend.any():
        carried = blend.T @ blend / n
        scale = min(donor_share * np.trace(covariance) / np.trace(carried), 1.0)
        scores, covariance = scores + np.sqrt(scale) * blend, covariance - scale * carried
    if n > 2 * len(covariance) > 0:
        # Noise with exactly the intended moments keeps a small cohort from drifting by luck.
        noise -= noise.mean(axis=0)
        noise = np.linalg.solve(square_root(noise.T @ noise / n), noise.T).T
    return _evenly_spread(scores + noise @ square_root(covariance), rng)


def _evenly_spread(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One score from each of n equal slices of the normal, so that categories keep their shares."""
    from scipy.special import ndtri

    ranks = np.empty(scores.shape)
    np.put_along_axis(ranks, scores.argsort(axis=0), np.arange(len(scores))[:, None], axis=0)
    return ndtri((ranks + rng.uniform(0.001, 0.999, scores.shape)) / len(scores))
