"""Before the fit: extreme values are drawn in, so that no number shows how extreme anyone is."""

import numpy as np

from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.table import ragged


def drawn_in(values: np.ndarray, who: np.ndarray) -> np.ndarray:
    """The most extreme person at each end is limited to a value that the next ones set.

    With weights of 95, 99, 104 and 187 at the top, 187 becomes 104 + (104 - 95) = 113.
    """
    lowest, highest = extremes_of(values, who)
    if len(highest) < 3:
        return values
    inner = min(3, len(highest) - 1)
    low, high = 2 * lowest[1] - lowest[inner], 2 * highest[1] - highest[inner]
    return values.clip(_keeping_sign(low, lowest[1]), high)


def evened(values: np.ndarray, who: np.ndarray, floor: int) -> tuple[np.ndarray, np.ndarray]:
    """Values and whose they are, with nobody's over twice as many as the third longest record's.

    Otherwise one patient who is sampled 7.3 h after each of 60 doses would make 7.3 a quantile.
    """
    counts = np.bincount(who)
    longest = np.sort(counts[counts > 0])[-max(floor, MIN_PEOPLE) :]
    if not len(who) or longest[-1] <= (most := 2 * longest[0]):
        return values, who
    is_kept = ragged.nth_of_each(who) * most % counts[who] < most  # evenly through the record
    return values[is_kept], who[is_kept]


def plausible_range(values: np.ndarray, who: np.ndarray) -> tuple[float, float]:
    """A little beyond the three most extreme people, and barely where values crowd at a limit."""
    lowest, highest = extremes_of(values, who)
    n = max(min(3, len(highest) // 2), 1)
    low, high = (
        2 * ends[:n].mean() - ends[n : 2 * n].mean() if len(ends) > 1 else ends[0]
        for ends in (lowest, highest)
    )
    low = _keeping_sign(low, lowest[:n].mean()) if lowest[0] >= 0 else low
    high = -_keeping_sign(-high, -highest[:n].mean()) if highest[0] <= 0 else high
    return float(low), float(min(high, cap_of(lowest[0], highest[0])))


def cap_of(lowest: float, highest: float) -> float:
    """1 for what look like fractions, 100 for percentages, and otherwise infinity."""
    caps = (cap for cap in (1.0, 100.0) if lowest >= 0 and 0.9 * cap <= highest <= cap)
    return next(caps, np.inf)


def extremes_of(values: np.ndarray, who: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each person's lowest value, ascending, and each one's highest, descending."""
    if (who[1:] > who[:-1]).all():
        return (ordered := np.sort(values)), ordered[::-1]
    person = ragged.codes_of(who)
    n = int(person.max(initial=-1)) + 1
    lowest, highest = ragged.group_min(values, person, n), ragged.group_max(values, person, n)
    return np.sort(lowest), np.sort(highest)[::-1]


def _keeping_sign(bound: float, inner: float) -> float:
    """A lower bound that stays positive for a positive quantity."""
    return max(bound, inner / 2) if inner >= 0 else bound
