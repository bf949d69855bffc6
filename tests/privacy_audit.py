"""A statistical lower bound on each primitive's epsilon, from worst-case neighbouring datasets.

Each run has its own bin or group, so one query gives many independent runs.
"""

import numpy as np
from scipy.stats import beta

from synpmx_frames.privacy.mechanisms import Budget, MedianSearch

FALSE_ALARM = 1e-6


def histogram_hits(epsilon, runs, has_person):
    """How often a bin that holds nobody, or one person, is reported as occupied."""
    counts = Budget(epsilon).histogram("audit", np.arange(runs * has_person), runs, 1)
    return int((np.array(counts) >= 1).sum())


def median_hits(epsilon, runs, has_person):
    """How often the release is near the one person's value, the only place where scores differ."""
    search, group = MedianSearch(-1, 1, spread=0.05), np.arange(runs * has_person)
    picked = Budget(epsilon).medians("audit", 0.0 * group, group, runs, search, 1, 1)
    return int((np.abs(picked) <= search.window(epsilon, 1)).sum())


def epsilon_lower_bound(hits, epsilon, runs):
    """By Clopper-Pearson bounds on the event's chance with and without the person."""
    present, absent = hits(epsilon, runs, True), hits(epsilon, runs, False)
    least = beta.ppf(FALSE_ALARM / 2, present, runs - present + 1)
    most = beta.isf(FALSE_ALARM / 2, absent + 1, runs - absent)
    return float(np.log(least / most))


def with_half_the_noise(build_measurement):
    """A faulty mechanism, which still claims the cost of the full noise."""

    def build(mechanism, scale):
        def release(values):
            return quiet(values)

        quiet = build_measurement(mechanism, scale / 2)
        release.map = build_measurement(mechanism, scale).map
        return release

    return build
