"""Subjects who stand far enough apart from their stratum to be recognised."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.evaluate.features import schedule_features
from synpmx_frames.evaluate.strata import stratum_of
from synpmx_frames.evaluate.timeline import observed_rows
from synpmx_frames.options import require_between
from synpmx_frames.table import ragged
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived
from synpmx_frames.table.study import Study, open_study

THRESHOLD = 3.5
MIN_GAP = 1.0
SMALLEST_GROUP = 5
# The modified z-score of Iglewicz and Hoaglin, with the mean deviation where the MAD is zero.
MAD_SCALE = 0.6745
MEAN_DEVIATION_SCALE = 1.253314


@dataclass(frozen=True)
class Screen:
    values: pl.DataFrame  # a row per subject and a column per axis
    flags: pl.DataFrame  # the same shape
    group: np.ndarray  # the stratum that each subject is judged in, or -1 for the whole cohort

    @property
    def flagged(self) -> np.ndarray:
        return self.flags.sum_horizontal().to_numpy() > 0


def flag_identifiable(
    frame: Frame, *, threshold: float = THRESHOLD, min_gap: float = MIN_GAP
) -> Frame:
    """Flag subjects who stand out in follow-up, number of doses, largest dose or largest DV.

    Subjects are compared within their stratum, or with everyone if it has fewer than five.

    Parameters
    ----------
    threshold : float, default 3.5
        The modified z-score above which a subject can be flagged.
    min_gap : float, default 1
        They are flagged only if nobody else is within this many times the stratum's median of them.

    Returns
    -------
    DataFrame
        A row for each subject, with the four values, the `axes` on which they stand out, and
        `flagged`. Flagged subjects come first.

    Examples
    --------
    >>> study = spx.example(24)
    >>> study.loc[study["ID"] == 5, "DV"] *= 100
    >>> found = study.pmx.flag_identifiable()
    >>> found[found["flagged"]]["ID"].tolist()
    [5]
    """
    study = open_study(frame)
    result = screen(study, threshold, min_gap)
    named = [pl.when(axis).then(pl.lit(axis)) for axis in result.flags.columns]
    axes = result.flags.select(axes=pl.concat_str(named, separator=", ", ignore_nulls=True))
    table = result.values.with_columns(
        pl.col("n_doses").cast(pl.Int64), *axes, flagged=pl.Series(result.flagged)
    )
    table = table.insert_column(0, study.baseline[study.roles.id])
    return derived(table.sort(~pl.col("flagged"), maintain_order=True), study.frame)


def screen(study: Study, threshold: float = THRESHOLD, min_gap: float = MIN_GAP) -> Screen:
    require_between("threshold", threshold, 1e-9, np.inf)
    require_between("min_gap", min_gap, 0, np.inf)
    events, rows = study.events, observed_rows(study.events)
    schedule = schedule_features(study, study)
    axes = {name: schedule[name] for name in ("follow_up", "n_doses", "largest_dose")}
    axes["largest_dv"] = ragged.group_max(events.dv[rows], events.subject[rows], events.n_subjects)
    values = pl.DataFrame(axes, nan_to_null=True)
    stratum = ragged.codes_of(stratum_of(study, study, study.roles.strata))
    group = np.where(np.bincount(stratum)[stratum] >= SMALLEST_GROUP, stratum, -1)
    flags = {
        column.name: np.where(
            group >= 0,
            _stands_apart(column, group, threshold, min_gap),
            _stands_apart(column, np.zeros_like(group), threshold, min_gap),
        )
        for column in values
    }
    return Screen(values, pl.DataFrame(flags), group)


def _stands_apart(
    values: pl.Series, group: np.ndarray, threshold: float, min_gap: float
) -> np.ndarray:
    x, deviation = pl.col("x"), pl.col("deviation")
    median, mad = x.median().over("group"), deviation.median().over("group")
    fallback = MEAN_DEVIATION_SCALE * deviation.mean().over("group")
    spread = pl.when(mad > 0).then(mad / MAD_SCALE).otherwise(fallback)
    size = pl.when(median != 0).then(median.abs()).otherwise(x.abs().max().over("group"))
    gap = pl.min_horizontal(x.diff().over("group"), -x.diff(-1).over("group"))
    table = pl.LazyFrame({"x": values, "group": group}).with_row_index().sort("x")
    table = table.with_columns(deviation=(x - median).abs())
    table = table.with_columns(apart=(deviation > threshold * spread) & (gap >= min_gap * size))
    return table.sort("index").collect()["apart"].fill_null(False).to_numpy()
