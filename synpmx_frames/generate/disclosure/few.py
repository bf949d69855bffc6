"""Before the fit: what only three to five people have is known by a rough centre and SD.

Exact figures would give them away. The mean, SD and bounds of three values are four equations, and
once the extremes are drawn in, the mean of three is simply the middle person's value.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
lazy from scipy.special import ndtri

from synpmx_frames.generate.disclosure.extremes import (
    cap_of,
    drawn_in,
    extremes_of,
    plausible_range,
)
from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.table import ragged

ENOUGH_PEOPLE = 2 * MIN_PEOPLE  # three behind each end of a range
# A value is drawn in no nearer than this share of the next person's. Two people who happen to be
# alike would otherwise set a range so narrow that it states both their values.
LEAST_REACH = 0.5
WIDEST_LOG_SD = 1.0  # 2.5 SDs are then twelvefold; so few people are no evidence for more


@dataclass(frozen=True)
class Rough:
    """A normal or log-normal distribution. The SD is a power of two, and the centre a multiple."""

    centre: float
    sd: float
    is_log: bool
    limits: tuple[float, float]  # they keep a sign, and a cap of 1 or 100

    def at(self, scores: np.ndarray) -> np.ndarray:
        values = self.centre + self.sd * scores
        return np.exp(values) if self.is_log else values

    def bounded(self, scores: np.ndarray) -> np.ndarray:
        return self.at(scores).clip(*self.limits)


def with_bounds(values: np.ndarray, who: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
    """The values to fit and the bounds to draw within, however many people have them."""
    if len(np.unique(who)) < ENOUGH_PEOPLE:
        values = with_rough_levels(values, who)
        return values, rough_range(values)
    values = drawn_in(values, who)
    return values, plausible_range(values, who)


def rough(values: np.ndarray, who: np.ndarray) -> Rough:
    """Rounding moves the centre by up to half an SD, which is about its standard error."""
    values = loosely_drawn_in(values, who)
    lowest, highest = float(values.min()), float(values.max())
    is_log = 0 < 2 * lowest < highest
    scaled = np.log(values) if is_log else values
    if lowest == highest:
        return Rough(lowest, 0.0, False, (lowest, lowest))
    sd = float(2 ** np.rint(np.log2(scaled.std(ddof=1))))
    sd = min(sd, WIDEST_LOG_SD) if is_log else sd
    centre = float(np.rint(scaled.mean() / sd) * sd)
    low = -np.inf if lowest < 0 else 0.0 if is_log or not lowest else centre / 4
    return Rough(centre, sd, is_log, (low, 0.0 if highest <= 0 else cap_of(lowest, highest)))


def loosely_drawn_in(values: np.ndarray, who: np.ndarray) -> np.ndarray:
    lowest, highest = extremes_of(values, who)
    if len(highest) < MIN_PEOPLE:
        return values
    low = lowest[1] - max(lowest[-1] - lowest[1], LEAST_REACH * abs(lowest[1]))
    high = highest[1] + max(highest[1] - highest[-1], LEAST_REACH * abs(highest[1]))
    return values.clip(max(low, lowest[1] / 10) if lowest[0] > 0 else low, high)


def with_rough_levels(values: np.ndarray, who: np.ndarray) -> np.ndarray:
    """A series whose people are moved to evenly spaced levels, in their own order.

    One that varies more within people than between them, as a concentration does, stays as it is:
    no mean or SD of its values is then a person's.
    """
    values, person = loosely_drawn_in(values, who), ragged.codes_of(who)
    n = int(person.max()) + 1
    levels = ragged.group_mean(values, person, n)
    if levels.std(ddof=1) <= (values - levels[person]).std():
        return values
    moved = rough(levels, np.arange(n)).bounded(plotting_scores(n)[levels.argsort().argsort()])
    if values.min() >= 0 and levels.min() > 0:
        return values * (moved / levels)[person]
    return values + (moved - levels)[person]


@lru_cache(maxsize=16)
def plotting_scores(n: int) -> np.ndarray:
    """Stretched to unit variance, so that a small sample keeps its standard deviation."""
    scores = ndtri((np.arange(n) + 0.5) / n)
    return scores / scores.std(ddof=1)


def rough_range(values: np.ndarray) -> tuple[float, float]:
    """Limits beyond the values, in steps of a quarter to a half of their range."""
    lowest, highest = float(values.min()), float(values.max())
    if lowest == highest:
        return lowest, highest
    step = 2 ** np.floor(np.log2(highest - lowest) - 1)
    low, high = (np.floor(lowest / step) - 1) * step, (np.ceil(highest / step) + 1) * step
    if lowest >= 0 >= low:
        low = 2 ** np.floor(np.log2(lowest)) if lowest else 0.0
    return float(low), float(min(high, 0.0 if highest <= 0 else cap_of(lowest, highest)))
