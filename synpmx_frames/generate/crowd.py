"""Prefer the candidate avatar that is about as far from every real subject as they are apart.

Anything fitted to a small cohort lies a little nearer to its members than to strangers, and now
and then lands on one by chance. Choosing among a few candidates takes that edge away.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from synpmx_frames.table import ragged

NEIGHBOURS = 3
MAX_CROWD = 300  # in a larger cohort every point is near someone, members and strangers alike


@dataclass(frozen=True)
class Crowd:
    tree: Any
    scale: np.ndarray
    spacing: np.ndarray  # the mean distance from each real point to its nearest others

    def cover(self, points: np.ndarray) -> np.ndarray:
        """The distance to the nearest real point over its spacing: near 1 for a stranger.

        Sitting on a point that several people share hides perfectly, and scores infinity.
        """
        distance, nearest = self.tree.query(points / self.scale)
        spacing = self.spacing[nearest]
        return np.where(spacing > 0, distance / spacing.clip(1e-300), np.inf)


def crowd_of(points: np.ndarray) -> Crowd | None:
    from scipy.spatial import cKDTree

    spread = points.std(axis=0)
    if not 3 <= len(points) <= MAX_CROWD or not (spread > 1e-9).any():
        return None
    scale = np.where(spread > 1e-9, spread, np.inf)
    tree = cKDTree(points / scale)
    distances, _ = tree.query(tree.data, min(NEIGHBOURS + 1, len(points)))
    return Crowd(tree, scale, distances[:, 1:].mean(axis=1))


def best_hidden(cover: np.ndarray, owner: np.ndarray, n: int, enough: float) -> np.ndarray:
    """Per owner, their first candidate with enough cover or else their best; NaN cover bars one."""
    order = np.argsort(-cover.clip(max=enough), kind="stable")
    return ragged.pick(order, ragged.first_rows(~np.isnan(cover[order]), owner[order], n), -1)
