"""Which samples a fit can use, and quick signs that an endpoint is no concentration."""

from dataclasses import replace

import numpy as np

from synpmx_frames.generate.kinetics.rows import Concentrations
from synpmx_frames.simulate.course import TIE, Dosing
from synpmx_frames.table import ragged

PILE = 0.02  # the share of samples at the lowest value that marks it as a limit
FEWEST_FALLS = 0.04  # for each rise
NEGLIGIBLE = 0.2  # of the mean after a dose: assay noise, or what an earlier dose left


def with_limits(samples: Concentrations) -> Concentrations:
    """The finite samples. Zeros, and a pile at the lowest value, are below the next lowest."""
    samples = samples[np.isfinite(samples.value) & np.isfinite(samples.time)]
    value, is_measured = samples.value, samples.cens == 0
    lowest = value[is_measured].min(initial=np.inf)
    limit = value[is_measured & (value > max(lowest, 0))].min(initial=np.inf)
    if np.isinf(limit):
        return samples
    is_lowest = is_measured & (value == lowest)
    is_limit = lowest == 0 or (lowest > 0 and is_lowest.sum() >= max(3, PILE * len(value)))
    is_below = (is_lowest & is_limit) | ((samples.cens == 1) & (value <= 0))
    cens = np.where(is_below, 1, samples.cens)
    return replace(samples, value=np.where(is_below, limit, value), cens=cens)


def since_dose(doses: Dosing, samples: Concentrations) -> np.ndarray:
    """The time since the latest dose that gave any drug, or NaN."""
    given = doses[doses.amount > 0]
    given = given[np.lexsort((given.time, given.profile))]
    time = np.where(samples.follows, np.nextafter(samples.time, np.inf), samples.time)
    last = ragged.last_before(given.profile, given.time, samples.profile, time)
    since = samples.time - ragged.pick(given.time, last)
    interval = ragged.pick(np.where(given.interval > 0, given.interval, 1), last)
    repeats = np.clip(np.ceil(since / interval - TIE) - 1, 0, ragged.pick(given.repeats, last))
    return since - repeats * interval


def has_baseline(samples: Concentrations, is_dosed: np.ndarray) -> bool:
    """Whether there are usually values without the drug, or values go well below zero."""
    values = np.where(samples.cens == 1, 0, samples.value)
    after = values[is_dosed & (samples.cens == 0)]
    small = NEGLIGIBLE * after.mean()
    subject = samples.subject[~is_dosed]
    before = ragged.group_mean(values[~is_dosed], subject, subject.max(initial=0) + 1)
    # A marker that starts at zero may still rise on placebo, whose subjects have most such samples.
    n_high = (before > small).sum()
    is_usual = (
        n_high > (before <= small).sum() or (before[subject] > small).sum() > len(subject) / 2
    )
    return bool(n_high >= 3 and is_usual) or np.quantile(after, 0.05) < -3 * small


def never_falls(samples: Concentrations) -> bool:
    """As a running total does, but for a recording error."""
    samples = samples[np.lexsort((samples.time, samples.profile))]
    steps = np.diff(samples.value)[np.diff(samples.profile) == 0]
    return (steps < 0).sum() < FEWEST_FALLS * (steps > 0).sum()
