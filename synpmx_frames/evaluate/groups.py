"""Dose groups: the subjects whose curves should be alike."""

from __future__ import annotations

import numpy as np
import polars as pl

from synpmx_frames.evaluate.contrasts import bin_ranges, quantile_bins, short
from synpmx_frames.evaluate.strata import stratum_of
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

MAX_DOSE_LEVELS = 12
SMALLEST_GROUP = 4  # subjects, of both tables together
DOSE_BANDS = 3  # for individual amounts, such as doses by weight


def first_doses(study: Study) -> np.ndarray:
    """Per subject, the first amount above zero, or 0."""
    events = study.events
    rows = events.in_order(np.isfinite(events.amount) & (events.amount > 0))
    first = ragged.first_rows(np.ones(len(rows), bool), events.subject[rows], events.n_subjects)
    return ragged.pick(events.amount[rows], first, 0.0)


def dose_labels(source: Study, synthetic: Study) -> pl.Series:
    """Per subject of both tables, the first dose in words; null if one table has no doses."""
    doses = [first_doses(study) for study in (source, synthetic)]
    dose = np.concatenate(doses)
    if not all(side.any() for side in doses):
        return pl.Series([None] * len(dose), dtype=pl.String)
    given = dose[dose > 0]
    levels, code = np.unique(given, return_inverse=True)
    names = list(map(short, levels))
    if len(levels) > min(MAX_DOSE_LEVELS, len(given) / SMALLEST_GROUP):
        n_bands = int(np.clip(len(given) // (3 * SMALLEST_GROUP), 1, DOSE_BANDS))
        names = bin_ranges(given, code := quantile_bins(given, n_bands))
    position = np.full(len(dose), len(names))
    position[dose > 0] = code
    return pl.Series([*(f"dose {name}" for name in names), "no dose"]).gather(position)


def stratum_labels(source: Study, synthetic: Study) -> pl.Series:
    """Per subject of both tables, the first stratum in words; null if they share no level of it."""
    strata = source.roles.strata[:1]
    real, made = (stratum_of(study, source, strata) for study in (source, synthetic))
    if not strata or not made.is_in(real.implode()).any():
        return pl.Series([None] * (len(real) + len(made)), dtype=pl.String)
    return f"{strata[0]} " + pl.concat([real, made])


def group_labels(source: Study, synthetic: Study) -> pl.Series:
    """Per subject of both tables, the stratum and dose. Groups too small to compare are merged."""
    parts = [pl.lit(labels(source, synthetic)) for labels in (stratum_labels, dose_labels)]
    names = pl.select(pl.concat_str(parts, separator=", ", ignore_nulls=True)).to_series()
    code, n = ragged.codes_of(names), source.events.n_subjects
    real, made = (np.bincount(side, minlength=code.max() + 1) for side in np.split(code, [n]))
    is_small = (np.minimum(real, made) == 0) | (real + made < SMALLEST_GROUP)
    return names.set(pl.Series(is_small[code]), "the smaller groups")
