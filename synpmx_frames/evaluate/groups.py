"""Dose groups: the subjects whose curves should be alike."""

import re

import numpy as np
import polars as pl

from synpmx_frames.evaluate.contrasts import bin_ranges, quantile_bins, short
from synpmx_frames.evaluate.strata import stratum_of
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.cells import labels
from synpmx_frames.table.study import Study

DOSE_GROUP = "dose group"
STUDY_COLUMN = re.compile(r"(STUDY|STUD|TRIAL|PROTOCOL)_?(ID|N|NO|NUM|IDN)?", re.IGNORECASE)
MAX_PANELS = 12
REGIMEN_SHARE = 0.15  # of the subjects; fewer with a single dose are drop-outs, not another study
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
    return pl.Series([*(f"dose {name}" for name in names), "no dose"])[position]


def stratum_labels(source: Study, synthetic: Study) -> pl.Series:
    """Per subject of both tables, the first stratum in words; null if they share no level of it."""
    strata = source.roles.strata[:1]
    real, made = (stratum_of(study, source, strata) for study in (source, synthetic))
    if not strata or not made.is_in(real.implode()).any():
        return pl.Series([None] * (len(real) + len(made)), dtype=pl.String)
    return f"{strata[0]} " + pl.concat([real, made])


def study_labels(source: Study, synthetic: Study) -> pl.Series:
    """Per subject of both tables, the study among pooled ones; null if there is one study.

    Without a column that names it, single doses are told from repeated ones.
    """
    pair = source, synthetic
    shared = set(frames.column_names(synthetic.frame))
    for name in frames.column_names(source.frame):
        if name in shared and STUDY_COLUMN.fullmatch(name):
            real, made = (
                labels(frames.read_column(s.frame, name))[s.events.first_rows] for s in pair
            )
            if real.n_unique() > 1 and made.is_in(real.implode()).all():
                return "study " + pl.concat([real, made])
    n_doses = np.concatenate([study.events.n_doses for study in pair])
    is_mixed = min((n_doses == 1).mean(), (n_doses > 1).mean()) >= REGIMEN_SHARE
    names = [None, "given once", "repeated"] if is_mixed else [None] * 3
    return pl.Series(names, dtype=pl.String)[n_doses.clip(0, 2)]


def group_labels(source: Study, synthetic: Study) -> pl.Series:
    """Per subject of both tables, the stratum and dose. Groups too small to compare are merged."""
    names = _joined(stratum_labels(source, synthetic), dose_labels(source, synthetic))
    code, n = ragged.codes_of(names), source.events.n_subjects
    real, made = (np.bincount(side, minlength=code.max() + 1) for side in np.split(code, [n]))
    is_small = (np.minimum(real, made) == 0) | (real + made < SMALLEST_GROUP)
    return names.set(pl.Series(is_small[code]), "the smaller groups")


def panel_labels(source: Study, synthetic: Study) -> pl.DataFrame:
    """Per subject of both tables, their `study` and the `label` of their panel in a plot.

    It takes the finest grouping that fits on a page, and leaves out what a label need not say.
    """
    pair = source, synthetic
    study, stratum, dose = study_labels(*pair), stratum_labels(*pair), dose_labels(*pair)
    groupings = [(study,), (study, stratum), (study, dose), (study, stratum, dose)]
    fitting = [names for parts in groupings if (names := _joined(*parts)).n_unique() <= MAX_PANELS]
    label = max(fitting, key=pl.Series.n_unique, default=_joined(study.clear(len(study))))
    return pl.DataFrame({"study": study.fill_null(""), "label": label.replace("", "all subjects")})


def _joined(*parts: pl.Series) -> pl.Series:
    names = pl.concat_str(map(pl.lit, parts), separator=", ", ignore_nulls=True)
    return pl.select(names).to_series()
