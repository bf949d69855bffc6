"""Replace a time or an amount by one like it from the rest of the cohort."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.precision import Precision, precision_of
from synpmx_frames.generate.sharing import holders
from synpmx_frames.table import ragged

MAX_POOL = 100_000
MIN_CHOICES = 4
TOLERANCE = 1e-7


@dataclass(frozen=True)
class Pool:
    """The cohort's values, sorted within keys. Values under one key stand in for each other."""

    keyed: np.ndarray  # by `ragged.ordering`: the key is the real part, and the value the imaginary
    is_shared: np.ndarray
    precision: Precision

    def draw(
        self,
        values: np.ndarray,
        key: np.ndarray | int,
        window: tuple[np.ndarray, np.ndarray],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """For each value, another that is at most `window[0]` below it or `window[1]` above."""
        if not len(self.keyed):
            return values
        pool, low, high = self.keyed.imag, values - window[0], values + window[1]
        slack = TOLERANCE * min(np.abs(pool).max() or 1, 1)  # amounts can be in a tiny unit
        start = np.searchsorted(self.keyed, ragged.ordering(key, low - slack))
        end = np.searchsorted(self.keyed, ragged.ordering(key, high + slack))
        choice, shake = rng.random((2, len(values)))
        chosen = (start + choice * (end - start)).astype(int).clip(max=len(self.keyed) - 1)
        # A value that few people have is moved off itself, by about the distance to its neighbours.
        reach = 1 + np.sqrt(end - start).astype(int)
        above = np.minimum(chosen + reach, end - 1)
        width = pool[above] - pool[np.maximum(chosen - reach, start).clip(max=chosen)]
        nudge = (shake - 0.5) * np.maximum(width, 3 * self.precision.step)
        drawn = pool[chosen] + nudge
        drawn = np.where((drawn < low) | (drawn > high), pool[chosen] - nudge, drawn)
        near = (
            np.maximum(low, values - 0.15 * abs(values)),
            np.minimum(high, values + 0.15 * abs(values)),
        )
        drawn = np.where(end - start < MIN_CHOICES, near[0] + shake * (near[1] - near[0]), drawn)
        is_shared = (end > start) & self.is_shared[chosen]
        drawn = np.where(is_shared, pool[chosen], self.precision.round(drawn))
        return np.where((drawn >= low - slack) & (drawn <= high + slack), drawn, values)


def pool_of(values: np.ndarray, key: np.ndarray | int, person: np.ndarray, floor: int) -> Pool:
    kept = _thinned(len(values))
    keyed, person = ragged.ordering(key, values)[kept], person[kept]
    order = np.lexsort((keyed.imag, keyed.real))
    # Among many values two coincide by chance, which does not make theirs a planned one.
    is_shared = holders(person, keyed.imag) > floor
    return Pool(keyed[order], is_shared[order], precision_of(keyed.imag))


def snapped(values: np.ndarray, window: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Each value moved to the middle of the crowd within its window, until crowds coincide."""
    low, high = values - window[0], values + window[1]
    kept = _thinned(len(values))
    for _ in range(3 if len(values) else 0):
        crowd = np.sort(values[kept])
        start = np.searchsorted(crowd, low - TOLERANCE)
        end = np.searchsorted(crowd, high + TOLERANCE)
        middle = crowd[((start + end) // 2).clip(max=len(crowd) - 1)]
        moved, values = values, np.where(end > start, middle, values)
        if (moved == values).all():
            break
    return values


def _thinned(n: int) -> np.ndarray | slice:
    """A fixed, even sample whose stride cannot fall into step with the subjects' records."""
    if n <= MAX_POOL:
        return slice(None)
    return (np.arange(MAX_POOL) * (np.sqrt(5) - 1) / 2 % 1 * n).astype(int)
