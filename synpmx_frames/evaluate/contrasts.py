"""Tests of whether synthetic people differ from real ones by more than two real cohorts would.

Each test gives every person one number, the mean of some value over their rows, and compares the
two tables' means. The standard error is that of dealing the same people into two tables at
random, so it allows for rows that belong together and needs no resampling.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import gammaln, ndtr

from synpmx_frames.evaluate.stack import Stack
from synpmx_frames.table import ragged

# Per row of the scorecard. With ten such rows, honest tables raise a review about one time in ten.
REVIEW_ALPHA = 0.01
# In SDs. A large study shows up differences that would change no analysis.
SMALLEST_GAP = 0.25
MIN_PEOPLE = 3


class Difference(NamedTuple):
    name: str  # the endpoint or column
    aspect: str  # what about it was compared, in words
    real: float
    made: float
    size: float  # the gap between the two, in SDs of the values
    p_value: float  # allowing for the other cells of the same test


Test = list[Difference]


def compare(
    stack: Stack,
    subject: np.ndarray,
    values: np.ndarray,
    name: str,
    aspects: str | Sequence[str],
    cell: np.ndarray | None = None,
    sd: float | None = None,
) -> Test:
    """The difference in `values` overall, or within each `cell`, which `aspects` then names.

    A cell with too few people on either side is left out, so the result may be empty.
    """
    aspects = [aspects] if isinstance(aspects, str) else aspects
    if not len(values):
        return []
    n_people, n_cells = int(stack.people.max()) + 1, len(aspects)
    slot = stack.people[subject] * n_cells + (0 if cell is None else cell)
    means = ragged.group_mean(values.astype(float), slot, n_people * n_cells)
    sides = np.split(means.reshape(n_people, n_cells), [stack.n_real_people])
    (n, real, real_squares), (m, made, made_squares) = map(_moments, sides)
    is_tested = np.minimum(n, m) >= MIN_PEOPLE
    n, m, gap = n.clip(2), m.clip(2), np.abs(made - real)
    dealt = ((real_squares + made_squares) * (1 / n + 1 / m) + gap**2) / (n + m - 1)
    # One outlier in the smaller table would pass for a difference, were its own spread ignored.
    own = real_squares / (n - 1) / n + made_squares / (m - 1) / m
    z = np.round(gap, 9) / np.sqrt(np.maximum(dealt, own) + 1e-18)
    p_values, size = 2 * ndtr(-z) * is_tested.sum(), gap / ((sd or values.std()) + 1e-12)
    return [
        Difference(name, aspects[at], real[at], made[at], size[at], p_values[at])
        for at in np.flatnonzero(is_tested).tolist()
    ]


def clear_differences(
    tests: Iterable[Test], alpha: float = REVIEW_ALPHA, smallest: float = SMALLEST_GAP
) -> list[Difference]:
    """Those that matter and are beyond chance, allowing for the number of tests; clearest first."""
    run = [test for test in tests if test]
    found = (d for test in run for d in test if d.p_value * len(run) < alpha and d.size >= smallest)
    return sorted(found, key=lambda difference: difference.p_value)


def excess_p_value(count: int, total: int, real_count: int, real_total: int) -> float:
    """Fisher's one-sided test that `count` of `total` is a larger share than the source's."""

    def log_ways(n: int, k: np.ndarray | int) -> np.ndarray:
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)

    hits = count + real_count
    possible = np.arange(count, min(hits, total) + 1)
    ways = log_ways(total, possible) + log_ways(real_total, hits - possible)
    return float(np.exp(ways - log_ways(total + real_total, hits)).sum())


def ranks(values: np.ndarray) -> np.ndarray:
    """From 0 to 1, with ties at their middle; NaN stays."""
    is_known, result = ~np.isnan(values), np.full(len(values), np.nan)
    _, position, counts = np.unique(values[is_known], return_inverse=True, return_counts=True)
    result[is_known] = ((np.cumsum(counts) - counts / 2) / max(counts.sum(), 1))[position]
    return result


def standardised(values: np.ndarray) -> np.ndarray:
    """With mean 0 and SD 1, or all 0 if they do not vary; NaN stays."""
    known = values[~np.isnan(values)]
    return (values - known.mean()) / (known.std() + 1e-12) if len(known) else values


def quantile_bins(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Codes from 0 for bins of about equal count. Equal values share a bin."""
    return np.unique(np.floor(ranks(values) * n_bins), return_inverse=True)[1]


def bin_ranges(values: np.ndarray, bins: np.ndarray) -> list[str]:
    """What each bin holds, as in "2 to 8"."""
    n_bins = int(bins.max(initial=-1)) + 1
    ends = (extreme(values, bins, n_bins) for extreme in (ragged.group_min, ragged.group_max))
    spans = (dict.fromkeys(map(short, pair)) for pair in zip(*ends, strict=True))
    return [" to ".join(span) for span in spans]


def short(value: float) -> str:
    """Three significant figures, without an exponent for ordinary sizes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value + 0.0:.3g}"


def _moments(means: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per cell: the people in it, their mean, and their sum of squares about it."""
    count = (~np.isnan(means)).sum(axis=0)
    mean = np.nansum(means, axis=0) / count.clip(1)
    return count, mean, np.nansum((means - mean) ** 2, axis=0)
