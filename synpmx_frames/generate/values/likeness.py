"""Keep an avatar's ups and downs from tracing those of a real subject by chance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.crowd import MAX_CROWD, best_hidden
from synpmx_frames.generate.values.curve import quantiles_of
from synpmx_frames.generate.values.places import Places
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table.ragged import group_mean

MAX_POINTS = 30
MIN_VALUES_EACH = 4
TRIES = 3
TOO_ALIKE = 0.5  # the quantile of real subjects' own best likeness that an avatar should stay under


@dataclass(frozen=True)
class Likeness:
    knots: np.ndarray
    shapes: np.ndarray  # real subjects by knots
    usual: float

    def least_alike(self, places: Places, tries: np.ndarray) -> np.ndarray:
        """Per subject, the first of `tries`, which are rows of scores, that resembles nobody."""
        _, subject = np.unique(places.subject, return_inverse=True)
        n, point = subject.max() + 1, nearest_of(places.clock, self.knots)
        alike = [
            (_shapes(subject, point, len(self.knots), t) @ self.shapes.T).max(axis=1) for t in tries
        ]
        owner = np.tile(np.arange(n), len(tries))
        chosen = best_hidden(-np.concatenate(alike), owner, n, -self.usual) // n
        return tries[chosen[subject], np.arange(len(subject))]


def likeness_of(places: Places, scores: np.ndarray) -> Likeness | None:
    present, subject = np.unique(places.subject, return_inverse=True)
    if not 3 <= len(present) <= MAX_CROWD or len(scores) < MIN_VALUES_EACH * len(present):
        return None
    knots = quantiles_of(places.clock, int(min(MAX_POINTS, 2 * len(scores) / len(present))))
    shapes = _shapes(subject, nearest_of(places.clock, knots), len(knots), scores)
    alike = shapes @ shapes.T
    np.fill_diagonal(alike, -1)
    return Likeness(knots, shapes, float(np.quantile(alike.max(axis=1), TOO_ALIKE)))


def _shapes(subject: np.ndarray, point: np.ndarray, width: int, scores: np.ndarray) -> np.ndarray:
    """Each subject's scores around their own level, at unit length."""
    n = subject.max() + 1
    centred = scores - group_mean(scores, subject, n)[subject]
    shapes = group_mean(centred, subject * width + point, n * width, 0).reshape(n, width)
    return shapes / np.linalg.norm(shapes, axis=1, keepdims=True).clip(1e-9)
