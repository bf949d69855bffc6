"""Which samples a fit can use, and quick signs that an endpoint is no concentration."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from synpmx_frames.generate.kinetics.rows import Concentrations
from synpmx_frames.simulate.course import Dosing
from synpmx_frames.table import ragged

PILE = 0.02  # the share of samples at the lowest value that marks it as a limit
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
    repeats = np.clip(np.ceil(since / interval) - 1, 0, ragged.pick(given.repeats, last))
    return since - repeats * interval


def starts_from_zero(samples: Concentrations, is_dosed: np.ndarray) -> bool:
    """False if most subjects have a value without the drug, or values go well below zero."""
    values = np.where(samples.cens == 1, 0, samples.value)
    after = values[is_dosed & (samples.cens == 0)]
    small = NEGLIGIBLE * after.mean()
    subject = samples.subject[~is_dosed]
    before = ragged.group_mean(values[~is_dosed], subject, subject.max(initial=0) + 1)
    has_baseline = (before > small).sum() > max((before <= small).sum(), 2)
    return not has_baseline and np.quantile(after, 0.05) > -3 * small
