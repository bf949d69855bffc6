"""The two private primitives. Nothing else stands between a person's values and a release.

Both take one entry per person, so adding a person adds one entry: that moves a histogram by at most
1 in total, and raises each of a median's scores by 0 or 1.
"""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
lazy from opendp import domains, measurements, measures, metrics, mod

from synpmx_frames.errors import PrivacyError

N_CANDIDATES = 257
LAPLACE, NOISY_MAX = "discrete Laplace", "noisy max (permute-and-flip)"
# Shares are shaved by far more than rounding can add, so that their exact sum is within epsilon.
MARGIN = 1 - 1e-12
_feature_lock = threading.Lock()


@dataclass(frozen=True)
class MedianSearch:
    """Where a median is looked for. All three numbers are public."""

    low: float
    high: float
    spread: float

    @property
    def candidates(self) -> np.ndarray:
        return np.linspace(self.low, self.high, N_CANDIDATES)

    def window(self, epsilon: float, size: float) -> float:
        """Wide when noise dominates, then narrowing, so that a large budget finds the median."""
        strength = epsilon * size
        width = self.spread * min(max(3 / math.sqrt(strength), min(0.7, 100 / strength)), 2)
        return max(width, 0.51 * (self.high - self.low) / (N_CANDIDATES - 1))

    def scores(
        self, values: np.ndarray, window: float, group: np.ndarray, n_groups: int
    ) -> np.ndarray:
        """Per group and candidate c, min(#{x <= c + window}, #{x >= c - window}).

        NaN is no value. A value beyond the range's reach supports the nearer end, so that a range
        that misses the truth gives its end instead of a uniform draw.
        """
        has_value = ~np.isnan(values)
        x, offset, last = values[has_value], group[has_value] * N_CANDIDATES, N_CANDIDATES - 1

        def tally(position: np.ndarray) -> np.ndarray:
            counts = np.bincount(offset + position.clip(0, last), minlength=n_groups * (last + 1))
            return counts.reshape(n_groups, N_CANDIDATES)

        lowest = tally(np.searchsorted(self.candidates, x - window))
        highest = tally(np.searchsorted(self.candidates, x + window, side="right") - 1)
        return np.minimum(lowest.cumsum(axis=1), highest[:, ::-1].cumsum(axis=1)[:, ::-1])


@dataclass
class Budget:
    """Answers queries until `epsilon` is used up, and lists them. Each `share` is a fraction."""

    epsilon: float
    is_private: bool = True
    queries: list[dict[str, Any]] = field(default_factory=list)

    def histogram(self, name: str, bins: np.ndarray, n_bins: int, share: float) -> list[int]:
        """Noisy counts of the people in each bin; -1 is no bin."""
        noisy = self._spend(name, LAPLACE, share) if self.is_private else np.ndarray.tolist
        return noisy(np.bincount(bins[bins >= 0], minlength=n_bins).astype(np.int64))

    def median(
        self, name: str, values: np.ndarray, search: MedianSearch, size: float, share: float
    ) -> float:
        """A noisy median. `size` is a public or released number of people."""
        return self.medians(name, values, np.zeros(len(values), int), 1, search, size, share)[0]

    def medians(
        self,
        name: str,
        values: np.ndarray,
        group: np.ndarray,
        n_groups: int,
        search: MedianSearch,
        size: float,
        share: float,
    ) -> list[float]:
        """One median per group for the price of one, since each person is in one group."""
        pick = self._spend(name, NOISY_MAX, share) if self.is_private else _middle_of_best
        window = search.window(self.epsilon * share if self.is_private else math.inf, size)
        scores = search.scores(values, window, group, n_groups)
        return [float(search.candidates[pick(row)]) for row in scores.astype(np.int64)]

    def noise_scale(self, share: float) -> float:
        return 1 / (self.epsilon * share) if self.is_private else 0.0

    def _spend(self, name: str, mechanism: str, share: float) -> Callable[[np.ndarray], Any]:
        measurement = build_measurement(mechanism, self.noise_scale(share) / MARGIN)
        cost = measurement.map(1)
        if (
            sum(Fraction(query["epsilon"]) for query in self.queries) + Fraction(cost)
            > self.epsilon
        ):
            raise PrivacyError(f"The query {name!r} would take the release past its epsilon.")
        self.queries.append(
            {"query": name, "mechanism": mechanism, "sensitivity": 1, "epsilon": cost}
        )
        return measurement


def build_measurement(mechanism: str, scale: float) -> Any:
    # The flag is process-wide but only read here, so other users of OpenDP find it as they left it.
    with _feature_lock:
        was_enabled = "contrib" in mod.GLOBAL_FEATURES
        mod.enable_features("contrib")
        try:
            integers = domains.vector_domain(domains.atom_domain(T="i64"))
            if mechanism == LAPLACE:
                return measurements.make_laplace(integers, metrics.l1_distance(T="i64"), scale)
            one_way = metrics.linf_distance(T="i64", monotonic=True)
            return measurements.make_noisy_max(integers, one_way, measures.max_divergence(), scale)
        finally:
            if not was_enabled:
                mod.disable_features("contrib")


def _middle_of_best(scores: np.ndarray) -> int:
    best = np.flatnonzero(scores == scores.max())
    return int(best[len(best) // 2])
