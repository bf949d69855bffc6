"""AVATAR's blend (Guillaudeux et al., 2023): new scores that are partly a mix of near subjects'."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.spatial import cKDTree

from synpmx_frames.numeric import square_root
from synpmx_frames.table import ragged

EXPLAINED = 0.9  # donors are sought in the principal components that hold this much of the variance
MAX_AXES = 10
BARRIER = 1e6  # the distance between routes, which no donor crosses
EXACT_SEARCH_UP_TO = 5000


@dataclass(frozen=True)
class Donors(ragged.Aligned):
    index: np.ndarray  # subjects by k
    distance: np.ndarray  # infinite where the cohort has no further donor


def nearest_donors(space: np.ndarray, route: np.ndarray, person: np.ndarray, k: int) -> Donors:
    """Each subject's k nearest other people on the same route."""
    if space.shape[1] > MAX_AXES and space.std(axis=0).any():
        axes, variances, _ = np.linalg.svd(np.cov(space.T), hermitian=True)
        needed = np.searchsorted(np.cumsum(variances), EXPLAINED * variances.sum()) + 1
        space = space @ axes[:, : min(needed, MAX_AXES)]
    points = np.column_stack([space, route * BARRIER])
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


def weighted_mean(scores: np.ndarray, donors: Donors, weights: np.ndarray) -> np.ndarray:
    blend = np.zeros((len(weights), scores.shape[1]))
    for donor, weight in zip(donors.index.T, weights.T, strict=True):
        blend += weight[:, None] * scores[donor]
    return blend


def mixed_in(fresh: np.ndarray, blend: np.ndarray, donor_share: float) -> np.ndarray:
    """Standard normal scores that have `donor_share` of their variance, at most, from `blend`."""
    if not blend.any():
        return fresh
    blend = blend - blend.mean(axis=0) * (len(blend) > 1)
    carried = blend.T @ blend / len(blend)
    scale = min(
        donor_share * len(carried) / (np.trace(carried) + 1e-9),
        1.0,
        0.9 / (np.linalg.eigvalsh(carried)[-1] + 1e-9),
    )
    return np.sqrt(scale) * blend + fresh @ square_root(np.eye(len(carried)) - scale * carried)
