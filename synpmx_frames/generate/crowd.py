"""How well a new record is hidden: is it as far from each real one as real ones are?"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Crowd:
    points: np.ndarray
    scale: np.ndarray

    def cover(self, records: np.ndarray) -> np.ndarray:
        """The distance to the nearest real record, over that record's distance to its own nearest.

        A stranger scores about 1. Sitting on a record that others share scores infinity.
        """
        distance, nearest = self._tree.query(records / self.scale)
        spacing = self._tree.query(self._tree.data[nearest], 2)[0][:, 1]
        return np.where(spacing > 0, distance / spacing.clip(1e-300), np.inf)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import cKDTree

        return cKDTree(self.points / self.scale)


def crowd_of(records: np.ndarray) -> Crowd:
    spread = records.std(axis=0)
    return Crowd(records, np.where(spread > 1e-9, spread, np.inf))
