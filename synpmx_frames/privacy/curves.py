"""The empirical engine's public geometry: knots, bins and searches. Nothing here sees data."""

from dataclasses import dataclass

import numpy as np

from synpmx_frames.errors import OptionError
from synpmx_frames.privacy.declarations import Endpoint
from synpmx_frames.privacy.mechanisms import MedianSearch
from synpmx_frames.simulate.design import TrialDesign

FEWEST_KNOTS, MOST_KNOTS = 3, 12
PEOPLE_PER_NOISE = 8  # a knot needs about this much epsilon times people to be found
VISIT_BINS = 5
SD_RANGE = (0.03, 1.5)


@dataclass(frozen=True)
class EndpointCurve:
    """One endpoint under one design."""

    name: str
    endpoint: Endpoint
    design: TrialDesign

    def __post_init__(self) -> None:
        if not len(self.visits):
            when = " after the first dose" if self.endpoint.by_dose else ""
            raise OptionError(f"The design never samples {self.name!r}{when}. Add it to sampling.")
        if self.endpoint.by_dose and not self.design.regimens.any():
            raise OptionError(
                f"The design has no active dose, so {self.name!r} needs by_dose=False."
            )

    @property
    def visits(self) -> np.ndarray:
        """The nominal times at which the curve has a value."""
        times = self.design.visits(self.name)
        return times[times > self.design.times[0]] if self.endpoint.by_dose else times

    @property
    def n_groups(self) -> int:
        return len(self.design.regimens) if self.endpoint.by_arm else 1

    @property
    def reference_dose(self) -> float:
        doses = self.design.regimens
        return float(np.exp(np.log(doses[doses > 0]).mean()))

    @property
    def lloq(self) -> float | None:
        declared = self.endpoint.lloq
        return self.design.limits.get(self.name) if declared is None else declared

    @property
    def search(self) -> MedianSearch:
        low, high = self.endpoint.scaled(np.array(self.endpoint.range))
        return MedianSearch(low, high, 0.4 if self.endpoint.log else (high - low) / 20)

    def sd_search(self, spread: float) -> MedianSearch:
        """For the logarithm of a standard deviation."""
        unit = 1 if self.endpoint.log else np.ptp(self.endpoint.range) / 8
        low, high = np.log(np.multiply(SD_RANGE, unit))
        return MedianSearch(low, high, spread)

    def people_per_median(self, size: float) -> float:
        """How many of `size` people are expected to have a value in each median."""
        if not self.endpoint.by_dose:
            return size / self.n_groups
        is_active = self.design.regimens.any(axis=1)
        return size * float(np.average(is_active, weights=self.design.cohort_sizes))

    def knots(self, epsilon: float, size: float) -> np.ndarray:
        """As many visits as the curve's `epsilon` can pay for, evenly spread, with both ends."""
        affordable = int(epsilon * self.people_per_median(size) / PEOPLE_PER_NOISE)
        count = min(max(affordable, FEWEST_KNOTS), MOST_KNOTS, len(self.visits))
        return self.visits[np.rint(np.linspace(0, len(self.visits) - 1, count)).astype(int)]

    def interpolated(self, knots: np.ndarray, values: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The curve at `times`, on the endpoint's scale."""
        along_study = np.interp(times, knots, values)
        if not self.endpoint.by_dose:
            return along_study
        # A line across a dose would join peak to peak, so such times go by time after dose.
        doses = self.design.times
        own, of_knots = map(self.design.dose_before, (times, knots))
        after_dose, position = np.unique(knots - doses[of_knots], return_inverse=True)
        pooled = np.bincount(position, values) / np.bincount(position)
        before = of_knots[(np.searchsorted(knots, times, side="right") - 1).clip(0)]
        after = of_knots[np.searchsorted(knots, times).clip(max=len(knots) - 1)]
        along_dose = np.interp(times - doses[own], after_dose, pooled)
        return np.where((before == own) & (after == own), along_study, along_dose)


def visit_bins(curves: list[EndpointCurve]) -> list[np.ndarray]:
    """The nominal times in at most five runs; the last visit is a bin of its own."""
    times = np.unique(np.concatenate([curve.design.visits(curve.name) for curve in curves]))
    early = np.array_split(times[:-1], VISIT_BINS - 1)
    return [part for part in [*early, times[-1:]] if len(part)]
